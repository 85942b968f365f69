//! The only code that sees the terminal or the environment. Results go to stdout, and progress to stderr.

mod arguments;
mod cluster;
mod export;
mod init;
mod inspect;
mod machine;
mod maintain;
mod progress;
mod run;
mod status;
mod sweep;
mod text;
mod trace;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::engine::Plan;
use crate::kind::Registration;
use crate::manifest::{self, Manifest};
use crate::store::Store;
use arguments::{Arguments, Command, StudyArguments};

const SUCCESS: u8 = 0;
const FAILED: u8 = 1;
const BAD_CALL: u8 = 2;
const INTERRUPTED: u8 = 130;

/// The whole program, for a list of stage kinds.
pub fn main(kinds: &[Registration]) -> ExitCode {
    let Arguments { command, cache } = Arguments::parse();
    let cache = cache.or_else(|| {
        std::env::var_os("TRUSTBELL_CACHE")
            .filter(|it| !it.is_empty())
            .map(PathBuf::from)
    });
    let mut context = Context {
        kinds,
        cache,
        output: String::new(),
    };
    let code = context.dispatch(command).unwrap_or_else(|error| {
        match error.downcast_ref::<manifest::Error>() {
            Some(refusal) => {
                progress::say(&refusal.to_string());
                BAD_CALL
            }
            None => {
                progress::say(&format!("error: {error:#}"));
                FAILED
            }
        }
    });
    match std::io::stdout().write_all(context.output.as_bytes()) {
        // A reader such as `head` may leave early.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            progress::say(&format!("error: cannot print the results: {error}"));
            FAILED.into()
        }
        _ => code.into(),
    }
}

struct Context<'k> {
    kinds: &'k [Registration],
    cache: Option<PathBuf>,
    /// What goes to stdout.
    output: String,
}

impl Context<'_> {
    fn dispatch(&mut self, command: Command) -> Result<u8> {
        match command {
            Command::Run(arguments) => self
                .with_plan(&arguments.targets.study, |plan, store, out| {
                    run::run(plan, store, &arguments, out)
                }),
            Command::Init { path } => init::init(&path, self.kinds, &mut self.output),
            Command::Cancel { study } => cluster::cancel(
                &self.existing_store(Some(&study.manifest))?,
                &study,
                &mut self.output,
            ),
            Command::Copy(arguments) => self.with_plan(&arguments.study, |plan, store, out| {
                maintain::copy(plan, store, &arguments, out)
            }),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "trustbell", &mut script);
                self.output = String::from_utf8(script)?;
                Ok(SUCCESS)
            }
            Command::Schema => {
                self.output = format!("{:#}\n", manifest::json_schema(self.kinds));
                Ok(SUCCESS)
            }
            Command::Licenses => {
                self.output = include_str!(concat!(env!("OUT_DIR"), "/licenses.txt")).into();
                Ok(SUCCESS)
            }
            Command::Work { submission, task } => cluster::work(&submission, task, self.kinds),
            Command::Check { study, json } => self.with_plan(&study, |plan, _, out| {
                inspect::check(plan.manifest, json, out)
            }),
            Command::Graph { study, format } => self.with_plan(&study, |plan, _, out| {
                inspect::graph(plan.manifest, format, out)
            }),
            Command::Status { targets, json } => self
                .with_plan(&targets.study, |plan, store, out| {
                    status::status(plan, store, &targets, json, out)
                }),
            Command::Show {
                table,
                brief,
                limit,
            } => self.with_plan(&table.study, |plan, store, out| {
                sweep::show(plan, store, &table, brief, limit, out)
            }),
            Command::Export { table, output } => self.with_plan(&table.study, |plan, store, _| {
                export::export(plan, store, &table, &output)
            }),
            Command::Trace { file, json } => {
                // A file in a view leads to its own store, and a copy may be anywhere.
                let real = file.canonicalize().map_err(|error| {
                    bad_call(format!("cannot read {}: {error}", file.display()), "")
                })?;
                let own = real
                    .ancestors()
                    .find(|folder| Store::open(folder).is_ok_and(|store| store.exists()));
                self.cache = self.cache.take().or(own.map(Path::to_owned));
                trace::trace(&self.existing_store(None)?, &file, json, &mut self.output)
            }
            Command::Gc(arguments) => maintain::gc(
                &self.existing_store(arguments.near.as_deref())?,
                &arguments,
                &mut self.output,
            ),
            Command::Verify { near } => {
                maintain::verify(&self.existing_store(near.as_deref())?, &mut self.output)
            }
        }
    }

    fn with_plan(
        &mut self,
        study: &StudyArguments,
        command: impl FnOnce(&Plan, &Store, &mut String) -> Result<u8>,
    ) -> Result<u8> {
        let manifest = Manifest::load(&study.manifest, &study.sets, self.kinds)?;
        let store = self.store(&study.manifest)?;
        command(&Plan::new(&manifest, &store)?, &store, &mut self.output)
    }

    fn store(&self, near: &Path) -> Result<Store> {
        let folder = if near.is_dir() {
            near
        } else {
            near.parent().unwrap_or(near)
        };
        open_store(&self.cache.clone().unwrap_or_else(|| Store::nearest(folder)))
    }

    fn existing_store(&self, near: Option<&Path>) -> Result<Store> {
        let store = self.store(near.unwrap_or(Path::new(".")))?;
        if !store.exists() {
            return Err(bad_call(
                format!("there is no store at {}", store.root().display()),
                "name one with --cache",
            ));
        }
        Ok(store)
    }
}

fn open_store(root: &Path) -> Result<Store> {
    if root.exists() && !root.is_dir() {
        return Err(bad_call(
            format!("the store {} is not a folder", root.display()),
            "choose another",
        ));
    }
    Store::open(root).map_err(|error| bad_call(format!("{error:#}"), ""))
}

fn bad_call(message: impl Into<String>, help: impl Into<String>) -> anyhow::Error {
    manifest::Error::unplaced(message, help).into()
}

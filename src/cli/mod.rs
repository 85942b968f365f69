//! The program: arguments in, text out, over the library's `study`. It is the only code that sees the terminal or
//! the environment. Results go to stdout, and progress and notes to stderr.

mod arguments;
mod cluster;
mod evaluate;
mod exit;
mod export;
mod importer_flags;
mod init;
mod inspect;
mod launch;
mod maintain;
mod progress;
mod run;
mod show;
mod signals;
mod status;
mod terminal;
mod text;
mod trace;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::kind::Registration;
use crate::manifest;
use crate::report::print::FONT_LICENSE;
use crate::store::Store;
use crate::study::{Options, Study, find_store};
use arguments::{Arguments, Command, StudyArguments};
use exit::{BAD_CALL, FAILED, SUCCESS, bad_call};
use terminal::{Printout, say};

pub use evaluate::{AnswerTable, answer_table, write_answer};
pub use launch::Launch;
pub use progress::summary as progress_summary;

/// The whole program, for a list of stage kinds.
pub fn main(kinds: &[Registration]) -> ExitCode {
    main_as(&Launch::of_this_process(), kinds).into()
}

/// The same within another program, such as Python. Returns the exit code.
pub fn main_as(launch: &Launch, kinds: &[Registration]) -> u8 {
    let Arguments { command, cache } = Arguments::parse_from(&launch.arguments);
    let from_variable = std::env::var_os("TRUSTBELL_CACHE").filter(|value| !value.is_empty());
    let program = Program {
        kinds,
        launch,
        cache: cache.or(from_variable.map(PathBuf::from)),
    };
    let mut out = Printout::default();
    let code = program
        .dispatch(command, &mut out)
        .unwrap_or_else(|error| complain(&error));
    match out.print() {
        Ok(()) => code,
        Err(error) => {
            say(&format!("error: cannot print the results: {error}"));
            FAILED
        }
    }
}

/// Prints an error, and returns its exit code.
fn complain(error: &anyhow::Error) -> u8 {
    match error.downcast_ref::<manifest::Error>() {
        Some(refusal) => {
            say(&refusal.to_string());
            BAD_CALL
        }
        None => {
            say(&format!("error: {error:#}"));
            FAILED
        }
    }
}

struct Program<'k> {
    kinds: &'k [Registration],
    launch: &'k Launch,
    /// The store that the user chose.
    cache: Option<PathBuf>,
}

impl<'k> Program<'k> {
    fn dispatch(&self, command: Command, out: &mut Printout) -> Result<u8> {
        match command {
            Command::Evaluate(arguments) => {
                evaluate::evaluate(&arguments, &self.options(), self.kinds, out)
            }
            Command::Init { path, study } => init::init(&path, study, self.kinds, &mut out.results),
            Command::Run(arguments) => {
                let study = self.open(&arguments.targets.study)?;
                run::run(&study, &arguments, self.launch, out)
            }
            Command::Check(arguments) => {
                inspect::check(&self.open(&arguments.study)?, &arguments, out)
            }
            Command::Status { targets, json } => {
                status::status(&self.open(&targets.study)?, &targets, json, out)
            }
            Command::Graph { study, format } => {
                inspect::graph(self.open(&study)?.manifest(), format, &mut out.results)
            }
            Command::Show(arguments) => {
                show::show(&self.open(&arguments.table.study)?, &arguments, out)
            }
            Command::Export(arguments) => {
                export::export(&self.open(&arguments.table.study)?, &arguments, out)
            }
            Command::Trace { file, json } => {
                trace::trace(&self.store_of(&file)?, &file, json, &mut out.results)
            }
            Command::Cancel { study } => {
                let store = self.existing_store(Some(&study.manifest))?;
                cluster::cancel(&store, &study, &mut out.results)
            }
            Command::Copy(arguments) => {
                let study = self.open(&arguments.study)?;
                maintain::copy(study.plan(), study.store(), &arguments, &mut out.results)
            }
            Command::Gc(arguments) => {
                let store = self.existing_store(arguments.near.as_deref())?;
                maintain::gc(&store, &arguments, &mut out.results)
            }
            Command::Verify { near } => {
                maintain::verify(&self.existing_store(near.as_deref())?, &mut out.results)
            }
            Command::Work { submission, task } => cluster::work(&submission, task, self.kinds),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "trustbell", &mut script);
                out.results = String::from_utf8(script)?;
                Ok(SUCCESS)
            }
            Command::Schema => {
                out.results = format!("{:#}\n", manifest::json_schema(self.kinds));
                Ok(SUCCESS)
            }
            Command::Licenses => {
                out.results = include_str!(concat!(env!("OUT_DIR"), "/licenses.txt")).into();
                out.results += FONT_LICENSE;
                Ok(SUCCESS)
            }
        }
    }

    fn options(&self) -> Options {
        Options {
            sets: Vec::new(),
            store: self.cache.clone(),
            environment: std::env::vars_os().collect(),
        }
    }

    fn open(&self, arguments: &StudyArguments) -> Result<Study<'k>> {
        let options = Options {
            sets: arguments.sets.clone(),
            ..self.options()
        };
        Study::open(&arguments.manifest, &options, self.kinds)
    }

    /// That of a manifest or folder, or else of the working folder.
    fn existing_store(&self, near: Option<&Path>) -> Result<Store> {
        let store = find_store(near.unwrap_or(Path::new(".")), self.cache.as_deref())?;
        if !store.exists() {
            let message = format!("there is no store at {}", store.root().display());
            return Err(bad_call(
                message,
                "run this beside a manifest that has been run, or name the store with `--cache DIR`",
            ));
        }
        Ok(store)
    }

    /// A file in a view leads to its own store, and a copy may be anywhere.
    fn store_of(&self, file: &Path) -> Result<Store> {
        let real = file
            .canonicalize()
            .map_err(|error| bad_call(format!("cannot read {}: {error}", file.display()), ""))?;
        let mut around = real
            .ancestors()
            .filter_map(|folder| Store::open(folder).ok());
        match around.find(Store::exists) {
            Some(own) if self.cache.is_none() => Ok(own),
            _ => self.existing_store(None),
        }
    }
}

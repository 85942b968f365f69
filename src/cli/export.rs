//! `export`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::Result;

use super::arguments::Export;
use super::exit::{SUCCESS, bad_call};
use super::terminal::{Printout, notes};
use super::text;
use crate::study::{Exported, Study};

pub fn export(study: &Study, arguments: &Export, out: &mut Printout) -> Result<u8> {
    let path = &arguments.output;
    let exported = if path == Path::new("-") {
        match to_stdout(study, arguments, out)? {
            Some(exported) => exported,
            None => return Ok(SUCCESS),
        }
    } else {
        if arguments.format.is_some() {
            let help = "leave it out: a file's format follows from the ending of its name";
            return Err(bad_call("--format goes with `-o -`", help));
        }
        let exported = study.export(&arguments.table.stage, &arguments.table.query(), path)?;
        let instances = text::count(exported.instances, "instance");
        out.notes
            .push(format!("wrote {} from {instances}", path.display()));
        exported
    };
    out.notes.extend(notes(&exported.remarks));
    Ok(SUCCESS)
}

/// Gives `None` if the reader left early, as `head` does.
fn to_stdout(study: &Study, arguments: &Export, out: &mut Printout) -> Result<Option<Exported>> {
    let stage = &arguments.table.stage;
    let query = arguments.table.query();
    let format = arguments.format.as_deref();
    if io::stdout().is_terminal() {
        // As results, the text cannot steer the terminal.
        let mut bytes = Vec::new();
        let exported = study.export_to(stage, &query, format, &mut bytes)?;
        out.results = String::from_utf8(bytes).map_err(|_| {
            let help = "pipe it to a program, or write it to a file with `-o FILE`";
            bad_call("this is not text, so a terminal cannot show it", help)
        })?;
        return Ok(Some(exported));
    }
    let mut pipe = Pipe::default();
    match study.export_to(stage, &query, format, &mut pipe) {
        Err(_) if pipe.is_broken => Ok(None),
        result => result.map(Some),
    }
}

/// Stdout. It remembers a broken pipe, which each format's writer would report in an error of its own type.
#[derive(Default)]
struct Pipe {
    is_broken: bool,
}

impl Pipe {
    fn note<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.is_broken = error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.note(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.note(io::stdout().flush())
    }
}

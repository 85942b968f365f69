//! All that the program prints goes through here, so that no text from a file can steer the terminal.

use std::io::{self, Write};

use crate::kind::Remark;

const MOST_NOTES_OF_A_STAGE: usize = 12;

/// What a command has to say when it ends.
#[derive(Default)]
pub struct Printout {
    /// For stdout.
    pub results: String,
    /// Lines for stderr. They come after the results, where a reader sees them.
    pub notes: Vec<String>,
}

impl Printout {
    pub fn print(&self) -> io::Result<()> {
        let written = io::stdout().write_all(printable(&self.results).as_bytes());
        for note in &self.notes {
            say(note);
        }
        match written {
            // A reader such as `head` may leave early.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }
}

/// Prints a line on stderr. A closed stderr is no reason to stop a run.
pub fn say(line: &str) {
    writeln!(io::stderr(), "{}", printable(line)).ok();
}

/// A line for each remark, but not so many that a large sweep's would bury the rest.
pub fn notes(remarks: &[Remark]) -> Vec<String> {
    let mut lines = Vec::new();
    for of_stage in remarks.chunk_by(|a, b| a.stage == b.stage) {
        for remark in of_stage.iter().take(MOST_NOTES_OF_A_STAGE) {
            lines.push(format!("note: {}", on_one_line(&remark.to_string())));
        }
        if of_stage.len() > MOST_NOTES_OF_A_STAGE {
            lines.push(format!(
                "note: {}: and {} more, which `run --json` lists",
                of_stage[0].stage,
                of_stage.len() - MOST_NOTES_OF_A_STAGE
            ));
        }
    }
    lines
}

/// Text in which only line breaks and tabs are left to act.
fn printable(text: &str) -> String {
    spelled_out(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

/// Text for a table's cell or a progress bar.
pub fn on_one_line(text: &str) -> String {
    spelled_out(text, &[])
}

/// Writes control characters as `\u001b`, which inside a JSON string means the same as the character.
fn spelled_out(text: &str, except: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        // These can make a line read in another order than it has.
        let turns_text = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if turns_text || letter.is_control() && !except.contains(&letter) {
            safe += &format!("\\u{:04x}", u32::from(letter));
        } else {
            safe.push(letter);
        }
    }
    safe
}

//! The `{names}` in a command's arguments.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::kind::{Input, Inputs, Refusal};
use crate::spelling::suggest;
use crate::stages::parameters::Word;

// What the names stand for, in the job's scratch folder.
pub const INPUTS: &str = "inputs";
pub const OUT: &str = "out";
pub const PARAMS: &str = "params.json";

const RESERVED_NAMES: [&str; 2] = ["out", "params"];

/// An input's key in `inputs`.
pub fn name(input: &Input) -> &str {
    input.role.trim_start_matches("inputs.")
}

/// The files of an input that a program gets.
pub fn files(input: &Input) -> impl Iterator<Item = &str> {
    let passed_on = input.products.files().filter(|(_, passed_on)| *passed_on);
    passed_on.map(|(file, _)| file)
}

/// The file that stands for an input. A command with several plain files has none, and its folder does.
fn main_file(input: &Input) -> &str {
    match (input.products.makes.as_str(), &input.products.named[..]) {
        ("files", [only]) => only,
        ("files", _) => "",
        _ => input.products.files().next().map_or("", |(file, _)| file),
    }
}

/// `reference` is `NAME` or `NAME/FILE`.
fn path_of(reference: &str, inputs: &Inputs) -> Result<PathBuf, Refusal> {
    let (wanted, file) = match reference.split_once('/') {
        Some((wanted, file)) => (wanted, Some(file)),
        None => (reference, None),
    };
    if wanted == OUT {
        return Ok(reference.into());
    }
    if reference == "params" {
        return Ok(PARAMS.into());
    }
    let Some(input) = inputs.0.iter().find(|input| name(input) == wanted) else {
        let message = format!("`{{{wanted}}}` is not among `inputs`");
        let help = suggest(wanted, inputs.0.iter().map(name).chain(RESERVED_NAMES));
        let help = format!("{help} (braces as text are doubled)");
        return Err(Refusal::new("run", message, help));
    };
    if let Some(file) = file
        && files(input).all(|own| own != file)
    {
        let message = format!("`{wanted}` has no file {file}");
        return Err(Refusal::new("run", message, suggest(file, files(input))));
    }
    let file = file.unwrap_or(main_file(input));
    Ok(Path::new(INPUTS).join(wanted).join(file))
}

/// Braces around anything but a name, as in JSON, are left alone, and `{{name}}` gives `{name}`.
pub fn fill(arguments: &[Word], inputs: &Inputs, scratch: &Path) -> Result<Vec<OsString>, Refusal> {
    for input in &inputs.0 {
        if RESERVED_NAMES.contains(&name(input)) {
            let message = format!("`{{{}}}` has a meaning of its own", name(input));
            return Err(Refusal::new(&*input.role, message, "rename this input"));
        }
    }
    let fill = |Word(argument): &Word| fill_argument(argument, inputs, scratch);
    arguments.iter().map(fill).collect()
}

fn fill_argument(argument: &str, inputs: &Inputs, scratch: &Path) -> Result<OsString, Refusal> {
    let mut filled = OsString::new();
    let mut rest = argument;
    while let Some(brace) = rest.find('{') {
        filled.push(&rest[..brace]);
        rest = &rest[brace..];
        if let Some((text, after)) = reference_between(rest, "{{", "}}") {
            filled.push(format!("{{{text}}}"));
            rest = after;
        } else if let Some((reference, after)) = reference_between(rest, "{", "}") {
            filled.push(scratch.join(path_of(reference, inputs)?));
            rest = after;
        } else {
            filled.push("{");
            rest = &rest[1..];
        }
    }
    filled.push(rest);
    Ok(filled)
}

/// The reference that a text starts with, and what follows it.
fn reference_between<'a>(text: &'a str, open: &str, close: &str) -> Option<(&'a str, &'a str)> {
    let (inner, after) = text.strip_prefix(open)?.split_once(close)?;
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_-./".contains(letter);
    let starts_well = inner.starts_with(|first: char| first.is_ascii_alphabetic());
    (starts_well && inner.chars().all(is_allowed)).then_some((inner, after))
}

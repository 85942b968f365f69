//! The `{names}` in a command's arguments.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::name;
use crate::kind::{Input, Inputs, Refusal};
use crate::spelling::suggest;
use crate::stages::parameters::Word;

pub const INPUTS: &str = "inputs";
pub const OUT: &str = "out";
pub const PARAMS: &str = "params.json";

/// The file that stands for an input. A command with several plain files has none, and its folder does.
fn main_file(input: &Input) -> &str {
    match (input.products.makes.as_str(), &input.products.named[..]) {
        ("files", [only]) => only,
        ("files", _) => "",
        _ => input.products.files().next().map_or("", |(file, _)| file),
    }
}

fn path_of(reference: &str, inputs: &Inputs) -> Result<PathBuf, Refusal> {
    let (wanted, file) = reference
        .split_once('/')
        .map_or((reference, None), |(wanted, file)| (wanted, Some(file)));
    let Some(input) = inputs.0.iter().find(|input| name(input) == wanted) else {
        return match (wanted, file) {
            ("out", _) => Ok(reference.into()),
            ("params", None) => Ok(PARAMS.into()),
            _ => {
                let help = suggest(wanted, inputs.0.iter().map(name).chain(["out", "params"]));
                Err(Refusal::new(
                    "run",
                    format!("`{{{wanted}}}` is not among `inputs`"),
                    format!("{help} (braces as text are doubled)"),
                ))
            }
        };
    };
    let files = || {
        input
            .products
            .files()
            .filter(|(_, passed_on)| *passed_on)
            .map(|(file, _)| file)
    };
    match file {
        Some(file) if files().all(|own| own != file) => Err(Refusal::new(
            "run",
            format!("`{wanted}` has no file {file}"),
            suggest(file, files()),
        )),
        _ => Ok([INPUTS, wanted, file.unwrap_or(main_file(input))]
            .iter()
            .collect()),
    }
}

/// Braces around anything but a name, as in JSON, are left alone, and `{{name}}` gives `{name}`.
pub fn fill(arguments: &[Word], inputs: &Inputs, scratch: &Path) -> Result<Vec<OsString>, Refusal> {
    if let Some(input) = inputs
        .0
        .iter()
        .find(|input| ["out", "params"].contains(&name(input)))
    {
        return Err(Refusal::new(
            &*input.role,
            format!("`{{{}}}` has a meaning of its own", name(input)),
            "rename this input",
        ));
    }
    let is_reference = |text: &str| {
        text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "_-./".contains(it))
    };
    let fill_one = |Word(argument): &Word| {
        let (mut filled, mut rest) = (OsString::new(), argument.as_str());
        while let Some((before, after)) = rest.split_once('{') {
            filled.push(before);
            let doubled = after
                .strip_prefix('{')
                .and_then(|inner| inner.split_once("}}"))
                .filter(|(name, _)| is_reference(name));
            let (text, after): (OsString, _) = match (doubled, after.split_once('}')) {
                (Some((name, after)), _) => (format!("{{{name}}}").into(), after),
                (_, Some((reference, after))) if is_reference(reference) => {
                    (scratch.join(path_of(reference, inputs)?).into(), after)
                }
                _ => ("{".into(), after),
            };
            filled.push(text);
            rest = after;
        }
        filled.push(rest);
        Ok(filled)
    };
    arguments.iter().map(fill_one).collect()
}

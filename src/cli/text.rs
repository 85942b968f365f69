//! Numbers, times and tables as people read them.

use std::path::Path;

use unicode_width::UnicodeWidthStr;

use super::terminal::on_one_line;

/// What a table shows for a value that is not there.
pub const NULL: &str = "null";

/// Aligned columns under a header. A column of numbers is aligned to the right.
pub fn table(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    let mut lines = vec![String::new(); 1 + rows.len()];
    for (column, heading) in header.iter().enumerate() {
        let values = || rows.iter().map(|row| row[column].as_str());
        let is_numeric = values().all(|value| value == NULL || value.parse::<f64>().is_ok());
        let cells: Vec<_> = [heading.as_ref()]
            .into_iter()
            .chain(values())
            .map(on_one_line)
            .collect();
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(&cells) {
            let padding = " ".repeat(width - cell.width());
            if is_numeric {
                *line += &format!("{padding}{cell}  ");
            } else {
                *line += &format!("{cell}{padding}  ");
            }
        }
    }
    lines
        .iter()
        .map(|line| line.trim_end().to_owned() + "\n")
        .collect()
}

/// Four significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size @ 1e-3..1e6 => format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
        _ => format!("{value:.3e}"),
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{seconds:.2} s"),
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn count(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Relative to the working folder, if it lies within it.
pub fn path(path: &Path) -> String {
    let working_folder = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(working_folder)
        .unwrap_or(path)
        .display()
        .to_string()
}

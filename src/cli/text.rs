//! Numbers, times and tables as people read them.

use std::path::Path;

use unicode_width::UnicodeWidthStr;

/// Aligned columns under a header. A column of numbers is aligned to the right.
pub fn table(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    let header: Vec<_> = header.iter().map(|name| name.as_ref().to_owned()).collect();
    let lines = || [&header].into_iter().chain(rows);
    let layout: Vec<_> = (0..header.len())
        .map(|column| {
            let numeric = rows
                .iter()
                .all(|row| row[column] == "null" || row[column].parse::<f64>().is_ok());
            (
                lines().map(|line| line[column].width()).max().unwrap_or(0),
                numeric,
            )
        })
        .collect();
    let render = |line: &Vec<String>| {
        let cells = line.iter().zip(&layout).map(|(cell, &(width, numeric))| {
            let padding = " ".repeat(width - cell.width());
            if numeric {
                padding + cell
            } else {
                format!("{cell}{padding}")
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    lines().map(render).collect()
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

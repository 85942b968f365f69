//! Text that stays text in SVG, HTML and LaTeX, and numbers as people read them.

use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

/// As in CSS.
pub const PIXELS_PER_INCH: f64 = 96.0;

/// Appends a formatted line. Writing to a string cannot fail.
macro_rules! put {
    ($text:expr, $($format:tt)*) => {{
        $text.push_str(&format!($($format)*));
        $text.push('\n');
    }};
}
pub(super) use put;

pub fn xml(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        match letter {
            '&' | '<' | '>' | '"' | '\'' => {
                write!(escaped, "&#{};", letter as u32).expect("a string takes any text")
            }
            // XML has no way to write most of these.
            _ if letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}') => {
                escaped.push(' ')
            }
            _ => escaped.push(letter),
        }
    }
    escaped
}

pub fn latex(text: &str) -> String {
    let letters = text.chars().map(|letter| match letter {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{letter}"),
        // After a line break, these two would be read as its options.
        '[' | ']' | '*' => format!("{{{letter}}}"),
        '\\' => "\\textbackslash{}".into(),
        '~' => "\\textasciitilde{}".into(),
        '^' => "\\textasciicircum{}".into(),
        '<' => "\\textless{}".into(),
        '>' => "\\textgreater{}".into(),
        '|' => "\\textbar{}".into(),
        '−' => "$-$".into(),
        '±' => "$\\pm$".into(),
        _ if letter.is_control() => " ".into(),
        _ => letter.into(),
    });
    letters.collect()
}

/// About how wide a text is drawn, erring on the wide side.
pub fn width(text: &str, size: f64) -> f64 {
    text.width() as f64 * size * 0.56
}

/// Breaks a text at spaces into lines that fit `room`, as far as its words allow.
pub fn wrapped(text: &str, size: f64, room: f64) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if width(line, size) + width(word, size) + size / 2.0 <= room => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// With so many decimals, or else four significant digits.
pub fn number(value: f64, decimals: Option<usize>) -> String {
    let text = match (value.abs(), decimals) {
        (..1e7, Some(decimals)) => format!("{value:.decimals$}"),
        (..1e7, _) if value.fract() == 0.0 => value.to_string(),
        (size @ 1e-3..1e7, _) => format!(
            "{value:.*}",
            (3.0 - libm::log10(size).floor()).max(0.0) as usize
        ),
        _ => format!("{value:.2e}"),
    };
    let is_zero = text.chars().all(|letter| "-0.".contains(letter));
    text.replace('-', if is_zero { "" } else { "−" })
}

/// As short as a round number can be: 0.25, 40k, 1e9.
pub fn tick(value: f64) -> String {
    let rounded = |value: f64| format!("{value:.9e}").parse().unwrap_or(value);
    let text = match value.abs() {
        0.0 => "0".into(),
        1e-3..1e4 => format!("{}", rounded(value)),
        1e4..1e6 => format!("{}k", rounded(value / 1e3)),
        1e6..1e9 => format!("{}M", rounded(value / 1e6)),
        _ => format!("{:e}", rounded(value)),
    };
    text.replace('-', "−")
}

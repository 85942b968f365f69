//! What a cell of text may mean besides a number.

fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

pub fn flag_of(text: &str) -> Option<bool> {
    if is_one_of(text, &["false", "no", "f", "n"]) {
        return Some(false);
    }
    is_one_of(text, &["true", "yes", "t", "y"]).then_some(true)
}

/// As R, pandas, spreadsheets and databases write a missing value.
pub fn is_missing(text: &str) -> bool {
    is_one_of(text, &["na", "n/a", "#n/a", "<na>", "nan", "null"])
}

/// The shortest text for it, also if it was saved as f32.
pub fn label_of_number(number: f64) -> String {
    let single = number as f32;
    if number.fract() != 0.0 && f64::from(single) == number {
        return single.to_string();
    }
    // Adding 0 turns −0 into +0.
    (number + 0.0).to_string()
}

/// `1.0` and `1` are one label. A code such as `007`, or one too long for an f64, stays as it is.
pub fn label_of_text(text: &str) -> String {
    let text = text.trim();
    let is_code = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
    match text.parse::<f64>() {
        Ok(number) if !is_code && number.abs() < 1e15 => label_of_number(number),
        _ => text.to_owned(),
    }
}

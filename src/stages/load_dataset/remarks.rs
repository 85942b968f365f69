//! What an import tells the user.

use crate::formats::import::dataset::{Findings, Outline, Vocabulary, listed};

pub fn summary(origin: &str, (obs, action): (usize, usize), findings: &Findings) -> String {
    let Findings {
        episodes,
        starts,
        transitions,
        terminals,
        ..
    } = findings;
    let counts = format!("{episodes} episodes, {transitions} transitions, {terminals} terminals");
    let caveat = if findings.is_unordered {
        "; its episodes are not whole, so its rows serve for `train` and `score`, but not for `estimate`".into()
    } else if starts < episodes {
        format!("; {starts} start states")
    } else {
        String::new()
    };
    format!(
        "read as {origin}: {counts}; observations of width {obs}, actions of width {action}{caveat}"
    )
}

pub fn labels_summary(vocabulary: &Vocabulary) -> String {
    let mut text = String::new();
    if let Some(labels) = &vocabulary.actions {
        text += &format!("; discrete actions {}", listed(&labels.0));
    }
    for column in &vocabulary.columns.0 {
        if !column.categories.is_empty() {
            text += &format!(
                "; `{}` has {} categories",
                column.name,
                column.categories.len()
            );
        }
    }
    text
}

pub fn ignored_columns(outline: &Outline) -> Option<String> {
    let names = &outline.ignored_columns;
    let quote = |name: &String| match name.as_str() {
        "" => "one without a name".into(),
        name => format!("`{name}`"),
    };
    let quoted: Vec<_> = names.iter().map(quote).collect();
    (!names.is_empty()).then(|| {
        format!(
            "ignored columns: {} (unless one explains the rows' order)",
            quoted.join(", ")
        )
    })
}

//! Hints for names that were mistyped.

/// The one of `known` that `given` could be a slip for.
pub fn closest<'a>(given: &str, known: &'a [impl AsRef<str>]) -> Option<&'a str> {
    let given: String = given.to_lowercase().chars().take(100).collect();
    let distances = known.iter().map(|name| {
        (
            strsim::damerau_levenshtein(&given, &name.as_ref().to_lowercase()),
            name.as_ref(),
        )
    });
    let (distance, name) = distances.min()?;
    (distance <= given.len() / 3 && given.parse::<f64>().is_err()).then_some(name)
}

/// "did you mean …?" if one of `known` is close to `given`, else the list.
pub fn suggest(given: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MOST_LISTED: usize = 24;
    let known: Vec<_> = known.into_iter().collect();
    if let Some(name) = closest(given, &known) {
        return format!("did you mean `{name}`?");
    }
    let listed: Vec<_> = known
        .iter()
        .take(MOST_LISTED)
        .map(|name| format!("`{}`", name.as_ref()))
        .collect();
    match known.len() {
        0 => "there is none to choose from".into(),
        1..=MOST_LISTED => format!("choose from {}", listed.join(", ")),
        _ => format!("choose from {}, …", listed.join(", ")),
    }
}

//! What a reader sees in place of the names of columns and axes.

use super::spec::Wording;

/// The columns whose names do not explain themselves.
const GLOSSARY: [(&str, &str); 38] = [
    ("bellman_mae", "absolute Bellman error"),
    ("bellman_mse", "Bellman error"),
    ("discounted_mean", "mean discounted return"),
    ("discounted_std", "deviation of discounted returns"),
    ("ess", "effective sample size"),
    ("farthest_distance", "distance from the logs"),
    ("fixed_target_mse", "loss against a fixed target"),
    ("fqe_loss", "FQE's loss"),
    ("length_mean", "mean episode length"),
    ("mean_q", "mean estimated value"),
    ("mean_q_true", "mean true value"),
    ("next_q", "estimated next value"),
    ("obs_error", "error in observations"),
    ("p_best", "chance of being best"),
    ("pearson", "Pearson's r"),
    ("q", "estimated value"),
    ("q_true", "true value"),
    ("regret_at_1", "regret of the first choice"),
    ("regret_at_k", "regret of the first k"),
    ("return_mean", "mean return"),
    ("return_std", "deviation of returns"),
    ("spearman", "Spearman's correlation"),
    ("td_error", "TD error"),
    ("value_bias", "mean signed value error"),
    ("value_mae", "value error"),
    ("value_mae_norm", "relative value error"),
    ("value_mse", "squared value error"),
    ("ci_low", "low end"),
    ("ci_high", "high end"),
    ("dataset_ci_low", "low end over datasets"),
    ("dataset_ci_high", "high end over datasets"),
    ("sampling_low", "low end from sampling"),
    ("sampling_high", "high end from sampling"),
    ("supported", "policies with an interval"),
    ("missed", "intervals that miss"),
    ("decided", "pairs decided"),
    ("wrong", "pairs decided wrongly"),
    ("unlogged_share", "share of steps not in the logs"),
];

/// A column or an axis: as the manifest's `labels` call it, or else in plain words.
pub fn worded(name: &str, wording: &Wording) -> String {
    if let Some(label) = wording.get(name) {
        return label.clone();
    }
    match GLOSSARY.iter().find(|(column, _)| *column == name) {
        Some((_, words)) => (*words).into(),
        None => name.replace('_', " "),
    }
}

/// Several of them: "a, b and c".
pub fn worded_list<'a>(names: impl IntoIterator<Item = &'a String>, wording: &Wording) -> String {
    let mut words = Vec::new();
    for name in names {
        let word = worded(name, wording);
        if !words.contains(&word) {
            words.push(word);
        }
    }
    match words.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
        None => String::new(),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).collect()
}

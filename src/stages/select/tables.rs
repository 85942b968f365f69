//! The tables of `select`.

use crate::formats::table::table;

table! {
    pub struct Rank {
        /// The selector.
        selector: String,
        /// The lowest wins. Null for a candidate that diverged.
        score: Option<f64>,
        /// From 1, the best. Equal scores get consecutive ranks.
        rank: u64,
        /// Whether the candidate diverged, or with `average` any of its runs.
        diverged: bool,
        /// Whether this is the selector to go by. It may be none of them.
        recommended: bool,
    }
}

table! {
    pub struct Verdict {
        /// The functions in the pool.
        candidates: u64,
        /// Those that diverged. They rank last, and play no part in the others' scores.
        diverged: u64,
        /// The lowest |mean residual| / (1 − γ) of any candidate, over the RMS reward / (1 − γ).
        least_drift: Option<f64>,
        /// All candidates diverged, or `least_drift` is above 0.25. Then none should be trusted, whatever its rank.
        all_look_bad: bool,
        /// The share of rows whose action is within 0.25 action bounds of the target's.
        coverage: Option<f64>,
        /// `coverage` is below 0.6. Then only a `reference` can rank the candidates.
        poorly_covered: bool,
        /// The median of the rows' `action_gap`.
        median_action_gap: Option<f64>,
        /// The selector to go by, or `none`.
        recommendation: String,
    }
}

table! {
    pub struct Grade {
        /// The selector. Without `truth`, the table is empty.
        selector: String,
        /// Of its scores with the value errors in `truth`.
        spearman: Option<f64>,
        /// How much worse its first choice is than the best, as a share of the way to the worst that did not diverge.
        regret_at_1: Option<f64>,
        /// The same for the best of its first k.
        regret_at_k: Option<f64>,
        /// Its first choice's `value_mae_norm`, or `value_mae` where that is null.
        chosen_error: Option<f64>,
        /// The lowest of any candidate.
        best_error: Option<f64>,
        /// Whether this is the selector to go by. It may be none of them.
        recommended: bool,
    }
}

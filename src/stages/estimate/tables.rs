//! The tables of the `estimate` stage.

use crate::evaluation::estimates::{Estimate, Method};
use crate::evaluation::grades::Truth;
use crate::evaluation::ranking::{Grading, ranks_of_values};
use crate::evaluation::risk::{Risk, Statistic};
use crate::evaluation::statistics::{finite, mean_of};
use crate::formats::table::table;

table! {
    pub struct PolicyValue {
        /// `direct`, `importance`, `doubly_robust`, `marginal` or `marginal_doubly_robust`.
        method: String,
        /// The estimate. Null if the estimator's values are not finite, or as `warning` says.
        value: Option<f64>,
        /// The low end of a 95% interval for its whole error. Null where its bias cannot be bounded, as for `direct`.
        ci_low: Option<f64>,
        /// The high end.
        ci_high: Option<f64>,
        /// The low end of how far the estimate moves by chance. It leaves out bias, so the truth is often outside.
        sampling_low: Option<f64>,
        /// The high end. Both are null for one episode, for `marginal`, and where the logs lack an action of the target.
        sampling_high: Option<f64>,
        /// What `sampling_low` and `sampling_high` allow for.
        interval_reflects: String,
        /// The steps that `value` and `true_value` sum over, or `infinite`.
        horizon: String,
        /// Whether the policy was valued at its `mode`, or as it would `sample`.
        valued_as: String,
        /// Whether the behaviour policy's probabilities were `logged` or `estimated`. Empty where none are used.
        probabilities: String,
        /// The effective number of episodes, at the steps that carry the reward. For `direct` it is the number of start states.
        ess: f64,
        /// Among the policies, by this method. 1 is the highest value, and diverged ones come last. Null if some lack the method.
        rank: Option<u64>,
        /// Whether an estimator behind it diverged.
        diverged: bool,
        /// What else speaks against it.
        warning: String,
        /// The mean discounted return in `returns`, over the same horizon.
        true_value: Option<f64>,
        /// Half the width of that mean's own 95% interval.
        true_margin: Option<f64>,
        /// value − true_value.
        error: Option<f64>,
        /// 1 if `ci_low` to `ci_high` holds `true_value`, once `true_margin` is added to it in quadrature, else 0.
        covered: Option<f64>,
    }
}

table! {
    pub struct Grade {
        /// The method. Without `returns`, the table is empty.
        method: String,
        /// The policies that were ranked.
        policies: u64,
        /// Of the estimates with the true values.
        spearman: Option<f64>,
        /// How much worse the first policy is than the best, as a share of the way to the worst.
        regret_at_1: Option<f64>,
        /// The mean of |error|.
        mean_absolute_error: Option<f64>,
        /// The share of intervals that hold the true value. Null unless all policies have one.
        coverage: Option<f64>,
    }
}

table! {
    pub struct ReturnStatistic {
        /// `importance` weighs the logged episodes. `empirical` runs the target in the counted logs, where states are finite.
        method: String,
        /// `quantile`, `cvar` or `below`. Without `quantiles` and `below`, the table is empty.
        statistic: String,
        /// The share of episodes, or for `below` the threshold.
        at: f64,
        /// That quantile of the discounted return, the mean of the returns up to it, or the chance of a return below the threshold. Null where the weights cannot carry it.
        value: Option<f64>,
        /// The low end of a 95% bootstrap interval. It leaves out the bias of a kernel or of estimated probabilities.
        sampling_low: Option<f64>,
        /// The high end.
        sampling_high: Option<f64>,
        /// The steps that a return sums over, or `infinite`.
        horizon: String,
        /// Whether the policy was valued at its `mode`, or as it would `sample`.
        valued_as: String,
        /// Whether the behaviour policy's probabilities were `logged` or `estimated`. Empty where none are used.
        probabilities: String,
        /// The effective number of episodes.
        ess: f64,
        /// What speaks against it.
        warning: String,
        /// The same statistic of the episodes in `returns`.
        true_value: Option<f64>,
    }
}

impl ReturnStatistic {
    /// `returns` are the policy's own, if any are known. The columns about the quantity stay empty.
    pub fn of(statistic: Statistic, risk: Risk, returns: &[f64]) -> Self {
        let (name, at) = match statistic {
            Statistic::Quantile(level) => ("quantile", level),
            Statistic::Cvar(level) => ("cvar", level),
            Statistic::Below(threshold) => ("below", threshold),
        };
        let mut returns: Vec<_> = returns.iter().map(|&value| (value, 1.0)).collect();
        returns.sort_by(|first, second| first.0.total_cmp(&second.0));
        Self {
            statistic: name.into(),
            at,
            value: risk.value,
            sampling_low: risk.bounds.map(|it| it.low),
            sampling_high: risk.bounds.map(|it| it.high),
            ess: risk.effective_episodes,
            warning: risk.warning,
            true_value: finite(statistic.of(&returns)),
            ..Self::default()
        }
    }
}

impl PolicyValue {
    /// A `truth` that is not known is NaN. The columns about the quantity stay empty.
    pub fn of(estimate: Estimate, truth: Truth) -> Self {
        let value = estimate.value;
        let true_value = finite(truth.value);
        let true_margin = truth.margin;
        let sampled = match estimate.method {
            Method::Direct => "start states",
            _ => "episodes",
        };
        let also = match estimate.varies_with_estimators {
            true => "and estimators",
            false => "only",
        };
        let reach = estimate
            .interval
            .map(|it| it.in_quadrature(value, true_margin.unwrap_or(0.0)));
        Self {
            method: estimate.method.name().into(),
            value: finite(value),
            ci_low: estimate.interval.map(|it| it.low),
            ci_high: estimate.interval.map(|it| it.high),
            sampling_low: estimate.sampling.map(|it| it.low),
            sampling_high: estimate.sampling.map(|it| it.high),
            interval_reflects: format!("{sampled} {also}"),
            ess: estimate.effective_episodes,
            diverged: estimate.diverged,
            warning: estimate.warning,
            true_value,
            true_margin,
            error: true_value.and_then(|truth| finite(value - truth)),
            covered: reach
                .zip(true_value)
                .map(|(reach, truth)| f64::from(reach.holds(truth))),
            ..Self::default()
        }
    }
}

/// Ranks one method's rows, and grades them if their true values are known.
pub fn rank_and_grade(rows: &mut [&mut PolicyValue]) -> Option<Grade> {
    let trusted = |row: &&mut PolicyValue| row.value.filter(|_| !row.diverged).unwrap_or(f64::MIN);
    let values: Vec<_> = rows.iter().map(trusted).collect();
    for (row, rank) in rows.iter_mut().zip(ranks_of_values(&values)) {
        row.rank = Some(rank as u64);
    }
    let true_values = rows
        .iter()
        .map(|row| row.true_value)
        .collect::<Option<Vec<_>>>()?;
    let grading = Grading::of_values(&values, &true_values);
    let mean_over_rows = |value: fn(&PolicyValue) -> Option<f64>| {
        finite(mean_of(
            rows.iter().map(|row| value(row).unwrap_or(f64::NAN)),
        ))
    };
    Some(Grade {
        method: rows.first()?.method.clone(),
        policies: rows.len() as u64,
        spearman: grading.spearman(),
        regret_at_1: grading.regret(1),
        mean_absolute_error: mean_over_rows(|row| row.error.map(f64::abs)),
        coverage: mean_over_rows(|row| row.covered),
    })
}

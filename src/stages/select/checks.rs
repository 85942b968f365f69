//! Which scores `select` may compare.

use crate::kind::{Artifact, Input, Inputs, Refusal};
use crate::stages::facts::{
    DATASET, ESTIMATOR, IS_PREDICTED, IS_TRAINING_SET, NORMALIZER, ORACLE, ORACLE_NOISE, POLICY,
    discounting,
};

pub const SEEN: &str = "candidates are scored on rows that they were trained on";
pub const HOLD_OUT: &str = "hold episodes out with `subset`, and score on those";

pub fn truth_of<'a>(inputs: &'a Inputs, candidate: &Input) -> Result<&'a Artifact, Refusal> {
    // One estimator's predictions for two test sets are two artifacts, and only their labels pair them.
    let is_predicted = candidate.artifact.fact(IS_PREDICTED) == Some(true);
    let is_same = |truth: &&Input| {
        let is_same_network = truth.artifact.fact(ESTIMATOR) == candidate.artifact.fact(ESTIMATOR);
        truth.labels == candidate.labels && (is_predicted || is_same_network)
    };
    let truth = inputs
        .group("truth")
        .find(is_same)
        .map(|truth| &*truth.artifact);
    truth.ok_or_else(|| {
        Refusal::new(
            "truth",
            "`truth` lacks the scores of one of the candidates",
            "score the same estimators in both",
        )
    })
}

/// Refuses scores that cannot be compared with the first candidate's.
pub fn check_comparable(inputs: &Inputs, input: &Input) -> Result<(), Refusal> {
    let refuse = |message: &str, help: &str| Err(Refusal::new(&*input.role, message, help));
    let own = &input.artifact;
    let first = inputs.get("scores");
    if own.fact(POLICY) != first.fact(POLICY)
        || discounting(&own.facts) != discounting(&first.facts)
    {
        let message = "these scores are for different policies or discounts or horizons";
        return refuse(message, "leave that axis out of `over`");
    }
    if &*input.role == "truth" {
        let first_truth = inputs.get("truth");
        if own.fact(ORACLE).is_none() {
            return refuse(
                "these scores have no value errors",
                "add `oracle` to their stage",
            );
        }
        if own.fact(ORACLE_NOISE).is_some() {
            return refuse(
                "these errors are from a noisy policy's values",
                "use an `oracle` without `noise`",
            );
        }
        if [ORACLE, NORMALIZER]
            .into_iter()
            .any(|fact| own.fact(fact) != first_truth.fact(fact))
        {
            return refuse(
                "these value errors cannot be compared",
                "give all one `oracle` and one `normalizer`",
            );
        }
        return Ok(());
    }
    if own.fact(DATASET) != first.fact(DATASET) {
        let message = "these scores are on different rows, so they cannot be compared";
        return refuse(message, "score all on one `dataset`");
    }
    if own.fact(IS_TRAINING_SET) == Some(true) {
        return refuse(SEEN, HOLD_OUT);
    }
    Ok(())
}

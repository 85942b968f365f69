//! The error for a policy that has no action where a task needs one.

use anyhow::{Error, anyhow};

use crate::domain::{Gap, ObsColumns, Policy};

pub(super) fn no_action(policy: &dyn Policy, columns: &ObsColumns, obs: &[f32]) -> Error {
    let place = columns.describe(obs);
    match policy.explain_gap(obs) {
        Some(Gap::UnknownAction(label)) => {
            anyhow!(
                "at {place} the policy takes the action `{label}`, which the task does not have"
            )
        }
        Some(Gap::UnlistedState) => {
            anyhow!("the policy can reach {place}, and its table has no row for that: add one")
        }
        None => anyhow!("at {place} the chances of the policy's actions add up to less than 1"),
    }
}

//! Which inputs of the `estimate` stage belong together.

use crate::domain::Discounting;
use crate::evaluation::estimates::Method;
use crate::kind::{Artifact, Inputs, Refusal};
use crate::stages::facts::{ACTION_LABELS, NOISE, POLICY, Target};
use crate::stages::inputs::{needs_network, same_horizon, same_target, target};

pub const ADD_COLUMNS: &str = "log the target's action at each row's own observation, and add \
     `policy: STAGE` with `STAGE: {load_policy: {path: LOGS, columns: {action: COLUMN}}}`";

/// The `policy` inputs, or else the dataset's own column.
pub fn targets(inputs: &Inputs) -> Result<Vec<Target>, Refusal> {
    if inputs.optional("policy").is_some() {
        let policies = inputs.group("policy");
        return Ok(policies.map(|it| Target::Policy(it.artifact.id)).collect());
    }
    let column = target(inputs)?;
    if inputs.get("dataset").fact(ACTION_LABELS).is_none() {
        let message = "`next_action` does not say what the target does at an episode's first step";
        return Err(Refusal::new("dataset", message, ADD_COLUMNS));
    }
    Ok(vec![column])
}

/// The inputs in a role that were made for a target, each once.
pub fn made_for<'a>(inputs: &'a Inputs, role: &'a str, target: Target) -> Vec<&'a Artifact> {
    let mut members: Vec<_> = inputs.group(role).map(|input| &*input.artifact).collect();
    members.retain(|member| member.fact(POLICY) == Some(target));
    members.sort_by_key(|member| member.id);
    members.dedup_by_key(|member| member.id);
    members
}

/// Refuses a role that has an input for another policy or discount, or none for one of the policies.
fn check_one_for_each_policy(inputs: &Inputs, role: &str, gamma: f64) -> Result<(), Refusal> {
    let targets = targets(inputs)?;
    for input in inputs.group(role) {
        let own = input
            .artifact
            .fact(POLICY)
            .filter(|own| targets.contains(own));
        same_target(role, &input.artifact, own.unwrap_or(targets[0]), gamma)?;
    }
    if targets
        .iter()
        .any(|&target| made_for(inputs, role, target).is_empty())
    {
        let message = format!("`{role}` has nothing for one of the policies");
        return Err(Refusal::new(role, message, "give both the same `where`"));
    }
    Ok(())
}

pub fn check_estimators(inputs: &Inputs, discounting: Discounting) -> Result<(), Refusal> {
    check_one_for_each_policy(inputs, "estimator", discounting.gamma)?;
    for estimator in inputs.group("estimator") {
        needs_network(&estimator.artifact)?;
        same_horizon("estimator", &estimator.artifact, discounting)?;
    }
    Ok(())
}

pub fn check_methods(inputs: &Inputs, methods: &[Method]) -> Result<(), Refusal> {
    let needs_estimator =
        |method: &&Method| !matches!(method, Method::Importance | Method::Marginal);
    match methods.iter().find(needs_estimator) {
        Some(method) if inputs.optional("estimator").is_none() => Err(Refusal::new(
            "methods",
            format!("`{}` needs a value function", method.name()),
            "add `estimator: STAGE`, with a `train` stage",
        )),
        _ => Ok(()),
    }
}

pub fn check_returns(inputs: &Inputs, gamma: f64) -> Result<(), Refusal> {
    if inputs.optional("returns").is_none() {
        return Ok(());
    }
    check_one_for_each_policy(inputs, "returns", gamma)?;
    if inputs
        .group("returns")
        .any(|returns| returns.artifact.fact(NOISE) != Some(0.0))
    {
        let message = "these are the returns of a noisy policy, not of the target";
        return Err(Refusal::new("returns", message, "remove its `noise`"));
    }
    Ok(())
}

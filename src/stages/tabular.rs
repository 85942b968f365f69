//! The `tabular` stage.

use std::collections::BTreeMap;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mdp_notation::{ByPair, ByState, Chances, Step, number, position};
use super::parameters::{AllOr, BelowOne, Formula, OneOrMany, Word};
use crate::formats::table::{Rows, table};
use crate::kind::{Facts, Inputs, Job, Kind, Output, Refusal, Signature};
use crate::sim::tabular::{Mdp, pair_chances};

const ERRORS_FILE: &str = "errors.parquet";
const MOST_PAIRS: usize = 500;

/// Computes a value function's Bellman errors and value errors on a small MDP, exactly.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Tabular {
    /// For each state and each of its actions, the `reward` and what comes `next`.
    mdp: ByPair<Step>,
    /// For each state with several actions, the target's action, or each action's chance.
    #[serde(default)]
    policy: Option<ByState<Chances>>,
    /// The discount.
    #[serde(default = "super::parameters::paper::gamma")]
    gamma: BelowOne,
    /// For each state, the actions that the dataset holds.
    #[serde(default)]
    dataset: AllOr<ByState<OneOrMany<Word>>>,
    /// Values by state and action. A pair of the dataset that has none gets the one without Bellman error.
    #[serde(default)]
    q: Option<ByPair<Formula>>,
    /// In place of `q`: builds a function without Bellman error on the dataset, and with this `value_error` at a `state` and `action`.
    #[serde(default)]
    mislead: Option<Mislead>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Mislead {
    state: Word,
    action: Word,
    value_error: Formula,
}

table! {
    pub struct Errors {
        /// The state.
        state: String,
        /// The action.
        action: String,
        /// Whether the dataset holds this pair.
        in_dataset: bool,
        /// The function's value.
        q: f64,
        /// The target policy's value.
        q_true: f64,
        /// q − E[r + γ q(s′, a′)].
        bellman_error: f64,
        /// q − q_true.
        value_error: f64,
        /// The Bellman errors weighted by the discounted occupancy from this pair, over 1 − γ. It equals `value_error`.
        summed_bellman_error: f64,
    }
}

impl Tabular {
    fn pairs(&self) -> impl Iterator<Item = (&String, &String, &Step)> {
        self.mdp.iter().flat_map(|(state, actions)| {
            actions
                .iter()
                .map(move |(action, step)| (state, action, step))
        })
    }

    /// The index of a pair.
    fn pair(&self, state: &str, action: &str, field: &str) -> Result<usize, Refusal> {
        let state_index = position(&self.mdp, state, "state", field)?;
        let noun = format!("action of `{state}` named");
        let action_index = position(&self.mdp[state], action, &noun, field)?;
        let earlier_pairs: usize = self.mdp.values().take(state_index).map(BTreeMap::len).sum();
        Ok(earlier_pairs + action_index)
    }

    /// For each state, the chance of each of its actions. A state without actions is terminal.
    fn target(&self) -> Result<Vec<Vec<f64>>, Refusal> {
        for state in self.policy.iter().flat_map(BTreeMap::keys) {
            position(&self.mdp, state, "state", &format!("policy.{state}"))?;
        }
        let mut target = Vec::new();
        for (state, actions) in &self.mdp {
            let choice = self.policy.as_ref().and_then(|policy| policy.get(state));
            target.push(match choice {
                Some(chances) => chances.over(actions, "action", &format!("policy.{state}"))?,
                None if actions.len() <= 1 => vec![1.0; actions.len()],
                None => {
                    let message = format!(
                        "the state `{state}` has several actions, and `policy` does not choose"
                    );
                    let help = format!("add `policy: {{{state}: ACTION}}`");
                    return Err(Refusal::new("policy", message, help));
                }
            });
        }
        Ok(target)
    }

    fn numbered_mdp(&self) -> Result<Mdp, Refusal> {
        let count = self.pairs().count();
        if count == 0 || count.max(self.mdp.len()) > MOST_PAIRS {
            let message = format!(
                "an MDP has 1 to {MOST_PAIRS} states and state-action pairs, and this has {count}"
            );
            return Err(Refusal::new("mdp", message, ""));
        }
        let target = self.target()?;
        let mut mdp = Mdp {
            gamma: self.gamma.0,
            reward: Vec::new(),
            successors: Vec::new(),
        };
        for (state, action, step) in self.pairs() {
            let field = format!("mdp.{state}.{action}");
            mdp.reward
                .push(number(&step.reward, &format!("{field}.reward"))?);
            let next_states = match &step.next {
                Some(next) => next.over(&self.mdp, "state", &format!("{field}.next"))?,
                None => vec![0.0; self.mdp.len()],
            };
            mdp.successors.push(pair_chances(&next_states, &target));
        }
        Ok(mdp)
    }

    /// For each pair.
    fn in_dataset(&self) -> Result<Vec<bool>, Refusal> {
        let count = self.pairs().count();
        let Some(dataset) = self.dataset.only() else {
            return Ok(vec![true; count]);
        };
        let mut in_dataset = vec![false; count];
        for (state, actions) in dataset {
            for action in actions.all() {
                in_dataset[self.pair(state, &action.0, &format!("dataset.{state}"))?] = true;
            }
        }
        Ok(in_dataset)
    }

    fn misleading_q(
        &self,
        mislead: &Mislead,
        mdp: &Mdp,
        in_dataset: &[bool],
    ) -> Result<Vec<f64>, Refusal> {
        if self.q.is_some() {
            return Err(Refusal::new(
                "mislead",
                "`mislead` builds `q` itself",
                "remove one of the two",
            ));
        }
        let pair = self.pair(&mislead.state.0, &mislead.action.0, "mislead")?;
        let error = number(&mislead.value_error, "mislead.value_error")?;
        mdp.misleading(in_dataset, pair, error).ok_or_else(|| {
            Refusal::new(
                "mislead",
                "from this pair the target never leaves the dataset, so its Bellman error cannot mislead",
                "take a pair that the target reaches out of `dataset`",
            )
        })
    }

    fn given_q(&self, mdp: &Mdp, in_dataset: &[bool]) -> Result<Vec<f64>, Refusal> {
        let mut given = vec![None; mdp.pairs()];
        for (state, values) in self.q.iter().flatten() {
            for (action, value) in values {
                let field = format!("q.{state}.{action}");
                given[self.pair(state, action, &field)?] = Some(number(value, &field)?);
            }
        }
        for (pair, (state, action, _)) in self.pairs().enumerate() {
            if given[pair].is_none() && !in_dataset[pair] {
                return Err(Refusal::new(
                    "q",
                    format!("the dataset lacks ({state}, {action}), so nothing decides its value"),
                    format!("give it one: `q: {{{state}: {{{action}: 0}}}}`"),
                ));
            }
        }
        Ok(mdp.fitted(&given))
    }

    fn errors(&self) -> Result<Vec<Errors>, Refusal> {
        let mdp = self.numbered_mdp()?;
        let in_dataset = self.in_dataset()?;
        let q = match &self.mislead {
            Some(mislead) => self.misleading_q(mislead, &mdp, &in_dataset)?,
            None => self.given_q(&mdp, &in_dataset)?,
        };
        let errors = mdp.errors(&q).ok_or_else(|| {
            Refusal::new(
                "mdp",
                "its values are too large for a float",
                "scale the rewards and `q` down",
            )
        })?;
        let mut rows = Vec::new();
        for (pair, (state, action, _)) in self.pairs().enumerate() {
            rows.push(Errors {
                state: state.clone(),
                action: action.clone(),
                in_dataset: in_dataset[pair],
                q: errors[pair].q,
                q_true: errors[pair].q_true,
                bellman_error: errors[pair].bellman_error,
                value_error: errors[pair].value_error,
                summed_bellman_error: errors[pair].summed_bellman_error,
            });
        }
        // As text, the state 10 would come before the state 2.
        let as_number = |name: &str| name.parse::<i64>().ok();
        rows.sort_by_cached_key(|row| {
            (
                as_number(&row.state),
                row.state.clone(),
                as_number(&row.action),
            )
        });
        Ok(rows)
    }
}

impl Kind for Tabular {
    const SIGNATURE: Signature = Signature {
        name: "tabular",
        roles: &[],
        sources: &[],
        makes: "errors",
        outputs: &[Output {
            headline: &[
                "state",
                "action",
                "in_dataset",
                "q",
                "q_true",
                "bellman_error",
                "value_error",
            ],
            ..Output::table(ERRORS_FILE, Errors::COLUMNS)
        }],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        self.errors().map(drop)
    }

    fn describe(&self, _: &Inputs) -> Result<Facts, Refusal> {
        Ok(Facts::new())
    }

    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("tabular", 1.to_string())]
    }

    fn run(&self, job: &Job) -> Result<()> {
        Errors::write(&self.errors()?, job.facts, job.host.create(ERRORS_FILE)?)
    }
}

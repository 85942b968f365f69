//! The `tabular` stage.

use std::collections::BTreeMap;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parameters::{AllOr, BelowOne, Formula, OneOrMany, Word};
use crate::formats::table::{Rows, table};
use crate::kind::{Facts, Inputs, Job, Kind, Output, Refusal, Signature};
use crate::sim::tabular::Mdp;
use crate::spelling::suggest;

const ERRORS_FILE: &str = "errors.parquet";
const MOST_PAIRS: usize = 500;

type ByState<T> = BTreeMap<String, T>;
type ByPair<T> = ByState<BTreeMap<String, T>>;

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
struct Step {
    /// The expected reward.
    #[serde(default)]
    reward: Formula,
    /// The next state, or each next state's chance. Without it, the episode ends.
    #[serde(default)]
    next: Option<Chances>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Chances {
    Certain(Word),
    Each(BTreeMap<String, Formula>),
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

fn number(formula: &Formula, field: &str) -> Result<f64, Refusal> {
    formula
        .value()
        .map_err(|error| Refusal::new(field, format!("{error:#}"), ""))
}

/// The index of a name among the keys of `map`.
fn position<T>(
    map: &BTreeMap<String, T>,
    name: &str,
    sort: &str,
    field: &str,
) -> Result<usize, Refusal> {
    map.keys().position(|key| key == name).ok_or_else(|| {
        Refusal::new(
            field,
            format!("there is no {sort} `{name}`"),
            suggest(name, map.keys()),
        )
    })
}

impl Chances {
    /// The chance of each key of `options`.
    fn over<T>(
        &self,
        options: &BTreeMap<String, T>,
        sort: &str,
        field: &str,
    ) -> Result<Vec<f64>, Refusal> {
        let mut chances = vec![0.0; options.len()];
        match self {
            Self::Certain(name) => chances[position(options, &name.0, sort, field)?] = 1.0,
            Self::Each(each) => {
                for (name, chance) in each {
                    chances[position(options, name, sort, field)?] = number(chance, field)?;
                }
            }
        }
        let sum: f64 = chances.iter().sum();
        if (sum - 1.0).abs() > 1e-9 || chances.iter().any(|&chance| chance < 0.0) {
            let message =
                format!("chances must be at least 0 and add up to 1, but these are {chances:?}");
            return Err(Refusal::new(field, message, "a third is written `1/3`"));
        }
        Ok(chances.into_iter().map(|chance| chance / sum).collect())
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

    fn pair(&self, state: &str, action: &str, field: &str) -> Result<usize, Refusal> {
        let earlier = self
            .mdp
            .values()
            .take(position(&self.mdp, state, "state", field)?)
            .map(BTreeMap::len);
        Ok(earlier.sum::<usize>()
            + position(
                &self.mdp[state],
                action,
                &format!("action of `{state}` named"),
                field,
            )?)
    }

    /// For each state, the chance of each of its actions. A state without actions is terminal.
    fn target(&self) -> Result<Vec<Vec<f64>>, Refusal> {
        for state in self.policy.iter().flat_map(BTreeMap::keys) {
            position(&self.mdp, state, "state", &format!("policy.{state}"))?;
        }
        let states = self.mdp.iter().map(|(state, actions)| {
            match self.policy.as_ref().and_then(|it| it.get(state)) {
                Some(chances) => chances.over(actions, "action", &format!("policy.{state}")),
                None if actions.len() <= 1 => Ok(vec![1.0; actions.len()]),
                None => Err(Refusal::new(
                    "policy",
                    format!(
                        "the state `{state}` has several actions, and `policy` does not choose"
                    ),
                    format!("add `policy: {{{state}: ACTION}}`"),
                )),
            }
        });
        states.collect()
    }

    fn model(&self) -> Result<Mdp, Refusal> {
        let (target, count) = (self.target()?, self.pairs().count());
        if count == 0 || count.max(self.mdp.len()) > MOST_PAIRS {
            let message = format!(
                "an MDP has 1 to {MOST_PAIRS} states and state-action pairs, and this has {count}"
            );
            return Err(Refusal::new("mdp", message, ""));
        }
        let mut mdp = Mdp {
            gamma: self.gamma.0,
            reward: Vec::new(),
            successors: Vec::new(),
        };
        for (state, action, step) in self.pairs() {
            let field = format!("mdp.{state}.{action}");
            mdp.reward
                .push(number(&step.reward, &format!("{field}.reward"))?);
            let next = step
                .next
                .as_ref()
                .map(|next| next.over(&self.mdp, "state", &format!("{field}.next")));
            let states = next
                .transpose()?
                .unwrap_or(vec![0.0; self.mdp.len()])
                .into_iter()
                .zip(&target);
            mdp.successors.push(
                states
                    .flat_map(|(chance, actions)| actions.iter().map(move |it| chance * it))
                    .collect(),
            );
        }
        Ok(mdp)
    }

    fn function(&self, mdp: &Mdp, in_dataset: &[bool]) -> Result<Vec<f64>, Refusal> {
        if let Some(Mislead {
            state,
            action,
            value_error,
        }) = &self.mislead
        {
            if self.q.is_some() {
                return Err(Refusal::new(
                    "mislead",
                    "`mislead` builds `q` itself",
                    "remove one of the two",
                ));
            }
            let (pair, error) = (
                self.pair(&state.0, &action.0, "mislead")?,
                number(value_error, "mislead.value_error")?,
            );
            return mdp.misleading(in_dataset, pair, error).ok_or_else(|| {
                let message = "from this pair the target never leaves the dataset, so its Bellman error cannot mislead";
                Refusal::new("mislead", message, "take a pair that the target reaches out of `dataset`")
            });
        }
        let mut given = vec![None; mdp.pairs()];
        for (state, values) in self.q.iter().flatten() {
            for (action, value) in values {
                let field = format!("q.{state}.{action}");
                given[self.pair(state, action, &field)?] = Some(number(value, &field)?);
            }
        }
        match self
            .pairs()
            .enumerate()
            .find(|(pair, _)| given[*pair].is_none() && !in_dataset[*pair])
        {
            None => Ok(mdp.fitted(&given)),
            Some((_, (state, action, _))) => Err(Refusal::new(
                "q",
                format!("the dataset lacks ({state}, {action}), so nothing decides its value"),
                format!("give it one: `q: {{{state}: {{{action}: 0}}}}`"),
            )),
        }
    }

    fn errors(&self) -> Result<Vec<Errors>, Refusal> {
        let mdp = self.model()?;
        let mut in_dataset = vec![self.dataset.only().is_none(); mdp.pairs()];
        for (state, actions) in self.dataset.only().into_iter().flatten() {
            for action in actions.all() {
                in_dataset[self.pair(state, &action.0, &format!("dataset.{state}"))?] = true;
            }
        }
        let (q, q_true) = (self.function(&mdp, &in_dataset)?, mdp.true_values());
        let bellman = mdp.bellman_errors(&q);
        if !q_true
            .iter()
            .chain(&bellman)
            .all(|value| value.abs() < 1e300)
        {
            return Err(Refusal::new(
                "mdp",
                "its values are too large for a float",
                "scale the rewards and `q` down",
            ));
        }
        let rows = self.pairs().zip(mdp.occupancies()).enumerate().map(
            |(pair, ((state, action, _), occupancy))| Errors {
                state: state.clone(),
                action: action.clone(),
                in_dataset: in_dataset[pair],
                q: q[pair],
                q_true: q_true[pair],
                bellman_error: bellman[pair],
                value_error: q[pair] - q_true[pair],
                summed_bellman_error: occupancy
                    .iter()
                    .zip(&bellman)
                    .map(|(share, error)| share * error)
                    .sum::<f64>()
                    / (1.0 - mdp.gamma),
            },
        );
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_cached_key(|row| {
            (
                row.state.parse::<i64>().ok(),
                row.state.clone(),
                row.action.parse::<i64>().ok(),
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

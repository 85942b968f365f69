//! A small ensemble of stabilised FQE, and the signs of how far it can be trusted.

use anyhow::Result;

use super::inquiry::Inquiry;
use super::luck::Luck;
use super::surprise::action_surprise;
use crate::algorithms::dynamics::{MemberEnv, Noise};
use crate::algorithms::estimators::ensemble::ENSEMBLE;
use crate::algorithms::estimators::{Request, Settings, train_all};
use crate::domain::{
    Discounting, Horizon, Policy, Rollout, Transitions, ValueFunction, distribution_at,
};
use crate::evaluation::errors::{Divergence, td_errors};
use crate::evaluation::margins::Fit;
use crate::evaluation::statistics::{mean, mean_of};
use crate::evaluation::target::{Predictions, TargetPairs};
use crate::nn::{Matrix, Precision};
use crate::random::Streams;

const MEMBERS: usize = 2;
/// How many times the target network follows far enough to carry a value over the whole horizon.
const SWEEPS: f64 = 5.0;
const MOST_CHECKED_ROWS: usize = 50_000;

pub struct Fitted {
    pub fit: Fit,
    pub predictions: Vec<Predictions>,
    /// For a policy that samples, if a member has not diverged.
    pub luck: Option<Luck>,
}

pub fn run(inquiry: &Inquiry, pairs: &TargetPairs) -> Result<Fitted> {
    let logs = inquiry.logs;
    let discounting = learned_quantity(inquiry.discounting);
    let data = Transitions {
        logs,
        next_actions: &distribution_at(inquiry.policy, &logs.next_obs, logs.obs_width())?,
    };
    let request = Request {
        settings: settings(inquiry, discounting),
        data,
        policy: None,
        dynamics: None,
        checkpoints: inquiry.checkpoints,
        model_checkpoints: inquiry.checkpoints,
    };
    let trained = train_all(&[request], inquiry.engine)?.remove(0);

    let divergence = Divergence::new(logs.largest_reward(), discounting);
    let time = |row: usize| logs.step[row] as usize;
    let within_horizon: Vec<_> = match discounting.horizon {
        Horizon::Steps(steps) => (0..logs.rows()).filter(|&row| time(row) < steps).collect(),
        Horizon::Infinite => (0..logs.rows()).collect(),
    };
    let mut fit = Fit {
        action_gap: pairs.mean_action_gap(),
        action_surprise: action_surprise(logs, &pairs.actions, &pairs.space),
        untried_share: inquiry
            .model
            .habits
            .as_ref()
            .map_or(0.0, |it| it.untried_share(logs, &pairs.actions)),
        guess_error: inquiry.policy.guess_error(),
        ..Fit::default()
    };
    let mut predictions = Vec::new();
    let mut luck = None;
    for member in trained.members.chunks(1) {
        let q = ValueFunction::new(member, discounting);
        let own = pairs.predict(&q, divergence);
        let next_q = q.next_values(data, |row| time(row) + 1);
        let residuals = td_errors(&own.q, &logs.reward, discounting.gamma, &next_q);
        let drift = mean_of(within_horizon.iter().map(|&row| residuals[row]));
        let starts: Vec<_> = (0..logs.rows())
            .filter(|&row| logs.step[row] == 0)
            .map(|row| own.v[row])
            .collect();
        fit.values.push(if own.diverged {
            f64::NAN
        } else {
            mean(&starts)
        });
        fit.drift = fit.drift.max(discounting.value_of_constant(drift.abs()));
        fit.start_values = starts;
        if !own.diverged {
            fit.model_biases
                .push(model_bias(inquiry, &q, &next_q, &within_horizon)?);
            if !pairs.actions.is_deterministic() {
                luck = Some(Luck {
                    q,
                    mean_start_value: mean(&fit.start_values),
                });
            }
        }
        predictions.push(own);
    }
    Ok(Fitted {
        fit,
        predictions,
        luck,
    })
}

/// The simulation lemma on logged rows: how much more a model's step is worth than the logged one,
/// added up over the horizon. `next_q` has the value of each row's logged next observation.
fn model_bias(inquiry: &Inquiry, q: &ValueFunction, next_q: &[f64], rows: &[usize]) -> Result<f64> {
    let logs = inquiry.logs;
    let rows: Vec<_> = rows
        .iter()
        .copied()
        .step_by(rows.len().div_ceil(MOST_CHECKED_ROWS))
        .collect();
    let mut gains = Vec::new();
    for (batch, rows) in rows.chunks(256).enumerate() {
        let env = MemberEnv::new(inquiry.model, batch % inquiry.model.members(), Noise::Task);
        let (obs, actions) = logs.obs_and_actions(rows);
        let stream = Streams::new("model check", &[inquiry.seed]).stream(batch as u64);
        let mut rollout = Rollout::with_first_actions(env, inquiry.policy, obs, actions, stream);
        rollout.step()?;
        let mut pairs = Matrix::zeros(rows.len(), logs.pairs.cols());
        for index in 0..rows.len() {
            rollout.write_pair(index, pairs.row_mut(index));
        }
        let in_model = q.values(&pairs, |index| logs.step[rows[index]] as usize + 1);
        for (index, &row) in rows.iter().enumerate() {
            let later = if rollout.episodes.ended[index] {
                0.0
            } else {
                in_model[index]
            };
            let now = rollout.episodes.rewards[index] - logs.reward[row];
            gains.push(now + q.discounting.gamma * (later - next_q[row]));
        }
    }
    Ok(q.discounting.value_of_constant(mean(&gains)))
}

/// A horizon that discounting reaches first is left out, since time would only distract the network.
fn learned_quantity(asked: Discounting) -> Discounting {
    match asked.horizon {
        Horizon::Steps(steps) if asked.discount(steps) < 1e-3 => Discounting::infinite(asked.gamma),
        _ => asked,
    }
}

fn settings(inquiry: &Inquiry, discounting: Discounting) -> Settings {
    let steps = inquiry.budget.fqe_steps;
    let tau = (SWEEPS * discounting.value_of_constant(1.0) / steps as f64).clamp(0.01, 0.5);
    Settings {
        estimator: &ENSEMBLE,
        discounting,
        steps,
        seed: inquiry.seed,
        hidden: inquiry.budget.fqe_hidden.clone(),
        batch_size: 128,
        learning_rate: 2e-3,
        tau,
        precision: Precision::F32,
        members: MEMBERS,
        snapshot_steps: Vec::new(),
        model_steps: 0,
        model_hidden: Vec::new(),
        rollout_steps: 1,
    }
}

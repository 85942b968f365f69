//! TD3's three networks and their update:
//!
//! ```text
//! ã = clip(π̄(s′) + clip(ε))       y = r + γ min(Q̄₁(s′, ã), Q̄₂(s′, ã))
//! L(Qᵢ) = mean (Qᵢ(s, a) − y)²     L(π) = −mean Q₁(s, π(s))
//! ```

use anyhow::Result;

use super::replay::Replay;
use crate::algorithms::fit::PREFETCH;
use crate::domain::{ActionSpace, PolicyWeights, Squash};
use crate::formats::tensors::TensorFile;
use crate::nn::{
    Activation, Architecture, Engine, Isa, Matrix, NetworkState, Precision, Stack, Weights, fused,
};
use crate::random::{Stream, Streams};
use crate::sim::CompiledTask;

const NETWORK_NAMES: [&str; 3] = ["actor.", "critic1.", "critic2."];

/// Noise is in units of the action bound.
#[derive(Clone, Debug)]
pub struct Settings {
    pub seed: u64,
    pub hidden: Vec<usize>,
    pub batch_size: usize,
    pub learning_rate: f64,
    pub gamma: f64,
    pub tau: f64,
    pub random_steps: usize,
    pub exploration_noise: f64,
    pub target_noise: f64,
    pub target_noise_clip: f64,
    pub policy_delay: usize,
    pub precision: Precision,
}

pub struct Agent {
    pub(super) settings: Settings,
    pub(super) space: ActionSpace,
    isa: Isa,
    pub actor: Box<dyn Stack>,
    pub critics: [Box<dyn Stack>; 2],
    obs: Matrix,
    pairs: Matrix,
    /// The actor's output after tanh.
    squashed: Matrix,
    /// y
    targets: Vec<f64>,
    /// ∂loss/∂Q
    value_gradient: Matrix,
}

impl Agent {
    /// Starts from a checkpoint's networks, or from random ones.
    pub fn new(
        model: &CompiledTask,
        settings: &Settings,
        engine: Engine,
        checkpoint: Option<&TensorFile>,
    ) -> Result<Self> {
        let (obs, action) = model.widths;
        let network = |index: usize, inputs, outputs| {
            let state = match checkpoint {
                Some(file) => file.state(NETWORK_NAMES[index])?,
                None => {
                    let mut stream =
                        Streams::new("td3 weights", &[settings.seed]).stream(index as u64);
                    let weights = Weights::random(inputs, &settings.hidden, outputs, &mut stream);
                    NetworkState::untrained(weights, true)
                }
            };
            engine.stack(&[state], Architecture::Relu, settings.precision)
        };
        Ok(Self {
            settings: settings.clone(),
            space: ActionSpace::new(&model.space.bounds),
            isa: match engine {
                Engine::Fused(isa) => isa,
                _ => Isa::best(),
            },
            actor: network(0, obs, action)?,
            critics: [network(1, obs + action, 1)?, network(2, obs + action, 1)?],
            obs: Matrix::zeros(1, obs),
            pairs: Matrix::zeros(settings.batch_size, obs + action),
            squashed: Matrix::default(),
            targets: Vec::new(),
            value_gradient: Matrix::zeros(settings.batch_size, 1),
        })
    }

    pub(super) fn save(&self, file: &mut TensorFile) -> Result<()> {
        let networks = [&self.actor, &self.critics[0], &self.critics[1]];
        for (name, network) in NETWORK_NAMES.into_iter().zip(networks) {
            file.put_state(name, &network.state(0)?);
        }
        Ok(())
    }

    pub(super) fn explore(
        &mut self,
        obs: &[f32],
        stream: &mut Stream,
        action: &mut [f32],
    ) -> Result<()> {
        self.obs.reshape(1, obs.len());
        self.obs.row_mut(0).copy_from_slice(obs);
        squash(self.isa, self.actor.forward(&self.obs)?, &mut self.squashed);
        for (index, bounds) in self.space.bounds.iter().enumerate() {
            let noise = (self.settings.exploration_noise * stream.normal()) as f32;
            action[index] = bounds.clip(bounds.stretch(self.squashed.row(0)[index] + noise));
        }
        Ok(())
    }

    /// Trains on the transitions of these steps. `stream` gives the target's noise, row by row.
    pub fn update(
        &mut self,
        replay: &Replay,
        steps: &[usize],
        with_actor: bool,
        stream: &mut Stream,
    ) -> Result<()> {
        self.obs.reshape(steps.len(), self.obs.cols());
        self.find_targets(replay, steps, stream)?;
        for (row, &step) in steps.iter().enumerate() {
            self.pairs
                .row_mut(row)
                .copy_from_slice(replay.sample(step).pair);
        }
        self.update_critics(with_actor.then_some(self.settings.tau))?;
        if with_actor {
            self.update_actor()?;
        }
        Ok(())
    }

    /// ã and y
    fn find_targets(
        &mut self,
        replay: &Replay,
        steps: &[usize],
        stream: &mut Stream,
    ) -> Result<()> {
        let settings = &self.settings;
        for (row, &step) in steps.iter().enumerate() {
            if let Some(&soon) = steps.get(row + PREFETCH) {
                replay.prefetch(soon);
            }
            self.obs
                .row_mut(row)
                .copy_from_slice(replay.sample(step).next_obs);
        }
        squash(
            self.isa,
            self.actor.forward_target(&self.obs)?,
            &mut self.squashed,
        );
        let clip = settings.target_noise_clip;
        for row in 0..steps.len() {
            let (obs, action) = self.pairs.row_mut(row).split_at_mut(self.obs.cols());
            obs.copy_from_slice(self.obs.row(row));
            let squashed = self.squashed.row(row);
            for (index, bounds) in self.space.bounds.iter().enumerate() {
                let noise = (settings.target_noise * stream.normal()).clamp(-clip, clip);
                action[index] = bounds.clip(bounds.stretch(squashed[index] + noise as f32));
            }
        }
        let [first, second] = &mut self.critics;
        let first = first.forward_target(&self.pairs)?;
        let second = second.forward_target(&self.pairs)?;
        self.targets.clear();
        for (row, &step) in steps.iter().enumerate() {
            let sample = replay.sample(step);
            let next_q = sample.continues * first.row(row)[0].min(second.row(row)[0]);
            self.targets
                .push(f64::from(sample.reward) + settings.gamma * f64::from(next_q));
        }
        Ok(())
    }

    /// L(Q₁) and L(Q₂)
    fn update_critics(&mut self, tau: Option<f64>) -> Result<()> {
        let share = 1.0 / self.targets.len() as f64;
        for critic in &mut self.critics {
            let q = critic.forward(&self.pairs)?;
            for (row, target) in self.targets.iter().enumerate() {
                let error = f64::from(q.row(row)[0]) - target;
                self.value_gradient.row_mut(row)[0] = (2.0 * error * share) as f32;
            }
            critic.backward(&self.pairs, &self.value_gradient)?;
            critic.step(&[self.settings.learning_rate], tau)?;
        }
        Ok(())
    }

    /// L(π), on the states in `pairs`.
    fn update_actor(&mut self) -> Result<()> {
        let rows = self.pairs.rows();
        let obs_width = self.obs.cols();
        for row in 0..rows {
            self.obs
                .row_mut(row)
                .copy_from_slice(&self.pairs.row(row)[..obs_width]);
        }
        squash(self.isa, self.actor.forward(&self.obs)?, &mut self.squashed);
        for row in 0..rows {
            let action = &mut self.pairs.row_mut(row)[obs_width..];
            for (index, bounds) in self.space.bounds.iter().enumerate() {
                action[index] = bounds.stretch(self.squashed.row(row)[index]);
            }
            self.value_gradient.row_mut(row)[0] = -1.0 / rows as f32;
        }
        self.critics[0].forward(&self.pairs)?;
        let pair_gradient = self.critics[0].backward_to_inputs(&self.value_gradient)?;

        // The chain rule, back through the stretch to the bounds and through tanh.
        let output_gradient = &mut self.squashed;
        for row in 0..rows {
            let action_gradient = &pair_gradient.row(row)[obs_width..];
            let values = output_gradient.row_mut(row);
            for (index, bounds) in self.space.bounds.iter().enumerate() {
                let tanh_slope = 1.0 - values[index] * values[index];
                values[index] = action_gradient[index] * bounds.half_width() * tanh_slope;
            }
        }
        self.actor.backward(&self.obs, output_gradient)?;
        self.actor
            .step(&[self.settings.learning_rate], Some(self.settings.tau))
    }
}

pub(super) fn as_policy(actor: Weights) -> PolicyWeights {
    PolicyWeights {
        weights: actor,
        activation: Activation::Relu,
        output: Squash::Tanh,
        output_clip: None,
        normalization: None,
    }
}

fn squash(isa: Isa, outputs: &Matrix, squashed: &mut Matrix) {
    squashed.reshape(outputs.rows(), outputs.cols());
    for row in 0..outputs.rows() {
        squashed.row_mut(row).copy_from_slice(outputs.row(row));
    }
    fused::tanh(isa, squashed);
}

//! Twin delayed deep deterministic policy gradient (Fujimoto, van Hoof and Meger, 2018).
//!
//! ```text
//! ã = clip(π̄(s′) + clip(ε))       y = r + γ min(Q̄₁(s′, ã), Q̄₂(s′, ã))
//! L(Qᵢ) = mean (Qᵢ(s, a) − y)²     L(π) = −mean Q₁(s, π(s))
//! ```

use anyhow::Result;

use super::dataset::join;
use super::fit::Regression;
use super::replay::Replay;
use crate::formats::tensors::TensorFile;
use crate::nn::{
    Activation, Bounds, Engine, Isa, Matrix, Network, NetworkState, Output, PolicyWeights,
    Precision, Weights, fused,
};
use crate::random::{Stream, Streams};
use crate::sim::{Model, Simulator};

pub const VERSION: u32 = 1;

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

/// The three networks and their update.
pub struct Agent {
    settings: Settings,
    bounds: Vec<Bounds>,
    isa: Isa,
    pub actor: Box<dyn Network + Send>,
    pub critics: [Box<dyn Network + Send>; 2],
    obs: Matrix,
    pairs: Matrix,
    /// The actor's output after tanh.
    squashed: Matrix,
    value_gradient: Matrix,
    regression: Regression,
}

const NETWORK_NAMES: [&str; 3] = ["actor.", "critic1.", "critic2."];

impl Agent {
    /// Starts from a checkpoint's networks, or from random ones.
    pub fn new(
        model: &Model,
        settings: &Settings,
        engine: Engine,
        checkpoint: Option<&TensorFile>,
    ) -> Result<Self> {
        let (obs, action) = model.widths;
        let network = |index: usize, inputs, outputs| {
            let mut stream = Streams::new("td3 weights", &[settings.seed]).stream(index as u64);
            let state = match checkpoint {
                Some(file) => file.state(NETWORK_NAMES[index])?,
                None => NetworkState::untrained(
                    Weights::random(inputs, &settings.hidden, outputs, &mut stream),
                    true,
                ),
            };
            engine.network(&state, settings.precision)
        };
        Ok(Self {
            settings: settings.clone(),
            bounds: model.bounds.clone(),
            isa: if let Engine::Fused(isa) = engine {
                isa
            } else {
                Isa::best()
            },
            actor: network(0, obs, action)?,
            critics: [network(1, obs + action, 1)?, network(2, obs + action, 1)?],
            obs: Matrix::zeros(1, obs),
            pairs: Matrix::zeros(settings.batch_size, obs + action),
            squashed: Matrix::default(),
            value_gradient: Matrix::from_values(
                settings.batch_size,
                1,
                &vec![-1.0 / settings.batch_size as f32; settings.batch_size],
            ),
            regression: Regression::default(),
        })
    }

    pub fn policy(&self) -> Result<PolicyWeights> {
        Ok(as_policy(self.actor.state()?.weights))
    }

    fn explore(&mut self, obs: &[f32], stream: &mut Stream) -> Result<Vec<f32>> {
        self.obs.reshape(1, obs.len());
        self.obs.row_mut(0).copy_from_slice(obs);
        squash(self.isa, self.actor.forward(&self.obs)?, &mut self.squashed);
        let mut noise = || (self.settings.exploration_noise * stream.normal()) as f32;
        Ok(self
            .squashed
            .row(0)
            .iter()
            .zip(&self.bounds)
            .map(|(unit, it)| it.clip(it.stretch(unit + noise())))
            .collect())
    }

    /// Trains on the transitions of these steps. `stream` gives the target's noise, row by row.
    pub fn update(
        &mut self,
        replay: &Replay,
        steps: &[usize],
        with_actor: bool,
        stream: &mut Stream,
    ) -> Result<()> {
        let Settings {
            gamma,
            learning_rate,
            tau,
            target_noise,
            target_noise_clip,
            ..
        } = self.settings;
        let batch = || steps.iter().map(|&step| replay.sample(step)).enumerate();
        let obs_width = self.obs.cols();
        self.obs.reshape(steps.len(), obs_width);

        // ã and y
        for (row, sample) in batch() {
            if let Some(&soon) = steps.get(row + 8) {
                replay.prefetch(soon);
            }
            self.obs.row_mut(row).copy_from_slice(sample.next_obs);
        }
        squash(
            self.isa,
            self.actor.forward_target(&self.obs)?,
            &mut self.squashed,
        );
        for (row, sample) in batch() {
            for (unit, bounds) in self.squashed.row_mut(row).iter_mut().zip(&self.bounds) {
                let noise =
                    (target_noise * stream.normal()).clamp(-target_noise_clip, target_noise_clip);
                *unit = bounds.clip(bounds.stretch(*unit + noise as f32));
            }
            join(
                sample.next_obs,
                self.squashed.row(row),
                self.pairs.row_mut(row),
            );
        }
        let [first, second] = &mut self.critics;
        let next_q = first
            .forward_target(&self.pairs)?
            .column()
            .zip(second.forward_target(&self.pairs)?.column());
        self.regression.targets.clear();
        self.regression.targets.extend(batch().zip(next_q).map(
            |((_, sample), (first, second))| {
                f64::from(sample.reward) + gamma * f64::from(sample.continues * first.min(second))
            },
        ));

        // L(Q₁) and L(Q₂)
        for (row, sample) in batch() {
            self.pairs.row_mut(row).copy_from_slice(sample.pair);
        }
        for critic in &mut self.critics {
            self.regression.backward(critic.as_mut(), &self.pairs)?;
            critic.step(learning_rate, with_actor.then_some(tau))?;
        }
        if with_actor {
            self.update_actor()
        } else {
            Ok(())
        }
    }

    /// L(π), on the states in `pairs`.
    fn update_actor(&mut self) -> Result<()> {
        let (rows, obs_width) = (self.pairs.rows(), self.obs.cols());
        for row in 0..rows {
            self.obs
                .row_mut(row)
                .copy_from_slice(&self.pairs.row(row)[..obs_width]);
        }
        squash(self.isa, self.actor.forward(&self.obs)?, &mut self.squashed);
        for row in 0..rows {
            let actions = self.pairs.row_mut(row)[obs_width..].iter_mut();
            for ((action, &unit), bounds) in actions.zip(self.squashed.row(row)).zip(&self.bounds) {
                *action = bounds.stretch(unit);
            }
        }
        self.critics[0].forward(&self.pairs)?;
        let pair_gradient = self.critics[0].backward_to_inputs(&self.value_gradient)?;
        for row in 0..rows {
            let slopes = &pair_gradient.row(row)[obs_width..];
            for ((unit, slope), bounds) in self
                .squashed
                .row_mut(row)
                .iter_mut()
                .zip(slopes)
                .zip(&self.bounds)
            {
                *unit = slope * bounds.half_width() * (1.0 - *unit * *unit);
            }
        }
        self.actor.backward(&self.obs, &self.squashed)?;
        self.actor
            .step(self.settings.learning_rate, Some(self.settings.tau))
    }
}

pub fn as_policy(actor: Weights) -> PolicyWeights {
    PolicyWeights {
        weights: actor,
        activation: Activation::Relu,
        output: Output::Tanh,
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

/// An agent in its environment. Each step's random numbers depend only on the seed and the step.
pub struct Training {
    pub agent: Agent,
    pub replay: Replay,
    pub steps: usize,
    pub episodes: u64,
    episode_steps: usize,
    time_limit: usize,
    simulator: Simulator,
    obs: Vec<f32>,
}

impl Training {
    /// After a checkpoint, `replay` must hold what it held then.
    pub fn new(
        model: &Model,
        agent: Agent,
        replay: Replay,
        checkpoint: Option<&TensorFile>,
    ) -> Result<Self> {
        let simulator = Simulator::new(model);
        let mut training = Self {
            agent,
            replay,
            steps: 0,
            episodes: 0,
            episode_steps: 0,
            time_limit: model.time_limit,
            simulator,
            obs: Vec::new(),
        };
        match checkpoint {
            None => training.start_episode(),
            Some(file) => {
                (training.steps, training.episodes) =
                    (file.field("steps")?, file.field("episodes")?);
                (training.episode_steps, training.obs) =
                    (file.field("episode_steps")?, file.values("obs")?);
                training.simulator.restore(&file.values("simulator")?);
            }
        }
        Ok(training)
    }

    /// Everything but the replay buffer.
    pub fn checkpoint(&self) -> Result<TensorFile> {
        let mut file = TensorFile::default();
        for (name, network) in NETWORK_NAMES
            .into_iter()
            .zip([&self.agent.actor].into_iter().chain(&self.agent.critics))
        {
            file.put_state(name, &network.state()?);
        }
        file.set_field("steps", self.steps);
        file.set_field("episodes", self.episodes);
        file.set_field("episode_steps", self.episode_steps);
        file.put_list("obs", &self.obs);
        file.put_list("simulator", &self.simulator.save());
        Ok(file)
    }

    fn start_episode(&mut self) {
        self.simulator.reset(
            &mut Streams::new("td3 start states", &[self.agent.settings.seed])
                .stream(self.episodes),
        );
        (self.obs, self.episode_steps) = (self.simulator.observation_f32(), 0);
    }

    /// Takes one action and, once the random steps are over, makes one update.
    pub fn step(&mut self) -> Result<()> {
        let Settings {
            seed,
            random_steps,
            batch_size,
            policy_delay,
            ..
        } = self.agent.settings;
        let mut stream = Streams::new("td3 steps", &[seed]).stream(self.steps as u64);
        let action = match self.steps < random_steps {
            true => self
                .agent
                .bounds
                .iter()
                .map(|it| stream.between(it.low.into(), it.high.into()) as f32)
                .collect(),
            false => self.agent.explore(&self.obs, &mut stream)?,
        };
        let outcome = self.simulator.step(&action)?;
        let obs = std::mem::replace(&mut self.obs, self.simulator.observation_f32());
        let continues = if outcome.terminal { 0.0 } else { 1.0 };
        self.replay.write(
            self.steps,
            &[
                &obs[..],
                &action,
                &self.obs,
                &[outcome.reward as f32, continues],
            ]
            .concat(),
        );
        self.steps += 1;
        self.episode_steps += 1;
        if outcome.terminal || self.episode_steps == self.time_limit {
            self.episodes += 1;
            self.start_episode();
        }
        if self.steps > random_steps {
            let held = self.replay.held(self.steps);
            let batch: Vec<_> = (0..batch_size)
                .map(|_| held.start + stream.below(held.len()))
                .collect();
            self.agent.update(
                &self.replay,
                &batch,
                (self.steps - random_steps).is_multiple_of(policy_delay),
                &mut stream,
            )?;
        }
        Ok(())
    }
}

//! An agent in its task. Each step's random numbers depend only on the seed and the step.

use anyhow::Result;

use super::agent::{Agent, Settings, as_policy};
use super::replay::Replay;
use super::segments;
use crate::algorithms::returns::total_return;
use crate::algorithms::trainer::{Checkpoints, Training, train};
use crate::domain::{PerceptronPolicy, PolicyWeights};
use crate::evaluation::statistics::{mean, mean_of};
use crate::formats::tensors::TensorFile;
use crate::nn::{Engine, Weights};
use crate::random::Streams;
use crate::sim::{CompiledTask, Simulator};

/// How long to train, and which policy to keep.
#[derive(Clone, Copy)]
pub struct Plan {
    pub steps: usize,
    pub buffer_size: usize,
    pub eval_every: usize,
    pub eval_episodes: usize,
    /// Otherwise the last policy is kept.
    pub keeps_best: bool,
}

#[derive(Clone, Copy)]
pub struct Evaluation {
    pub step: usize,
    pub episodes: u64,
    pub return_mean: f64,
    pub return_std: f64,
}

pub struct Trained {
    pub policy: PolicyWeights,
    pub evaluations: Vec<Evaluation>,
    /// The evaluation of `policy`.
    pub kept: usize,
}

pub fn train_policy(
    model: &CompiledTask,
    settings: &Settings,
    plan: Plan,
    engine: Engine,
    checkpoints: &dyn Checkpoints,
) -> Result<Trained> {
    let mut replay = Replay::new(model.widths, plan.buffer_size);
    let saved = segments::load(checkpoints, &mut replay)?;
    let agent = Agent::new(model, settings, engine, saved.as_ref())?;
    let mut training = Td3 {
        model,
        plan,
        kept_actor: agent.actor.state(0)?.weights,
        agent,
        replay,
        simulator: model.simulator(),
        obs: Vec::new(),
        steps: 0,
        saved_steps: 0,
        episodes: 0,
        episode_steps: 0,
        evaluations: Vec::new(),
        kept: 0,
        returns: Vec::new(),
    };
    match &saved {
        Some(file) => training.resume(file)?,
        None => training.start_episode(),
    }
    train(&mut training, &[checkpoints])?;
    Ok(Trained {
        policy: as_policy(training.kept_actor),
        evaluations: training.evaluations,
        kept: training.kept,
    })
}

struct Td3<'a> {
    model: &'a CompiledTask,
    plan: Plan,
    agent: Agent,
    replay: Replay,
    simulator: Box<dyn Simulator>,
    obs: Vec<f32>,
    steps: usize,
    saved_steps: usize,
    episodes: u64,
    episode_steps: usize,
    evaluations: Vec<Evaluation>,
    kept: usize,
    kept_actor: Weights,
    /// Of the evaluation that is under way. After a checkpoint it starts again.
    returns: Vec<f64>,
}

impl Td3<'_> {
    fn resume(&mut self, file: &TensorFile) -> Result<()> {
        self.steps = file.field("steps")?;
        self.saved_steps = self.steps;
        self.episodes = file.field("episodes")?;
        self.episode_steps = file.field("episode_steps")?;
        self.obs = file.values("obs")?;
        self.simulator.restore(&file.values("simulator")?);
        self.kept = file.field("kept")?;
        self.kept_actor = file.weights("kept.")?;
        let evaluations = file.values::<f64>("evaluations")?;
        for &[step, episodes, return_mean, return_std] in evaluations.as_chunks().0 {
            self.evaluations.push(Evaluation {
                step: step as usize,
                episodes: episodes as u64,
                return_mean,
                return_std,
            });
        }
        Ok(())
    }

    fn start_episode(&mut self) {
        let streams = Streams::new("td3 start states", &[self.agent.settings.seed]);
        self.simulator.reset(&mut streams.stream(self.episodes));
        self.obs = self.simulator.observation_f32();
        self.episode_steps = 0;
    }

    /// Takes one action and, once the random steps are over, makes one update.
    fn step(&mut self) -> Result<()> {
        let Settings {
            seed,
            random_steps,
            batch_size,
            policy_delay,
            ..
        } = self.agent.settings;
        let mut stream = Streams::new("td3 steps", &[seed]).stream(self.steps as u64);
        let mut action = vec![0.0; self.agent.space.width()];
        if self.steps < random_steps {
            self.agent.space.draw_uniform(&mut stream, &mut action);
        } else {
            self.agent.explore(&self.obs, &mut stream, &mut action)?;
        }
        let outcome = self.simulator.step(&action)?;
        let obs = std::mem::replace(&mut self.obs, self.simulator.observation_f32());
        let continues = f32::from(!outcome.terminal);
        let transition = [
            &obs[..],
            &action,
            &self.obs,
            &[outcome.reward as f32, continues],
        ];
        self.replay.write(self.steps, &transition.concat());
        self.steps += 1;
        self.episode_steps += 1;
        if outcome.terminal || self.episode_steps == self.model.time_limit {
            self.episodes += 1;
            self.start_episode();
        }
        if self.steps <= random_steps {
            return Ok(());
        }
        let held = self.replay.held(self.steps);
        let batch: Vec<_> = (0..batch_size)
            .map(|_| held.start + stream.below(held.len()))
            .collect();
        let with_actor = (self.steps - random_steps).is_multiple_of(policy_delay);
        self.agent
            .update(&self.replay, &batch, with_actor, &mut stream)
    }

    fn is_evaluation_due(&self) -> bool {
        let last_evaluated = self.evaluations.last().map_or(0, |it| it.step);
        let is_time =
            self.steps == self.plan.steps || self.steps.is_multiple_of(self.plan.eval_every);
        is_time && self.steps > last_evaluated
    }

    /// Runs one episode without noise. Every evaluation has the same start states.
    fn evaluate(&mut self) -> Result<()> {
        let actor = as_policy(self.agent.actor.state(0)?.weights);
        let policy = PerceptronPolicy::new(&actor, &self.model.space.bounds);
        let streams = Streams::new("td3 evaluation", &[self.agent.settings.seed]);
        let stream = streams.stream(self.returns.len() as u64);
        self.returns
            .push(total_return(self.model, &policy, stream)?);
        if self.returns.len() < self.plan.eval_episodes {
            return Ok(());
        }

        let returns = std::mem::take(&mut self.returns);
        let return_mean = mean(&returns);
        let squares = returns
            .iter()
            .map(|value| (value - return_mean) * (value - return_mean));
        let best = self.evaluations.get(self.kept);
        if !self.plan.keeps_best || best.is_none_or(|best| return_mean > best.return_mean) {
            self.kept = self.evaluations.len();
            self.kept_actor = actor.weights;
        }
        self.evaluations.push(Evaluation {
            step: self.steps,
            episodes: self.episodes,
            return_mean,
            return_std: mean_of(squares).sqrt(),
        });
        Ok(())
    }
}

impl Training for Td3<'_> {
    fn is_finished(&self) -> bool {
        self.steps == self.plan.steps && !self.is_evaluation_due()
    }

    fn advance(&mut self) -> Result<()> {
        if self.is_evaluation_due() {
            self.evaluate()
        } else {
            self.step()
        }
    }

    fn steps_done(&self, _: usize) -> usize {
        self.steps
    }

    fn save(&mut self, _: usize, checkpoints: &dyn Checkpoints) -> Result<()> {
        let mut file = TensorFile::default();
        self.agent.save(&mut file)?;
        file.set_field("episodes", self.episodes);
        file.set_field("episode_steps", self.episode_steps);
        file.put_list("obs", &self.obs);
        file.put_list("simulator", &self.simulator.save());
        file.set_field("kept", self.kept);
        file.put_weights("kept.", &self.kept_actor);
        let mut evaluations = Vec::new();
        for it in &self.evaluations {
            evaluations.extend([
                it.step as f64,
                it.episodes as f64,
                it.return_mean,
                it.return_std,
            ]);
        }
        file.put_list("evaluations", &evaluations);
        segments::save(
            checkpoints,
            file,
            &self.replay,
            self.steps,
            self.saved_steps,
        )?;
        self.saved_steps = self.steps;
        Ok(())
    }
}

//! A user's own task: an MJCF model, with formulas for its observation, reward and termination.
//!
//! Between two steps it carries, in this order: the time, the actuators' activations, the values that `previous`
//! will need and, with `action_noise`, the seed of the next step's noise.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use mujoco_rs::wrappers::mj_model::MjModel;
use serde::{Deserialize, Serialize};

use super::physics::Data;
use super::simulator::Outcome;
use super::variables::{Formula, Names, total_width};
use crate::random::{Stream, Streams};

#[derive(Clone, Serialize, Deserialize)]
pub struct Declaration {
    pub observation: Vec<String>,
    pub reward: String,
    pub terminal: Option<String>,
    pub frame_skip: usize,
    pub time_limit: usize,
    pub reset_noise: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action_noise: Option<f64>,
}

#[derive(Debug)]
pub struct DeclarationError {
    /// The parameter that is at fault.
    pub key: &'static str,
    pub cause: anyhow::Error,
}

pub(super) struct Declared {
    observation: Vec<Formula>,
    reward: Formula,
    terminal: Option<Formula>,
    /// The arguments of `previous`, inner ones first.
    remembered: Vec<Formula>,
    /// Where their values lie among the carried ones.
    previous: Range<usize>,
    reset_noise: f64,
    action_noise: Option<ActionNoise>,
}

struct ActionNoise {
    /// The standard deviation, as a share of the action bound.
    scale: f64,
    /// One for each seed.
    streams: Streams,
}

/// A seed is kept in a float, which holds 53 bits exactly.
fn draw_seed(stream: &mut Stream) -> f64 {
    stream.below(1 << 53) as f64
}

impl Declared {
    pub fn has_terminals(&self) -> bool {
        self.terminal.is_some()
    }

    pub fn new(declaration: &Declaration, mujoco: &Arc<MjModel>) -> Result<Self, DeclarationError> {
        let at = |key| move |cause| DeclarationError { key, cause };
        check_model(mujoco).map_err(at("path"))?;
        let data = Data::new(mujoco.clone());
        let mut names = Names {
            data: &data,
            seconds_per_action: mujoco.opt().timestep * declaration.frame_skip as f64,
            remembered: Vec::new(),
        };
        let mut observation = Vec::new();
        for text in &declaration.observation {
            observation.push(Formula::parse(text, &mut names).map_err(at("observation"))?);
        }
        let reward = parse_scalar(&declaration.reward, &mut names).map_err(at("reward"))?;
        let terminal = match &declaration.terminal {
            Some(text) => Some(parse_scalar(text, &mut names).map_err(at("terminal"))?),
            None => None,
        };
        let first_previous = 1 + data.act().len();
        Ok(Self {
            observation,
            reward,
            terminal,
            previous: first_previous..first_previous + total_width(&names.remembered),
            remembered: names.remembered,
            reset_noise: declaration.reset_noise,
            action_noise: declaration.action_noise.map(|scale| ActionNoise {
                scale,
                streams: Streams::new("action noise", &[]),
            }),
        })
    }

    pub fn observation_width(&self) -> usize {
        total_width(&self.observation)
    }

    pub fn has_action_noise(&self) -> bool {
        self.action_noise.is_some()
    }

    pub fn carried_width(&self) -> usize {
        self.previous.end + usize::from(self.has_action_noise())
    }

    /// Moves the model's default pose to a random start state.
    pub fn perturb(&self, data: &mut Data, stream: &mut Stream) {
        for position in data.qpos_mut() {
            *position += stream.between(-self.reset_noise, self.reset_noise);
        }
        for velocity in data.qvel_mut() {
            *velocity += stream.between(-self.reset_noise, self.reset_noise);
        }
    }

    /// Nothing came before the start, so there `previous` gives the present value.
    pub fn first_carried(&self, data: &Data) -> Vec<f64> {
        let mut previous = Vec::new();
        for formula in &self.remembered {
            previous.extend(formula.value(data, &previous));
        }
        let mut carried = [&[data.time()], data.act(), &previous].concat();
        carried.resize(self.carried_width(), 0.0);
        carried
    }

    /// Replaces what was carried into a step by what is carried out of it.
    pub fn carry_over(&self, data: &Data, carried: &mut [f64]) {
        let mut next = [&[data.time()], data.act()].concat();
        for formula in &self.remembered {
            next.extend(self.value(formula, data, carried));
        }
        carried[..next.len()].copy_from_slice(&next);
    }

    /// Puts back the carried values that MuJoCo keeps itself.
    pub fn restore(&self, data: &mut Data, carried: &[f64]) {
        data.set_time(carried[0]);
        data.act_mut()
            .copy_from_slice(&carried[1..self.previous.start]);
    }

    pub fn seed_noise(&self, carried: &mut [f64], stream: &mut Stream) {
        if self.has_action_noise() {
            carried[self.previous.end] = draw_seed(stream);
        }
    }

    /// Disturbs the controls, and moves on to the next seed.
    pub fn add_noise(&self, data: &mut Data, carried: &mut [f64]) {
        let Some(noise) = &self.action_noise else {
            return;
        };
        let seed = &mut carried[self.previous.end];
        let mut stream = noise.streams.stream(*seed as u64);
        for actuator in 0..data.ctrl().len() {
            let [low, high] = data.model().actuator_ctrlrange()[actuator];
            let deviation = noise.scale * (high - low) / 2.0;
            let control = &mut data.ctrl_mut()[actuator];
            *control = (*control + deviation * stream.normal()).clamp(low, high);
        }
        *seed = draw_seed(&mut stream);
    }

    pub fn observe(&self, data: &Data, carried: &[f64], observation: &mut Vec<f64>) {
        observation.clear();
        for formula in &self.observation {
            observation.extend(self.value(formula, data, carried));
        }
    }

    pub fn outcome(&self, data: &Data, carried: &[f64]) -> Outcome {
        let terminal = match &self.terminal {
            Some(formula) => self.value(formula, data, carried)[0],
            None => 0.0,
        };
        // The simulator refuses a reward that is not finite.
        let reward = if terminal.is_nan() {
            terminal
        } else {
            self.value(&self.reward, data, carried)[0]
        };
        Outcome {
            reward,
            terminal: terminal != 0.0,
        }
    }

    fn value(&self, formula: &Formula, data: &Data, carried: &[f64]) -> Vec<f64> {
        formula.value(data, &carried[self.previous.clone()])
    }
}

fn parse_scalar(text: &str, names: &mut Names) -> Result<Formula> {
    let formula = Formula::parse(text, names)?;
    ensure!(
        formula.width == 1,
        "`{text}` gives {} values: reduce them with `sum` or `any`",
        formula.width
    );
    Ok(formula)
}

fn check_model(mujoco: &MjModel) -> Result<()> {
    ensure!(
        mujoco.nu() > 0 && mujoco.nv() > 0,
        "the model needs a joint and an actuator"
    );
    ensure!(
        mujoco.nplugin() == 0 && mujoco.nhistory() == 0,
        "the model has plugins or delays, whose state cannot be saved with a transition"
    );
    let ranges = mujoco.actuator_ctrlrange();
    if let Some(index) = ranges.iter().position(|[low, high]| low >= high) {
        bail!(
            "its actuator number {index} has no `ctrlrange`, which the action's bounds come from"
        );
    }
    Ok(())
}

//! The `collect` stage.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agreement::same_world;
use super::facts::{
    ACTION_LABELS, BEHAVIOR_LOGP, BEHAVIOR_POLICY, Density, MAX_ROWS, NOISE, SAMPLES, SOURCE,
    STATE, State, WHOLE_EPISODES,
};
use super::inputs::{
    TRANSITIONS_FILE, inference_code, metadata, needs_simulator, pair_width, step_seconds,
    task_code,
};
use super::parameters::{AllOr, Count, Fraction, no_noise, paper};
use super::policies::policy_in_task;
use crate::algorithms::collect::{VERSION, collect};
use crate::digest::Digest;
use crate::facts::Known;
use crate::formats::transitions::{self, Layout, Writer};
use crate::kind::{Cost, Facts, Inputs, Job, Kind, Output, Refusal, Role, Signature};
use crate::random::Streams;

/// Runs a policy in its task, with noise, and logs the transitions.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Collect {
    /// The chance of a uniform action. A deterministic policy's other continuous actions get Gaussian noise of this share of the action bound.
    #[serde(default = "no_noise")]
    noise: Fraction,
    /// How many transitions to simulate.
    #[serde(default = "paper::million")]
    transitions: Count,
    /// How many of them to keep, drawn uniformly.
    #[serde(default)]
    keep: AllOr<Count>,
    /// Seeds the start states, the noise and the draw.
    #[serde(default)]
    seed: u64,
    /// With `false`, `behavior_logp` is left empty, as in most real logs.
    #[serde(default)]
    probabilities: Option<bool>,
}

impl Collect {
    fn rows(&self) -> usize {
        self.keep.only().unwrap_or(&self.transitions).0
    }

    /// Every parameter seeds the episodes, so stages that differ in any of them share none.
    fn identity(&self) -> [u64; 4] {
        [
            self.noise.0.to_bits(),
            self.transitions.0 as u64,
            self.rows() as u64,
            self.seed,
        ]
    }
}

impl Kind for Collect {
    const SIGNATURE: Signature = Signature {
        name: "collect",
        roles: &[Role::new(
            "policy",
            "policy",
            "The policy to run. It names the task.",
        )],
        sources: &[],
        makes: "dataset",
        outputs: &[Output::table(TRANSITIONS_FILE, transitions::COLUMNS)],
    };

    fn settle(&mut self) -> Result<(), Refusal> {
        if self.rows() > self.transitions.0 {
            let message = format!(
                "cannot keep {} of {} transitions",
                self.rows(),
                self.transitions.0
            );
            return Err(Refusal::new(
                "keep",
                message,
                "lower `keep` or raise `transitions`",
            ));
        }
        self.probabilities.take_if(|are_logged| *are_logged);
        if self.rows() == self.transitions.0 {
            self.keep = AllOr::default();
        }
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        needs_simulator(inputs)?;
        let policy = inputs.get("policy");
        let identity = self.identity().map(u64::to_le_bytes);
        let recipe = [&policy.id.as_bytes()[..], identity.as_flattened()].concat();
        let density = if self.probabilities == Some(false) {
            Density::None
        } else if policy.fact(ACTION_LABELS).is_some() {
            Density::Logged
        } else if self.noise.0 > 0.0 || policy.fact(SAMPLES) == Some(true) {
            Density::Clipped
        } else {
            Density::None
        };
        let mut known = same_world(inputs)?;
        known.set(STATE, State::Exact);
        known.set(BEHAVIOR_LOGP, density);
        known.set(BEHAVIOR_POLICY, policy.id);
        known.set(NOISE, self.noise.0);
        known.set(SOURCE, Digest::of(&recipe));
        known.set(MAX_ROWS, self.rows());
        known.set(WHOLE_EPISODES, self.keep.only().is_none());
        Ok(known)
    }

    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        vec![
            ("collect", VERSION.to_string()),
            inference_code(),
            task_code(inputs.get("policy")),
        ]
    }

    fn cost(&self, inputs: &Inputs) -> Cost {
        let policy = inputs.get("policy");
        let memory = (32 << 20) + 500_000 * pair_width(policy) as u64;
        Cost {
            seconds: self.transitions.0 as f64 * step_seconds(policy),
            memory,
            shared: None,
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (model, policy) = policy_in_task(job)?;
        let layout = Layout {
            widths: model.widths,
            state: model.state_fields(),
            has_next_action: false,
        };
        let mut writer = Writer::new(
            &layout,
            &metadata(job.facts),
            job.host.create(TRANSITIONS_FILE)?,
        )?;
        let behavior = model.behavior(&*policy, self.noise.0)?;
        let count = self.transitions.0;
        let mut kept = Streams::new("collect keep", &self.identity())
            .stream(0)
            .choose(self.rows(), count);
        let episodes = Streams::new("collect episodes", &self.identity());
        let progress = |done, total| job.host.progress(done, total);
        collect(&model, &*behavior, episodes, count, &progress, |mut row| {
            row.behavior_logp
                .take_if(|_| self.probabilities == Some(false));
            if kept.next() == Some(true) {
                writer.push(row)
            } else {
                Ok(())
            }
        })?;
        writer.finish(false)
    }
}

//! What every task's simulator does.

use anyhow::Result;

use crate::random::Stream;

/// What a task makes of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    pub reward: f64,
    pub terminal: bool,
}

/// One running task without its time limit, whose state can be saved and put back exactly.
pub trait Simulator: Send {
    /// The start state comes from `stream`, and so does all the randomness of the dynamics that follows.
    fn reset(&mut self, stream: &mut Stream);

    /// Has random dynamics take another course from the present state.
    fn renew_noise(&mut self, _stream: &mut Stream) {}

    /// What the last `reset` or `step` led to.
    fn observation(&self) -> &[f64];

    /// The observation as networks and datasets hold it.
    fn observation_f32(&self) -> Vec<f32> {
        self.observation().iter().map(|&it| it as f32).collect()
    }

    fn step(&mut self, action: &[f32]) -> Result<Outcome>;

    /// The state, laid out as [`CompiledTask::state_fields`](super::CompiledTask::state_fields) says.
    fn save(&self) -> Vec<f64>;

    /// Makes the next step repeat the one that followed `save`. There is no observation until then.
    fn restore(&mut self, state: &[f64]);
}

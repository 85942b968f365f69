//! What the methods have to work with.

use super::unlogged::WithinLogs;
use crate::algorithms::dynamics::Dynamics;
use crate::algorithms::trainer::Checkpoints;
use crate::domain::{Discounting, Encoding, Logs};
use crate::nn::Engine;

#[derive(Clone)]
pub struct Budget {
    /// In each model, for each sort of rollout.
    pub model_steps: usize,
    pub fqe_hidden: Vec<usize>,
    pub fqe_steps: usize,
}

pub struct Inquiry<'a> {
    pub logs: &'a Logs,
    pub model: &'a Dynamics,
    pub policy: &'a WithinLogs<'a>,
    /// Both the logs and the policy are encoded by it.
    pub encoding: &'a Encoding,
    pub stake: f64,
    pub discounting: Discounting,
    pub budget: Budget,
    pub seed: u64,
    pub engine: Engine,
    pub checkpoints: &'a dyn Checkpoints,
}

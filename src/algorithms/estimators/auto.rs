//! The value function that we would trust most: stabilised FQE on the target's long transitions in
//! an ensemble of learned models. Where held-out rows show that the models are poor, it trains on the
//! logs themselves. Where states and actions are finite, `empirical` solves it exactly instead.

use anyhow::Result;

use super::estimator::{Data, Estimator};
use super::imagined::{Imagination, Imagined};
use super::stable_fqe::STABLE_FQE;
use crate::algorithms::dynamics::{self, Dynamics, MemberEnv, Noise};

pub const AUTO: Estimator = Estimator {
    code: &[
        ("auto", 1),
        ("dynamics", dynamics::VERSION),
        STABLE_FQE.code[0],
    ],
    data: Data::Ensemble,
    ..STABLE_FQE
};

/// Rollouts start from no more rows than this.
const MOST_STARTS: usize = 60_000;

pub fn imagine(imagination: &Imagination, models: &Dynamics) -> Result<Option<Imagined>> {
    if models.are_poor() {
        return Ok(None);
    }
    // Each member takes as many of the long rollouts, which come at regular intervals.
    let member = |batch: usize| (batch + batch / models.members()) % models.members();
    let env = |batch| MemberEnv::new(models, member(batch), Noise::Task);
    imagination.run(MOST_STARTS, env).map(Some)
}

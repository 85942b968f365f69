//! The ways to train a value function. Each is a file that fills in an [`Estimator`].

pub mod auto;
pub mod brm;
pub mod ensemble;
mod estimator;
mod expectation;
pub mod fqe;
mod imagined;
pub mod mc;
pub mod model_based;
mod scales;
pub mod stable_fqe;
mod td;
mod training;

pub use estimator::{Backup, Backups, Data, Estimator, NextValue};
pub use expectation::Expectation;
pub use td::Td;
pub use training::{Request, Settings, Trained, train_all};

/// The values of `train`'s `algorithm`.
pub const ALL: &[&Estimator] = &[
    &fqe::FQE,
    &brm::BRM,
    &mc::MC,
    &stable_fqe::STABLE_FQE,
    &ensemble::ENSEMBLE,
    &model_based::MODEL_BASED,
    &auto::AUTO,
];

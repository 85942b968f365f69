//! An ensemble of learned models of the task, which serves as an environment for any policy.
//!
//! ```text
//! [s′ − s, r] = linear([s, a]) + unit × network([s, a]) + noise
//! ```
//!
//! The linear part carries on sensibly beyond the logs, and each member's network learns what it
//! leaves. A network also predicts the size of its own error. Where the members agree on an error
//! that none of them can remove, that is the task's own noise, and rollouts draw it.

mod accuracy;
mod discrete;
mod env;
mod linear;
mod model;
mod objective;
mod terminals;
mod training;

pub use accuracy::Accuracy;
pub use env::{MemberEnv, Noise};
pub use model::Dynamics;
pub use training::{Budget, Learned, PRECISION, learn};

pub const VERSION: u32 = 3;

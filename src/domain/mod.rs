//! The things that off-policy evaluation is about: actions, policies, environments, logs and values.

mod behavior;
mod env;
mod horizon;
mod logs;
mod perceptron;
mod policy;
mod rollout;
mod space;
mod value;

pub use behavior::Behavior;
pub use env::{Env, Episodes};
pub use horizon::{Discounting, Horizon};
pub use logs::{Logs, Transition, Transitions};
pub use perceptron::{Normalization, PerceptronPolicy, PolicyWeights, Squash};
pub use policy::{Actions, Policy, actions_at};
pub use rollout::Rollout;
pub use space::{ActionSpace, Bounds};
pub use value::ValueFunction;

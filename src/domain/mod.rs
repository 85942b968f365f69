//! The things that off-policy evaluation is about: actions, policies, environments, logs and values.

mod behavior;
mod distribution;
mod env;
mod horizon;
mod labels;
mod logs;
mod perceptron;
mod policy;
mod rollout;
mod space;
mod states;
mod value;

pub use behavior::Behavior;
pub use distribution::{Distribution, Gaussian};
pub use env::{Env, Episodes};
pub use horizon::{Discounting, Horizon};
pub use labels::{ActionLabels, ObsColumn, ObsColumns, place_of_largest};
pub use logs::{Logs, Transition, Transitions};
pub use perceptron::{Normalization, PerceptronPolicy, PolicyWeights};
pub use policy::{Actions, Gap, Policy, actions_at, distribution_at};
pub use rollout::Rollout;
pub use space::{ActionSpace, Bounds, Squash};
pub use states::{StateIndex, States};
pub use value::ValueFunction;

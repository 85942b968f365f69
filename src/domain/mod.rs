//! The things that off-policy evaluation is about: actions, policies, environments, logs and values.

mod behavior;
mod distribution;
mod encoding;
mod env;
mod function;
mod guest;
mod head;
mod horizon;
mod labels;
mod logs;
mod perceptron;
mod policy;
mod rollout;
mod space;
mod states;
mod table;
mod value;
mod value_table;

pub use behavior::Behavior;
pub use distribution::{Distribution, Gaussian};
pub use encoding::{Decoding, Encoding};
pub use env::{Env, Episodes};
pub use function::{Function, FunctionPolicy, Reply};
pub use guest::{Feed, Fitting, Guest};
pub use head::{Body, Head, HeadedPolicy, SUM_TOLERANCE, Spread};
pub use horizon::{Discounting, Horizon};
pub use labels::{ActionLabels, ObsColumn, ObsColumns, label_number, place_of, place_of_largest};
pub use logs::{Logs, Transition, Transitions};
pub use perceptron::{
    Normalization, Perceptron, PerceptronPolicy, PolicyWeights, constant_log_std,
};
pub use policy::{Actions, Buffers, Gap, Policy, distribution_at};
pub use rollout::Rollout;
pub use space::{ActionSpace, Bounds, Squash};
pub use states::{StateIndex, States};
pub use table::PolicyTable;
pub use value::ValueFunction;
pub use value_table::ValueTable;

//! Discrete actions and categorical observations: which labels a file has, and how its cells become their places.

mod coder;
mod coding;
mod survey;
mod tally;
mod vocabulary;

pub use coding::Coding;
pub use survey::{MOST_ACTIONS, MOST_CATEGORIES, Subject, Survey};
pub use vocabulary::{Vocabulary, listed};

//! What the logs say of one policy's value, by methods that fail differently.

mod counted;
mod findings;
mod fitted;
mod inquiry;
mod luck;
mod modelled;
mod rollouts;
mod surprise;
mod unlogged;

pub use counted::Counting;
pub use findings::{Departure, Findings};
pub use inquiry::{Budget, Inquiry};
pub use unlogged::WithinLogs;

pub const VERSION: u32 = 4;

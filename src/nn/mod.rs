//! Multilayer perceptrons, and two engines that train them.
//!
//! An algorithm sees a [`Stack`]. It computes the derivative of its loss with respect to the
//! networks' outputs, and the engine does the rest.

mod adam;
mod candle;
pub mod cuda;
mod engine;
mod frozen;
pub mod fused;
mod matrix;
pub mod memory;
mod stack;
mod weights;

pub use engine::Engine;
pub use frozen::{Activation, Frozen, cross_product};
pub use fused::Isa;
pub use matrix::Matrix;
pub use stack::{Architecture, Precision, Stack};
pub use weights::{Layer, NetworkState, Weights};

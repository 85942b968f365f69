//! The fast engine: hand-written passes on vector kernels, with no graph and no allocation per update.
//!
//! Every kernel is written once, on 16-lane vectors, and adds in an order that no tile size affects. So all
//! instruction sets give the same bits.

mod bits;
mod dispatch;
mod elementwise;
mod gated;
mod integer;
mod network;
mod product;
mod smooth;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use dispatch::Isa;
pub use elementwise::{multiply_add_loop, tanh};
pub(super) use network::{FusedNetwork, forward_layout};
pub(super) use product::{Finish, Left, Zeros, multiply, multiply_skipping};
pub(super) use smooth::activate;

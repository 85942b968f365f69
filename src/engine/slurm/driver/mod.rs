//! Follows the tasks that Slurm holds, and keeps it supplied.
//!
//! In each `turn` the driver asks what became of its tasks (`follow`), closes or repeats the jobs of those that
//! ended (`settle`), and submits what is ready (`send`).

mod follow;
mod send;
mod settle;
mod state;
mod turn;

pub(in crate::engine) use state::Driver;

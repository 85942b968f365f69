//! What carries out orders.

use std::time::Duration;

use anyhow::Result;

use super::order::{Assignment, Ending};
use crate::store::Key;

pub(super) const TICK: Duration = Duration::from_millis(100);

/// Tells the user something.
pub(super) type News<'a> = &'a mut dyn FnMut(&str);

pub(super) trait Executor {
    fn submit(&mut self, assignment: Assignment);
    /// Works for up to a tick, and returns the jobs that have ended.
    fn wait(&mut self, news: News) -> Result<Vec<(Key, Ending)>>;
    /// Nothing is left to wait for, or the run is stopping and nothing here would be cut off.
    fn is_done(&self) -> bool;
    fn workload(&self) -> Workload;
}

pub(super) struct Workload {
    pub running: Vec<Running>,
    /// How many jobs can run at once.
    pub slots: usize,
    /// What the rest are waiting for, if that is worth saying.
    pub waiting: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Running {
    pub key: Key,
    pub seconds: f64,
    pub fraction: f64,
    /// The share that was done before.
    pub inherited: f64,
}

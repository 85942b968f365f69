//! How jobs run in this process, and when they must stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::kind::{Environment, Functions};

pub struct Machine {
    pub jobs: usize,
    /// What one job's inner loops may use.
    pub cores: usize,
    /// Bytes that the running jobs may take between them.
    pub memory: u64,
    /// The same on the GPU.
    pub device_memory: u64,
    pub engine: String,
    pub host: String,
    /// The process's variables. The engine reads none by itself.
    pub environment: Environment,
    pub functions: Functions,
    pub checkpoint_interval: Duration,
    /// Set this to stop the run.
    pub interrupt: Arc<AtomicBool>,
}

/// Whether one run is stopping. Other runs may share its machine's `interrupt`, so it never sets that.
pub(super) struct Stop<'a> {
    interrupt: &'a AtomicBool,
    /// Set by `--fail-fast`, by `cancel`, and when the run itself fails.
    is_requested: AtomicBool,
}

impl<'a> Stop<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self {
            interrupt: &machine.interrupt,
            is_requested: AtomicBool::new(false),
        }
    }

    pub fn request(&self) {
        self.is_requested.store(true, Relaxed);
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    pub fn is_due(&self) -> bool {
        self.is_requested.load(Relaxed) || self.is_interrupted()
    }
}

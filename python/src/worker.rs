//! Long work runs on a thread of its own, so that the calling one can release the GIL and still notice Ctrl-C.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::{Error, raise};

const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);
/// As a program's first thread has.
const STACK_BYTES: usize = 8 << 20;

/// What a thread sends. Dropping this leaves the thread to end by itself.
pub struct Worker<T>(Mutex<Receiver<T>>);

impl<T: Send + 'static> Worker<T> {
    pub fn start(work: impl FnOnce(Sender<T>) + Send + 'static) -> PyResult<Self> {
        let (sender, receiver) = channel();
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn(move || work(sender))?;
        Ok(Self(Mutex::new(receiver)))
    }

    pub fn next_within(&self, py: Python, limit: Duration) -> Result<T, RecvTimeoutError> {
        py.detach(|| {
            self.0
                .lock()
                .expect("waiting never panics")
                .recv_timeout(limit)
        })
    }

    /// Fails with what a signal's handler raises, such as `KeyboardInterrupt`.
    pub fn next(&self, py: Python) -> PyResult<T> {
        loop {
            py.check_signals()?;
            match self.next_within(py, BETWEEN_SIGNAL_CHECKS) {
                Ok(message) => return Ok(message),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new_err("trustbell panicked, which is a bug"));
                }
            }
        }
    }
}

/// For work that can be abandoned at any moment.
pub fn wait_for<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> PyResult<T> {
    let worker = Worker::start(|sender| drop(sender.send(work())))?;
    worker.next(py)?.map_err(raise)
}

//! Ctrl-C and SIGTERM.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::exit::INTERRUPTED;
use super::terminal::say;

/// Returns a flag that a signal sets. Jobs then get `grace` to save their checkpoints, before the process ends. The
/// store is valid whenever it does.
pub fn watch_for_interrupt(grace: Duration, last_words: &'static str) -> Result<Arc<AtomicBool>> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let interrupt = Arc::new(AtomicBool::new(false));
    let flag = interrupt.clone();
    std::thread::spawn(move || {
        if signals.forever().next().is_some() {
            flag.store(true, Relaxed);
            std::thread::sleep(grace);
            say(last_words);
            signal_hook::low_level::exit(INTERRUPTED.into());
        }
    });
    Ok(interrupt)
}

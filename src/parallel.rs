//! Ways to use more than one core that change no result.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};

use rayon::prelude::*;

/// Maps the items in order, on the pool that this thread belongs to. Outside one it stays on this thread: the
/// process's global pool would hang any child that a program such as Python forks later.
pub fn map<T: Send, U: Send>(items: Vec<T>, function: impl Fn(T) -> U + Send + Sync) -> Vec<U> {
    if items.len() > 1 && rayon::current_thread_index().is_some() {
        items.into_par_iter().map(function).collect()
    } else {
        items.into_iter().map(function).collect()
    }
}

/// The same for a function that can fail. The error is that of the first item with one.
pub fn try_map<T: Send, U: Send, E: Send>(
    items: Vec<T>,
    function: impl Fn(T) -> Result<U, E> + Send + Sync,
) -> Result<Vec<U>, E> {
    map(items, function).into_iter().collect()
}

/// Calls `step` over and over on every free thread of this thread's pool, for work that can take minutes. Once it
/// has returned false, it must always do so.
///
/// A job that waits in rayon helps with another's work meanwhile. A parallel iterator would hand it half of that
/// work, and its own result would wait for as long. Here it takes one step at a time. Each step queues the next, so
/// steps that wait in rayon themselves cannot pile up on a stack without end.
pub fn repeat_while(step: impl Fn() -> bool + Sync) {
    fn queue<'a>(scope: &rayon::Scope<'a>, step: &'a (impl Fn() -> bool + Sync)) {
        scope.spawn(move |scope| {
            if step() {
                queue(scope, step);
            }
        });
    }
    if rayon::current_thread_index().is_some() {
        rayon::scope(|scope| (0..rayon::current_num_threads()).for_each(|_| queue(scope, &step)));
    } else {
        while step() {}
    }
}

/// `try_map` over `0..count` by `repeat_while`. It starts no more items once one has failed.
pub fn long_loop<U: Send, E: Send>(
    count: usize,
    function: impl Fn(usize) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    let next = AtomicUsize::new(0);
    let results = Mutex::new((0..count).map(|_| None).collect::<Vec<_>>());
    repeat_while(|| {
        let index = next.fetch_add(1, Relaxed);
        if index >= count {
            return false;
        }
        let result = function(index);
        if result.is_err() {
            next.store(count, Relaxed);
        }
        results.lock().expect("nothing panics under the lock")[index] = Some(result);
        true
    });
    let results = results.into_inner().expect("nothing panics under the lock");
    results.into_iter().flatten().collect()
}

/// Runs `work` in this thread's pool, or else in a new one with a thread for each core.
pub fn on_all_cores<T: Send>(work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    if rayon::current_thread_index().is_some() {
        return work();
    }
    rayon::ThreadPoolBuilder::new().build()?.install(work)
}

/// Runs `aside` on another thread while `work` runs on this one.
pub fn beside<A: Send, B>(aside: impl FnOnce() -> A + Send, work: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let thread = scope.spawn(aside);
        let own = work();
        (
            thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            own,
        )
    })
}

/// Gives `consume` the items, while another thread makes the next few.
pub fn read_ahead<T: Send, R>(
    mut items: impl Iterator<Item = T> + Send,
    consume: impl FnOnce(mpsc::IntoIter<T>) -> R,
) -> R {
    const MOST_WAITING: usize = 4;
    let (sender, receiver) = mpsc::sync_channel(MOST_WAITING);
    // Sending fails once the consumer has had enough.
    let produce = move || items.try_for_each(|item| sender.send(item)).is_ok();
    beside(produce, || consume(receiver.into_iter())).1
}

//! The thread on which a caller's ONNX graphs run.
//!
//! rten works only in a rayon pool. With one thread that stands in for its caller, a job takes no more cores than
//! it was given, and its sums do not depend on how many there are. Work reaches that thread through a channel,
//! because a caller that waited for it in rayon would start another episode at each step of its own.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, mpsc};

use rten::{RunOptions, ThreadPool};

type Work = Box<dyn FnOnce(&RunOptions) + Send>;

thread_local! {
    static THREAD: mpsc::Sender<Work> = start();
}

/// The thread ends with its caller, which drops the sender.
fn start() -> mpsc::Sender<Work> {
    let (sender, receiver) = mpsc::channel::<Work>();
    std::thread::spawn(|| {
        let pool = Arc::new(ThreadPool::with_num_threads(1));
        let options = RunOptions::default().with_thread_pool(Some(pool.clone()));
        pool.run(|| receiver.into_iter().for_each(|work| work(&options)));
    });
    sender
}

/// Waits for `work`, which must run its graphs with the options that it is given.
pub fn run<T: Send + 'static>(work: impl FnOnce(&RunOptions) -> T + Send + 'static) -> T {
    const ALIVE: &str = "both threads live until the answer has come";
    let (reply, answer) = mpsc::sync_channel(1);
    let work: Work = Box::new(move |options| {
        let result = catch_unwind(AssertUnwindSafe(|| work(options)));
        reply.send(result).expect(ALIVE);
    });
    THREAD.with(|thread| thread.send(work)).expect(ALIVE);
    let result = answer.recv().expect(ALIVE);
    result.unwrap_or_else(|panic| resume_unwind(panic))
}

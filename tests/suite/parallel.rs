//! Loops on several cores.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use trustbell::parallel::long_loop;

fn pool(threads: usize) -> rayon::ThreadPool {
    let builder = rayon::ThreadPoolBuilder::new();
    builder.num_threads(threads).build().unwrap()
}

fn wait_for(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        std::thread::yield_now();
    }
}

#[test]
fn a_long_loop_keeps_its_order_and_stops_at_a_failure() {
    let squares = || long_loop(1000, |number| Ok::<_, ()>(number * number));
    let expected: Vec<_> = (0..1000).map(|number| number * number).collect();
    assert_eq!(squares().unwrap(), expected);
    assert_eq!(pool(3).install(squares).unwrap(), expected);

    let started = AtomicUsize::new(0);
    let fails_from_five = |number| {
        started.fetch_add(1, SeqCst);
        if number < 5 { Ok(()) } else { Err(number) }
    };
    assert_eq!(pool(1).install(|| long_loop(1000, fails_from_five)), Err(5));
    assert_eq!(started.into_inner(), 6);
}

#[test]
fn items_that_wait_in_rayon_do_not_pile_up_on_the_stack() {
    let other = pool(1);
    let unfinished = AtomicUsize::new(0);
    let item = |_| {
        let depth = unfinished.fetch_add(1, SeqCst) + 1;
        // A thread that waits for another pool takes work from its own meanwhile.
        other.install(std::thread::yield_now);
        unfinished.fetch_sub(1, SeqCst);
        Ok::<_, ()>(depth)
    };
    let depths = pool(3).install(|| long_loop(5000, item)).unwrap();
    assert!(depths.into_iter().max() <= Some(3));
}

#[test]
fn a_waiting_job_is_not_caught_in_another_jobs_long_loop() {
    const ITEMS: usize = 10_000;
    let has_helper = AtomicBool::new(false);
    let has_lent_a_hand = AtomicBool::new(false);
    let is_short_job_done = AtomicBool::new(false);
    let items_lent = AtomicUsize::new(0);
    let all_started = Barrier::new(3);

    // Thread 0 runs the short job, whose second half keeps thread 2 until thread 0 has helped with the long job.
    let short_job = || {
        let second_half = || {
            has_helper.store(true, SeqCst);
            wait_for(&has_lent_a_hand);
        };
        rayon::join(|| wait_for(&has_helper), second_half);
        is_short_job_done.store(true, SeqCst);
    };
    let item = |_| {
        if rayon::current_thread_index() == Some(0) && !is_short_job_done.load(SeqCst) {
            items_lent.fetch_add(1, SeqCst);
            has_lent_a_hand.store(true, SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(1));
        } else {
            wait_for(&is_short_job_done);
        }
        Ok::<_, ()>(())
    };
    pool(3).broadcast(|thread| {
        all_started.wait();
        if thread.index() == 0 {
            short_job();
        } else if thread.index() == 1 {
            wait_for(&has_helper);
            long_loop(ITEMS, item).unwrap();
        }
    });
    // A parallel iterator would have handed it half of them.
    assert!(items_lent.into_inner() < ITEMS / 2);
}

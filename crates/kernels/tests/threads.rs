//! The thread pool's promises.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use seafan_kernels::Threads;

/// Checks that each task runs once, under a thread number that no other is using.
fn check_run(threads: &Threads, tasks: usize, inside: impl Fn() + Sync) {
    let calls: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    let in_use: Vec<_> = (0..threads.count()).map(|_| AtomicBool::new(false)).collect();
    threads.run(tasks, &|index, thread| {
        assert!(!in_use[thread].swap(true, SeqCst));
        inside();
        calls[index].fetch_add(1, SeqCst);
        in_use[thread].store(false, SeqCst);
    });
    assert!(calls.iter().all(|count| count.load(SeqCst) == 1));
}

#[test]
fn each_task_runs_once() {
    let mut rng = fastrand::Rng::with_seed(1);
    for count in [0, 1, 2, 3, 16] {
        let threads = Threads::new(count);
        assert_eq!(threads.count(), count.max(1));
        (0..2000).for_each(|_| check_run(&threads, rng.usize(..40), || ()));
    }
}

#[test]
fn parked_workers_wake_and_start_on_their_own_ranges() {
    let threads = Threads::new(3);
    thread::sleep(Duration::from_millis(20));
    let all_present = Barrier::new(3);
    threads.run(6, &|index, thread| {
        all_present.wait();
        assert_eq!(index / 2, thread);
    });
}

#[test]
fn nested_and_concurrent_runs_finish() {
    let threads = Threads::new(3);
    let nested = || check_run(&threads, 5, || check_run(&threads, 4, || ()));
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..200).for_each(|_| nested()));
        }
    });
}

#[test]
fn a_workers_panic_reaches_the_caller_and_the_pool_survives() {
    let threads = Threads::new(2);
    let both_present = Barrier::new(2);
    let task = |_, thread| {
        both_present.wait();
        assert!(thread == 0, "from the worker");
    };
    let payload = catch_unwind(AssertUnwindSafe(|| threads.run(2, &task))).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"from the worker"));
    check_run(&threads, 10, || ());
}

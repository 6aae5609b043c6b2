//! Runs many checks within one test, on every core, and reports all that fail.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Each job may run a server, and systems limit shared memory and semaphores.
const MOST_THREADS: usize = 8;

/// Calls `check` with each named job, then panics with the name and message of each that panicked.
///
/// Having no jobs is a failure too.
pub fn check_each<T: Sync>(jobs: impl IntoIterator<Item = (String, T)>, check: impl Fn(&T) + Sync) {
    let jobs: Vec<_> = jobs.into_iter().collect();
    assert!(!jobs.is_empty(), "there is nothing to check");
    let next = AtomicUsize::new(0);
    let failures = Mutex::new(Vec::new());
    let work = || {
        while let Some((name, job)) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(job))) {
                let message = panic_message(&*panic);
                failures
                    .lock()
                    .expect("nothing panics under the lock")
                    .push(format!("FAILED {name}: {message}"));
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
            scope.spawn(work);
        }
    });
    let mut failures = failures.into_inner().expect("nothing panics under the lock");
    failures.sort();
    assert!(failures.is_empty(), "{} of {} failed\n\n{}", failures.len(), jobs.len(), failures.join("\n\n"));
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("panicked")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "2 of 4 failed\n\nFAILED 1: odd\n\nFAILED 3: odd")]
    fn every_failure_is_reported() {
        check_each((0..4).map(|n| (n.to_string(), n)), |n| assert!(n % 2 == 0, "odd"));
    }
}

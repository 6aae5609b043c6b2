//! Lets a recursion go on whatever is left of its thread's stack.
//!
//! A server accepts types, partitions and expressions that nest thousands of levels deep, and an embedder's
//! thread may have 2 MB. So a recursion that has used its share goes on on a stack from the heap.

use std::cell::Cell;

/// How much of the thread's own stack a recursion may have used when it comes here again.
const FIRST_SHARE: usize = 128 << 10;
const STACK: usize = 2 << 20;
/// The most that may be used from one call to the next, also in a debug build.
const RESERVE: usize = 512 << 10;

thread_local! {
    /// The address below which the present stack is not to be used; zero outside any recursion.
    static FLOOR: Cell<usize> = const { Cell::new(0) };
}

/// Puts the floor back, also after a panic.
struct Restore(usize);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        FLOOR.set(self.0);
    }
}

/// Runs `work`, which is one level of a recursion, or a few.
#[inline]
pub fn deeper<T>(work: impl FnOnce() -> T) -> T {
    let (floor, here) = (Restore(FLOOR.get()), here());
    if here < floor.0 {
        return on_new_stack(work);
    }
    if floor.0 == 0 {
        FLOOR.set(here.saturating_sub(FIRST_SHARE));
    }
    work()
}

#[inline(always)]
fn here() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

#[cold]
#[inline(never)]
fn on_new_stack<T>(work: impl FnOnce() -> T) -> T {
    let Ok(stack) = corosensei::stack::DefaultStack::new(STACK) else {
        std::alloc::handle_alloc_error(std::alloc::Layout::new::<[u8; STACK]>())
    };
    corosensei::on_stack(stack, || {
        FLOOR.set(here().saturating_sub(STACK - RESERVE));
        work()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(levels: u32, bottom: fn()) -> u32 {
        let weight = std::hint::black_box([1u8; 200]);
        match levels.checked_sub(1) {
            Some(below) => deeper(|| count(below, bottom)) + u32::from(weight[7]),
            None => (bottom(), 0).1,
        }
    }

    #[test]
    fn a_recursion_may_take_many_times_its_threads_stack_and_a_panic_comes_back_through_it() {
        let work = || {
            assert!(std::panic::catch_unwind(|| count(20_000, || panic!("at the bottom"))).is_err());
            assert_eq!(FLOOR.get(), 0);
            count(100_000, || ())
        };
        assert_eq!(
            std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap(),
            100_000
        );
    }
}

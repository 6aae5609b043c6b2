//! Asks the processor for memory that a loop is about to reach. It is a hint, and changes no result.
//!
//! A large transaction is out of the caches by the time it commits. A loop that finds each change from the length of
//! the one before would wait for every cache line in turn.

const CACHE_LINE: usize = 64;
/// About as far as the hot loops come in the time that a line takes to arrive.
const AHEAD: usize = 32 * CACHE_LINE;

/// For a loop that goes through memory in order, and is now at `item`.
#[inline(always)]
pub fn beyond(item: &[u8]) {
    let start = item.as_ptr().wrapping_add(AHEAD);
    hint(start);
    hint(start.wrapping_add(CACHE_LINE));
    let mut distance = 2 * CACHE_LINE;
    while distance < item.len() && distance < AHEAD {
        hint(start.wrapping_add(distance));
        hint(start.wrapping_add(distance + CACHE_LINE));
        distance += 2 * CACHE_LINE;
    }
}

/// For an `item` that will be needed soon, wherever it lies.
#[inline(always)]
pub fn all<T: ?Sized>(item: &T) {
    let start: *const u8 = std::ptr::from_ref(item).cast();
    let size = size_of_val(item).min(AHEAD);
    (0..size).step_by(CACHE_LINE).for_each(|distance| hint(start.wrapping_add(distance)));
    hint(start.wrapping_add(size.saturating_sub(1)));
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn hint(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: the instruction neither changes memory nor faults, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn hint(_: *const u8) {}

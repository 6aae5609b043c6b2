//! Asks the processor for memory that is about to be used.
//!
//! What another core has just written or read takes as long to get as memory that is in no cache. A loop that
//! finds each item from the one before would wait for every line. These are hints, and change no result.

const LINE: usize = 64;
/// About as far as the hot loops come in the time that a line takes to arrive.
const AHEAD: usize = 24 * LINE;

/// For a loop that reads on from the start of `items`, by up to two lines at a step.
#[inline(always)]
pub fn read_on<T>(items: &[T]) {
    for distance in [AHEAD, AHEAD + LINE] {
        hint::<false>(items.as_ptr().cast::<u8>().wrapping_add(distance));
    }
}

/// For a loop that appends to `items`, by up to two lines at a step.
#[inline(always)]
pub fn write_on<T>(items: &[T]) {
    for distance in [AHEAD, AHEAD + LINE] {
        hint::<true>(items.as_ptr_range().end.cast::<u8>().wrapping_add(distance));
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn hint<const WRITES: bool>(address: *const u8) {
    use std::arch::asm;
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: neither instruction changes memory or faults, whatever the address.
    unsafe {
        match WRITES {
            true => asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags)),
            false => _mm_prefetch::<_MM_HINT_T0>(address.cast()),
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn hint<const WRITES: bool>(_: *const u8) {}

//! Asks the processor for memory that is about to be used.
//!
//! What another core has just written or read takes as long to get as memory that is in no cache. A loop that
//! finds each item from the one before would wait for every line. These are hints, and change no result.

const LINE: usize = 64;
/// About as far as the hot loops come in the time that a line takes to arrive.
const AHEAD: usize = 32 * LINE;

/// For a loop that is at the start of `items`, and is about to read on by `step` bytes.
#[inline(always)]
pub fn read_on<T>(items: &[T], step: usize) {
    hint_ahead::<false>(items.as_ptr().cast(), step);
}

/// The same for one that writes.
#[inline(always)]
pub fn write_on<T>(items: &[T], step: usize) {
    hint_ahead::<true>(items.as_ptr().cast(), step);
}

/// The processor sees for itself where a step of over [`AHEAD`] bytes is going.
#[inline(always)]
fn hint_ahead<const WRITES: bool>(here: *const u8, step: usize) {
    hint::<WRITES>(here.wrapping_add(AHEAD));
    hint::<WRITES>(here.wrapping_add(AHEAD + LINE));
    if step > 2 * LINE {
        hint_further::<WRITES>(here, step);
    }
}

#[inline(always)]
fn hint_further<const WRITES: bool>(here: *const u8, step: usize) {
    let first = here.wrapping_add(AHEAD.max(step));
    for distance in (0..step.min(AHEAD)).step_by(2 * LINE) {
        hint::<WRITES>(first.wrapping_add(distance));
        hint::<WRITES>(first.wrapping_add(distance + LINE));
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

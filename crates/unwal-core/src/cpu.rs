//! Runs a loop with the widest vector instructions that the processor has.
//!
//! A build for x86-64 may assume only SSE2, which moves 16 bytes at a time. The loop is compiled a second time for
//! AVX2, from the same safe code, and the choice is made at run time.

/// Runs `work`. Only the code that is inlined into it gains, so the closure and its helpers need `#[inline(always)]`.
#[inline(always)]
pub fn with_wide_vectors<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
        {
            #[allow(unsafe_code)]
            // SAFETY: the function needs these three features and nothing else.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}

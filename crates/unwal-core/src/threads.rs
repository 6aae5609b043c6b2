//! Starts threads that are to compute at the same time as their parent.

/// Wraps the work of a thread that the calling one is about to start, so that it begins on another core.
///
/// Linux often starts a thread on its parent's core, and takes ten milliseconds to move it. Afterwards the
/// thread may run wherever it could before.
pub fn beside<T>(work: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
    #[cfg(target_os = "linux")]
    let parent = rustix::thread::sched_getcpu();
    move || {
        #[cfg(target_os = "linux")]
        let _ = leave_core(parent);
        work()
    }
}

#[cfg(target_os = "linux")]
fn leave_core(core: usize) -> rustix::io::Result<()> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    if sched_getcpu() != core || core >= CpuSet::MAX_CPU {
        return Ok(());
    }
    let allowed = sched_getaffinity(None)?;
    let mut others = allowed;
    others.unset(core);
    // It fails, and changes nothing, if there is no other.
    sched_setaffinity(None, &others)?;
    sched_setaffinity(None, &allowed)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::thread::{sched_getaffinity, sched_getcpu};

    #[test]
    fn a_thread_keeps_the_cores_that_it_may_use() {
        let allowed = sched_getaffinity(None).unwrap();
        let _ = super::leave_core(sched_getcpu());
        assert_eq!(
            std::thread::spawn(super::beside(|| sched_getaffinity(None))).join().unwrap(),
            Ok(allowed)
        );
    }
}

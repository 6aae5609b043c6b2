//! How long to wait before connecting again, and when to give up. The caller supplies the time.

use std::time::{Duration, Instant};

use crate::error::SourceError;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// Time for the walsender of a process that was killed to notice, and let go of the slot.
const WAIT_FOR_SLOT: Duration = Duration::from_secs(5);
/// Time for a restart. A stream that is not followed is expected to end.
const WAIT_UNFOLLOWED: Duration = Duration::from_secs(30);

/// The failures since the last record.
#[derive(Debug)]
pub(super) struct Retry {
    follow: bool,
    /// When the first one happened, and the last delay.
    failing: Option<(Instant, Duration)>,
}

impl Retry {
    pub(super) fn new(follow: bool) -> Retry {
        Retry { follow, failing: None }
    }

    pub(super) fn reset(&mut self) {
        self.failing = None;
    }

    /// The delay before the next attempt, or `None` if `error` is final.
    pub(super) fn after(
        &mut self,
        error: &SourceError,
        slot_was_held: bool,
        now: Instant,
    ) -> Option<Duration> {
        let (since, delay) =
            self.failing.map_or((now, FIRST_DELAY), |(since, last)| (since, (last * 2).min(LONGEST_DELAY)));
        self.failing = Some((since, delay));
        let limit = match error {
            SourceError::SlotInUse { .. } if !slot_was_held => WAIT_FOR_SLOT,
            _ if self.follow => Duration::MAX,
            _ => WAIT_UNFOLLOWED,
        };
        (error.is_transient() && now - since < limit).then_some(delay)
    }
}

#[cfg(test)]
mod tests {
    use unwal_wire::ClientError;

    use super::*;

    fn delays(follow: bool, error: ClientError) -> Vec<u128> {
        let (mut retry, mut now, error) = (Retry::new(follow), Instant::now(), error.into());
        let next = || retry.after(&error, false, now).inspect(|&delay| now += delay);
        std::iter::from_fn(next).take(1000).map(|delay| delay.as_millis()).collect()
    }

    #[test]
    fn only_a_followed_stream_waits_for_ever_and_only_for_what_time_can_cure() {
        let timeout = || ClientError::Timeout { server: String::new() };
        let followed = delays(true, timeout());
        assert_eq!(followed[..9], [50, 100, 200, 400, 800, 1600, 3200, 5000, 5000]);
        assert_eq!(followed.len(), 1000);
        assert!((30_000..35_000).contains(&delays(false, timeout()).iter().sum::<u128>()));
        assert_eq!(delays(true, ClientError::Unsendable), []);
    }
}

//! Looks for a lone client's next request for a moment, before its loop sleeps.
//!
//! Waking a thread takes about as long as serving a request, so a client that waits for each reply goes much faster if
//! the loop is still awake. That costs CPU, so it is done only while requests really come that close together.

use std::path::Path;
use std::time::{Duration, Instant};

use engine::Worker;

use crate::cgroup;

const PATIENCE: Duration = Duration::from_micros(100);
/// How many requests in a row must have come within that time. Each failure doubles it, and successes wear it down.
const STREAK: std::ops::RangeInclusive<u32> = 16..=4096;
/// A quota can be given to a container while it runs.
const BETWEEN_LOOKS_AT_QUOTA: Duration = Duration::from_secs(5);

/// Whether polling has been paying.
struct Record {
    streak: u32,
    needed: u32,
}

impl Record {
    fn pays(&self) -> bool {
        self.streak >= self.needed
    }

    fn note(&mut self, was_quick: bool) {
        if self.pays() {
            self.needed =
                if was_quick { self.needed - 1 } else { self.needed * 2 }.clamp(*STREAK.start(), *STREAK.end());
        }
        self.streak = if was_quick { self.streak.saturating_add(1) } else { 0 };
    }
}

pub struct Polling {
    record: Record,
    /// Under a quota, the time spent polling would be missing later.
    has_quota: Option<(Instant, bool)>,
}

impl Polling {
    pub fn new() -> Self {
        Self { record: Record { streak: 0, needed: *STREAK.start() }, has_quota: None }
    }

    /// In place of [`Worker::poll`].
    #[inline]
    pub fn wait(&mut self, worker: &mut Worker, wait: Duration) {
        if wait.is_zero() || !worker.has_lone_client() {
            worker.poll(wait);
            return;
        }
        let (start, mut has_news) = (Instant::now(), false);
        let polls = self.record.pays() && !self.has_quota(start);
        while polls && !has_news && start.elapsed() < PATIENCE {
            has_news = worker.poll(Duration::ZERO);
        }
        let was_quick = has_news || (worker.poll(wait) && start.elapsed() < PATIENCE);
        self.record.note(was_quick);
    }

    fn has_quota(&mut self, now: Instant) -> bool {
        self.has_quota.take_if(|(seen_at, _)| now - *seen_at > BETWEEN_LOOKS_AT_QUOTA);
        self.has_quota.get_or_insert_with(|| (now, cgroup::has_cpu_quota(Path::new("/")))).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often it polls in vain, and how often with success, for a million requests.
    fn polls(is_quick: impl Fn(u32, bool) -> bool) -> [u32; 2] {
        let (mut record, mut polls) = (Polling::new().record, [0; 2]);
        for request in 0..1_000_000 {
            let was_quick = is_quick(request, record.pays());
            polls[usize::from(was_quick)] += u32::from(record.pays());
            record.note(was_quick);
        }
        polls
    }

    #[test]
    fn it_polls_only_while_that_pays() {
        assert_eq!(polls(|request, _| request % 10 > 0), [0, 0], "short bursts");
        assert!(polls(|request, _| request % 1000 > 0)[1] > 950_000, "a busy client that is sometimes late");
        assert!(polls(|_, is_polling| !is_polling)[0] < 300, "a client that needs the same core");
    }
}

//! What has happened lately: the totals now, less those of a while ago.

use std::collections::VecDeque;
use std::time::Duration;

use insight::MissTally;
use parking_lot::Mutex;

use super::Report;

const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Span {
    Seconds = 10,
    Minute = 60,
}

#[derive(Clone, Default)]
pub struct Activity {
    /// How long it took. For totals, that is the uptime.
    pub time: Duration,
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
    pub tally: MissTally,
    /// By shard.
    pub commands: Vec<u64>,
}

/// Totals, the oldest first.
#[derive(Default)]
pub struct Past(Mutex<VecDeque<Activity>>);

impl Past {
    /// The totals are zero at `uptime`.
    pub fn reset(&self, uptime: Duration) {
        *self.0.lock() = [Activity { time: uptime, ..Activity::default() }].into();
    }

    pub(super) fn note(&self, report: &Report) {
        if self.0.lock().back().is_none_or(|last| report.uptime() >= last.time + INTERVAL) {
            let (totals, mut past) = (report.totals(), self.0.lock());
            past.retain(|then| then.time + Duration::from_secs(Span::Minute as u64) + INTERVAL > totals.time);
            past.push_back(totals);
        }
    }
}

impl Report<'_> {
    fn totals(&self) -> Activity {
        Activity {
            time: self.uptime(),
            hits: self.sum(|shard| shard.stats.hits),
            misses: self.sum(|shard| shard.stats.misses),
            evictions: self.sum(|shard| shard.stats.evicted_keys),
            tally: self.server.shards.insight.misses(),
            commands: self.shards.iter().map(|shard| shard.stats.commands).collect(),
        }
    }

    /// In about the last `span`.
    pub fn recent(&self, span: Span) -> Activity {
        let (now, past) = (self.totals(), self.server.past.0.lock());
        let is_within = |then: &&Activity| then.time + Duration::from_secs(span as u64) >= now.time;
        let Some(then) = past.iter().find(is_within).or(past.back()) else { return now };
        let commands_then = then.commands.iter().chain(std::iter::repeat(&0));
        Activity {
            time: now.time.saturating_sub(then.time),
            hits: now.hits.saturating_sub(then.hits),
            misses: now.misses.saturating_sub(then.misses),
            evictions: now.evictions.saturating_sub(then.evictions),
            tally: now.tally - then.tally,
            commands: now.commands.iter().zip(commands_then).map(|(now, then)| now.saturating_sub(*then)).collect(),
        }
    }
}

//! What the primary knows of another copy.

use std::time::Duration;

use crate::message::Report;
use crate::{Member, PROMISE, Position, trusted};

/// Well inside a promise, so that a standby is struck before the primary has to stop for it.
const SILENCE: Duration = Duration::from_millis(400);
/// A copy is in sync while it reaches, within this time, where the primary was.
const MOST_LAG: Duration = Duration::from_secs(2);
const FORGOTTEN: Duration = Duration::from_secs(3);
/// WAIT requires a copy from its first lap. The second may have begun before the server was told, but not the third.
const LAPS_TO_JOIN: u32 = 3;

pub struct Follower {
    pub member: Member,
    pub position: Option<Position>,
    pub capacity: Option<u64>,
    pub is_leaving: bool,
    /// The primary can rely on its promise until then.
    pub promised_until: Duration,
    /// Promises in answer to beats up to this time were given back.
    freed: Duration,
    heard: Duration,
    /// When the first beat was sent that it has not answered.
    awaited_since: Option<Duration>,
    /// Where the primary was, and when. Reaching it completes a lap.
    goal: Option<(Position, Duration)>,
    /// In a row, each in time.
    laps: u32,
}

impl Follower {
    pub fn new(member: Member, now: Duration) -> Self {
        let (position, capacity, is_leaving, promised_until, freed, awaited_since, goal, laps) = Default::default();
        Self { member, position, capacity, is_leaving, promised_until, freed, heard: now, awaited_since, goal, laps }
    }

    pub fn note_beat(&mut self, now: Duration, position: Option<Position>) {
        self.awaited_since.get_or_insert(now);
        if self.goal.is_some_and(|(_, set)| now - set > MOST_LAG) || self.is_silent(now) {
            (self.goal, self.laps) = (None, 0);
        }
        self.goal = self.goal.or(position.map(|position| (position, now)));
    }

    pub fn note_report(&mut self, now: Duration, report: &Report) {
        (self.heard, self.capacity) = (now, report.capacity);
        self.is_leaving |= report.is_leaving;
        let Some(sent) = report.promise.filter(|&sent| sent > self.freed && sent <= now) else { return };
        // A late answer would tell of data that the copy may have dropped since.
        if sent + trusted(PROMISE) <= self.promised_until {
            return;
        }
        self.promised_until = sent + trusted(PROMISE);
        self.awaited_since = self.awaited_since.filter(|&since| since > sent);
        self.position = report.position;
        if self.position.is_none() {
            self.laps = 0;
        } else if self.goal.is_some_and(|(goal, set)| sent >= set && self.has_reached(goal)) {
            (self.goal, self.laps) = (None, self.laps.saturating_add(1));
        }
    }

    /// Stops relying on what it has promised so far.
    pub fn free(&mut self, now: Duration) {
        (self.promised_until, self.freed, self.awaited_since) = (Duration::ZERO, now, None);
    }

    pub fn has_reached(&self, goal: Position) -> bool {
        self.position.is_some_and(|own| own.history == goal.history && own.offset >= goal.offset)
    }

    fn is_silent(&self, now: Duration) -> bool {
        self.awaited_since.is_some_and(|since| now - since > SILENCE)
    }

    pub fn is_in_sync(&self, now: Duration) -> bool {
        self.laps > 0 && !self.is_silent(now) && !self.is_leaving
    }

    pub fn may_join(&self, now: Duration) -> bool {
        self.laps >= LAPS_TO_JOIN && self.is_in_sync(now)
    }

    pub fn is_forgotten(&self, now: Duration) -> bool {
        now - self.heard > FORGOTTEN
    }
}

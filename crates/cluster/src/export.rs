//! A move, as its source goes through it.

use std::time::Duration;

use crate::{Hold, Link, MoveId};

/// How long the target may take to connect.
const CONNECTING: Duration = Duration::from_secs(5);
/// After this long the commands that wait are let go, unless the move may have been written.
const LONGEST_HOLD: Duration = Duration::from_millis(50);
/// A target that is too far away for that is given as much again, each time that so many holds have lapsed.
const LAPSES_PER_RAISE: u32 = 8;
/// Between holds, so that a target that cannot keep up takes only a small part of the clients' time.
const BETWEEN_HOLDS: Duration = Duration::from_millis(250);

/// What the source has to write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Commit,
    Cancel,
}

pub struct Export {
    pub id: MoveId,
    /// With the time at which it began.
    hold: Option<(Hold, Duration)>,
    /// The write that commits it has been sent during this hold.
    pub is_submitted: bool,
    /// When it is cancelled if there is no link.
    due_at: Duration,
    next_hold_at: Duration,
    lapses: u32,
}

impl Export {
    pub fn new(id: MoveId, now: Duration) -> Self {
        Self { id, hold: None, is_submitted: false, due_at: now + CONNECTING, next_hold_at: now, lapses: 0 }
    }

    pub fn hold(&self) -> Option<Hold> {
        self.hold.map(|(hold, _)| hold)
    }

    /// `last_hold` numbers the node's holds. One begins only if the store `is_ready` for the write that would end it.
    pub fn advance(
        &mut self,
        now: Duration,
        link: Link,
        (is_ready, is_in_doubt): (bool, bool),
        last_hold: &mut Hold,
    ) -> Option<Verdict> {
        self.is_submitted &= is_in_doubt;
        if link != Link::Absent {
            self.due_at = now;
        }
        let is_lost = link == Link::Absent && now >= self.due_at;
        match self.hold {
            // Writing the same again settles the doubt either way.
            Some((hold, _)) if self.is_submitted && link == Link::Drained(hold) => return Some(Verdict::Commit),
            Some(_) if self.is_submitted => return Some(Verdict::Cancel),
            Some((_, since)) if is_lost || now >= since + LONGEST_HOLD * (1 + self.lapses / LAPSES_PER_RAISE) => {
                self.lapses += 1;
                (self.hold, self.next_hold_at) = (None, now + BETWEEN_HOLDS);
            }
            Some((hold, _)) if link == Link::Drained(hold) => return Some(Verdict::Commit),
            None if matches!(link, Link::Close | Link::Drained(_)) && is_ready && now >= self.next_hold_at => {
                last_hold.0 += 1;
                self.hold = Some((*last_hold, now));
            }
            _ => {}
        }
        is_lost.then_some(Verdict::Cancel)
    }
}

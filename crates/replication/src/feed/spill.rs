//! A replica that is loading a snapshot reads none of the stream, or if that is woven in may be slow to, and would be
//! dropped again and again by a busy primary without memory to spare. So until it has caught up, the oldest part goes to disk.

use std::ops::Range;

use bytes::Bytes;

use super::Feed;
use crate::replica::{Replica, Stage};

const PIECE_LEN: u64 = 256 << 10;

/// What the thread that has the disk should do next.
pub enum Errand {
    /// Write these bytes of the stream from that offset on, and then call [`Feed::note_spilled`].
    Spill(u64, Vec<u8>),
    /// Read them back for this replica, and give them to [`Feed::restore`].
    Restore(u64, Range<u64>),
}

impl Feed {
    fn oldest_unsent(&self, is_counted: impl Fn(&Replica) -> bool) -> Option<u64> {
        self.replicas.iter().filter(|it| it.needs_backlog() && is_counted(it)).map(|replica| replica.sent).min()
    }

    /// Whether there may be an errand before long.
    pub fn may_spill(&self) -> bool {
        !self.spilled.is_empty() || self.oldest_unsent(|replica| replica.is_catching_up).is_some()
    }

    /// The part of the stream that must stay on disk.
    pub fn spilled(&mut self) -> Range<u64> {
        let (Range { start, end }, oldest) =
            (self.spilled.clone(), self.oldest_unsent(|it| self.spilled.contains(&it.sent)));
        self.spilled = oldest.map_or(end, |oldest| oldest.max(start))..end;
        self.spilled.clone()
    }

    /// Without `may_write`, only what is there is read back.
    pub fn errand(&self, may_write: bool) -> Option<Errand> {
        let from = self
            .oldest_unsent(|replica| replica.is_catching_up)
            .map(|oldest| if self.spilled.is_empty() { oldest } else { self.spilled.end });
        let kept_in_memory = (self.limits.backlog + self.limits.lag / 4) as u64;
        let is_due = |from: &u64| {
            may_write && *from >= self.backlog.start() && self.offset() - from > kept_in_memory + PIECE_LEN
        };
        let wants_more = |it: &&Replica| {
            it.stage == Stage::Online && it.sent < self.backlog.start() && (it.queued_bytes as u64) < 2 * PIECE_LEN
        };
        let restore = |it: &Replica| Errand::Restore(it.client, it.sent..self.spilled.end.min(it.sent + PIECE_LEN));
        let spill = |from| Errand::Spill(from, self.backlog.copy(from, from + PIECE_LEN));
        // Restoring comes to an end by itself, when the queue is full.
        self.replicas.iter().find(wants_more).map(restore).or_else(|| from.filter(is_due).map(spill))
    }

    pub fn note_spilled(&mut self, range: Range<u64>) {
        self.spilled = if self.spilled.is_empty() { range } else { self.spilled.start..range.end };
        self.trim();
        let start = self.backlog.start();
        self.may_weave &=
            !self.replicas.iter().any(|it| it.stage == Stage::Receiving && it.needs_backlog() && it.sent < start);
    }

    /// `None` if the disk has failed.
    pub fn restore(&mut self, client: u64, bytes: Option<Bytes>) {
        match (self.replica(client).filter(|replica| replica.stage == Stage::Online), bytes) {
            (Some(replica), Some(bytes)) => {
                replica.sent += bytes.len() as u64;
                replica.enqueue(bytes);
            }
            (Some(replica), None) => replica.disconnect("its part of the stream cannot be read back from disk"),
            (None, _) => {}
        }
    }
}

//! Sends one snapshot to all the replicas that were waiting for its kind.

use std::time::Duration;

use bytes::Bytes;

use super::{Feed, Source};
use crate::history::Position;
use crate::replica::{Format, Replica, Stage};

impl Feed {
    /// What the replica that has waited longest for a snapshot wants.
    pub fn wanted_format(&self) -> Option<Format> {
        self.replicas.iter().find(|replica| replica.stage == Stage::Waiting).map(|replica| replica.wishes.format)
    }

    /// A snapshot has begun, of the data as the stream has left it. Returns where that is.
    pub fn begin_transfer(&mut self, format: Format, now: Duration) -> Option<Position> {
        let (position, id, offset) = (self.position(), self.history.id, self.offset());
        // Only a primary knows which keys its effects rest on.
        self.may_weave = format.is_woven && self.source == Source::Effects;
        self.db.take_if(|_| self.source == Source::Effects);
        self.asked_at = None;
        for replica in self.replicas.iter_mut().filter(|it| it.stage == Stage::Waiting && it.wishes.format == format) {
            (replica.stage, replica.sent, replica.heard_at) = (Stage::Receiving, offset, now);
            if !replica.is_mute {
                replica.enqueue(format!("+FULLRESYNC {id} {offset}\r\n").into());
            }
        }
        position
    }

    fn receivers(&mut self) -> impl Iterator<Item = &mut Replica> {
        self.replicas.iter_mut().filter(|replica| replica.stage == Stage::Receiving)
    }

    /// How much the slowest replica has yet to take of what it was queued.
    #[inline]
    pub(super) fn most_queued(&self) -> usize {
        self.replicas.iter().map(|replica| replica.queued_bytes).max().unwrap_or(0)
    }

    /// The same, of those who get the snapshot. `None` if all have gone.
    pub fn untaken(&mut self) -> Option<usize> {
        self.receivers().map(|replica| replica.queued_bytes).max()
    }

    /// Whether a replica has taken all that there is of this snapshot, or needs the next.
    pub fn is_any_waiting_for_snapshot(&self) -> bool {
        self.replicas
            .iter()
            .any(|it| it.stage == Stage::Waiting || (it.stage == Stage::Receiving && it.queue.is_empty()))
    }

    /// Drops those who have more than `most` bytes of the snapshot yet to take.
    pub fn drop_slow_receivers(&mut self, most: usize, reason: &str) {
        self.receivers().filter(|replica| replica.queued_bytes > most).for_each(|replica| replica.disconnect(reason));
    }

    pub fn transfer(&mut self, bytes: &Bytes) {
        self.receivers().for_each(|replica| replica.enqueue(bytes.clone()));
    }

    /// `last` are the snapshot's last bytes.
    pub fn end_transfer(&mut self, last: &Bytes, now: Duration) {
        self.may_weave = false;
        for replica in self.receivers() {
            replica.enqueue(last.clone());
            replica.acked_at = now;
            replica.stage = match replica.wishes.format.has_end_mark {
                _ if replica.wishes.is_backup => Stage::Done,
                true => Stage::Loading,
                false => Stage::Online,
            };
        }
    }

    pub fn fail_transfer(&mut self, reason: &str) {
        self.may_weave = false;
        self.receivers().for_each(|replica| replica.disconnect(reason));
    }

    /// For an effect that must not be applied to a snapshot that is only partly there. Call it before that is appended.
    pub fn stop_weaving(&mut self) {
        self.may_weave = false;
    }

    /// The part of the stream that could be woven into the snapshot next.
    pub fn unwoven(&mut self) -> Option<std::ops::Range<u64>> {
        let (may_weave, end) = (self.may_weave, self.offset());
        self.receivers().find(|replica| may_weave && replica.needs_backlog()).map(|replica| replica.sent..end)
    }

    /// Takes up to `most` of the bytes before `end`, to be sent inside the snapshot.
    pub fn take_to_weave(&mut self, end: u64, most: usize) -> Vec<u8> {
        let start = self.backlog.start();
        let Some(from) = self.receivers().find(|it| it.needs_backlog() && it.sent >= start).map(|it| it.sent) else {
            return Vec::new();
        };
        let to = end.clamp(from, from + most as u64);
        let bytes = self.backlog.copy(from, to);
        self.receivers().for_each(|replica| replica.sent = to);
        bytes
    }
}

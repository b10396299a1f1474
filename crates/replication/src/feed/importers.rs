//! What a move of slots needs of the feed.

use std::time::Duration;

use super::{Feed, Source};
use crate::replica::{ReplicaStatus, Stage};

impl Feed {
    pub fn importer(&self, slot_move: u64, now: Duration) -> Option<ReplicaStatus> {
        let mut present = self.replicas.iter().filter(|replica| replica.stage != Stage::Dropped);
        present.find(|replica| replica.wishes.format.slot_move == Some(slot_move)).map(|replica| replica.status(now))
    }

    /// Whether only importers have read the stream. They never come back for more.
    pub fn is_for_importers(&self) -> bool {
        self.is_for_importers
    }

    /// The others are sent nothing more.
    pub fn dismiss_importers_but(&mut self, slot_move: Option<u64>) {
        let importers = self.replicas.iter_mut().filter(|replica| replica.is_importer());
        importers
            .filter(|replica| replica.wishes.format.slot_move != slot_move)
            .for_each(|replica| _ = replica.close());
    }

    /// Asks for an acknowledgement, even of those who have given one. Returns an offset that only a new one reaches.
    pub fn demand_acks(&mut self) -> u64 {
        self.append_own(&["REPLCONF", "GETACK", "*"]);
        self.asked_at = Some(self.offset()).filter(|_| self.source == Source::Effects);
        self.offset()
    }

    /// Whether a replica that is past its snapshot has more than that left to read.
    pub fn is_any_behind_by(&self, bytes: usize) -> bool {
        self.online().any(|replica| self.offset() - replica.sent > bytes as u64)
    }
}

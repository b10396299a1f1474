//! One replica, as its primary sees it.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use settings::Address;

/// The kind of snapshot that a replica wants. Only replicas that want the same can share one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Format {
    /// It may end with a mark, so its length need not be known beforehand.
    pub has_end_mark: bool,
    /// The stream may be woven into it, and so need not be kept until its end. Only ebbcache reads that.
    pub is_woven: bool,
    /// For Valkey 9 and later, which has its own way to write the TTLs of fields.
    pub is_for_valkey: bool,
    pub omits_keys: bool,
    /// Set for an *importer*: the target of that move of slots. It gets only their keys, and counts as no replica.
    pub slot_move: Option<u64>,
}

/// What a connection has said with REPLCONF before it asks for the stream.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub host: Option<String>,
    pub port: u16,
    pub format: Format,
    /// It understands `+CONTINUE` with an id.
    pub knows_psync2: bool,
    /// It wants a snapshot, and no stream.
    pub is_backup: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// For a snapshot to begin.
    Waiting,
    Receiving,
    /// It finds the end of its snapshot only if nothing follows, so the stream waits for its first ACK.
    Loading,
    Online,
    /// It is closed once it has been sent what is queued.
    Done,
    Dropped,
}

impl Stage {
    /// In the words of INFO.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "wait_bgsave",
            Self::Online => "online",
            _ => "send_bulk",
        }
    }
}

#[derive(Clone, Debug)]
pub struct ReplicaStatus {
    pub client: u64,
    pub address: Address,
    pub stage: Stage,
    pub is_online: bool,
    /// It sends no ACKs.
    pub is_mute: bool,
    pub acked: u64,
    /// The time since its last ACK.
    pub lag: Duration,
}

pub(crate) struct Replica {
    pub client: u64,
    pub address: Address,
    pub wishes: Wishes,
    /// It came by SYNC, which has neither offsets nor ACKs.
    pub is_mute: bool,
    pub stage: Stage,
    /// Since its snapshot, it has not yet read the stream to its end.
    pub is_catching_up: bool,
    /// What goes out before any more of the stream.
    pub queue: VecDeque<Bytes>,
    pub queued_bytes: usize,
    /// The offset up to which it has been given the stream.
    pub sent: u64,
    pub acked: u64,
    pub acked_at: Duration,
    /// When it last took a part of its snapshot, or sent anything.
    pub heard_at: Duration,
    pub over_soft_limit_since: Option<Duration>,
    /// Its connection has taken all that there is, and must be woken for more.
    pub is_idle: bool,
    pub waker: Waker,
}

impl Replica {
    pub fn is_importer(&self) -> bool {
        self.wishes.format.slot_move.is_some()
    }

    pub fn needs_backlog(&self) -> bool {
        matches!(self.stage, Stage::Receiving | Stage::Loading | Stage::Online) && !self.wishes.is_backup
    }

    pub fn enqueue(&mut self, bytes: Bytes) {
        self.queued_bytes += bytes.len();
        self.queue.push_back(bytes);
        self.wake();
    }

    pub fn wake(&mut self) {
        if std::mem::take(&mut self.is_idle) {
            self.waker.wake_by_ref();
        }
    }

    pub fn disconnect(&mut self, reason: &str) {
        if self.close() {
            log::warn!("Closing the link of replica {}: {reason}", self.address);
        }
    }

    /// Returns false if it was closed already.
    pub fn close(&mut self) -> bool {
        let was_open = std::mem::replace(&mut self.stage, Stage::Dropped) != Stage::Dropped;
        if was_open {
            (self.queue, self.queued_bytes) = Default::default();
            self.waker.wake_by_ref();
        }
        was_open
    }

    pub fn status(&self, now: Duration) -> ReplicaStatus {
        let Self { client, stage, acked, is_mute, .. } = *self;
        let (address, lag) = (self.address.clone(), now.saturating_sub(self.acked_at));
        ReplicaStatus { client, address, stage, is_online: stage == Stage::Online, is_mute, acked, lag }
    }
}

//! The stream that a server offers, and the replicas that read it.
//!
//! A primary makes the stream out of its effects. A replica passes on its primary's bytes unchanged, so offsets mean the
//! same all along a chain.

mod importers;
mod spill;
#[cfg(test)]
mod tests;
mod transfer;

use std::ops::Range;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use settings::{Address, OutputLimit};

pub use self::spill::Errand;
use crate::backlog::{BLOCK_LEN, Backlog};
use crate::effects::{Effects, encode};
use crate::history::{History, Position, ReplicationId};
use crate::replica::{Replica, ReplicaStatus, Stage, Wishes};

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// How much of the stream is kept for replicas that come back.
    pub backlog: usize,
    /// How much more there is memory to keep for those that lag.
    pub lag: usize,
    /// How far one replica may be behind.
    pub output: OutputLimit,
    /// How long one may be silent.
    pub timeout: Duration,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// Up to [`Limits::backlog`].
    pub backlog: usize,
    /// The rest of the stream, and of a snapshot, that replicas have yet to take.
    pub lag: usize,
}

/// How the requests for the stream were met.
#[derive(Clone, Copy, Debug, Default)]
pub struct Syncs {
    pub full: u64,
    pub partial: u64,
    /// Those full ones that had asked for a partial one.
    pub refused: u64,
    /// The replicas that were dropped for being too far behind.
    pub overflows: u64,
    pub sent_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// SYNC.
    Plain,
    /// PSYNC, with the id and the offset that it has, if any.
    From(Option<(ReplicationId, u64)>),
}

pub enum Piece<'a> {
    Shared(Bytes),
    Borrowed(&'a [u8]),
}

/// What a replica's connection does once it has sent what it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    AskAgain,
    /// It is woken when there is more.
    Wait,
    Finish,
    /// It closes at once.
    Abort,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// The data changes without a record, so the id and the offset say nothing of it.
    None,
    Effects,
    Primary,
}

pub struct Feed {
    pub limits: Limits,
    pub syncs: Syncs,
    history: History,
    backlog: Backlog,
    source: Source,
    /// The database that the stream has selected, unless the next effect must say it anew.
    db: Option<u16>,
    replicas: Vec<Replica>,
    /// The offset just past the last GETACK.
    asked_at: Option<u64>,
    /// The stream may be woven into the snapshot that is being sent.
    may_weave: bool,
    /// The stream was begun for an importer, and no replica has asked for it since.
    is_for_importers: bool,
    /// The part of the stream that is on disk.
    spilled: Range<u64>,
}

impl Feed {
    pub fn new(id: ReplicationId) -> Self {
        let (limits, syncs, backlog, db, replicas, asked_at, may_weave, spilled) = Default::default();
        let history = History::new(id);
        Self {
            limits,
            syncs,
            history,
            backlog,
            source: Source::None,
            db,
            replicas,
            asked_at,
            may_weave,
            spilled,
            is_for_importers: false,
        }
    }

    pub fn history(&self) -> History {
        self.history
    }

    pub fn offset(&self) -> u64 {
        self.backlog.end()
    }

    /// Where the data stands, if the stream has all of its changes.
    pub fn position(&self) -> Option<Position> {
        let position = Position { id: self.history.id, offset: self.offset(), db: self.db.unwrap_or(0) };
        (self.source != Source::None).then_some(position)
    }

    /// The offset of the first byte that is kept.
    pub fn first_offset(&self) -> u64 {
        self.backlog.start()
    }

    #[inline]
    pub fn memory(&self) -> Memory {
        let held = self.backlog.heap_bytes();
        let backlog = held.min(self.limits.backlog + 3 * BLOCK_LEN);
        Memory { backlog, lag: held - backlog + self.most_queued() }
    }

    /// Makes the stream out of this server's own effects from here on.
    pub fn lead(&mut self, new_id: ReplicationId) {
        if std::mem::replace(&mut self.source, Source::Effects) == Source::Primary {
            self.rename(new_id);
            self.db = None;
        }
    }

    /// Takes no more effects. The stream goes on with a primary's bytes, if that primary shares its history.
    pub fn stop_leading(&mut self) {
        if self.source == Source::Effects {
            self.is_for_importers = false;
            self.source = Source::Primary;
        }
    }

    /// The stream goes by another id from here on. Replicas learn of it by coming back.
    pub fn rename(&mut self, id: ReplicationId) {
        if id != self.history.id {
            self.history.branch(id, self.offset());
            self.disconnect_all("the replication id has changed");
        }
    }

    /// The data is now that of `position`.
    pub fn restart_at(&mut self, position: Position) {
        self.forget(position.id);
        (self.backlog, self.db) = (Backlog::starting_at(position.offset), Some(position.db));
        self.source = Source::Primary;
    }

    /// The data no longer is what the stream made it.
    pub fn forget(&mut self, new_id: ReplicationId) {
        self.disconnect_all("the data is being replaced");
        (self.history, self.backlog) = (History::new(new_id), Backlog::starting_at(self.offset()));
        (self.source, self.db, self.asked_at, self.spilled) = (Source::None, None, None, 0..0);
        self.is_for_importers = false;
    }

    pub fn disconnect_all(&mut self, reason: &str) {
        self.replicas.iter_mut().for_each(|replica| replica.disconnect(reason));
    }

    pub fn append(&mut self, effects: &Effects) {
        if self.source == Source::Effects {
            let mut db = self.db;
            effects.write(&mut db, |bytes| self.write(bytes));
            self.db = db;
            self.wake_online();
        }
    }

    /// Passes on whole units of a primary's stream, after which it has `db` selected.
    pub fn forward(&mut self, bytes: &[u8], db: u16) {
        if self.source == Source::Primary {
            self.write(bytes);
            self.db = Some(db);
            self.wake_online();
        }
    }

    /// Shows the replicas that their primary is alive.
    pub fn ping(&mut self) {
        self.append_own(&["PING"]);
    }

    /// Has the replicas acknowledge all that is in the stream now, unless they have or are about to.
    pub fn request_acks(&mut self) {
        let is_behind = |replica: &Replica| !replica.is_mute && replica.acked < self.offset();
        if self.asked_at != Some(self.offset()) && self.replicas.iter().any(is_behind) {
            self.demand_acks();
        }
    }

    /// The offset that a replica with every change acknowledges. Redis's answer to a GETACK leaves that out.
    pub fn offset_to_await(&self) -> u64 {
        const GETACK_LEN: u64 = 37;
        self.offset() - if self.asked_at == Some(self.offset()) { GETACK_LEN } else { 0 }
    }

    fn append_own(&mut self, words: &[&str]) {
        if self.source == Source::Effects && !self.replicas.is_empty() {
            self.write(&encode(words));
            self.wake_online();
        }
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let mut rest = self.backlog.fill(bytes);
        while !rest.is_empty() {
            self.trim();
            self.backlog.add_block();
            rest = self.backlog.fill(rest);
        }
    }

    fn wake_online(&mut self) {
        self.replicas
            .iter_mut()
            .filter(|it| it.stage == Stage::Online && it.sent >= self.backlog.start())
            .for_each(Replica::wake);
    }

    /// Drops the replicas that are too far behind, and then what nobody needs.
    fn trim(&mut self) {
        let (end, Limits { backlog, lag, output, .. }) = (self.offset(), self.limits);
        let mut needed = end.saturating_sub(backlog as u64);
        for replica in self.replicas.iter_mut().filter(|replica| replica.needs_backlog()) {
            // What it has yet to read of the spilled part needs no memory.
            let pinned = if self.spilled.contains(&replica.sent) { self.spilled.end } else { replica.sent };
            let behind = (end - replica.sent) as usize;
            if output.hard > 0 && behind > output.hard.max(backlog) {
                replica.disconnect("it has passed client-output-buffer-limit");
            } else if (end - pinned) as usize > backlog.saturating_add(lag) {
                replica.disconnect("there is no memory for all that it has yet to read");
            } else {
                needed = needed.min(pinned);
                continue;
            }
            self.syncs.overflows += 1;
        }
        self.backlog.drop_before(needed);
    }

    /// Makes a connection a replica. Returns false if it must wait for a snapshot.
    pub fn attach(
        &mut self,
        (client, waker): (u64, Waker),
        address: Address,
        wishes: Wishes,
        request: Request,
        now: Duration,
    ) -> bool {
        let held = if let Request::From(held) = request { held } else { None };
        let resumes_at = held.filter(|&(id, offset)| {
            self.source != Source::None
                && self.history.includes(id, offset)
                && (self.backlog.start()..=self.offset()).contains(&offset)
        });
        let offset = resumes_at.map_or(0, |(_, offset)| offset);
        let mut replica = Replica {
            client,
            address,
            wishes,
            is_mute: matches!(request, Request::Plain),
            stage: if resumes_at.is_some() { Stage::Online } else { Stage::Waiting },
            is_catching_up: resumes_at.is_none(),
            queue: Default::default(),
            queued_bytes: 0,
            sent: offset,
            acked: offset,
            acked_at: now,
            heard_at: now,
            over_soft_limit_since: None,
            is_idle: true,
            waker,
        };
        if resumes_at.is_some() {
            log::info!("Replica {} resumes, {} bytes behind", replica.address, self.offset() - offset);
            let id = if replica.wishes.knows_psync2 { format!(" {}", self.history.id) } else { String::new() };
            replica.enqueue(format!("+CONTINUE{id}\r\n").into());
            self.syncs.partial += 1;
        } else if !replica.is_importer() {
            log::info!("Replica {} needs a full sync", replica.address);
            self.syncs.full += 1;
            self.syncs.refused += u64::from(held.is_some());
        }
        self.is_for_importers = replica.is_importer() && (self.is_for_importers || self.source == Source::None);
        self.replicas.push(replica);
        resumes_at.is_some()
    }

    /// Its connection has closed.
    pub fn detach(&mut self, client: u64) {
        for replica in self.replicas.extract_if(.., |replica| replica.client == client) {
            if !matches!(replica.stage, Stage::Dropped | Stage::Done) && !replica.is_importer() {
                log::info!("Replica {} has gone", replica.address);
            }
        }
        self.trim();
    }

    fn replica(&mut self, client: u64) -> Option<&mut Replica> {
        self.replicas.iter_mut().find(|replica| replica.client == client)
    }

    /// Gives a replica's connection about `room` more bytes to send.
    pub fn take(&mut self, client: u64, room: usize, now: Duration, mut give: impl FnMut(Piece)) -> Next {
        let Some(replica) = self.replicas.iter_mut().find(|replica| replica.client == client) else {
            return Next::Abort;
        };
        let mut given = 0;
        while given < room
            && let Some(bytes) = replica.queue.pop_front()
        {
            (replica.queued_bytes, replica.heard_at) = (replica.queued_bytes - bytes.len(), now);
            given += bytes.len();
            give(Piece::Shared(bytes));
        }
        // If it is further behind than the backlog, its queue is filled from disk.
        let is_online = replica.stage == Stage::Online && replica.sent >= self.backlog.start();
        if is_online {
            for bytes in self.backlog.read(replica.sent, replica.sent + room.saturating_sub(given) as u64) {
                (replica.sent, given) = (replica.sent + bytes.len() as u64, given + bytes.len());
                give(Piece::Borrowed(bytes));
            }
        }
        self.syncs.sent_bytes += given as u64;
        replica.is_catching_up &= !(is_online && replica.sent == self.backlog.end());
        replica.is_idle = replica.queue.is_empty() && !(is_online && replica.sent < self.backlog.end());
        let next = match replica.stage {
            Stage::Dropped => Next::Abort,
            _ if !replica.is_idle => Next::AskAgain,
            Stage::Done => Next::Finish,
            _ => Next::Wait,
        };
        // Clients may be waiting for this memory, and then no write comes to free it.
        if given > 0 && self.memory().lag > 0 {
            self.trim();
        }
        next
    }

    /// Gives a replica's connection a turn.
    pub fn wake(&mut self, client: u64) {
        self.replica(client).into_iter().for_each(|replica| replica.waker.wake_by_ref());
    }

    /// A replica has sent something, if only the blank line by which it shows that it is still loading.
    pub fn hear(&mut self, client: u64, now: Duration) {
        self.replica(client).into_iter().for_each(|replica| replica.heard_at = now);
    }

    pub fn acknowledge(&mut self, client: u64, offset: u64, now: Duration) {
        let Some(replica) = self.replica(client) else { return };
        (replica.acked, replica.acked_at) = (replica.acked.max(offset.min(replica.sent)), now);
        if replica.stage == Stage::Loading {
            if !replica.is_importer() {
                log::info!("Replica {} has loaded its snapshot", replica.address);
            }
            replica.stage = Stage::Online;
            replica.wake();
        }
    }

    fn online(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| replica.stage == Stage::Online && !replica.is_importer())
    }

    /// The replicas that have acknowledged `offset`.
    pub fn acked(&self, offset: u64) -> impl Iterator<Item = &Address> {
        self.online().filter(move |replica| !replica.is_mute && replica.acked >= offset).map(|replica| &replica.address)
    }

    /// How many have acknowledged anything within `seconds`.
    pub fn count_recent(&self, seconds: u64, now: Duration) -> usize {
        self.online().filter(|replica| now.saturating_sub(replica.acked_at).as_secs() <= seconds).count()
    }

    pub fn has_sent_all(&self, client: u64) -> bool {
        self.online().any(|replica| replica.client == client && replica.sent == self.offset())
    }

    pub fn has_replicas(&self) -> bool {
        !self.replicas.is_empty()
    }

    pub fn replicas(&self, now: Duration) -> Vec<ReplicaStatus> {
        self.replicas
            .iter()
            .filter(|it| it.stage != Stage::Dropped && !it.is_importer())
            .map(|replica| replica.status(now))
            .collect()
    }

    /// Call it about once a second. It drops the replicas that are silent or behind for too long, and keeps those that
    /// wait for a snapshot from giving up.
    pub fn tick(&mut self, now: Duration) {
        let (end, Limits { backlog, output, timeout, .. }) = (self.offset(), self.limits);
        for replica in &mut self.replicas {
            let is_over =
                replica.needs_backlog() && output.soft > 0 && end - replica.sent > output.soft.max(backlog) as u64;
            replica.over_soft_limit_since = is_over.then(|| replica.over_soft_limit_since.unwrap_or(now));
            let owes_a_sign = match replica.stage {
                Stage::Loading | Stage::Online => !replica.is_mute,
                _ => !replica.queue.is_empty(),
            };
            if replica.over_soft_limit_since.is_some_and(|since| now.saturating_sub(since).as_secs() > output.seconds) {
                replica.disconnect("it has passed client-output-buffer-limit");
                self.syncs.overflows += 1;
            } else if owes_a_sign && now.saturating_sub(replica.heard_at) > timeout {
                replica.disconnect("it has been silent for longer than repl-timeout");
            } else if !owes_a_sign {
                replica.heard_at = now;
            }
            if replica.stage == Stage::Waiting && replica.queue.is_empty() {
                replica.enqueue(Bytes::from_static(b"\n"));
            }
        }
        self.trim();
    }
}

//! The replicas that get a snapshot, as a file.
//!
//! The snapshot goes at the pace of the slowest, and so at last do the writes that displace its keys. Where that pace is
//! next to none, the snapshot runs ahead into a *spool* on disk. A replica is dropped only if it has stopped, and others
//! wait for it all the same.

use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::Replication;

/// The snapshot runs no further ahead of the slowest replica than this, unless writes would have to wait.
const WINDOW: usize = 512 << 10;
pub const PIECE_LEN: usize = 128 << 10;
/// Writes wait no longer than this for a piece to be taken, if there is a disk.
const BEFORE_SPOOLING: Duration = Duration::from_millis(500);
/// A replica that takes nothing for this long has stopped.
const LONGEST_STALL: Duration = Duration::from_secs(3);
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);

/// Bytes on disk, by their offset.
pub trait Spool {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>>;

    /// The others will not be read again.
    fn keep_only(&mut self, kept: Range<u64>);
}

/// The means of a thread that may wait for the replicas.
pub struct Carrier<'s> {
    /// Writes to their sockets, as far as those take it.
    pub send: Box<dyn Fn() + 's>,
    pub spool: Box<dyn Spool + 's>,
}

pub struct Receivers<'s> {
    replication: Replication<'s>,
    carrier: Option<Carrier<'s>>,
    spooled: Range<u64>,
    may_spool: bool,
}

impl Replication<'_> {
    /// How much the slowest has yet to take.
    fn untaken(self) -> io::Result<usize> {
        self.with_feed(|feed| feed.untaken()).ok_or_else(|| io::Error::other("every replica has gone"))
    }

    /// How much that may be.
    fn window(self) -> usize {
        if self.server.snapshots.pipe.is_urgent() { WINDOW.max(self.services.budget.most_lag() / 2) } else { WINDOW }
    }

    pub(super) fn is_window_full(self) -> io::Result<bool> {
        Ok(self.untaken()? > self.window())
    }
}

impl<'s> Receivers<'s> {
    /// Without a carrier it never waits.
    pub fn new(replication: Replication<'s>, carrier: Option<Carrier<'s>>) -> Self {
        Self { replication, carrier, spooled: 0..0, may_spool: true }
    }

    /// Passes on what it can of the spool. Returns whether there is room for more after that.
    fn advance(&mut self) -> io::Result<bool> {
        let replication = self.replication;
        replication.server.snapshots.pipe.failure().map_or(Ok(()), |cause| Err(io::Error::other(cause)))?;
        let Some(Carrier { send, spool }) = &mut self.carrier else { return replication.untaken().map(|_| true) };
        loop {
            if replication.is_window_full()? {
                send();
                if replication.is_window_full()? {
                    return Ok(false);
                }
            }
            if self.spooled.is_empty() {
                return Ok(true);
            }
            let piece = spool.read(self.spooled.start..self.spooled.end.min(self.spooled.start + PIECE_LEN as u64))?;
            self.spooled.start += piece.len() as u64;
            spool.keep_only(self.spooled.clone());
            replication.with_feed(|feed| feed.transfer(&piece.into()));
        }
    }

    /// Returns whether the disk has taken the piece.
    fn spool(&mut self, piece: &[u8]) -> bool {
        let Some(carrier) = self.carrier.as_mut().filter(|_| self.may_spool) else { return false };
        match carrier.spool.write(self.spooled.end, piece) {
            Ok(()) => self.spooled.end += piece.len() as u64,
            Err(error) => {
                log::warn!("Cannot keep the snapshot for a slow replica on disk: {error}");
                self.may_spool = false;
            }
        }
        self.may_spool
    }

    /// Returns once the piece is on its way, after all before it.
    fn pass_on(&mut self, piece: &[u8]) -> io::Result<()> {
        let (replication, Replication { server, services, .. }) = (self.replication, self.replication);
        let (pipe, start) = (&server.snapshots.pipe, services.host.uptime());
        let (mut last, mut moved_at) = (None, start);
        while !self.advance()? {
            let (untaken, uptime) = (replication.untaken()?, services.host.uptime());
            let is_due = !self.spooled.is_empty() || (pipe.is_full() && uptime - start > BEFORE_SPOOLING);
            if is_due && !piece.is_empty() && self.spool(piece) {
                return Ok(());
            } else if last.replace((untaken, self.spooled.start)) != Some((untaken, self.spooled.start)) {
                moved_at = uptime;
            } else if uptime - moved_at > LONGEST_STALL {
                replication.with_feed(|feed| {
                    if pipe.is_full() || feed.is_any_waiting_for_snapshot() {
                        let reason = "it has stopped reading its snapshot, and others are waiting";
                        feed.drop_slow_receivers(untaken.saturating_sub(1), reason);
                    }
                });
            }
            pipe.note_writer_alive();
            services.replicas.await_progress(replication.window(), BETWEEN_LOOKS);
        }
        if !piece.is_empty() {
            let piece = Bytes::copy_from_slice(piece);
            replication.with_feed(|feed| feed.transfer(&piece));
        }
        Ok(())
    }
}

impl Write for Receivers<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(2 * PIECE_LEN)];
        self.pass_on(piece).map(|()| piece.len())
    }

    /// Returns once the spool is empty.
    fn flush(&mut self) -> io::Result<()> {
        if self.spooled.is_empty() { Ok(()) } else { self.pass_on(&[]) }
    }
}

//! Sends a snapshot to the replicas that wait for it.
//!
//! Redis keeps all that is written meanwhile until the replica has loaded the snapshot, which a full container has no
//! room for. So between ebbcache servers the stream is *woven* into the snapshot, and applied as it arrives. That is sound
//! because a write has its keys recorded before it changes them. A *cut* notes the end of the stream, has the shards pass
//! on all that they have recorded, and sends the stream up to that point after those records.

use std::io::{self, BufReader, Read, Seek, Write};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use keyspace::snapshots::Save;
use rdb::Writer;
use replication::{Format, Framing};

use super::Replication;
use crate::server::Server;

/// The snapshot runs no further ahead of the slowest replica than this, unless writes would have to wait.
const WINDOW: usize = 512 << 10;
const PIECE_LEN: usize = 128 << 10;
/// A replica that takes nothing for this long while writes wait for it is dropped.
const LONGEST_STALL: Duration = Duration::from_secs(1);
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);

/// The replicas, as a file.
struct Receivers<'s> {
    replication: Replication<'s>,
    may_wait: bool,
}

impl Receivers<'_> {
    /// How much the slowest may have yet to take.
    fn window(&self) -> usize {
        let Replication { server, services, .. } = self.replication;
        if server.snapshots.pipe.is_urgent() { WINDOW.max(services.budget.most_lag() / 2) } else { WINDOW }
    }

    fn untaken(&self) -> io::Result<usize> {
        self.replication.with_feed(|feed| feed.untaken()).ok_or_else(|| io::Error::other("every replica has gone"))
    }

    fn await_room(&self) -> io::Result<()> {
        let Replication { server, services, .. } = self.replication;
        let (mut last, mut moved_at) = (usize::MAX, Duration::ZERO);
        loop {
            let (untaken, window, uptime) = (self.untaken()?, self.window(), services.host.uptime());
            server.snapshots.pipe.failure().map_or(Ok(()), |cause| Err(io::Error::other(cause)))?;
            if untaken <= window || !self.may_wait {
                return Ok(());
            } else if std::mem::replace(&mut last, untaken) != untaken {
                moved_at = uptime;
            } else if uptime - moved_at > LONGEST_STALL && server.snapshots.pipe.is_full() {
                let reason = "it has stopped reading its snapshot, and writes are waiting";
                self.replication.with_feed(|feed| feed.drop_slow_receivers(untaken - 1, reason));
            }
            services.replicas.await_progress(window, BETWEEN_LOOKS);
        }
    }
}

impl Write for Receivers<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.await_room()?;
        let piece = Bytes::copy_from_slice(&bytes[..bytes.len().min(2 * PIECE_LEN)]);
        self.replication.with_feed(|feed| feed.transfer(&piece));
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A snapshot whose length must be said first goes to a scratch file.
enum Output<'s, S> {
    Direct(Receivers<'s>),
    Scratch(S),
}

impl<S: Write> Write for Output<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Direct(receivers) => receivers.write(bytes),
            Self::Scratch(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Transfer<'s, S, F> {
    save: Save<'s>,
    format: Format,
    receivers: Receivers<'s>,
    /// Or why it has failed. The snapshot's chunks must still be taken to their end.
    writer: io::Result<Writer<Output<'s, S>, S, F>>,
    mark: Framing,
    /// The offset up to which the stream goes in, once the shards have been flushed.
    cut: Option<u64>,
}

impl<'s, S: Read + Write + Seek, F: FnMut() -> io::Result<S>> Transfer<'s, S, F> {
    /// `save` must be for replicas. Without `may_wait`, nothing here waits for the shards or for the replicas.
    pub fn new(server: &'s Server, save: Save<'s>, mut new_scratch: F, may_wait: bool) -> Self {
        let (replication, format) = (server.replication(), save.sync.expect("it is for replicas"));
        let mark = Framing::Mark(*server.roles.state.lock().new_id().as_bytes());
        let mut receivers = Receivers { replication, may_wait };
        let output = match format.has_end_mark {
            true => receivers.write_all(&mark.borders().0).map(|()| Output::Direct(Receivers { ..receivers })),
            false => new_scratch().map(Output::Scratch),
        };
        let writer = output.and_then(|output| Writer::new(output, &save.summary, new_scratch));
        let mut transfer = Self { save, format, receivers, writer, mark, cut: None };
        transfer.abandon_if_failed();
        transfer
    }

    fn abandon_if_failed(&mut self) {
        if let Err(error) = &self.writer {
            self.save.abandon(&error.to_string());
        }
    }

    /// Passes on one chunk. Returns whether there was one.
    pub fn step(&mut self) -> Poll<bool> {
        let chunk = match self.receivers.may_wait {
            true => self.save.wait(),
            false if self.receivers.untaken().is_ok_and(|untaken| untaken > self.receivers.window()) => {
                return Poll::Pending;
            }
            false => std::task::ready!(self.save.poll()),
        };
        let Some(chunk) = chunk else { return Poll::Ready(false) };
        if let (Ok(writer), false) = (&mut self.writer, self.format.omits_keys)
            && let Err(error) = self.save.write(writer, chunk).and_then(|()| self.weave())
        {
            self.writer = Err(error);
            self.abandon_if_failed();
        }
        Poll::Ready(true)
    }

    fn weave(&mut self) -> io::Result<()> {
        let replication = self.receivers.replication;
        let (pipe, Ok(writer)) = (&replication.server.snapshots.pipe, &mut self.writer) else { return Ok(()) };
        if let Some(end) = self.cut.take_if(|_| pipe.is_flushed()) {
            while let piece @ [_, ..] = &*replication.with_feed(|feed| feed.take_to_weave(end, PIECE_LEN)) {
                writer.weave(piece)?;
            }
        }
        if self.cut.is_none() {
            let unwoven = replication.with_feed(|feed| feed.unwoven());
            self.cut = unwoven.filter(|it| it.end - it.start >= PIECE_LEN as u64 / 4).map(|unwoven| unwoven.end);
            if self.cut.is_some() {
                pipe.request_flush();
                replication.services.ring_all();
            }
        }
        Ok(())
    }

    /// Call it once there are no more chunks.
    pub fn finish(self) {
        let Self { save, mut receivers, writer, mark, .. } = self;
        let replication = receivers.replication;
        let writer = save.failure().map_or(writer, |cause| Err(io::Error::other(cause)));
        let last = writer.and_then(Writer::finish).and_then(|output| {
            let Output::Scratch(mut file) = output else { return Ok(mark.borders().1) };
            receivers.write_all(&Framing::Length(file.stream_position()?).borders().0)?;
            file.rewind()?;
            io::copy(&mut BufReader::with_capacity(PIECE_LEN, file), &mut receivers).map(|_| Vec::new())
        });
        let (services, uptime) = (replication.services, replication.services.host.uptime());
        match last {
            Ok(last) => replication.with_feed(|feed| feed.end_transfer(&last.into(), uptime)),
            Err(error) => {
                log::warn!("The snapshot for replicas has failed: {error}");
                replication.with_feed(|feed| feed.fail_transfer("its snapshot has failed"));
            }
        }
        services.replicas.review(&services.settings(), uptime);
        save.finish(Ok(()));
        replication.request_settling();
    }
}

//! Sends a snapshot to the replicas that wait for it.
//!
//! Redis keeps all that is written meanwhile until the replica has loaded the snapshot, which a full container has no
//! room for. So between ebbcache servers the stream is *woven* into the snapshot, and applied as it arrives. That is sound
//! because a write has its keys recorded before it changes them. A *cut* notes the end of the stream, has the shards pass
//! on all that they have recorded, and sends the stream up to that point after those records.

use std::io::{self, BufReader, Read, Seek, Write};
use std::task::Poll;

use keyspace::snapshots::Save;
use rdb::Writer;
use replication::{Format, Framing};

use super::Replication;
use super::receivers::{Carrier, PIECE_LEN, Receivers};
use crate::server::Server;

/// A snapshot whose length must be said first goes to a scratch file.
struct Output<'s, S> {
    receivers: Receivers<'s>,
    scratch: Option<S>,
}

impl<S: Write> Write for Output<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.scratch {
            None => self.receivers.write(bytes),
            Some(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Transfer<'s, S, F> {
    save: Save<'s>,
    format: Format,
    replication: Replication<'s>,
    may_wait: bool,
    /// Or why it has failed. The snapshot's chunks must still be taken to their end.
    writer: io::Result<Writer<Output<'s, S>, S, F>>,
    mark: Framing,
    /// The offset up to which the stream goes in, once the shards have been flushed.
    cut: Option<u64>,
}

impl<'s, S: Read + Write + Seek, F: FnMut() -> io::Result<S>> Transfer<'s, S, F> {
    /// `save` must be for replicas. Without a `carrier`, nothing here waits for the shards or for the replicas.
    pub fn new(server: &'s Server, save: Save<'s>, mut new_scratch: F, carrier: Option<Carrier<'s>>) -> Self {
        let (replication, format) = (server.replication(), save.sync.expect("it is for replicas"));
        let mark = Framing::Mark(*server.roles.state.lock().new_id().as_bytes());
        let (may_wait, mut receivers) = (carrier.is_some(), Receivers::new(replication, carrier));
        let scratch = match format.has_end_mark {
            true => receivers.write_all(&mark.borders().0).map(|()| None),
            false => new_scratch().map(Some),
        };
        let writer = scratch.and_then(|scratch| Writer::new(Output { receivers, scratch }, &save.summary, new_scratch));
        let mut transfer = Self { save, format, replication, may_wait, writer, mark, cut: None };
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
        let chunk = match self.may_wait {
            true => self.save.wait(),
            false if self.replication.is_window_full().unwrap_or(false) => return Poll::Pending,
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
        let replication = self.replication;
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
        let Self { save, replication, writer, mark, .. } = self;
        let writer = save.failure().map_or(writer, |cause| Err(io::Error::other(cause)));
        let last = writer.and_then(Writer::finish).and_then(|Output { mut receivers, scratch }| {
            let Some(mut file) = scratch else { return receivers.flush().map(|()| mark.borders().1) };
            receivers.write_all(&Framing::Length(file.stream_position()?).borders().0)?;
            file.rewind()?;
            io::copy(&mut BufReader::with_capacity(PIECE_LEN, file), &mut receivers)?;
            receivers.flush().map(|()| Vec::new())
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

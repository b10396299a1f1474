//! The host's end of a snapshot.

use std::io::{self, Read, Seek, Write};
use std::task::Poll;

use rdb::{Chunk, Summary, Writer};

use replication::Format;
use services::Services;

use super::{Purpose, Running, Snapshots, State};

/// A snapshot that has begun. Take its chunks to the end, whatever happens, and then [finish](Self::finish) it.
pub struct Save<'e> {
    snapshots: &'e Snapshots,
    services: &'e Services,
    pub summary: Summary,
    /// Set if it is for replicas, and not for the file.
    pub sync: Option<Format>,
}

impl<'e> Save<'e> {
    /// The snapshot that has begun since the last call, if one has.
    pub fn take(snapshots: &'e Snapshots, services: &'e Services) -> Option<Self> {
        let mut state = snapshots.state.lock();
        let Running { summary, purpose, .. } = state.running.as_mut()?;
        let sync = if let Purpose::Sync(format) = *purpose { Some(format) } else { None };
        Some(Self { snapshots, services, summary: summary.take()?, sync })
    }

    /// Waits for a snapshot to begin. Returns `None` once the loops have ended.
    pub fn wait_for(snapshots: &'e Snapshots, services: &'e Services) -> Option<Self> {
        let is_idle = |state: &mut State| {
            !state.shutdown.is_over && state.running.as_ref().is_none_or(|running| running.summary.is_none())
        };
        snapshots.has_begun.wait_while(&mut snapshots.state.lock(), is_idle);
        Self::take(snapshots, services)
    }

    /// The next chunk, or `None` at the end.
    pub fn poll(&mut self) -> Poll<Option<Chunk>> {
        self.snapshots.pipe.receive(false, || self.services.ring_all())
    }

    /// The same, waiting for it.
    pub fn wait(&mut self) -> Option<Chunk> {
        match self.snapshots.pipe.receive(true, || self.services.ring_all()) {
            Poll::Ready(chunk) => chunk,
            Poll::Pending => unreachable!("it waited"),
        }
    }

    /// Writes a chunk. That may take long, so other chunks that cannot wait go along.
    pub fn write<S: Read + Write + Seek>(
        &mut self,
        writer: &mut Writer<impl Write, S, impl FnMut() -> io::Result<S>>,
        chunk: Chunk,
    ) -> io::Result<()> {
        writer
            .write(chunk, || self.snapshots.pipe.receive_urgent(|| self.services.ring_all()).map_err(io::Error::other))
    }

    /// Gives it up. No more chunks come, but the end is still to be waited for.
    pub fn abandon(&mut self, reason: &str) {
        self.snapshots.pipe.abandon(reason);
        self.services.ring_all();
    }

    /// Why it was given up, by the host or by the engine. Its chunks are then not a whole snapshot.
    pub fn failure(&self) -> Option<String> {
        self.snapshots.pipe.failure()
    }

    /// Reports whether the file is safely in place, and if not why.
    pub fn finish(self, outcome: Result<(), String>) {
        let (services, uptime) = (self.services, self.services.host.uptime());
        let mut state = self.snapshots.state.lock();
        let Running { purpose, began, changes, .. } = state.running.take().expect("a save is running");
        if self.sync.is_some() {
            return services.ring_all();
        }
        state.ended_at = uptime;
        state.status.last_duration = Some(uptime - began);
        state.status.last_error = outcome.clone().err();
        if outcome.is_err() {
            state.status.failures += 1;
        } else {
            (state.saved_at, state.saved_changes) = (uptime, changes);
            state.status.last_save = services.wall_millis();
            if let Purpose::Shutdown(_) = purpose {
                (state.shutdown.saves, state.shutdown.has_saved) = (Some(true), true);
            }
        }
        drop(state);
        match (purpose, outcome) {
            (Purpose::Background | Purpose::Sync(_) | Purpose::Last, _) => {}
            (Purpose::Reply(client), Ok(())) => client.resume(|reply| reply.raw(b"+OK\r\n")),
            (Purpose::Reply(client), Err(cause)) => client.resume(|reply| reply.error(format!("ERR {cause}"))),
            (Purpose::Shutdown(_), Ok(())) => services.host.request_shutdown(),
            (Purpose::Shutdown(client), Err(_)) => {
                client.resume(|reply| reply.error("ERR Errors trying to SHUTDOWN. Check logs."));
            }
        }
        services.ring_all();
    }
}

//! What a server's own threads do for replication, as coroutines over virtual wires.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Poll;
use std::time::Duration;

use ebbcache_engine::{Assignment, Link, Loader, Peer};
use rand::RngExt;
use replication::{Answer, Handshake, Payload};

use crate::world::{Server, Wire, give_way};

/// What the scheduler and one server's link know of each other.
#[derive(Default)]
pub struct Controls {
    /// The link breaks, with whatever is on its way, and cannot be made again until this is cleared.
    pub is_cut: AtomicBool,
    pub woven_bytes: AtomicUsize,
}

fn is_over(server: &Server) -> bool {
    server.world.lock().pause_chance.is_none()
}

struct Socket<'s> {
    own: &'s Server,
    primary: &'s Server,
    wire: usize,
    controls: &'s Controls,
    assignment: &'s Assignment,
    may_wait: bool,
}

impl Socket<'_> {
    fn send(&self, bytes: &[u8]) {
        self.primary.world.lock().write(self.wire, bytes);
    }
}

impl Read for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            give_way();
            if self.controls.is_cut.load(Relaxed)
                || is_over(self.own)
                || !self.own.engine.replication().is_current(self.assignment)
            {
                return Err(ErrorKind::ConnectionReset.into());
            }
            let (mut world, mut bytes) = (self.primary.world.lock(), Vec::new());
            let (there, is_closed) =
                (world.wires[self.wire].replies.len().min(buffer.len()), world.wires[self.wire].is_closed);
            if there > 0 || is_closed {
                let len = if there > 0 && world.random.random_bool(0.5) {
                    world.random.random_range(1..=there)
                } else {
                    there
                };
                world.read(self.wire, len, &mut bytes);
                return bytes.as_slice().read(buffer);
            } else if !self.may_wait {
                return Err(ErrorKind::WouldBlock.into());
            }
        }
    }
}

impl Drop for Socket<'_> {
    fn drop(&mut self) {
        self.primary.world.lock().hang_up(self.wire);
    }
}

/// A primary's port is its place among `servers`, from 1.
pub fn follow_primaries(own: &Server, servers: &[Server], controls: &Controls) {
    while !is_over(own) {
        give_way();
        let Some(assignment) =
            own.engine.replication().assignment(Duration::ZERO).filter(|_| !controls.is_cut.load(Relaxed))
        else {
            continue;
        };
        let primary = &servers[usize::from(assignment.primary.port) - 1];
        let capacity = [300, 8 << 10, 256 << 10][own.world.lock().random.random_range(0..3)];
        let socket =
            Socket { own, primary, wire: primary.connect(capacity), controls, assignment: &assignment, may_wait: true };
        if let Err(error) = follow(own, &assignment, BufReader::new(socket)) {
            own.engine.replication().note_broken(&assignment, error.to_string(), None);
            (0..10).for_each(|_| give_way());
        }
    }
}

fn follow(own: &Server, assignment: &Assignment, mut source: BufReader<Socket>) -> io::Result<()> {
    let (engine, controls) = (&own.engine, source.get_ref().controls);
    let (mut handshake, greeting) = Handshake::new(engine.introduction(assignment, None));
    source.get_ref().send(&greeting);
    let answer = loop {
        let mut line = Vec::new();
        source.read_until(b'\n', &mut line)?;
        match handshake.hear(line.strip_suffix(b"\n").ok_or(ErrorKind::UnexpectedEof)?).map_err(io::Error::other)? {
            Answer::Pending => {}
            Answer::Send(request) => source.get_ref().send(&request),
            answer => break answer,
        }
    };
    // The link takes a client's ID, and each of those has its wire.
    own.world.lock().wires.push(Wire::default());
    let mut link = Link::new(engine, assignment.clone(), Peer::default());
    let is_wanted = match answer {
        Answer::Snapshot { id, offset, framing } => {
            let mut loader = Loader::new(engine, Payload::new(&mut source, framing)).map_err(io::Error::other)?;
            if !link.begin_load(0) {
                return Ok(());
            }
            while let Some(parts) = loader.next_parts().map_err(io::Error::other)? {
                parts.into_iter().for_each(|part| part.insert(engine).expect("the snapshot is sound"));
                let woven = loader.take_woven();
                controls.woven_bytes.fetch_add(woven.len(), Relaxed);
                link.weave(&woven).expect("the stream can be applied");
            }
            link.end_load(id, offset, loader.position().map_or(0, |position| position.db))
        }
        Answer::Resume(id) => link.resume(id),
        _ => unreachable!("the handshake is over"),
    };
    source.get_mut().may_wait = false;
    while is_wanted && link.is_wanted() {
        link.attend().into_iter().for_each(|ack| source.get_ref().send(&ack));
        match link.receive(&mut source) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(_) => link.apply().expect("the stream can be applied"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub fn send_snapshots(server: &Server) {
    while !is_over(server) {
        give_way();
        let Some(save) = server.engine.take_save() else { continue };
        let mut transfer = server.engine.transfer(save, || Ok(Cursor::new(Vec::new())), None);
        while !is_over(server) {
            // A slow snapshot meets enough writes to have them woven in.
            let turns = match transfer.step() {
                Poll::Ready(false) => break,
                Poll::Ready(true) => server.world.lock().random.random_range(1..200),
                Poll::Pending => 1,
            };
            (0..turns).for_each(|_| give_way());
        }
        if !is_over(server) {
            transfer.finish();
        }
    }
}

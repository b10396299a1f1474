//! Drives a server with nothing left to chance: its loops take whole turns, one after another.

use std::io::{self, Cursor};
use std::task::Poll;
use std::time::Duration;

use ebbcache_engine::{Save, ShardId, Worker};
use testkit::{Value, encode, take_reply};

use crate::world::Server;

pub struct Lockstep<'s> {
    server: &'s Server,
    workers: Vec<Worker<'s>>,
}

impl<'s> Lockstep<'s> {
    /// With the wires `0..clients` connected.
    pub fn new(server: &'s Server, clients: usize) -> Self {
        (0..clients).for_each(|_| _ = server.connect(usize::MAX));
        Self { server, workers: server.engine.shard_ids().map(|home| server.worker(home)).collect() }
    }

    /// Gives a turn to each loop that is not asleep. Returns false if all are.
    pub fn turn(&mut self) -> bool {
        (0..self.workers.len()).filter(|&home| self.turn_of(home)).count() > 0
    }

    /// Returns false if that loop is asleep.
    pub fn turn_of(&mut self, home: usize) -> bool {
        let can_run = self.server.world.lock().can_run(home);
        if can_run {
            self.workers[home].poll(Duration::ZERO);
            let wait = self.workers[home].turn().expect("the server is not stopping");
            self.server.world.lock().sleep(ShardId(home as u16), wait);
        }
        can_run
    }

    pub fn settle(&mut self) {
        while self.turn() {}
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.server.world.lock().uptime + time;
        while self.server.world.lock().uptime < end {
            self.settle();
            let mut world = self.server.world.lock();
            world.uptime = world.next_wake_up().min(end).max(world.uptime);
        }
    }

    pub fn send(&self, wire: usize, words: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.server.world.lock().write(wire, &encode(words));
    }

    /// The replies that have arrived.
    pub fn read(&self, wire: usize) -> Vec<Value> {
        let bytes = std::mem::take(&mut self.server.world.lock().wires[wire].replies);
        let mut rest = &bytes[..];
        std::iter::from_fn(|| take_reply(&mut rest).expect("a reply")).collect()
    }

    pub fn replies(&mut self, wire: usize) -> Vec<Value> {
        self.settle();
        self.read(wire)
    }

    /// `None` if the command has blocked.
    pub fn call(&mut self, wire: usize, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Option<Value> {
        self.send(wire, words);
        self.replies(wire).pop()
    }
}

type Spool = Cursor<Vec<u8>>;

/// A snapshot on its way to a file in memory.
pub struct Saving<'s> {
    pub save: Save<'s>,
    writer: rdb::Writer<Vec<u8>, Spool, fn() -> io::Result<Spool>>,
}

impl<'s> Saving<'s> {
    pub fn new(save: Save<'s>) -> Self {
        let new_spool: fn() -> _ = || Ok(Spool::default());
        Self { writer: rdb::Writer::new(Vec::new(), &save.summary, new_spool).expect("memory takes writes"), save }
    }

    /// Takes a chunk if there is one. Returns whether the snapshot is complete.
    pub fn advance(&mut self) -> bool {
        let Poll::Ready(next) = self.save.poll() else { return false };
        let Some(chunk) = next else { return true };
        let outcome = self.save.write(&mut self.writer, chunk);
        assert!(outcome.is_ok() || self.save.failure().is_some(), "memory takes writes");
        false
    }

    /// The file, unless the engine gave it up.
    pub fn finish(self) -> Option<Vec<u8>> {
        let failure = self.save.failure();
        let file = failure.is_none().then(|| self.writer.finish().expect("memory takes writes"));
        self.save.finish(failure.map_or(Ok(()), Err));
        file
    }
}

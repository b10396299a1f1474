//! Two shards, and the steps that the engine's `Runner` takes on them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};
use services::ShardId;
use store::UnixMillis;

use crate::explore;
use crate::inboxes::{Barrier, Group, Inboxes, Progress, Work};
use crate::lock::Wanted;
use crate::log::Cursor;
use crate::sync::{AtomicBool, Mutex};

const SHARDS: [ShardId; 2] = [ShardId(0), ShardId(1)];

/// The name and the time of each batch that a shard has run a part of.
type History = Vec<(char, UnixMillis)>;

struct Cell {
    /// A lock with no more ordering than the real one has.
    is_locked: AtomicBool,
    /// Written under that lock, so that Loom sees if two hold it.
    proof: UnsafeCell<()>,
    shard: std::sync::Mutex<(Cursor, History)>,
    wanted: Wanted,
}

struct Server {
    start: Cursor,
    inboxes: Inboxes<char>,
    cells: [Cell; 2],
    is_paused: AtomicBool,
    rings: Mutex<usize>,
}

impl Server {
    #[expect(clippy::arc_with_non_send_sync, reason = "Loom's threads are one")]
    fn new() -> Arc<Self> {
        let start = Cursor::new(UnixMillis(0));
        let cell = |_| Cell {
            is_locked: AtomicBool::new(false),
            proof: UnsafeCell::new(()),
            shard: (start.clone(), Vec::new()).into(),
            wanted: Wanted::default(),
        };
        let (inboxes, is_paused, rings) = (Inboxes::new(2), AtomicBool::new(false), Mutex::new(0));
        // Loom does not see the synchronisation of what the standard library makes on first use.
        for id in SHARDS {
            inboxes.publish((id, &mut start.clone()), &SHARDS, |_| Work::Part('-'), false, || false);
        }
        Arc::new(Self { cells: SHARDS.map(cell), start, inboxes, is_paused, rings })
    }

    fn spawn<T: 'static>(self: &Arc<Self>, work: fn(&Self) -> T) -> JoinHandle<T> {
        let server = self.clone();
        thread::spawn(move || work(&server))
    }

    fn try_lock(&self, id: ShardId) -> bool {
        let cell = &self.cells[id.index()];
        let lock = || cell.is_locked.compare_exchange(false, true, Acquire, Relaxed).ok();
        cell.wanted.try_lock(lock).inspect(|_| cell.proof.with_mut(|_| ())).is_some()
    }

    /// It then does at once what the shard's owner would be rung for.
    fn unlock(&self, id: ShardId, cursor: &mut Cursor) {
        self.cells[id.index()].is_locked.store(false, Release);
        if self.cells[id.index()].wanted.after_unlock() {
            self.run_parts(id, cursor);
        }
    }

    /// Returns false if the shard stops at a barrier.
    fn advance(&self, id: ShardId, end: u64) -> bool {
        let (cursor, history) = &mut *self.cells[id.index()].shard.try_lock().expect("it is locked");
        loop {
            let (mut group, ring) = (Group::new(), |_| *self.rings.lock() += 1);
            let progress = self.inboxes.take((id, cursor), end, &mut group, || Duration::ZERO, ring);
            history.extend(group.into_iter().map(|taken| (taken.part, taken.now)));
            if progress != Progress::Partway {
                return progress == Progress::CaughtUp;
            }
        }
    }

    fn run_parts(&self, id: ShardId, cursor: &mut Cursor) {
        if self.try_lock(id) {
            cursor.catch_up();
            self.advance(id, cursor.ticket());
            self.unlock(id, cursor);
        }
    }

    /// Publishes a batch with a part for each shard, and runs those whose shards are free.
    fn split(&self, home: usize, name: char) {
        let (mut cursor, may) = (self.start.clone(), || !self.is_paused.load(Relaxed));
        if self.inboxes.publish((SHARDS[home], &mut cursor), &SHARDS, |_| Work::Part(name), false, may) {
            SHARDS.into_iter().for_each(|id| self.run_parts(id, &mut cursor));
        }
    }

    /// What the shards have run, which must be the same.
    fn history(&self) -> History {
        let [first, second] = self.cells.each_ref().map(|cell| cell.shard.try_lock().expect("it is locked").1.clone());
        assert_eq!(first, second);
        first
    }

    /// What a joint step sees and its time, if it finds both shards free.
    fn joint_step(&self, cursor: &mut Cursor) -> Option<(History, UnixMillis)> {
        let locked: Vec<_> = SHARDS.into_iter().take_while(|&id| self.try_lock(id)).collect();
        cursor.catch_up();
        let has_all = locked.len() == 2 && locked.iter().all(|&id| self.advance(id, cursor.ticket()));
        let seen = has_all.then(|| (self.history(), cursor.now()));
        locked.into_iter().for_each(|id| self.unlock(id, cursor));
        seen
    }
}

#[test]
fn all_shards_run_batches_in_one_order_and_no_part_is_left_behind() {
    explore(3, || {
        let server = Server::new();
        let other = server.spawn(|server| server.split(0, 'a'));
        server.split(1, 'b');
        other.join().unwrap();
        assert_eq!(server.history().len(), 2);
    });
}

#[test]
fn a_joint_step_sees_all_of_a_batch_or_none() {
    explore(2, || {
        let server = Server::new();
        let others = [server.spawn(|server| server.split(0, 'a')), server.spawn(|server| server.split(1, 'b'))];
        let seen = server.joint_step(&mut server.start.clone());
        others.into_iter().for_each(|other| other.join().unwrap());
        assert!(seen.is_none_or(|(seen, _)| server.history().starts_with(&seen)));
        assert_eq!(server.history().len(), 2);
    });
}

#[test]
fn a_barrier_stops_all_its_shards_at_one_point_and_rings_once() {
    explore(3, || {
        let server = Server::new();
        let splitter = server.spawn(|server| server.split(0, 'a'));
        let (barrier, mut cursor) = (Barrier::new(2, Duration::MAX, Duration::MAX), server.start.clone());
        server.inboxes.publish((SHARDS[1], &mut cursor), &SHARDS, |_| Work::Barrier(barrier.clone()), false, || true);
        let is_after_batch = cursor.ticket() == 2;
        SHARDS.into_iter().for_each(|id| server.run_parts(id, &mut cursor));
        splitter.join().unwrap();
        assert!(barrier.is_reached());
        assert_eq!((server.history().len(), *server.rings.lock()), (is_after_batch.into(), 1));
        barrier.lift();
        assert_eq!(server.joint_step(&mut cursor).expect("nobody else is left").0.len(), 1);
    });
}

#[test]
fn time_never_goes_back_along_the_order() {
    explore(2, || {
        let server = Server::new();
        let splitter = server.spawn(|server| server.split(0, 'a'));
        let ticker = server.spawn(|server| server.start.clone().tick(|| UnixMillis(1)));
        let seen = server.joint_step(&mut server.start.clone());
        [splitter, ticker].into_iter().for_each(|other| other.join().unwrap());
        let (_, time) = server.history()[0];
        assert!(seen.is_none_or(|(before, now)| if before.is_empty() { now <= time } else { time <= now }));
    });
}

#[test]
fn no_batch_lands_once_a_pause_has_begun() {
    explore(3, || {
        let server = Server::new();
        let (splitter, mut cursor) = (server.spawn(|server| server.split(0, 'a')), server.start.clone());
        server.is_paused.store(true, Relaxed);
        cursor.fence();
        let fence = cursor.ticket();
        splitter.join().unwrap();
        cursor.catch_up();
        assert_eq!((cursor.ticket(), server.history().len() as u64), (fence, fence - 1));
    });
}

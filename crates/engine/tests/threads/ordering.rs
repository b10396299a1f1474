//! Two shards, and the steps that `worker/split.rs` and `worker/runner.rs` take on them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::sync::atomic::AtomicBool;
use loom::thread::{self, JoinHandle};
use store::UnixMillis;

use crate::explore;
use crate::inboxes::{Order, ShardCell};
use crate::shard::Shard;
use crate::worker::Batch;

type Log = Vec<(char, UnixMillis)>;

struct Server {
    order: Order,
    cells: [ShardCell; 2],
    is_paused: AtomicBool,
}

impl Server {
    fn new() -> Arc<Self> {
        let cells = [(); 2].map(|()| ShardCell::new(Shard::default()));
        assert!(cells.iter().all(|ShardCell { summary: (), shard, .. }| shard.lock().log.is_empty()));
        Arc::new(Self { order: Order::default(), cells, is_paused: AtomicBool::new(false) })
    }

    fn spawn<T: 'static>(self: &Arc<Self>, work: fn(&Self) -> T) -> JoinHandle<T> {
        let server = self.clone();
        thread::spawn(move || work(&server))
    }

    /// Publishes a batch with a part for each shard, sees both through, and takes the batch back.
    fn split(&self, name: char) {
        let mut batch = Arc::new(Batch { name, has_reply: Default::default() });
        let Some(ticket) = self.order.publish(&batch, self.cells.iter(), || !self.is_paused.load(Relaxed)) else {
            return;
        };
        for cell in self.cells.iter().filter(|cell| !cell.has_finished(ticket)) {
            let mut shard = cell.shard.try_lock().unwrap_or_else(|| cell.shard.lock());
            cell.advance(&mut shard, self.order.position().0, &(), &());
            assert!(cell.has_finished(ticket));
        }
        let batch = Arc::get_mut(&mut batch).expect("no shard still holds the batch");
        assert!(batch.has_reply.iter().all(|has_reply| has_reply.load(Relaxed)));
    }

    /// Returns what the shards have run, which must be the same, and the time of the step.
    fn joint_step(&self) -> (Log, UnixMillis) {
        let mut shards = self.cells.each_ref().map(|cell| cell.shard.lock());
        let (head, now) = self.order.position();
        self.cells.iter().zip(&mut shards).for_each(|(cell, shard)| cell.advance(shard, head, &(), &()));
        assert_eq!(shards[0].log, shards[1].log);
        (shards[0].log.clone(), now)
    }
}

#[test]
fn all_shards_run_batches_in_one_order() {
    explore(3, || {
        let server = Server::new();
        let other = server.spawn(|server| server.split('a'));
        server.split('b');
        other.join().unwrap();
        assert_eq!(server.joint_step().0.len(), 2);
    });
}

#[test]
fn a_joint_step_sees_all_of_a_batch_or_none() {
    explore(2, || {
        let server = Server::new();
        let others = [server.spawn(|server| server.split('a')), server.spawn(|server| server.split('b'))];
        let (seen, _) = server.joint_step();
        others.into_iter().for_each(|other| other.join().unwrap());
        assert!(server.joint_step().0.starts_with(&seen));
    });
}

#[test]
fn time_never_goes_back_along_the_order() {
    explore(3, || {
        let server = Server::new();
        let splitter = server.spawn(|server| server.split('a'));
        let ticker = server.spawn(|server| server.order.tick(&Duration::from_millis(1)));
        let (before, now) = server.joint_step();
        splitter.join().unwrap();
        assert_eq!(ticker.join().unwrap(), UnixMillis(1));
        let (_, time) = server.joint_step().0[0];
        assert!(if before.is_empty() { now <= time } else { time <= now });
    });
}

#[test]
fn no_batch_lands_once_a_pause_has_begun() {
    explore(3, || {
        let server = Server::new();
        let splitter = server.spawn(|server| server.split('a'));
        server.order.between_batches(|| server.is_paused.store(true, Relaxed));
        let (seen, _) = server.joint_step();
        splitter.join().unwrap();
        assert_eq!(server.joint_step().0, seen);
    });
}

//! The messages that have been published here, on their way to the other nodes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use resp::{Protocol, Reply};

use crate::Local;

#[derive(Default)]
struct Queue {
    /// The commands that publish them over there.
    commands: Option<Reply>,
    count: usize,
    taker: Option<Waker>,
}

#[derive(Default)]
pub struct Relay {
    has_peers: AtomicBool,
    queue: Mutex<Queue>,
}

impl Relay {
    pub(super) fn set_has_peers(&self, has_peers: bool) {
        self.has_peers.store(has_peers, Relaxed);
    }

    pub fn send(&self, local: &Local, channel: &[u8], text: &[u8]) {
        if self.has_peers.load(Relaxed) {
            let mut queue = self.queue.lock();
            let commands = queue.commands.get_or_insert_with(|| Reply::metered(Protocol::Resp2, local.reservation()));
            commands.bulks([b"CLUSTER", &b"RELAY"[..], channel, text]);
            queue.count += 1;
            queue.taker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Returns commands and their number. They count in the budget until they are dropped.
    pub fn poll_take(&self, cx: &mut Context) -> Poll<(Reply, usize)> {
        let mut queue = self.queue.lock();
        queue.taker = queue.commands.is_none().then(|| cx.waker().clone());
        queue
            .commands
            .take()
            .map_or(Poll::Pending, |commands| Poll::Ready((commands, std::mem::take(&mut queue.count))))
    }
}

//! Loom runs the source of the order, the doorbell, the notices and the mailbox through every interleaving, and every
//! stale read that their memory orderings allow.
#![expect(dead_code, reason = "the files under test have more than these tests call")]

#[path = "../../../services/src/loops/doorbell.rs"]
mod doorbell;
#[path = "../../src/order/inboxes.rs"]
mod inboxes;
#[path = "../../src/order/lock.rs"]
mod lock;
#[path = "../../src/order/log.rs"]
mod log;
#[path = "../../../services/src/clients/mailbox.rs"]
mod mailbox;
#[path = "../../../services/src/loops/notices.rs"]
mod notices;
mod ordering;
mod sync;
mod waking;

use doorbell::Doorbell;
use services::{Peer, Stream, Token};

/// Explores every run in which threads are preempted up to this many times, or `$LOOM_MAX_PREEMPTIONS`.
fn explore(preemptions: usize, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(model);
}

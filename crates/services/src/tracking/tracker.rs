//! One client's tracking options, and the messages that it is sent.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use resp::Reply;

use super::TrackingFlags;
use crate::clients::{Client, ClientId};
use crate::pubsub::INVALIDATIONS;
use settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    AllReads,
    OptIn,
    OptOut,
    Broadcast,
}

/// Another connection that takes the invalidations.
pub struct Redirect {
    pub id: ClientId,
    target: Weak<Client>,
    is_broken: AtomicBool,
}

impl Redirect {
    pub fn to(target: &Arc<Client>) -> Self {
        Self { id: target.id, target: Arc::downgrade(target), is_broken: AtomicBool::new(false) }
    }

    /// Whether an invalidation has found it gone.
    pub fn is_broken(&self) -> bool {
        self.is_broken.load(Relaxed)
    }
}

pub struct Tracker {
    pub client: Arc<Client>,
    pub mode: Mode,
    /// It is not told of its own changes.
    pub no_loop: bool,
    pub redirect: Option<Redirect>,
    /// In ascending order. None begins with another.
    pub prefixes: Vec<Arc<[u8]>>,
}

impl Tracker {
    pub fn flags(&self) -> TrackingFlags {
        let mut flags = TrackingFlags::ON;
        flags.set(TrackingFlags::REMEMBER_READS, matches!(self.mode, Mode::AllReads | Mode::OptOut));
        flags.set(TrackingFlags::NOLOOP, self.no_loop);
        flags
    }

    pub fn heap_bytes(&self) -> usize {
        const PER_PREFIX: usize = 256;
        self.prefixes.iter().map(|prefix| prefix.len() + PER_PREFIX).sum()
    }

    /// No keys means all.
    pub fn invalidate(&self, settings: &Settings, keys: Option<&[&[u8]]>) {
        self.invalidate_with(settings, |reply| match keys {
            Some(keys) => reply.bulks(keys),
            None => reply.null(),
        });
    }

    pub(super) fn invalidate_with(&self, settings: &Settings, keys: impl FnOnce(&mut Reply)) {
        let Some(redirect) = &self.redirect else {
            return self.client.push(settings, |reply| write_invalidation(reply, keys, false));
        };
        if let Some(target) = redirect.target.upgrade().filter(|target| !target.is_doomed()) {
            target.push(settings, |reply| write_invalidation(reply, keys, target.hears_invalidations.load(Relaxed)));
        } else {
            redirect.is_broken.store(true, Relaxed);
            self.client.push(settings, |reply| {
                if reply.is_resp3() {
                    reply.push(2);
                    reply.bulk("tracking-redir-broken");
                    reply.integer(redirect.id.0 as i64);
                }
            });
        }
    }
}

fn write_invalidation(reply: &mut Reply, write_keys: impl FnOnce(&mut Reply), is_subscribed: bool) {
    let head: &[&[u8]] = match (reply.is_resp3(), is_subscribed) {
        (true, _) => &[b"invalidate"],
        (false, true) => &[b"message", INVALIDATIONS],
        (false, false) => return,
    };
    reply.push(head.len() + 1);
    head.iter().for_each(|word| reply.bulk(word));
    write_keys(reply);
}

//! Tracking by prefix. The changes made under one hold of the shards are gathered, so that a client gets one message for each prefix.

use std::collections::BTreeMap;
use std::sync::Arc;

use resp::Protocol;

use super::Tracker;
use crate::clients::ClientId;
use crate::fan_out::{Shared, is_worth_sharing};
use crate::{Env, Map};

/// With about this many bytes of keys gathered, they are sent at once.
const MAX_PENDING: usize = 64 << 10;
const PER_KEY: usize = 48;

type Listeners = Map<ClientId, Arc<Tracker>>;

/// By length, so that a key is looked up once for each length in use.
#[derive(Default)]
pub struct Prefixes(BTreeMap<usize, Map<Arc<[u8]>, Listeners>>);

/// Keys that one loop has changed, and not yet announced.
#[derive(Default)]
pub struct ChangedKeys {
    /// Each with the client that need not hear of it, because it alone changed it.
    keys: Map<Box<[u8]>, Option<ClientId>>,
    bytes: usize,
}

impl ChangedKeys {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}

impl Prefixes {
    fn matching<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a Listeners)> {
        self.0.range(..=key.len()).filter_map(|(&len, prefixes)| Some((&key[..len], prefixes.get(&key[..len])?)))
    }

    /// The number of distinct prefixes.
    pub fn count(&self) -> usize {
        self.0.values().map(Map::len).sum()
    }

    pub(super) fn add(&mut self, tracker: &Arc<Tracker>) {
        let by_len = &mut self.0;
        for prefix in &tracker.prefixes {
            let listeners = by_len.entry(prefix.len()).or_default().entry(prefix.clone()).or_default();
            listeners.insert(tracker.client.id, tracker.clone());
        }
    }

    pub(super) fn remove(&mut self, tracker: &Tracker) {
        let by_len = &mut self.0;
        for prefix in &tracker.prefixes {
            let prefixes = by_len.entry(prefix.len()).or_default();
            prefixes[prefix].swap_remove(&tracker.client.id);
            if prefixes[prefix].is_empty() {
                prefixes.swap_remove(prefix);
            }
        }
        by_len.retain(|_, prefixes| !prefixes.is_empty());
    }

    pub fn note(&self, env: &Env, pending: &mut ChangedKeys, key: &[u8], author: Option<ClientId>) {
        if self.matching(key).next().is_none() {
            return;
        }
        pending.keys.entry(key.into()).and_modify(|sole| *sole = sole.filter(|_| *sole == author)).or_insert(author);
        pending.bytes += key.len() + PER_KEY;
        if pending.bytes > MAX_PENDING {
            self.send(env, pending);
        }
    }

    #[inline(never)]
    pub fn send(&self, env: &Env, pending: &mut ChangedKeys) {
        let changed = std::mem::take(pending).keys;
        let mut by_prefix = Map::default();
        for (key, &author) in &changed {
            for (prefix, listeners) in self.matching(key) {
                by_prefix.entry(prefix).or_insert_with(|| (listeners, Vec::new())).1.push((&**key, author));
            }
        }
        for (listeners, changes) in by_prefix.values() {
            let (names, authors) = (changes.iter().map(|it| it.0), changes.iter().filter_map(|it| it.1));
            let shared = is_worth_sharing(names.clone().map(<[u8]>::len).sum(), listeners.len())
                .then(|| Shared::new(Protocol::Resp2, &env.local.reservation(), |reply| reply.bulks(names)));
            for (&id, tracker) in *listeners {
                if let Some(shared) = shared.as_ref().filter(|_| authors.clone().all(|author| author != id)) {
                    tracker.invalidate_with(env.settings, |reply| shared.write(reply));
                    continue;
                }
                let keys: Vec<_> = changes.iter().filter(|(_, author)| *author != Some(id)).map(|it| it.0).collect();
                if !keys.is_empty() {
                    tracker.invalidate(env.settings, Some(&keys));
                }
            }
        }
    }
}

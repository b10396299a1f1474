//! The refusals that ACL LOG shows.

use std::collections::VecDeque;

use resp::Reply;
use store::UnixMillis;

/// A refusal joins an equal one that is among this many of the latest, and at most this many milliseconds old.
const GROUPING_DEPTH: usize = 10;
const GROUPING_MILLIS: i64 = 60_000;
/// Names are cut here.
const MAX_NAME: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Auth,
    Command,
    Key,
    Channel,
    Database,
}

impl Reason {
    pub fn name(self) -> &'static str {
        ["auth", "command", "key", "channel", "database"][self as usize]
    }
}

/// Where a command was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scene {
    Toplevel,
    Multi,
    Script,
}

struct Entry {
    id: u64,
    kind: (Reason, Scene),
    user: Box<[u8]>,
    object: Box<[u8]>,
    count: usize,
    created: UnixMillis,
    updated: UnixMillis,
    client: String,
}

#[derive(Default)]
pub struct Journal {
    /// Newest first.
    entries: VecDeque<Entry>,
    next_id: u64,
    /// By [`Reason`].
    pub totals: [u64; 5],
}

impl Journal {
    /// `client` is its line of CLIENT LIST.
    pub fn note(
        &mut self,
        now: UnixMillis,
        max_len: usize,
        client: &str,
        kind: (Reason, Scene),
        user: &[u8],
        object: &[u8],
    ) {
        self.totals[kind.0 as usize] += 1;
        let [user, object] = [user, object].map(|name| &name[..name.len().min(MAX_NAME)]);
        let equal = self.entries.iter().take(GROUPING_DEPTH).position(|entry| {
            (entry.kind, &*entry.user, &*entry.object) == (kind, user, object)
                && now.0 - entry.updated.0 <= GROUPING_MILLIS
        });
        let (id, count, created) = match equal.and_then(|place| self.entries.remove(place)) {
            Some(earlier) => (earlier.id, earlier.count + 1, earlier.created),
            None => (self.next_id, 1, now),
        };
        self.next_id = self.next_id.max(id + 1);
        let (user, object, client) = (user.into(), object.into(), client.trim_end().into());
        self.entries.push_front(Entry { id, kind, user, object, count, created, updated: now, client });
        self.entries.truncate(max_len);
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn write(&self, reply: &mut Reply, count: usize, now: UnixMillis) {
        reply.array(count.min(self.entries.len()));
        for entry in self.entries.iter().take(count) {
            let (reason, scene) = (entry.kind.0.name(), ["toplevel", "multi", "lua"][entry.kind.1 as usize]);
            reply.map(10);
            reply.bulk("count");
            reply.count(entry.count);
            ["reason", reason, "context", scene].into_iter().for_each(|word| reply.bulk(word));
            [b"object", &*entry.object, b"username", &entry.user, b"age-seconds"]
                .into_iter()
                .for_each(|it| reply.bulk(it));
            reply.double((now.0 - entry.updated.0) as f64 / 1000.0);
            reply.bulk("client-info");
            reply.bulk(&entry.client);
            let (id, created, updated) = (entry.id as i64, entry.created.0, entry.updated.0);
            for (name, number) in
                [("entry-id", id), ("timestamp-created", created), ("timestamp-last-updated", updated)]
            {
                reply.bulk(name);
                reply.integer(number);
            }
        }
    }
}

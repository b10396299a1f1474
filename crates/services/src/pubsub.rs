//! Who subscribes to what, across all loops.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use resp::{Protocol, Reply, Reservation};
use settings::Settings;
use store::MAX_PACKED;

use crate::clients::{Client, ClientId};
use crate::outbox::Message;
use crate::spec::Topic;
use crate::{Map, glob};

/// Whether a subscription to `name` could receive keyspace events.
fn may_hear_events(topic: Topic, name: &[u8]) -> bool {
    const PREFIX: &[u8] = b"__key";
    let literal = name.iter().take_while(|byte| !b"*?[\\".contains(byte));
    match topic {
        Topic::Channel => name.starts_with(PREFIX),
        Topic::Pattern => literal.zip(PREFIX).all(|(a, b)| a == b),
        Topic::ShardChannel => false,
    }
}

/// RESP2 has no pushes, so there an invalidation poses as a message on this channel.
pub const INVALIDATIONS: &[u8] = b"__redis__:invalidate";

fn note_invalidations(client: &Client, topic: Topic, name: &[u8], is_subscribed: bool) {
    if topic == Topic::Channel && name == INVALIDATIONS {
        client.between_messages(|| client.hears_invalidations.store(is_subscribed, Release));
    }
}

/// One client's subscriptions.
#[derive(Default)]
pub struct Subscriptions {
    names: [Map<Arc<[u8]>, ()>; 3],
    heap_bytes: usize,
}

impl Subscriptions {
    /// The memory of one subscription, here and in the registry, besides its name.
    const OVERHEAD: usize = 256;

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.heap_bytes == 0
    }

    #[inline]
    pub fn count(&self, topic: Topic) -> usize {
        self.names[topic as usize].len()
    }

    pub fn names(&self, topic: Topic) -> Vec<Arc<[u8]>> {
        self.names[topic as usize].keys().cloned().collect()
    }

    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }
}

type Subscribers = Map<ClientId, Arc<Client>>;
type Registry = [Map<Arc<[u8]>, Subscribers>; 3];

#[derive(Default)]
pub struct PubSub {
    /// Reading it writes nothing that other cores read.
    by_topic: ShardedLock<Registry>,
    /// The subscriptions that could receive keyspace events.
    event_listeners: AtomicUsize,
    /// The subscribers that keep reading, but are well on the way to `client-output-buffer-limit`.
    lagging: AtomicUsize,
}

impl PubSub {
    fn read(&self) -> ShardedLockReadGuard<'_, Registry> {
        self.by_topic.read().expect("a panic ends the process")
    }

    fn write(&self) -> ShardedLockWriteGuard<'_, Registry> {
        self.by_topic.write().expect("a panic ends the process")
    }

    pub fn count_lagging(&self, is_lagging: bool) {
        self.lagging.fetch_add(if is_lagging { 1 } else { usize::MAX }, Release);
    }

    #[inline]
    pub fn has_lagging(&self) -> bool {
        self.lagging.load(Acquire) > 0
    }

    #[inline]
    pub fn hears_events(&self) -> bool {
        self.event_listeners.load(Acquire) > 0
    }

    pub fn subscribe(&self, own: &mut Subscriptions, client: &Arc<Client>, topic: Topic, name: &[u8]) {
        let name: Arc<[u8]> = name.into();
        if own.names[topic as usize].insert(name.clone(), ()).is_none() {
            own.heap_bytes += name.len() + Subscriptions::OVERHEAD;
            self.event_listeners.fetch_add(may_hear_events(topic, &name).into(), Release);
            note_invalidations(client, topic, &name, true);
            self.write()[topic as usize].entry(name).or_default().insert(client.id, client.clone());
        }
    }

    pub fn unsubscribe(&self, own: &mut Subscriptions, client: &Client, topic: Topic, name: &[u8]) {
        if own.names[topic as usize].swap_remove(name).is_some() {
            own.heap_bytes -= name.len() + Subscriptions::OVERHEAD;
            self.event_listeners.fetch_sub(may_hear_events(topic, name).into(), Release);
            note_invalidations(client, topic, name, false);
            let names = &mut self.write()[topic as usize];
            let subscribers = &mut names[name];
            subscribers.swap_remove(&client.id);
            if subscribers.is_empty() {
                names.swap_remove(name);
            }
        }
    }

    /// Visits each group of subscribers that a message would reach, with the words that go before it.
    fn for_each_audience(&self, topic: Topic, channel: &[u8], mut visit: impl FnMut(&Subscribers, &[&[u8]])) {
        let by_topic = self.read();
        if let Some(subscribers) = by_topic[topic as usize].get(channel) {
            visit(subscribers, &[if topic == Topic::Channel { b"message" } else { b"smessage" }, channel]);
        }
        for (pattern, subscribers) in by_topic[Topic::Pattern as usize].iter().filter(|_| topic == Topic::Channel) {
            if glob::matches(pattern, channel) {
                visit(subscribers, &[b"pmessage", pattern, channel]);
            }
        }
    }

    /// How many times a message would be sent.
    pub fn audience(&self, topic: Topic, channel: &[u8]) -> usize {
        let mut count = 0;
        self.for_each_audience(topic, channel, |subscribers, _| count += present(subscribers).count());
        count
    }

    /// Puts a message in its subscribers' mailboxes, and returns their number. `memory` is only asked for its meter.
    pub fn deliver(&self, settings: &Settings, memory: &Reservation, message: Message) -> usize {
        /// Past this many bytes in all, subscribers share one copy. Below it copying is quicker.
        const MAX_COPIED: usize = 64 << 10;
        const WORTH_SHARING: usize = 128;
        let (mut sent, len) = (0, message.channel.len() + message.text.len());
        self.for_each_audience(message.topic, message.channel, |subscribers, labels| {
            let write = |reply: &mut Reply| {
                labels.iter().for_each(|label| reply.bulk(label));
                reply.bulk(message.text);
            };
            let is_shared = len > MAX_PACKED || (len >= WORTH_SHARING && len * subscribers.len() > MAX_COPIED);
            let mut shared = None;
            if is_shared {
                let mut words = Reply::metered(Protocol::Resp2, memory.another());
                write(&mut words);
                words.take_pieces(|whole| shared = Some(whole));
            }
            for client in present(subscribers) {
                sent += 1;
                client.push(settings, |reply| {
                    reply.push(labels.len() + 1);
                    match &shared {
                        Some(shared) => reply.raw_shared(shared.clone()),
                        None => write(reply),
                    }
                });
            }
        });
        sent
    }

    pub fn for_each_subscription(&self, mut visit: impl FnMut(&Arc<Client>, Topic, &[u8])) {
        for (topic, names) in Topic::ALL.into_iter().zip(&*self.read()) {
            for (name, subscribers) in names {
                subscribers.values().for_each(|client| visit(client, topic, name));
            }
        }
    }

    pub fn names(&self, topic: Topic) -> Vec<Arc<[u8]>> {
        self.read()[topic as usize].keys().cloned().collect()
    }

    pub fn count(&self, topic: Topic) -> usize {
        self.read()[topic as usize].len()
    }

    pub fn subscribers(&self, topic: Topic, name: &[u8]) -> usize {
        self.read()[topic as usize].get(name).map_or(0, Map::len)
    }
}

fn present(subscribers: &Subscribers) -> impl Iterator<Item = &Arc<Client>> {
    subscribers.values().filter(|client| !client.is_doomed())
}

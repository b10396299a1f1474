//! Who subscribes to what, across all loops.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use resp::Reservation;
use settings::Settings;

use crate::clients::Client;
use crate::fan_out::{Audience, Delivery, Subscribers, fan_out, present};
use crate::outbox::{Message, Outbox};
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
            if may_hear_events(topic, &name) {
                self.event_listeners.fetch_add(1, Release);
            }
            note_invalidations(client, topic, &name, true);
            self.write()[topic as usize].entry(name).or_default().insert(client.id, client.clone());
        }
    }

    pub fn unsubscribe(&self, own: &mut Subscriptions, client: &Client, topic: Topic, name: &[u8]) {
        if own.names[topic as usize].swap_remove(name).is_some() {
            own.heap_bytes -= name.len() + Subscriptions::OVERHEAD;
            if may_hear_events(topic, name) {
                self.event_listeners.fetch_sub(1, Release);
            }
            note_invalidations(client, topic, name, false);
            let names = &mut self.write()[topic as usize];
            let subscribers = &mut names[name];
            subscribers.swap_remove(&client.id);
            if subscribers.is_empty() {
                names.swap_remove(name);
            }
        }
    }

    /// How many times a message would be sent.
    pub fn audience(&self, topic: Topic, channel: &[u8]) -> usize {
        let mut count = 0;
        for_each_audience(&self.read(), topic, channel, |subscribers, _| count += present(subscribers).count());
        count
    }

    /// Puts a message in its subscribers' mailboxes, and returns their number. `memory` is only asked for its meter.
    pub fn deliver(&self, settings: &Settings, memory: &Reservation, message: Message) -> usize {
        let mut sent = 0;
        for_each_audience(&self.read(), message.topic, message.channel, |subscribers, pattern| {
            let delivery = Delivery::new(message, pattern, subscribers.len(), memory);
            for client in present(subscribers) {
                sent += 1;
                client.push(settings, |reply| delivery.write(reply));
            }
        });
        sent
    }

    /// The same for the messages of one step, which may be any number and cannot be slowed. Clients that hear the same
    /// ones share one copy of them all.
    pub fn deliver_all(&self, settings: &Settings, memory: &Reservation, outbox: &Outbox) {
        const WORTH_GROUPING: usize = 8;
        if outbox.messages().len() < WORTH_GROUPING {
            return outbox.messages().for_each(|message| _ = self.deliver(settings, memory, message));
        }
        let (registry, mut audiences) = (self.read(), Map::default());
        for (place, message) in outbox.messages().enumerate() {
            for_each_audience(&registry, message.topic, message.channel, |subscribers, pattern| {
                let new = || Audience { subscribers, pattern, messages: Vec::new() };
                audiences.entry(std::ptr::from_ref(subscribers)).or_insert_with(new).messages.push((place, message));
            });
        }
        fan_out(settings, memory, audiences.into_values().collect());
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

/// Visits each group of subscribers that a message would reach, with the pattern that it has subscribed to.
fn for_each_audience<'r>(
    registry: &'r Registry,
    topic: Topic,
    channel: &[u8],
    mut visit: impl FnMut(&'r Subscribers, Option<&'r [u8]>),
) {
    if let Some(subscribers) = registry[topic as usize].get(channel) {
        visit(subscribers, None);
    }
    for (pattern, subscribers) in registry[Topic::Pattern as usize].iter().filter(|_| topic == Topic::Channel) {
        if glob::matches(pattern, channel) {
            visit(subscribers, Some(pattern));
        }
    }
}

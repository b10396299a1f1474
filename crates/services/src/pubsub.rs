//! Who subscribes to what, across all loops.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::RwLock;
use resp::Reply;
use settings::Settings;
use store::MAX_PACKED;

use crate::clients::{Client, ClientId, Clients};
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

#[derive(Default)]
pub struct PubSub {
    by_topic: RwLock<[Map<Arc<[u8]>, Subscribers>; 3]>,
    /// The subscriptions that could receive keyspace events.
    event_listeners: AtomicUsize,
}

impl PubSub {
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
            self.by_topic.write()[topic as usize].entry(name).or_default().insert(client.id, client.clone());
        }
    }

    pub fn unsubscribe(&self, own: &mut Subscriptions, client: &Client, topic: Topic, name: &[u8]) {
        if own.names[topic as usize].swap_remove(name).is_some() {
            own.heap_bytes -= name.len() + Subscriptions::OVERHEAD;
            self.event_listeners.fetch_sub(may_hear_events(topic, name).into(), Release);
            note_invalidations(client, topic, name, false);
            let names = &mut self.by_topic.write()[topic as usize];
            let subscribers = &mut names[name];
            subscribers.swap_remove(&client.id);
            if subscribers.is_empty() {
                names.swap_remove(name);
            }
        }
    }

    /// Returns the number of messages sent.
    pub fn publish(
        &self,
        settings: &Settings,
        clients: &Clients,
        topic: Topic,
        channel: &[u8],
        message: &[u8],
    ) -> usize {
        let by_topic = self.by_topic.read();
        let kind: &[u8] = if topic == Topic::Channel { b"message" } else { b"smessage" };
        let exact = by_topic[topic as usize].get(channel);
        let mut sent =
            exact.map_or(0, |subscribers| deliver(settings, clients, subscribers, &[kind, channel], message));
        if topic == Topic::Channel {
            for (pattern, subscribers) in &by_topic[Topic::Pattern as usize] {
                if glob::matches(pattern, channel) {
                    sent += deliver(settings, clients, subscribers, &[b"pmessage", pattern, channel], message);
                }
            }
        }
        sent
    }

    pub fn for_each_subscription(&self, mut visit: impl FnMut(&Arc<Client>, Topic, &[u8])) {
        for (topic, names) in Topic::ALL.into_iter().zip(&*self.by_topic.read()) {
            for (name, subscribers) in names {
                subscribers.values().for_each(|client| visit(client, topic, name));
            }
        }
    }

    pub fn names(&self, topic: Topic) -> Vec<Arc<[u8]>> {
        self.by_topic.read()[topic as usize].keys().cloned().collect()
    }

    pub fn count(&self, topic: Topic) -> usize {
        self.by_topic.read()[topic as usize].len()
    }

    pub fn subscribers(&self, topic: Topic, name: &[u8]) -> usize {
        self.by_topic.read()[topic as usize].get(name).map_or(0, Map::len)
    }
}

fn deliver(
    settings: &Settings,
    clients: &Clients,
    subscribers: &Subscribers,
    labels: &[&[u8]],
    message: &[u8],
) -> usize {
    /// Past this many bytes in all, subscribers share one copy of a message.
    const MAX_COPIED: usize = 256 << 10;
    // A large one is shared even with one, since a copy would be copied again on its way and be counted only then.
    let is_shared =
        message.len() > MAX_PACKED || message.len() >= 1024 && message.len() * subscribers.len() > MAX_COPIED;
    let shared = is_shared.then(|| clients.share(message));
    let mut sent = 0;
    for client in subscribers.values().filter(|client| !client.is_doomed()) {
        sent += 1;
        client.push(settings, |reply: &mut Reply| {
            reply.push(labels.len() + 1);
            labels.iter().for_each(|label| reply.bulk(label));
            match &shared {
                Some(shared) => reply.shared_bulk(shared.clone()),
                None => reply.bulk(message),
            }
        });
    }
    sent
}

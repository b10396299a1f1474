//! Writes messages into many mailboxes, without a copy for each.

use std::sync::Arc;

use bytes::Bytes;
use resp::{Protocol, Reply, Reservation};
use settings::Settings;
use smallvec::SmallVec;
use store::MAX_PACKED;

use crate::Map;
use crate::clients::{Client, ClientId};
use crate::outbox::Message;
use crate::spec::Topic;

/// Past this many bytes in all, readers share one copy. Below it copying is quicker.
const MAX_COPIED: usize = 64 << 10;
const WORTH_SHARING: usize = 128;

pub type Subscribers = Map<ClientId, Arc<Client>>;

pub fn present(subscribers: &Subscribers) -> impl Iterator<Item = &Arc<Client>> {
    subscribers.values().filter(|client| !client.is_doomed())
}

pub fn is_worth_sharing(len: usize, readers: usize) -> bool {
    len > MAX_PACKED || (len >= WORTH_SHARING && len * readers > MAX_COPIED)
}

/// What has been written once, for any number of replies.
pub struct Shared(SmallVec<[Bytes; 1]>);

impl Shared {
    /// `memory` is only asked for its meter.
    pub fn new(protocol: Protocol, memory: &Reservation, write: impl FnOnce(&mut Reply)) -> Self {
        let (mut reply, mut pieces) = (Reply::metered(protocol, memory.another()), SmallVec::new());
        write(&mut reply);
        reply.take_pieces(|piece| pieces.push(piece));
        Self(pieces)
    }

    pub fn write(&self, reply: &mut Reply) {
        for piece in &self.0 {
            if piece.len() < WORTH_SHARING { reply.raw(piece) } else { reply.raw_shared(piece.clone()) }
        }
    }
}

/// A message as one audience gets it.
pub struct Delivery<'a> {
    message: Message<'a>,
    pattern: Option<&'a [u8]>,
    words: Option<Shared>,
}

impl<'a> Delivery<'a> {
    /// It is going to be written `copies` times.
    pub fn new(message: Message<'a>, pattern: Option<&'a [u8]>, copies: usize, memory: &Reservation) -> Self {
        let mut delivery = Self { message, pattern, words: None };
        if is_worth_sharing(delivery.len(), copies) {
            delivery.words = Some(Shared::new(Protocol::Resp2, memory, |reply| delivery.write_words(reply)));
        }
        delivery
    }

    fn len(&self) -> usize {
        self.message.channel.len() + self.message.text.len()
    }

    pub fn write(&self, reply: &mut Reply) {
        reply.push(3 + usize::from(self.pattern.is_some()));
        match &self.words {
            Some(words) => words.write(reply),
            None => self.write_words(reply),
        }
    }

    fn write_words(&self, reply: &mut Reply) {
        match self.pattern {
            Some(pattern) => [b"pmessage", pattern].into_iter().for_each(|word| reply.bulk(word)),
            None => reply.bulk(if self.message.topic == Topic::Channel { "message" } else { "smessage" }),
        }
        reply.bulk(self.message.channel);
        reply.bulk(self.message.text);
    }
}

/// The subscribers of one channel or pattern, and what they get of a step's messages.
pub struct Audience<'a> {
    pub subscribers: &'a Subscribers,
    pub pattern: Option<&'a [u8]>,
    /// Each with its place in the step.
    pub messages: Vec<(usize, Message<'a>)>,
}

/// Clients that are in the same audiences are a *group*, and share one copy of all that they get.
pub fn fan_out(settings: &Settings, memory: &Reservation, audiences: Vec<Audience>) {
    const FRAMING: usize = 32;
    let mut memberships = Map::<_, (_, SmallVec<[usize; 2]>)>::default();
    for (index, audience) in audiences.iter().enumerate() {
        for client in present(audience.subscribers) {
            memberships.entry(client.id).or_insert((client, SmallVec::new())).1.push(index);
        }
    }
    let (mut groups, mut copies) = (Map::<_, Vec<_>>::default(), vec![0; audiences.len()]);
    memberships.into_values().for_each(|(client, heard)| groups.entry(heard).or_default().push(client));
    groups.keys().flatten().for_each(|&index| copies[index] += 1);
    let deliveries = audiences.into_iter().zip(copies).map(|(Audience { pattern, messages, .. }, copies)| {
        messages.into_iter().map(|(place, it)| (place, Delivery::new(it, pattern, copies, memory))).collect()
    });
    let deliveries: Vec<Vec<_>> = deliveries.collect();
    for (heard, clients) in groups {
        let mut run: Vec<_> = heard.iter().flat_map(|&index| &deliveries[index]).collect();
        // A channel's subscribers get a message before those of any pattern.
        run.sort_by_key(|(place, delivery)| (*place, delivery.pattern.is_some()));
        let write = |reply: &mut Reply| run.iter().for_each(|(_, delivery)| delivery.write(reply));
        let len = run.iter().map(|(_, delivery)| delivery.len() + FRAMING).sum();
        let (is_shared, mut by_protocol) = (clients.len() > 1 && is_worth_sharing(len, clients.len()), [None, None]);
        for client in clients {
            client.push(settings, |reply| {
                let (shared, protocol) = (&mut by_protocol[reply.protocol as usize], reply.protocol);
                match is_shared {
                    true => shared.get_or_insert_with(|| Shared::new(protocol, memory, write)).write(reply),
                    false => write(reply),
                }
            });
        }
    }
}

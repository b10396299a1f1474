//! What a stream remembers of each producer's latest messages, so that one which is sent again is not added again.

use std::sync::Arc;

use super::{StreamId, shared_name_bytes};
use crate::UnixMillis;
use crate::types::sequence::End;
use crate::types::sequence::chunks::{Budget, Chunks, Part, Position};

/// For how long a message is remembered, and how many of each producer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub seconds: u32,
    pub messages: u32,
}

impl Window {
    pub const LARGEST: Self = Self { seconds: 86_400, messages: 10_000 };

    /// An entry's ID holds the time at which it was added.
    fn covers(self, entry: StreamId, now: UnixMillis) -> bool {
        entry.ms.saturating_add(1000 * u64::from(self.seconds)) > now.0 as u64
    }
}

/// What a producer calls itself and one of its messages.
#[derive(Clone, Copy)]
pub struct MessageId<'a> {
    pub producer: &'a [u8],
    pub name: &'a [u8],
}

#[derive(Clone)]
struct Message {
    name: Arc<[u8]>,
    entry: StreamId,
}

impl Part for Message {
    /// The name is shared by a producer's two lists, and each counts half.
    fn heap_bytes(&self) -> usize {
        shared_name_bytes(&self.name) / 2
    }
}

#[derive(Clone)]
struct Producer {
    name: Arc<[u8]>,
    by_name: Chunks<Message>,
    by_entry: Chunks<Message>,
}

impl Producer {
    fn find(&self, name: &[u8]) -> Result<Position, Option<Position>> {
        self.by_name.search(|message| (*message.name).cmp(name))
    }

    fn place_by_entry(&self, message: &Message) -> Option<Position> {
        self.by_entry.bisect(|other| (other.entry, &other.name) < (message.entry, &message.name))
    }

    fn forget(&mut self, name: &[u8]) {
        let Ok(at) = self.find(name) else { return };
        let message = self.by_name.remove(at).0;
        self.by_entry.remove(self.place_by_entry(&message).expect("a message is in both lists"));
    }

    fn forget_oldest_while(&mut self, must_go: impl Fn(&Self, &Message) -> bool) {
        while let Some(oldest) = self.by_entry.edge(End::Front).filter(|&at| must_go(self, &self.by_entry[at])) {
            self.forget(&self.by_entry[oldest].name.clone());
        }
    }
}

impl Part for Producer {
    fn heap_bytes(&self) -> usize {
        shared_name_bytes(&self.name) + self.by_name.heap_bytes() + self.by_entry.heap_bytes()
    }

    fn duplicate(&self) -> Self {
        Self { name: self.name.clone(), by_name: self.by_name.duplicate(), by_entry: self.by_entry.duplicate() }
    }

    fn free_some(&mut self, budget: &mut Budget) -> bool {
        self.by_name.free_some(budget) && self.by_entry.free_some(budget)
    }
}

#[derive(Clone)]
pub struct Idempotency {
    window: Window,
    /// How many messages have ever been remembered, and how many were recognised.
    pub added: u64,
    pub duplicates: u64,
    producers: Chunks<Producer>,
    /// The rank of the producer that [`Self::forget_some`] looks at next.
    next_to_sweep: usize,
}

impl Idempotency {
    pub fn new(window: Window) -> Self {
        Self { window, added: 0, duplicates: 0, producers: Chunks::default(), next_to_sweep: 0 }
    }

    pub fn window(&self) -> Window {
        self.window
    }

    /// A change forgets all messages.
    pub fn set_window(&mut self, window: Window) {
        if window != self.window {
            (self.window, self.producers) = (window, Chunks::default());
        }
    }

    fn find_producer(&self, name: &[u8]) -> Result<Position, Option<Position>> {
        self.producers.search(|producer| (*producer.name).cmp(name))
    }

    /// The entry that was added for the message, though it may have been deleted since.
    pub fn entry_of(&self, id: MessageId, now: UnixMillis) -> Option<StreamId> {
        let producer = &self.producers[self.find_producer(id.producer).ok()?];
        Some(producer.by_name[producer.find(id.name).ok()?].entry).filter(|&entry| self.window.covers(entry, now))
    }

    pub fn remember(&mut self, id: MessageId, entry: StreamId) {
        let at = self.find_producer(id.producer).unwrap_or_else(|before| {
            let (by_name, by_entry) = Default::default();
            self.producers.insert(before, Producer { name: id.producer.into(), by_name, by_entry })
        });
        let (message, most) = (Message { name: id.name.into(), entry }, self.window.messages as usize);
        self.producers.edit(at, |producer| {
            producer.forget(id.name);
            producer.forget_oldest_while(|producer, _| producer.by_entry.len() >= most);
            producer.by_name.insert(producer.find(id.name).expect_err("it has been forgotten"), message.clone());
            producer.by_entry.insert(producer.place_by_entry(&message), message);
        });
        self.added = self.added.saturating_add(1);
    }

    /// Frees what has left the window, for the next two producers: more than one write can add.
    pub fn forget_some(&mut self, now: UnixMillis) {
        for _ in 0..self.producers.len().min(2) {
            self.next_to_sweep %= self.producers.len();
            let (at, window) = (self.producers.at_rank(self.next_to_sweep).expect("a producer"), self.window);
            self.producers.edit(at, |it| it.forget_oldest_while(|_, oldest| !window.covers(oldest.entry, now)));
            if self.producers[at].by_entry.len() == 0 {
                self.producers.remove(at);
            } else {
                self.next_to_sweep += 1;
            }
        }
    }

    pub fn producer_count(&self) -> usize {
        self.producers.len()
    }

    /// Each one's name, its number of messages, and their names and entries from the oldest on.
    pub fn producers(&self) -> impl Iterator<Item = (&[u8], usize, impl Iterator<Item = (&[u8], StreamId)>)> {
        self.producers.iter().map(|Producer { name, by_entry, .. }| {
            (&**name, by_entry.len(), by_entry.iter().map(|message| (&*message.name, message.entry)))
        })
    }

    /// For each producer that has messages in the window, their number.
    pub fn message_counts(&self, now: UnixMillis) -> impl Iterator<Item = usize> + Clone {
        let count = move |producer: &Producer| {
            let past = producer.by_entry.iter().take_while(|message| !self.window.covers(message.entry, now));
            producer.by_entry.len() - past.count()
        };
        self.producers.iter().map(count).filter(|&count| count > 0)
    }
}

impl Part for Idempotency {
    fn heap_bytes(&self) -> usize {
        crate::allocation_size(size_of::<Self>()) + self.producers.heap_bytes()
    }

    fn duplicate(&self) -> Self {
        Self { producers: self.producers.duplicate(), ..*self }
    }

    fn free_some(&mut self, budget: &mut Budget) -> bool {
        self.producers.free_some(budget)
    }
}

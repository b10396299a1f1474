//! What commands have to tell others: messages for subscribers, and effects for replicas.

use std::ops::Range;

use replication::Effects;
use resp::Reservation;

use crate::spec::Topic;

/// The bytes that an empty outbox may keep.
const KEPT: usize = 4 << 10;

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub topic: Topic,
    pub channel: &'a [u8],
    pub text: &'a [u8],
}

struct Entry {
    rank: u32,
    topic: Topic,
    channel: Range<usize>,
    text_end: usize,
}

#[derive(Default)]
pub struct Outbox {
    /// Given to the next messages. Where outboxes are [merged](Self::merge), lower ranks come first.
    pub rank: u32,
    pub effects: Effects,
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    reservation: Reservation,
}

impl Outbox {
    pub fn new(reservation: Reservation) -> Self {
        Self { effects: Effects::new(reservation.another()), reservation, ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.effects.is_empty()
    }

    /// The channel is given in pieces.
    pub fn add(&mut self, topic: Topic, channel: &[&[u8]], text: &[u8]) {
        let (start, channel_len) = (self.bytes.len(), channel.iter().map(|piece| piece.len()).sum::<usize>());
        let needed = start + channel_len + text.len() + size_of_val(&*self.entries) + size_of::<Entry>();
        if needed > self.reservation.bytes() {
            self.reservation.set((needed + needed / 4).max(KEPT));
        }
        channel.iter().chain([&text]).for_each(|piece| self.bytes.extend_from_slice(piece));
        self.entries.push(Entry {
            rank: self.rank,
            topic,
            channel: start..start + channel_len,
            text_end: self.bytes.len(),
        });
    }

    /// Takes all its messages out.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { rank: self.rank, ..Self::new(self.reservation.another()) })
    }

    pub fn clear(&mut self) {
        self.effects.clear();
        if self.reservation.bytes() > KEPT {
            self.take();
        }
        self.bytes.clear();
        self.entries.clear();
    }

    pub fn merge(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            for (entry, message) in other.entries.iter().zip(other.messages()) {
                self.rank = entry.rank;
                self.add(message.topic, &[message.channel], message.text);
            }
            self.effects.merge(other.effects);
        }
    }

    pub fn sort(&mut self) {
        self.entries.sort_by_key(|entry| entry.rank);
        self.effects.sort();
    }

    pub fn messages(&self) -> impl ExactSizeIterator<Item = Message<'_>> {
        self.entries.iter().map(|Entry { topic, channel, text_end, .. }| Message {
            topic: *topic,
            channel: &self.bytes[channel.clone()],
            text: &self.bytes[channel.end..*text_end],
        })
    }
}

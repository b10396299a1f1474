//! Some consecutive entries of a stream, each an item of a run.
//!
//! ```text
//! usual:   ms  seq  value value ...
//! marked:  ms  seq  count  name value name value ...
//! ```
//!
//! IDs are relative to that of the node's first entry. Entries with the same field names as the first omit them.

use super::StreamId;
use crate::shared::SharedBytes;
use crate::types::packed;
use crate::types::sequence::End;
use crate::types::sequence::buffer::Buffer;
use crate::types::sequence::chunks::{Budget, Part};
use crate::types::sequence::run::{Cursor, Item, RunMut};

/// A field's name and value.
pub type Field<'a> = (&'a [u8], &'a [u8]);

#[derive(Clone)]
pub(super) struct Node {
    pub buffer: Buffer,
    /// Their count, then each.
    names: SharedBytes,
    /// Deleting entries changes none of these three.
    pub base: StreamId,
    pub last: StreamId,
    pub appended: usize,
}

impl Node {
    /// An empty node, made for the entry that will be its first.
    pub fn new<'a>(base: StreamId, fields: impl Iterator<Item = Field<'a>> + Clone) -> Self {
        let count = fields.clone().count() as u64;
        let size = packed::number_size(count) + fields.clone().map(|(name, _)| packed::size(name)).sum::<usize>();
        let mut names = vec![0; size].into_boxed_slice();
        fields.fold(packed::write_number(&mut names, count), |out, (name, _)| packed::write(out, name));
        Self { buffer: Buffer::default(), names: names.into(), base, last: base, appended: 0 }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.buffer.size() + self.names.len()
    }

    #[inline]
    pub fn append<'a>(&mut self, id: StreamId, fields: impl Iterator<Item = Field<'a>> + Clone) {
        let ms = id.ms - self.base.ms;
        let seq = if ms == 0 { id.seq - self.base.seq } else { id.seq };
        let marked = !self.has_names(fields.clone());
        let count = marked.then(|| fields.clone().count() as u64);
        let numbers = [ms, seq].into_iter().chain(count);
        let field_size = |(name, value)| packed::size(value) + if marked { packed::size(name) } else { 0 };
        let size = numbers.clone().map(packed::number_size).chain(fields.clone().map(field_size)).sum();
        let out = self.buffer.reserve(self.buffer.run().edge(End::Back), marked, size);
        fields.fold(numbers.fold(out, packed::write_number), |out, (name, value)| {
            packed::write(if marked { packed::write(out, name) } else { out }, value)
        });
        self.last = id;
        self.appended += 1;
    }

    #[inline]
    fn has_names<'a>(&self, mut fields: impl Iterator<Item = Field<'a>>) -> bool {
        let mut names = packed::read_number(&self.names).1;
        fields.all(|(name, _)| !names.is_empty() && take(&mut names) == name) && names.is_empty()
    }

    #[inline(always)]
    fn decode<'a>(&'a self, item: Item<'a>) -> StreamEntry<'a> {
        let (ms, rest) = packed::read_number(item.bytes);
        let (seq, body) = packed::read_number(rest);
        let id = StreamId { ms: self.base.ms + ms, seq: if ms == 0 { self.base.seq + seq } else { seq } };
        StreamEntry { id, names: (!item.marked).then_some(&*self.names), body }
    }

    #[inline(always)]
    pub fn step(&self, cursor: &mut Cursor, toward: End) -> Option<StreamEntry<'_>> {
        self.buffer.run().step(cursor, toward).map(|item| self.decode(item))
    }

    /// The joint before the first entry whose ID is at least `id`, and the number of entries before that.
    #[inline]
    pub fn seek(&self, id: StreamId) -> (Cursor, usize) {
        let distance = |other: StreamId| u128::from(id).abs_diff(other.into());
        if distance(self.base) <= distance(self.last) {
            self.skip(End::Back, |found| found < id)
        } else {
            let (cursor, skipped) = self.skip(End::Front, |found| found >= id);
            (cursor, self.buffer.count() - skipped)
        }
    }

    #[inline(always)]
    fn skip(&self, toward: End, passes: impl Fn(StreamId) -> bool) -> (Cursor, usize) {
        let run = self.buffer.run();
        let (mut cursor, mut skipped) = (run.edge(toward.opposite()), 0);
        let mut ahead = cursor;
        while run.step(&mut ahead, toward).is_some_and(|item| passes(self.decode(item).id)) {
            (cursor, skipped) = (ahead, skipped + 1);
        }
        (cursor, skipped)
    }

    pub fn remove(&mut self, id: StreamId) -> bool {
        let before = self.seek(id).0;
        let mut after = before;
        let found = self.step(&mut after, End::Back).is_some_and(|entry| entry.id == id);
        if found {
            self.buffer.remove(before, after, 1);
        }
        found
    }
}

impl Part for Node {
    const IS_FLAT: bool = true;

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.buffer.heap_bytes() + self.names.heap_bytes()
    }

    fn duplicate(&self) -> Self {
        Self { buffer: Buffer::new(self.buffer.run()), names: self.names.duplicate(), ..*self }
    }

    fn defragment(&mut self, budget: &mut Budget) -> bool {
        self.names = self.names.duplicate();
        budget.spend(self.names.len() + self.buffer.defragment());
        true
    }
}

#[inline]
fn take<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let item;
    (item, *bytes) = packed::read(bytes);
    item
}

#[derive(Clone, Copy)]
pub struct StreamEntry<'a> {
    pub id: StreamId,
    /// The node's names, unless the entry has its own.
    names: Option<&'a [u8]>,
    body: &'a [u8],
}

impl<'a> StreamEntry<'a> {
    #[inline]
    pub fn fields(self) -> impl ExactSizeIterator<Item = Field<'a>> + Clone {
        let (count, rest) = packed::read_number(self.names.unwrap_or(self.body));
        let (mut names, mut body) = if self.names.is_some() { (Some(rest), self.body) } else { (None, rest) };
        (0..count as usize).map(move |_| (take(names.as_mut().unwrap_or(&mut body)), take(&mut body)))
    }
}

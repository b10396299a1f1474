//! Lists. A small one is packed as a two-byte count and a run. A large one is a sequence of such runs.

mod element;
mod large;

use std::ops::Range;

pub use self::element::Element;
use self::large::{Large, Node};
use super::Type;
pub use super::sequence::End;
use super::sequence::chunks::{Chunks, Position};
use super::sequence::run::{self, Appender, Cursor, Item, Run, RunMut};
use crate::value::is_best_filled;
use crate::{Kind, MAX_PACKED, Object, Payload, Slot, Value};

const COUNT_LEN: usize = 2;

/// How large a packed list, or a node of a large one, may be.
#[derive(Clone, Copy)]
pub struct Limits {
    bytes: usize,
    count: usize,
}

impl Limits {
    /// Reads `list-max-listpack-size`: a number of elements, or -1 to -5 for 4 to 64 kB.
    #[inline]
    pub fn new(setting: i64) -> Self {
        match usize::try_from(setting) {
            Ok(count) => Self { bytes: 8 << 10, count: count.max(1) },
            Err(_) => Self { bytes: 2048 << setting.unsigned_abs().min(5), count: usize::MAX },
        }
    }

    #[inline]
    fn packed(self) -> Self {
        Self { bytes: self.bytes.min(MAX_PACKED - COUNT_LEN - 1), ..self }
    }

    /// Lists are packed again, and nodes merged, only well below the limit, so that they do not flip back and forth.
    #[inline]
    fn halved(self) -> Self {
        Self { bytes: self.bytes / 2, count: self.count / 2 }
    }

    #[inline]
    fn allow(self, count: usize, bytes: usize) -> bool {
        count <= self.count && bytes <= self.bytes
    }

    #[inline]
    fn have_room(self, run: Run, item: Item) -> bool {
        self.allow(run.count + 1, run.bytes.len() + run::size(item.bytes.len()))
    }

    /// The same for a node at an end. Long elements may fill a smaller allocation better than the largest.
    #[inline]
    fn let_grow(self, run: Run, item: Item) -> bool {
        const LONG: usize = 128;
        let is_full = || is_best_filled(run.bytes.len(), run::size(item.bytes.len()), self.bytes, size_of::<Node>());
        self.have_room(run, item) && (item.bytes.len() < LONG || !is_full())
    }
}

pub struct List;

impl Type for List {
    const KIND: Kind = Kind::List;
    type Ref<'a> = ListRef<'a>;

    #[inline]
    fn view(value: Value<'_>) -> ListRef<'_> {
        ListRef(match value {
            Value::Packed(bytes) => Form::Packed(unpack(bytes)),
            Value::Object(_) => Form::Large(value.object().expect("a list's object")),
        })
    }
}

#[inline]
fn unpack(bytes: &[u8]) -> Run<'_> {
    let run = |(count, bytes): (&[u8; COUNT_LEN], _)| Run { bytes, count: u16::from_le_bytes(*count).into() };
    bytes.split_first_chunk().map(run).unwrap_or_default()
}

fn pack(run: Run) -> Payload<'static> {
    Payload::Packed([&(run.count as u16).to_le_bytes(), run.bytes].concat().into())
}

#[derive(Clone, Copy)]
pub struct ListRef<'a>(Form<'a>);

#[derive(Clone, Copy)]
enum Form<'a> {
    Packed(Run<'a>),
    Large(&'a Large),
}

impl<'a> ListRef<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Packed(run) => run.count,
            Form::Large(large) => large.len(),
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<Element<'a>> {
        self.iter_from(index.min(self.len()), End::Back).next()
    }

    #[inline]
    pub fn iter(self) -> Iter<'a> {
        self.iter_toward(End::Back)
    }

    /// All the elements, from the other end.
    #[inline]
    pub fn iter_toward(self, toward: End) -> Iter<'a> {
        self.iter_from(if toward == End::Back { 0 } else { self.len() }, toward)
    }

    /// Starts at the gap that has `index` elements before it, which must exist.
    #[inline]
    pub fn iter_from(self, index: usize, toward: End) -> Iter<'a> {
        let remaining = if toward == End::Back { self.len() - index } else { index };
        let (run, index, node) = match self.0 {
            Form::Large(large) if remaining > 0 => {
                let (at, index) = large.locate(index);
                (large.nodes()[at].run(), index, Some((large.nodes(), at)))
            }
            Form::Large(_) => (Run::default(), 0, None),
            Form::Packed(run) => (run, index, None),
        };
        Iter { run, cursor: run.seek(index), node, toward, remaining }
    }
}

#[derive(Clone)]
pub struct Iter<'a> {
    run: Run<'a>,
    cursor: Cursor,
    node: Option<(&'a Chunks<Node>, Position)>,
    toward: End,
    remaining: usize,
}

impl Iter<'_> {
    /// Goes on past the next copy of `element`, if that is among the next `most`. Returns how many others came first.
    pub fn find_copy(&mut self, element: Element, most: usize) -> Option<usize> {
        let start = self.remaining;
        element.encode(|item| {
            while start - self.remaining < most {
                self.remaining -= self.run.approach(&mut self.cursor, self.toward, item);
                let passed = start - self.remaining;
                if self.run.step(&mut self.cursor, self.toward).is_some() {
                    self.remaining -= 1;
                    return (passed < most).then_some(passed);
                }
                self.enter_next_node()?;
            }
            None
        })
    }

    #[inline]
    fn enter_next_node(&mut self) -> Option<()> {
        let (nodes, at) = self.node.as_mut()?;
        *at = nodes.neighbour(*at, self.toward)?;
        self.run = nodes[*at].run();
        self.cursor = self.run.edge(self.toward.opposite());
        Some(())
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Element<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Element<'a>> {
        loop {
            if let Some(item) = self.run.step(&mut self.cursor, self.toward) {
                self.remaining -= 1;
                return Some(Element::decode(item));
            }
            self.enter_next_node()?;
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Iter<'_> {}

/// A list that is packed into its entry.
struct Packed<'s, 'a>(&'s mut Slot<'a>);

impl RunMut for Packed<'_, '_> {
    #[inline]
    fn run(&self) -> Run<'_> {
        unpack(self.0.value().packed().expect("a packed list"))
    }

    #[inline]
    fn splice(&mut self, range: Range<usize>, len: usize, count: usize) -> &mut [u8] {
        if count == 0 {
            return self.0.splice(0..COUNT_LEN + range.end, 0);
        }
        let count = (count as u16).to_le_bytes();
        if let Some(header) = self.0.packed_mut().first_chunk_mut() {
            *header = count;
            return self.0.splice(COUNT_LEN + range.start..COUNT_LEN + range.end, len);
        }
        let (header, gap) = self.0.splice(0..0, COUNT_LEN + len).split_at_mut(COUNT_LEN);
        header.copy_from_slice(&count);
        gap
    }
}

impl List {
    #[inline]
    pub fn push(slot: &mut Slot, end: End, element: &[u8], limits: Limits) {
        Element::new(element).encode(|item| match Self::packed_with_room(slot, item, limits) {
            Some(run) => {
                let cursor = run.edge(end);
                Packed(slot).insert(cursor, item);
            }
            None => Self::enlarged(slot).push(end, item, limits),
        });
    }

    /// Inserts an element so that `index` others are before it.
    pub fn insert(slot: &mut Slot, index: usize, element: &[u8], limits: Limits) {
        Element::new(element).encode(|item| match Self::packed_with_room(slot, item, limits) {
            Some(run) => {
                let cursor = run.seek(index);
                Packed(slot).insert(cursor, item);
            }
            None => Self::enlarged(slot).insert(index, item, limits),
        });
    }

    /// Replaces the element at `index`, which must exist.
    pub fn set(slot: &mut Slot, index: usize, element: &[u8], limits: Limits) {
        Element::new(element).encode(|item| {
            if slot.value().packed().is_none() || !replace(&mut Packed(slot), index, item, limits.packed()) {
                Self::enlarged(slot).set(index, item, limits);
                Self::pack_if_small(slot, limits);
            }
        });
    }

    /// Removes `count` elements at `end`. There must be that many.
    #[inline]
    pub fn remove_end(slot: &mut Slot, end: End, count: usize, limits: Limits) {
        if let Some(large) = slot.object_mut::<Large>() {
            large.remove_end(end, count);
            if large.nodes().len() == 1 {
                Self::pack_if_small(slot, limits);
            }
        } else if count > 0 {
            Packed(slot).remove_end(end, count);
        }
    }

    /// Removes the first `most` copies of `element` that are met going `toward` an end. Returns how many there were.
    pub fn remove_copies(slot: &mut Slot, element: &[u8], toward: End, most: usize, limits: Limits) -> usize {
        let removed = Element::new(element).encode(|item| {
            slot.expect_to_change(|list| list.object::<Large>().map_or(0, |it| it.bytes_around_copies(item, most)));
            match slot.object_mut::<Large>() {
                Some(large) => large.remove_copies(item, toward, most, limits),
                None => Packed(slot).remove_copies(item, toward, most),
            }
        });
        Self::pack_if_small(slot, limits);
        removed
    }

    #[inline]
    fn packed_with_room<'s>(slot: &'s Slot, item: Item, limits: Limits) -> Option<Run<'s>> {
        slot.value().packed().map(unpack).filter(|&run| limits.packed().have_room(run, item))
    }

    #[inline]
    fn enlarged<'s>(slot: &'s mut Slot) -> &'s mut Large {
        if let Value::Packed(bytes) = slot.value() {
            let large = Large::new(unpack(bytes));
            slot.set_object(large);
        }
        slot.object_mut().expect("a list's object")
    }

    fn pack_if_small(slot: &mut Slot, limits: Limits) {
        if let Some(run) = slot.value().object::<Large>().and_then(|large| large.only_run(limits.packed().halved())) {
            let payload = pack(run);
            slot.set_payload(payload);
        }
    }
}

/// Returns false, having changed nothing, if the run would grow past `limits`.
fn replace(target: &mut impl RunMut, index: usize, item: Item, limits: Limits) -> bool {
    let run = target.run();
    let before = run.seek(index);
    let mut after = before;
    let old = run.step(&mut after, End::Back).expect("the element exists");
    let fits = limits.allow(run.count, run.bytes.len() - run::size(old.bytes.len()) + run::size(item.bytes.len()));
    if fits {
        let cursor = target.remove(before, after, 1);
        target.insert(cursor, item);
    }
    fits
}

/// Makes a list that has no key yet.
pub struct Builder {
    list: Large,
    /// The elements that are not in a node of `list` yet.
    open: Appender,
    limits: Limits,
}

impl Builder {
    pub fn new(limits: Limits) -> Self {
        Self { list: Large::default(), open: Appender::default(), limits }
    }

    #[inline]
    pub fn push(&mut self, element: &[u8]) {
        Element::new(element).encode(|item| {
            if !self.limits.have_room(self.open.run(), item) {
                self.close_node();
            }
            if item.bytes.len() > self.limits.bytes {
                self.list.push(End::Back, item, self.limits)
            } else {
                self.open.push(item)
            }
        });
    }

    /// Takes some elements, perhaps none, from the start of `source`, where each follows a byte of at most `longest`
    /// with its length. Returns the elements, which are at most `most`, and the bytes that they took.
    pub fn push_prefixed(&mut self, source: &[u8], longest: u8, most: usize) -> (usize, usize) {
        const AT_ONCE: usize = 2 << 10;
        let (run, is_text) = (self.open.run(), |text: &[u8]| matches!(Element::new(text), Element::Bytes(_)));
        let room = self.limits.bytes.saturating_sub(run.bytes.len() + 1).min(AT_ONCE).min(source.len());
        let most = most.min(self.limits.count.saturating_sub(run.count));
        self.open.push_prefixed(&source[..room], longest, most, is_text)
    }

    /// Like [`Self::push`], but a long element is not copied.
    pub fn adopt(&mut self, element: Vec<u8>) {
        if element.len() <= self.limits.bytes {
            return self.push(&element);
        }
        self.close_node();
        self.list.adopt(element);
    }

    fn close_node(&mut self) {
        self.list.append(self.open.run());
        self.open.clear();
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.list.heap_bytes() + self.open.run().bytes.len()
    }

    /// `None` if nothing was pushed.
    pub fn finish(mut self) -> Option<Payload<'static>> {
        let run = self.open.run();
        if self.list.len() == 0 && self.limits.packed().allow(run.count, run.bytes.len()) {
            return (run.count > 0).then(|| pack(run));
        }
        self.close_node();
        Some(Payload::Object(Box::new(self.list)))
    }
}

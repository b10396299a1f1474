//! Byte strings laid end to end, readable from either end at a cost of one byte each.
//!
//! Each item has a tag byte that gives its length. Between two items stands a *joint*, the XOR of their tags, so a
//! reader who knows the tag on one side learns the other. Beyond the ends the tag is zero.
//!
//! ```text
//! a  item A  a^b  item B  b^c  item C  c
//! ```
//!
//! A length too large for the tag is completed by bytes on both sides of the item. An empty run has no bytes.

use std::ops::Range;

use super::End;
use crate::entries::are_equal;

/// A bit of the tag whose meaning is up to the caller.
const MARK: u8 = 0x80;
/// From here on a tag holds the high bits of a length, and the low byte flanks the item.
const MEDIUM: u8 = 95;
/// The whole length flanks the item.
const LONG: u8 = 127;
const LONG_FLANK: usize = size_of::<usize>();
/// So many short items of one length are passed in one step.
const LEAP: usize = 8;

#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub marked: bool,
    pub bytes: &'a [u8],
}

impl PartialEq for Item<'_> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.marked == other.marked && are_equal(self.bytes, other.bytes)
    }
}

/// The tag for `len` bytes, and the width of each flank.
#[inline]
fn classify(len: usize) -> (u8, usize) {
    if len < MEDIUM.into() {
        (len as u8, 0)
    } else if len >> 8 < (LONG - MEDIUM).into() {
        (MEDIUM + (len >> 8) as u8, 1)
    } else {
        (LONG, LONG_FLANK)
    }
}

#[inline]
fn tag_and_flank(marked: bool, len: usize) -> (u8, usize) {
    let (class, flank) = classify(len);
    (if marked { class | MARK } else { class }, flank)
}

/// How much an item of `len` bytes adds to a run that is not empty.
#[inline]
pub fn size(len: usize) -> usize {
    1 + len + 2 * classify(len).1
}

/// Where the bytes of a run's first item begin.
pub fn first_offset(len: usize) -> usize {
    1 + classify(len).1
}

/// A joint, with the tags of the items on its two sides.
#[derive(Clone, Copy)]
pub struct Cursor {
    at: usize,
    left: u8,
    right: u8,
}

#[derive(Clone, Copy, Default)]
pub struct Run<'a> {
    pub bytes: &'a [u8],
    pub count: usize,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn edge(self, end: End) -> Cursor {
        match (end, self.bytes) {
            (_, []) => Cursor { at: 0, left: 0, right: 0 },
            (End::Front, [first, ..]) => Cursor { at: 0, left: 0, right: *first },
            (End::Back, [rest @ .., last]) => Cursor { at: rest.len(), left: *last, right: 0 },
        }
    }

    /// The joint that has `index` items before it.
    #[inline]
    pub fn seek(self, index: usize) -> Cursor {
        if index <= self.count / 2 {
            self.inside(End::Front, index)
        } else {
            self.inside(End::Back, self.count - index)
        }
    }

    /// The joint that is `steps` items in from `end`.
    #[inline(always)]
    fn inside(self, end: End, mut steps: usize) -> Cursor {
        let (mut cursor, toward) = (self.edge(end), end.opposite());
        while steps > 0 {
            let some = steps.min(LEAP);
            match (some == LEAP).then(|| self.leap(cursor, toward)).flatten() {
                Some((beyond, _)) => cursor = beyond,
                None => (0..some).for_each(|_| _ = self.step(&mut cursor, toward)),
            }
            steps -= some;
        }
        cursor
    }

    /// The joint beyond the next [`LEAP`] items, and those, if they have the same short tag as the one after them.
    ///
    /// Each step has to wait for the joint before it. Here the places of all are known at once.
    #[inline(always)]
    fn leap(self, cursor: Cursor, toward: End) -> Option<(Cursor, impl Iterator<Item = Item<'a>>)> {
        let tag = if toward == End::Back { cursor.right } else { cursor.left };
        let stride = usize::from(Some(tag & !MARK).filter(|&len| len < MEDIUM)?) + 1;
        let first = if toward == End::Back { cursor.at } else { cursor.at.checked_sub(LEAP * stride)? };
        let span = self.bytes.get(first..=first + LEAP * stride)?;
        let (passed, at) = if toward == End::Back { (&span[stride..], first + LEAP * stride) } else { (span, first) };
        let item = move |index| Item { marked: tag & MARK != 0, bytes: &span[index * stride + 1..][..stride - 1] };
        ((0..LEAP).fold(0, |joints, index| joints | passed[index * stride]) == 0)
            .then(|| (Cursor { at, left: tag, right: tag }, (0..LEAP).map(item)))
    }

    /// Moves `cursor` up to the next copy of `item`, or else to the end. Returns the number of items passed.
    pub fn approach(self, cursor: &mut Cursor, toward: End, item: Item) -> usize {
        match toward {
            End::Back => self.pass_others(cursor, End::Back, item),
            End::Front => self.pass_others(cursor, End::Front, item),
        }
    }

    #[inline(always)]
    fn pass_others(self, cursor: &mut Cursor, toward: End, item: Item) -> usize {
        let mut passed = 0;
        loop {
            while let Some((beyond, mut items)) = self.leap(*cursor, toward)
                && items.all(|other| other != item)
            {
                (*cursor, passed) = (beyond, passed + LEAP);
            }
            for _ in 0..LEAP {
                let mut beyond = *cursor;
                if self.step(&mut beyond, toward).is_none_or(|other| other == item) {
                    return passed;
                }
                (*cursor, passed) = (beyond, passed + 1);
            }
        }
    }

    pub fn contains(self, item: Item) -> bool {
        self.approach(&mut self.edge(End::Front), End::Back, item) < self.count
    }

    /// Moves `cursor` over one item and returns it.
    #[inline(always)]
    pub fn step(self, cursor: &mut Cursor, toward: End) -> Option<Item<'a>> {
        let Cursor { at, left, right } = *cursor;
        let (tag, body) = match toward {
            End::Back if at + 1 < self.bytes.len() => {
                let (len, flank) = self.measure(right, |_| at + 1);
                let joint = at + 1 + len + 2 * flank;
                *cursor = Cursor { at: joint, left: right, right: self.bytes[joint] ^ right };
                (right, at + 1 + flank..joint - flank)
            }
            End::Front if at > 0 => {
                let (len, flank) = self.measure(left, |flank| at - flank);
                let joint = at - 1 - len - 2 * flank;
                *cursor = Cursor { at: joint, left: self.bytes[joint] ^ left, right: left };
                (left, joint + 1 + flank..at - flank)
            }
            _ => return None,
        };
        Some(Item { marked: tag & MARK != 0, bytes: &self.bytes[body] })
    }

    /// An item's length and the width of its flanks. `flank_at` says where a flank of a given width starts.
    #[inline(always)]
    fn measure(self, tag: u8, flank_at: impl Fn(usize) -> usize) -> (usize, usize) {
        match tag & !MARK {
            short @ ..MEDIUM => (short.into(), 0),
            LONG => {
                let flank = self.bytes[flank_at(LONG_FLANK)..].first_chunk().expect("a long item has flanks");
                (usize::from_le_bytes(*flank), LONG_FLANK)
            }
            medium => (usize::from(medium - MEDIUM) << 8 | usize::from(self.bytes[flank_at(1)]), 1),
        }
    }

    pub fn items(self, toward: End) -> impl Iterator<Item = Item<'a>> {
        let mut cursor = self.edge(toward.opposite());
        std::iter::from_fn(move || self.step(&mut cursor, toward))
    }
}

/// A run that can be changed, wherever its bytes are kept.
pub trait RunMut {
    fn run(&self) -> Run<'_>;

    /// Replaces `range` with `len` bytes, to be filled, after which the run has `count` items.
    fn splice(&mut self, range: Range<usize>, len: usize, count: usize) -> &mut [u8];

    /// Makes an item of `len` bytes at `cursor` and returns them to be filled.
    #[inline]
    fn reserve(&mut self, cursor: Cursor, marked: bool, len: usize) -> &mut [u8] {
        let count = self.run().count;
        let (tag, flank) = tag_and_flank(marked, len);
        let old_joint = cursor.at..cursor.at + usize::from(count > 0);
        let gap = self.splice(old_joint, len + 2 * flank + 2, count + 1);
        let [first, flanked @ .., last] = gap else { unreachable!("the gap has room for two joints") };
        (*first, *last) = (cursor.left ^ tag, tag ^ cursor.right);
        if flank > 0 {
            flanked[..flank].copy_from_slice(&len.to_le_bytes()[..flank]);
            flanked.copy_within(..flank, flank + len);
        }
        &mut flanked[flank..flank + len]
    }

    #[inline]
    fn insert(&mut self, cursor: Cursor, item: Item) {
        self.reserve(cursor, item.marked, item.bytes.len()).copy_from_slice(item.bytes);
    }

    /// Removes the `count` items between two joints, given in either order. Returns the joint that is left.
    #[inline]
    fn remove(&mut self, one: Cursor, other: Cursor, count: usize) -> Cursor {
        let (from, to) = if one.at <= other.at { (one, other) } else { (other, one) };
        let remaining = self.run().count - count;
        self.splice(from.at..to.at + 1, usize::from(remaining > 0), remaining).fill(from.left ^ to.right);
        Cursor { right: to.right, ..from }
    }

    /// Removes `count` items, at least one, at `end`.
    #[inline]
    fn remove_end(&mut self, end: End, count: usize) {
        let run = self.run();
        let inner = run.seek(if end == End::Front { count } else { run.count - count });
        self.remove(run.edge(end), inner, count);
    }

    /// Removes the first `most` copies of `item` that are met going `toward` an end. Returns how many there were.
    fn remove_copies(&mut self, item: Item, toward: End, most: usize) -> usize {
        let mut cursor = self.run().edge(toward.opposite());
        for removed in 0..most {
            let run = self.run();
            run.approach(&mut cursor, toward, item);
            let before = cursor;
            if run.step(&mut cursor, toward).is_none() {
                return removed;
            }
            cursor = self.remove(before, cursor, 1);
        }
        most
    }

    /// Moves the items from `index` on, of which there must be some, to an empty run.
    fn move_tail(&mut self, index: usize, target: &mut impl RunMut) {
        let run = self.run();
        let (cursor, count) = (run.seek(index), run.count - index);
        let tail = target.splice(0..0, run.bytes.len() - cursor.at, count);
        tail.copy_from_slice(&run.bytes[cursor.at..]);
        tail[0] = cursor.right;
        self.remove(cursor, run.edge(End::Back), count);
    }
}

/// A run that only grows at its back, which is far quicker than a general change.
#[derive(Default)]
pub struct Appender {
    bytes: Vec<u8>,
    count: usize,
}

impl Appender {
    #[inline]
    pub fn run(&self) -> Run<'_> {
        Run { bytes: &self.bytes, count: self.count }
    }

    #[inline]
    pub fn push(&mut self, Item { marked, bytes }: Item) {
        let (tag, flank) = tag_and_flank(marked, bytes.len());
        match self.bytes.last_mut() {
            Some(joint) => *joint ^= tag,
            None => self.bytes.push(tag),
        }
        if flank == 0 {
            self.bytes.extend_from_slice(bytes);
        } else {
            let flank = &bytes.len().to_le_bytes()[..flank];
            [flank, bytes, flank].into_iter().for_each(|part| self.bytes.extend_from_slice(part));
        }
        self.bytes.push(tag);
        self.count += 1;
    }

    /// Adds items that each follow a byte of at most `longest` with their length, up to `most` and while they are wanted.
    /// Such bytes lie as a run's do, so only the joints need writing. Returns the items and the bytes taken.
    #[inline]
    pub fn push_prefixed(
        &mut self,
        source: &[u8],
        longest: u8,
        most: usize,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> (usize, usize) {
        let (mut last_tag, start) = (self.bytes.pop().unwrap_or(0), self.bytes.len());
        self.bytes.extend_from_slice(source);
        let (copy, mut count, mut at) = (&mut self.bytes[start..], 0, 0);
        while count < most
            && let Some(&tag) = source.get(at).filter(|&&len| len <= longest && len < MEDIUM)
            && source.get(at + 1..at + 1 + usize::from(tag)).is_some_and(&is_wanted)
        {
            copy[at] = last_tag ^ tag;
            (last_tag, count, at) = (tag, count + 1, at + 1 + usize::from(tag));
        }
        self.count += count;
        self.bytes.truncate(start + at);
        self.bytes.extend((self.count > 0).then_some(last_tag));
        (count, at)
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.count = 0;
    }
}

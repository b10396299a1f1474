//! Several middling strings in one allocation, which spares each the allocator's rounding of up to a quarter.
//!
//! ```text
//! strings   spare room   ends:2 each, the first last   vacant bytes:2   count:1
//! ```
//!
//! A string keeps its position for life. Removing one only marks its end, until the rest would fit a smaller allocation.

use std::ops::Range;

use crate::allocation_size;
use crate::shared::SharedBytes;
use crate::value::is_best_filled;

pub const LONGEST_SHELVED: usize = 1 << 10;
const LARGEST: usize = 8 << 10;
/// The ends of vacant positions stay, so there are never many.
const MOST_STRINGS: usize = 32;
const END: usize = 2;
const TRAILER: usize = 3;
const VACANT: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct Shelf<'a>(pub &'a [u8]);

impl<'a> Shelf<'a> {
    #[inline]
    fn count(self) -> usize {
        self.0.last().map_or(0, |&count| count.into())
    }

    /// The numbers are counted from the back: first the vacant bytes, then the ends.
    #[inline]
    fn number(self, index: usize) -> usize {
        let at = self.0.len() - TRAILER - END * index;
        u16::from_le_bytes([self.0[at], self.0[at + 1]]).into()
    }

    #[inline]
    fn start(self, position: usize) -> usize {
        if position == 0 { 0 } else { self.number(position) & !VACANT }
    }

    #[inline]
    fn span(self, position: usize) -> Range<usize> {
        self.start(position)..self.start(position + 1)
    }

    fn is_vacant(self, position: usize) -> bool {
        self.number(position + 1) & VACANT != 0
    }

    #[inline]
    pub fn get(self, position: usize) -> &'a [u8] {
        &self.0[self.span(position)]
    }

    /// With the vacant bytes.
    fn size(self) -> usize {
        self.start(self.count()) + END * self.count() + TRAILER
    }

    pub fn has_room_for(self, len: usize) -> bool {
        let limit = LARGEST.min(self.size() + (MOST_STRINGS - self.count()) * (len + END));
        !is_best_filled(self.size(), len + END, limit, size_of::<SharedBytes>() + TRAILER)
    }

    /// Whether a string of this length can take a vacant position as it lies.
    pub fn has_gap(self, position: usize, len: usize) -> bool {
        self.is_vacant(position) && self.span(position).len() == len
    }

    /// A copy without the vacant bytes, and with room for `more`.
    fn compacted(self, more: usize) -> SharedBytes {
        let vacant = if self.0.is_empty() { 0 } else { self.number(0) };
        let (mut copy, mut end) = (vec![0; allocation_size(self.size() - vacant + more)].into_boxed_slice(), 0);
        for position in 0..self.count() {
            let string = if self.is_vacant(position) { &[] } else { self.get(position) };
            copy[end..end + string.len()].copy_from_slice(string);
            end += string.len();
            set_number(&mut copy, position + 1, end | self.number(position + 1) & VACANT);
        }
        copy[copy.len() - 1] = self.count() as u8;
        copy.into()
    }
}

fn set_number(shelf: &mut [u8], index: usize, number: usize) {
    let at = shelf.len() - TRAILER - END * index;
    shelf[at..at + END].copy_from_slice(&(number as u16).to_le_bytes());
}

/// Returns the string's position. No bytes are an empty shelf.
pub fn push(bytes: &mut SharedBytes, string: &[u8]) -> usize {
    if Shelf(bytes).size() + string.len() + END > bytes.len() {
        *bytes = Shelf(bytes).compacted(string.len() + END);
    }
    let (position, shelf) = (Shelf(bytes).count(), bytes.make_mut());
    let start = Shelf(shelf).start(position);
    shelf[start..start + string.len()].copy_from_slice(string);
    set_number(shelf, position + 1, start + string.len());
    shelf[shelf.len() - 1] += 1;
    position
}

/// The shelf must [have a gap](Shelf::has_gap) there.
pub fn refill(bytes: &mut SharedBytes, position: usize, string: &[u8]) {
    let (span, vacant, shelf) = (Shelf(bytes).span(position), Shelf(bytes).number(0), bytes.make_mut());
    set_number(shelf, 0, vacant - span.len());
    set_number(shelf, position + 1, span.end);
    shelf[span].copy_from_slice(string);
}

/// Returns true if that was the last string. The shelf is then left as it was, to be dropped.
pub fn remove(bytes: &mut SharedBytes, position: usize) -> bool {
    let shelf = Shelf(bytes);
    let span = shelf.span(position);
    let (vacant, size) = (shelf.number(0) + span.len(), shelf.size());
    if vacant == shelf.start(shelf.count()) {
        return true;
    }
    set_number(bytes.make_mut(), 0, vacant);
    set_number(bytes.make_mut(), position + 1, span.end | VACANT);
    // The latest gap does not count, since a string that is being replaced is about to fill it.
    if allocation_size(size - vacant + span.len()) < bytes.len() {
        *bytes = Shelf(bytes).compacted(0);
    }
    false
}

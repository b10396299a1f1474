//! A packed set of integers: a byte that gives their width, then the integers in ascending order.

use super::map::Holder;
use crate::MAX_PACKED;

/// Set in the first byte, where no block has it.
const MARK: u8 = 0x80;

fn width_of(integer: i64) -> usize {
    match integer {
        _ if i16::try_from(integer).is_ok() => 2,
        _ if i32::try_from(integer).is_ok() => 4,
        _ => 8,
    }
}

#[derive(Clone, Copy)]
pub(super) enum IntSet<'a> {
    Short(&'a [[u8; 2]]),
    Medium(&'a [[u8; 4]]),
    Long(&'a [[u8; 8]]),
}

impl<'a> IntSet<'a> {
    /// `None` if the bytes are a block instead. An empty set counts as one of integers.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let Some((first, integers)) = bytes.split_first() else { return Some(Self::Short(&[])) };
        match first ^ MARK {
            2 => Some(Self::Short(integers.as_chunks().0)),
            4 => Some(Self::Medium(integers.as_chunks().0)),
            8 => Some(Self::Long(integers.as_chunks().0)),
            _ => None,
        }
    }

    #[inline]
    fn len_and_width(self) -> (usize, usize) {
        match self {
            Self::Short(integers) => (integers.len(), 2),
            Self::Medium(integers) => (integers.len(), 4),
            Self::Long(integers) => (integers.len(), 8),
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len_and_width().0
    }

    #[inline]
    pub fn at(self, index: usize) -> i64 {
        match self {
            Self::Short(integers) => i16::from_le_bytes(integers[index]).into(),
            Self::Medium(integers) => i32::from_le_bytes(integers[index]).into(),
            Self::Long(integers) => i64::from_le_bytes(integers[index]),
        }
    }

    /// The integer's index, or else where it belongs.
    #[inline]
    pub fn search(self, integer: i64) -> Result<usize, usize> {
        match self {
            Self::Short(all) => all.binary_search_by_key(&integer, |&bytes| i16::from_le_bytes(bytes).into()),
            Self::Medium(all) => all.binary_search_by_key(&integer, |&bytes| i32::from_le_bytes(bytes).into()),
            Self::Long(all) => all.binary_search_by_key(&integer, |&bytes| i64::from_le_bytes(bytes)),
        }
    }

    pub fn has_room_for(self, integer: i64) -> bool {
        let (len, width) = self.len_and_width();
        (len + 1) * width.max(width_of(integer)) < MAX_PACKED
    }
}

fn view(holder: &impl Holder) -> IntSet<'_> {
    IntSet::new(holder.bytes()).expect("the value is a set of integers")
}

pub(super) fn insert(holder: &mut impl Holder, index: usize, integer: i64) {
    let set = view(holder);
    let (len, old_width) = set.len_and_width();
    let width = old_width.max(width_of(integer));
    let widened: Vec<i64> = if width > old_width { (0..len).map(|index| set.at(index)).collect() } else { Vec::new() };
    let (first, integers) = holder.set_size(1 + (len + 1) * width).split_first_mut().expect("it is not empty");
    *first = MARK | width as u8;
    write_all(integers, width, widened);
    integers.copy_within(index * width..len * width, (index + 1) * width);
    integers[index * width..][..width].copy_from_slice(&integer.to_le_bytes()[..width]);
}

pub(super) fn remove(holder: &mut impl Holder, index: usize) {
    let (len, width) = view(holder).len_and_width();
    holder.bytes_mut()[1..].copy_within((index + 1) * width.., index * width);
    holder.set_size(if len == 1 { 0 } else { 1 + (len - 1) * width });
}

/// `None` if there are none, too many to pack, or equal ones.
pub(super) fn pack(mut integers: Vec<i64>) -> Option<Vec<u8>> {
    let width = integers.iter().map(|&integer| width_of(integer)).max()?;
    integers.sort_unstable();
    (integers.len() * width < MAX_PACKED && integers.is_sorted_by(|a, b| a < b)).then(|| {
        let mut bytes = vec![MARK | width as u8; 1 + integers.len() * width];
        write_all(&mut bytes[1..], width, integers);
        bytes
    })
}

fn write_all(out: &mut [u8], width: usize, integers: Vec<i64>) {
    for (bytes, integer) in out.chunks_exact_mut(width).zip(integers) {
        bytes.copy_from_slice(&integer.to_le_bytes()[..width]);
    }
}

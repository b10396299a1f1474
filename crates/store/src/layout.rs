//! The bytes of an entry.
//!
//! ```text
//! flags:1  stamp:3  key length:1|2  value length:1|2  [deadline:4|8]  [field deadline:8]  key  value
//! ```
//!
//! A deadline takes four bytes if its [era](crate::eras) is known, and a field deadline comes with a whole one.
//! The lengths take two bytes each only if either needs it. A value that is an object, or a very long key, lives
//! outside the entry, which then holds its 4-byte index.

use std::ops::Range;

use crate::eras::Eras;
use crate::{Deadline, Kind};

const KIND: u8 = 0b111;
const WIDE: u8 = 1 << 3;
/// Two bits that say which deadlines follow.
const TIMES: u8 = 3 << 4;
const HALF_DEADLINE: u8 = 1 << 4;
const WHOLE_DEADLINE: u8 = 2 << 4;
const BOTH_DEADLINES: u8 = 3 << 4;
const OBJECT: u8 = 1 << 6;
/// Tells whether the snapshot under way still needs the entry.
pub(crate) const PARITY: u8 = 1 << 7;
/// Stands for the length of a key that lives outside.
const OUTSIDE_KEY: usize = 0xffff;
pub(crate) const INDEX_LEN: usize = 4;

/// What the eviction policy remembers of a key, in 24 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp(pub u32);

impl Stamp {
    #[inline]
    pub fn read(entry: &[u8]) -> Self {
        Self(u32::from_le_bytes(*entry.first_chunk().expect("a slot holds a header")) >> 8)
    }

    #[inline]
    pub fn write(self, entry: &mut [u8]) {
        // One store, which the next load of the header can be forwarded from.
        let head: &mut [u8; 4] = entry.first_chunk_mut().expect("a slot holds a header");
        *head = (self.0 << 8 | u32::from(head[0])).to_le_bytes();
    }
}

/// An entry's header, decoded.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub kind: Kind,
    /// Zero or [`PARITY`].
    pub parity: u8,
    pub stamp: Stamp,
    pub deadline: Deadline,
    pub field_deadline: Deadline,
    /// Only the low half of the deadline is stored.
    pub is_halved: bool,
    pub key_is_outside: bool,
    pub value_is_object: bool,
    pub key_len: usize,
    pub value_len: usize,
}

impl Header {
    /// Returns the header and its length.
    #[inline(always)]
    pub fn read(entry: &[u8], eras: &Eras) -> (Self, usize) {
        let fixed: &[u8; 8] = entry.first_chunk().expect("a slot holds a header");
        let flags = fixed[0];
        let (key_len, value_len, at) = if flags & WIDE == 0 {
            (usize::from(fixed[4]), usize::from(fixed[5]), 6)
        } else {
            (u16::from_le_bytes([fixed[4], fixed[5]]).into(), u16::from_le_bytes([fixed[6], fixed[7]]).into(), 8)
        };
        let whole = |at: usize| Deadline::from_bytes(entry[at..at + 8].try_into().expect("eight bytes"));
        let (deadline, field_deadline, len) = match flags & TIMES {
            0 => (Deadline::NEVER, Deadline::NEVER, at),
            HALF_DEADLINE => {
                let half = u32::from_le_bytes(entry[at..at + 4].try_into().expect("four bytes"));
                (eras.complete(half), Deadline::NEVER, at + 4)
            }
            WHOLE_DEADLINE => (whole(at), Deadline::NEVER, at + 8),
            _ => (whole(at), whole(at + 8), at + 16),
        };
        let key_is_outside = key_len == OUTSIDE_KEY;
        let header = Self {
            kind: Kind::ALL[usize::from(flags & KIND).min(Kind::ALL.len() - 1)],
            parity: flags & PARITY,
            stamp: Stamp::read(entry),
            deadline,
            field_deadline,
            is_halved: flags & TIMES == HALF_DEADLINE,
            key_is_outside,
            value_is_object: flags & OBJECT != 0,
            key_len: if key_is_outside { INDEX_LEN } else { key_len },
            value_len,
        };
        (header, len)
    }

    #[inline(always)]
    pub fn write(&self, entry: &mut [u8]) {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        entry[0] = self.kind as u8
            | self.parity
            | flag(self.is_wide(), WIDE)
            | self.times().0
            | flag(self.value_is_object, OBJECT);
        self.stamp.write(entry);
        let at = if self.is_wide() {
            let key_len = if self.key_is_outside { OUTSIDE_KEY } else { self.key_len };
            entry[4..6].copy_from_slice(&(key_len as u16).to_le_bytes());
            entry[6..8].copy_from_slice(&(self.value_len as u16).to_le_bytes());
            8
        } else {
            entry[4..6].copy_from_slice(&[self.key_len as u8, self.value_len as u8]);
            6
        };
        match self.times().0 {
            0 => {}
            HALF_DEADLINE => entry[at..at + 4].copy_from_slice(&self.deadline.to_bytes()[..4]),
            WHOLE_DEADLINE => entry[at..at + 8].copy_from_slice(&self.deadline.to_bytes()),
            _ => entry[at..at + 16]
                .copy_from_slice([self.deadline, self.field_deadline].map(Deadline::to_bytes).as_flattened()),
        }
    }

    /// The flags for its deadlines, and the bytes that those take.
    #[inline(always)]
    fn times(&self) -> (u8, usize) {
        match self {
            _ if self.is_halved => (HALF_DEADLINE, 4),
            _ if self.field_deadline.is_set() => (BOTH_DEADLINES, 16),
            _ if self.deadline.is_set() => (WHOLE_DEADLINE, 8),
            _ => (0, 0),
        }
    }

    /// Decides how its deadline is stored. It must [leave](Self::leave) when its entry is rewritten or freed.
    #[inline(always)]
    pub fn enter(self, eras: &mut Eras) -> Self {
        Self { is_halved: self.deadline.is_set() && !self.field_deadline.is_set() && eras.enter(self.deadline), ..self }
    }

    #[inline(always)]
    pub fn leave(&self, eras: &mut Eras) {
        if self.is_halved {
            eras.leave(self.deadline);
        }
    }

    #[inline]
    fn is_wide(&self) -> bool {
        self.key_is_outside || (self.key_len | self.value_len) > 0xff
    }

    #[inline]
    pub fn len(&self) -> usize {
        6 + 2 * usize::from(self.is_wide()) + self.times().1
    }

    /// Where the key and the value lie, after a header of `len` bytes.
    #[inline]
    pub fn ranges(&self, len: usize) -> (Range<usize>, Range<usize>) {
        let key_end = len + self.key_len;
        (len..key_end, key_end..key_end + self.value_len)
    }

    /// When the expires table must next look at the entry.
    #[inline]
    pub fn due(&self) -> Deadline {
        self.deadline.min(self.field_deadline)
    }
}

/// What a writer keeps of a header, so that it need not decode it for each look at the value.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub kind: Kind,
    pub value_is_object: bool,
    value_start: u16,
    value_len: u16,
}

impl Shape {
    /// `len` is the header's.
    #[inline(always)]
    pub fn new(Header { kind, value_is_object, key_len, value_len, .. }: Header, len: usize) -> Self {
        Self { kind, value_is_object, value_start: (len + key_len) as u16, value_len: value_len as u16 }
    }

    #[inline(always)]
    pub fn value(self) -> Range<usize> {
        usize::from(self.value_start)..usize::from(self.value_start) + usize::from(self.value_len)
    }

    /// Gives the entry's value another length. Returns false, and changes nothing, if that might widen or narrow the header.
    #[inline(always)]
    pub fn set_value_len(&mut self, entry: &mut [u8], len: usize) -> bool {
        if (len > 0xff) != (self.value_len > 0xff) {
            return false;
        }
        self.value_len = len as u16;
        if entry[0] & WIDE == 0 {
            entry[5] = len as u8;
        } else {
            entry[6..8].copy_from_slice(&self.value_len.to_le_bytes());
        }
        true
    }
}

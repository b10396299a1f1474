//! Sets. A small one that holds only integers is packed as numbers.

use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};

use super::Type;
use super::intset::{self, IntSet};
use super::map::{self, Batch, Buffer, Draft, Element, Elements, Holder, Limits, Map, Table};
use super::string::canonical_integer;
use crate::{Deadline, Kind, Slot, Value};

pub struct Set;

impl Type for Set {
    const KIND: Kind = Kind::Set;
    type Ref<'a> = SetRef<'a>;

    #[inline]
    fn view(value: Value<'_>) -> SetRef<'_> {
        SetRef(value.packed().and_then(IntSet::new).map_or_else(|| Form::Map(Map::new(value)), Form::Integers))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SetLimits {
    /// The most entries of a packed set of integers.
    pub integers: usize,
    pub packed: Limits,
}

/// A member's bytes, which are printed on the spot if it is stored as a number.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    Stored(&'a [u8]),
    Printed { digits: [u8; 20], len: u8 },
}

impl Member<'_> {
    fn print(integer: i64) -> Self {
        let (mut buffer, mut digits) = (itoa::Buffer::new(), [0; 20]);
        let text = buffer.format(integer).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        Self::Printed { digits, len: text.len() as u8 }
    }
}

impl Deref for Member<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Stored(bytes) => bytes,
            Self::Printed { digits, len } => &digits[..usize::from(*len)],
        }
    }
}

impl PartialEq for Member<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Member<'_> {}

impl Hash for Member<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self);
    }
}

impl AsRef<[u8]> for Member<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Integers(IntSet<'a>),
    Map(Map<'a>),
}

#[derive(Clone, Copy)]
pub struct SetRef<'a>(Form<'a>);

impl Default for SetRef<'_> {
    fn default() -> Self {
        Set::view(Value::Packed(&[]))
    }
}

impl<'a> SetRef<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Integers(set) => set.len(),
            Form::Map(map) => map.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub(super) fn holds_integers(self) -> bool {
        matches!(self.0, Form::Integers(_))
    }

    #[inline]
    pub fn contains(self, member: &[u8]) -> bool {
        match self.0 {
            Form::Integers(set) => canonical_integer(member).is_some_and(|integer| set.search(integer).is_ok()),
            Form::Map(map) => map.get(member).is_some(),
        }
    }

    /// The member at `index` of [`Self::iter`], in O(log n).
    pub fn at(self, index: usize) -> Member<'a> {
        self.by_index()(index)
    }

    /// Like [`Self::at`], but quicker for indexes that lie close together.
    pub fn by_index(self) -> impl FnMut(usize) -> Member<'a> {
        let mut members = self.members();
        move |index| match &mut members {
            Members::Integers(set, _) => Member::print(set.at(index)),
            Members::Map(elements) => Member::Stored(elements.at(index).key),
        }
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Member<'a>> + Clone {
        self.members()
    }

    #[inline]
    fn members(self) -> Members<'a> {
        match self.0 {
            Form::Integers(set) => Members::Integers(set, 0..set.len()),
            Form::Map(map) => Members::Map(map.iter()),
        }
    }

    /// Some members, and the cursor to go on from. A scan from 0 to `None` meets every member that stays throughout.
    pub fn scan(self, cursor: u32) -> (impl Iterator<Item = Member<'a>>, Option<u32>) {
        match self.0 {
            Form::Integers(set) => (Members::Integers(set, 0..set.len()), None),
            Form::Map(map) => {
                let (elements, next) = map.scan(cursor);
                (Members::Map(elements), next)
            }
        }
    }
}

#[derive(Clone)]
enum Members<'a> {
    Integers(IntSet<'a>, Range<usize>),
    Map(Elements<'a>),
}

impl<'a> Iterator for Members<'a> {
    type Item = Member<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Member<'a>> {
        self.nth(0)
    }

    #[inline(always)]
    fn nth(&mut self, skipped: usize) -> Option<Member<'a>> {
        match self {
            Self::Integers(set, indexes) => indexes.nth(skipped).map(|index| Member::print(set.at(index))),
            Self::Map(elements) => elements.nth(skipped).map(|element| Member::Stored(element.key)),
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        match self {
            Self::Integers(_, indexes) => indexes.size_hint(),
            Self::Map(elements) => elements.size_hint(),
        }
    }
}

impl ExactSizeIterator for Members<'_> {}

impl Set {
    /// Returns true if the member is new.
    #[inline]
    pub fn insert(holder: &mut impl Holder, member: &[u8], limits: SetLimits) -> bool {
        if let Some(set) = holder.value().packed().and_then(IntSet::new) {
            match canonical_integer(member).map(|integer| (integer, set.search(integer))) {
                Some((_, Ok(_))) => return false,
                Some((integer, Err(index))) if set.len() < limits.integers && set.has_room_for(integer) => {
                    intset::insert(holder, index, integer);
                    return true;
                }
                _ if set.len() > 0 => store_as_text(holder, limits.packed),
                _ => {}
            }
        }
        map::insert(holder, Kind::Set, Element::new(member, &[]), limits.packed).is_none()
    }

    #[inline]
    pub fn stage(batch: &mut Batch, member: &[u8]) {
        batch.push(member, &[]);
    }

    /// `None` if a member came twice.
    pub fn finish(batch: Batch, limits: SetLimits) -> Option<Draft> {
        Self::of_integers(&batch, batch.keys(), limits).or_else(|| batch.finish(limits.packed))
    }

    /// What `batch` would make of these members, if they are a few different integers.
    pub fn of_integers<'m>(
        batch: &Batch,
        members: impl ExactSizeIterator<Item = &'m [u8]>,
        limits: SetLimits,
    ) -> Option<Draft> {
        let (len, mut integers) = (members.len(), Vec::new());
        for member in (len <= limits.integers).then_some(members)? {
            let integer = canonical_integer(member)?;
            integers.reserve(len - integers.len());
            integers.push(integer);
        }
        intset::pack(integers).map(|bytes| batch.packed_draft(bytes))
    }

    /// Adds a member that is too long to be copied. Returns false if it is there already.
    pub fn adopt(draft: &mut Draft, member: Vec<u8>, limits: SetLimits) -> bool {
        if draft.value().packed().and_then(IntSet::new).is_some() {
            store_as_text(draft, limits.packed);
        }
        map::adopt(draft, Kind::Set, member, Vec::new(), Deadline::NEVER)
    }

    #[inline]
    pub fn remove(holder: &mut impl Holder, member: &[u8]) -> bool {
        let Some(set) = holder.value().packed().and_then(IntSet::new) else { return map::remove(holder, member) };
        let found = canonical_integer(member).and_then(|integer| set.search(integer).ok());
        found.map(|index| intset::remove(holder, index)).is_some()
    }

    /// Removes the members at the indexes of [`SetRef::iter`] that `is_unwanted` holds for, in one pass over them all.
    pub fn remove_where(holder: &mut Slot, is_unwanted: impl Fn(usize) -> bool) {
        holder.expect_to_change(|set| set.memory());
        if let Some(table) = holder.object_mut::<Table>() {
            table.remove_members_where(is_unwanted);
        } else if IntSet::new(holder.bytes()).is_some() {
            let len = Self::view(holder.value()).len();
            (0..len).rev().filter(|&index| is_unwanted(index)).for_each(|index| intset::remove(holder, index));
        } else {
            map::remove_packed(holder, |index, _| is_unwanted(index));
        }
    }
}

#[cold]
fn store_as_text(holder: &mut impl Holder, limits: Limits) {
    let integers = holder.bytes().to_vec();
    holder.set_size(0);
    for member in Set::view(Value::Packed(&integers)).iter() {
        map::insert(holder, Kind::Set, Element::new(&member, &[]), limits);
    }
}

//! Hashes. A field may have a deadline; the key's entry then holds a time no later than the earliest of them.

use super::Type;
use super::map::{self, Batch, Draft, Element, Elements, Holder, Limits, Map, Score, Table};
use crate::{Deadline, Kind, Slot, UnixMillis, Value};

pub struct Hash;

impl Type for Hash {
    const KIND: Kind = Kind::Hash;
    type Ref<'a> = HashRef<'a>;

    #[inline]
    fn view(value: Value<'_>) -> HashRef<'_> {
        HashRef(Map::new(value))
    }
}

/// It shows the fields that are due too, until [`Hash::expire`] is called.
#[derive(Clone, Copy)]
pub struct HashRef<'a>(Map<'a>);

impl Default for HashRef<'_> {
    fn default() -> Self {
        Self(Map::Packed(&[]))
    }
}

impl<'a> HashRef<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(self, field: &[u8]) -> Option<Element<'a>> {
        self.0.get(field)
    }

    /// A function from an index of [`Self::iter`] to its field, in O(log n). Making it takes O(n) while very many
    /// fields that expired together are still being removed.
    pub fn by_index(self) -> impl FnMut(usize) -> Element<'a> {
        let mut all = self.0.iter();
        let is_visible = |(rank, field): (usize, Element)| (!field.deadline.has_passed(self.horizon())).then_some(rank);
        let ranks = (all.len() > self.len()).then(|| Vec::from_iter(all.clone().enumerate().filter_map(is_visible)));
        move |index| all.at(ranks.as_ref().map_or(index, |ranks| ranks[index]))
    }

    /// A packed hash keeps its fields in the order in which they were added.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Element<'a>> + Clone {
        Visible { all: self.0.iter(), horizon: self.horizon(), len: self.len() }
    }

    /// Every field, even one that is hidden until its removal. Unlike [`Self::iter`], it skips ahead in O(1).
    pub fn stored(self) -> impl ExactSizeIterator<Item = Element<'a>> {
        self.0.iter()
    }

    /// Visits the fields that [`Hash::expire`] would take away at `now`.
    pub fn for_each_due(self, now: UnixMillis, visit: impl FnMut(&'a [u8])) {
        match self.0 {
            Map::Packed(_) => self.iter().filter(|it| it.deadline.has_passed(now)).map(|it| it.key).for_each(visit),
            Map::Table(table) => {
                let shown = table.ordered().skip(self.stored().len() - self.len());
                let due = shown.take_while(|field| Score::decode(field.value).get() < now.max(self.horizon()).0 as f64);
                due.map(|field| field.key).for_each(visit);
            }
        }
    }

    /// Some fields, and the cursor to go on from. A scan from 0 to `None` meets every field that stays throughout.
    pub fn scan(self, cursor: u32) -> (impl Iterator<Item = Element<'a>>, Option<u32>) {
        let (fields, next) = self.0.scan(cursor);
        (fields.filter(move |field| !field.deadline.has_passed(self.horizon())), next)
    }

    #[inline]
    fn horizon(self) -> UnixMillis {
        match self.0 {
            Map::Packed(_) => UnixMillis(0),
            Map::Table(table) => table.horizon(),
        }
    }

    /// Hidden fields count, since they are yet to be removed.
    fn earliest_deadline(self) -> Deadline {
        let earliest = match self.0 {
            Map::Packed(_) => self.iter().map(|field| field.deadline).min(),
            Map::Table(table) => {
                table.ordered().next().map(|first| Deadline::at(UnixMillis(Score::decode(first.value).get() as i64)))
            }
        };
        earliest.unwrap_or(Deadline::NEVER)
    }
}

/// Fields, without those that a table has hidden.
#[derive(Clone)]
struct Visible<'a> {
    all: Elements<'a>,
    horizon: UnixMillis,
    len: usize,
}

impl<'a> Iterator for Visible<'a> {
    type Item = Element<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Element<'a>> {
        self.len = self.len.checked_sub(1)?;
        self.all.find(|field| !field.deadline.has_passed(self.horizon))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl ExactSizeIterator for Visible<'_> {}

impl Hash {
    /// Sets a field's value and deadline. Returns true if the field is new.
    #[inline]
    pub fn insert(holder: &mut impl Holder, field: Element, limits: Limits) -> bool {
        let is_new = map::insert(holder, Kind::Hash, field, limits).is_none();
        if field.deadline.is_set() {
            holder.wake_by(field.deadline);
        }
        is_new
    }

    /// For a field without a deadline.
    #[inline]
    pub fn stage(batch: &mut Batch, field: &[u8], value: &[u8]) {
        batch.push(field, value);
    }

    /// Adds a field that is too long to be copied. Returns false if it is there already.
    pub fn adopt(draft: &mut Draft, field: Vec<u8>, value: Vec<u8>, deadline: Deadline) -> bool {
        map::adopt(draft, Kind::Hash, field, value, deadline)
    }

    #[inline]
    pub fn remove(holder: &mut impl Holder, field: &[u8]) -> bool {
        map::remove(holder, field)
    }

    /// Does nothing if there is no such field.
    pub fn set_deadline(holder: &mut impl Holder, field: &[u8], deadline: Deadline, limits: Limits) {
        if let Some(table) = holder.object_mut::<Table>() {
            table.set_deadline(field, deadline);
            holder.wake_by(deadline);
        } else if let Some(old) = Self::view(holder.value()).get(field) {
            let value = old.value.to_vec();
            Self::insert(holder, Element { key: field, value: &value, deadline }, limits);
        }
    }

    /// Makes every field that is due disappear, and returns their number. A large hash frees only `limit` of them, and
    /// stays due until further calls have freed the rest. Then the key is woken for its next field.
    pub fn expire(slot: &mut Slot, now: UnixMillis, limit: usize) -> usize {
        let expired = match slot.object_mut::<Table>() {
            Some(table) => table.expire(now, limit),
            None => map::remove_packed(slot, |_, field| field.deadline.has_passed(now)),
        };
        slot.set_field_deadline(Self::view(slot.value()).earliest_deadline());
        expired
    }
}

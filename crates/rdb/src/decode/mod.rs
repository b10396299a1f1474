//! Rebuilds values from any of their stored forms.

mod filling;
mod stream;

use std::borrow::Cow;

use itoa::Buffer;
use store::types::hash::Hash;
use store::types::set::{Set, SetLimits};
use store::types::sorted_set::SortedSet;
use store::types::string::Str;
use store::types::{Batch, Element, Limits, Score, list};
use store::{Deadline, Kind, Record, UnixMillis};

use self::filling::Filling;
use crate::blob::Elements;
use crate::budget::Budget;
use crate::error::{Fault, Result};
use crate::format::{Blob, Container, Encoding, module_fault, prefix};
use crate::source::Source;

/// The latest time, in the year 4199, that Redis accepts for a field. Valkey accepts later ones.
const LATEST_FIELD_DEADLINE: i64 = (1 << 46) - 1;
/// An element that was read into a buffer this long stays in it.
const SMALLEST_ADOPTED: usize = 256 << 10;
const QUICKLIST_SINGLE: u64 = 1;
const QUICKLIST_PACKED: u64 = 2;

/// What it takes to build values: the limits of the packed forms, and a seed that clients cannot guess.
#[derive(Clone, Copy)]
pub struct Decoder {
    pub hash: Limits,
    pub set: SetLimits,
    pub sorted_set: Limits,
    pub list: list::Limits,
    pub stream: store::types::stream::Limits,
    pub seed: u64,
}

impl Decoder {
    /// `None` for an empty collection. Hash fields that are due are kept, for the store to expire.
    #[inline]
    pub(crate) fn value<'a>(
        &self,
        input: &mut impl Source<'a>,
        encoding: Encoding,
        budget: &Budget,
    ) -> Result<Option<Record<'a>>> {
        if encoding != Encoding::String {
            return self.collection(input, encoding, budget);
        }
        Ok(Some(match input.string(budget)? {
            Cow::Borrowed(bytes) => Str::record(bytes),
            Cow::Owned(bytes) => Record::new(Kind::String, Str::owned_payload(bytes)),
        }))
    }

    fn collection<'a>(
        &self,
        input: &mut impl Source<'a>,
        encoding: Encoding,
        budget: &Budget,
    ) -> Result<Option<Record<'static>>> {
        use Encoding::*;
        match encoding {
            List(container) => self.list(input, container, budget),
            Set(container) => self.set(input, container, budget),
            Hash(_) | HashWithOffsets | HashListpackWithDeadlines | HashWithDeadlines => {
                self.hash(input, encoding, budget)
            }
            SortedSet | SortedSetWithTextScores | SortedSetBlob(_) => self.sorted_set(input, encoding, budget),
            Stream(revision) => stream::read(input, revision, self.stream, budget).map(Some),
            Module => Err(module_fault(input.length()?)),
            String => unreachable!("a string is not a collection"),
        }
    }

    fn list<'a>(
        &self,
        input: &mut impl Source<'a>,
        container: Container,
        budget: &Budget,
    ) -> Result<Option<Record<'static>>> {
        let mut list = list::Builder::new(self.list);
        if container != Container::Plain {
            each_item(input, container, budget, |item| push(&mut list, item, budget))?;
        } else {
            let mut left = usize::try_from(input.length()?).or(Err(Fault::Truncated))?;
            while left > 0 {
                let (count, len) = list.push_prefixed(input.ahead(), prefix::LENGTH_14 - 1, left);
                input.skip(len)?;
                // Where few are short text, it is not worth trying again at once.
                let singly = (left - count).min(if count < 8 { 32 } else { 1 });
                (0..singly).try_for_each(|_| push(&mut list, input.string(budget)?, budget))?;
                left -= count + singly;
            }
        }
        Ok(list.finish().map(|payload| Record::new(Kind::List, payload)))
    }

    fn set<'a>(
        &self,
        input: &mut impl Source<'a>,
        container: Container,
        budget: &Budget,
    ) -> Result<Option<Record<'static>>> {
        let finish = |batch| Set::finish(batch, self.set);
        let mut set = Filling::new(Kind::Set, self.seed, budget, "a set holds a member twice", finish);
        each_item(input, container, budget, |member| {
            let is_adopted = is_adopted(&member);
            if let Some(batch) = set.batch(member.len()).filter(|_| !is_adopted) {
                Set::stage(batch, &member);
                return Ok(());
            }
            set.insert(|set| match is_adopted {
                true => Set::adopt(set, member.into_owned(), self.set),
                false => Set::insert(set, &member, self.set),
            })
        })?;
        set.finish()
    }

    fn hash<'a>(
        &self,
        input: &mut impl Source<'a>,
        encoding: Encoding,
        budget: &Budget,
    ) -> Result<Option<Record<'static>>> {
        let finish = |batch: Batch| batch.finish(self.hash);
        let mut hash = Filling::new(Kind::Hash, self.seed, budget, "a hash holds a field twice", finish);
        each_field(input, encoding, budget, |key, value, time| {
            let is_adopted = is_adopted(&key) || is_adopted(&value);
            if let Some(batch) = hash.batch(key.len() + value.len()).filter(|_| !is_adopted && time.is_none()) {
                Hash::stage(batch, &key, &value);
                return Ok(());
            }
            let deadline =
                time.map_or(Deadline::NEVER, |time| Deadline::at(UnixMillis(time.min(LATEST_FIELD_DEADLINE))));
            hash.insert(|hash| match is_adopted {
                true => Hash::adopt(hash, key.into_owned(), value.into_owned(), deadline),
                false => Hash::insert(hash, Element { key: &key, value: &value, deadline }, self.hash),
            })
        })?;
        hash.finish()
    }

    fn sorted_set<'a>(
        &self,
        input: &mut impl Source<'a>,
        encoding: Encoding,
        budget: &Budget,
    ) -> Result<Option<Record<'static>>> {
        let finish = |batch: Batch| batch.finish(self.sorted_set);
        let mut set = Filling::new(Kind::SortedSet, self.seed, budget, "a sorted set holds a member twice", finish);
        let mut add = |member: Cow<[u8]>, score| {
            let score = Score::new(score).ok_or(Fault::Damaged("a score is not a number"))?;
            let is_adopted = is_adopted(&member);
            if let Some(batch) = set.batch(member.len()).filter(|_| !is_adopted) {
                SortedSet::stage(batch, &member, score);
                return Ok(());
            }
            set.insert(|set| match is_adopted {
                true => SortedSet::adopt(set, member.into_owned(), score),
                false => SortedSet::insert(set, &member, score, self.sorted_set).is_none(),
            })
        };
        match encoding {
            Encoding::SortedSetBlob(blob) => {
                each_in_blob(input, blob, budget, |member, rest| add(member, rest.required()?.score()?))
            }
            Encoding::SortedSet => input.repeat(|input| add(input.string(budget)?, f64::from_le_bytes(input.array()?))),
            _ => input.repeat(|input| add(input.string(budget)?, input.text_score()?)),
        }?;
        set.finish()
    }
}

#[inline]
#[allow(clippy::ptr_arg, reason = "it matters who owns the bytes")]
fn is_adopted(element: &Cow<[u8]>) -> bool {
    matches!(element, Cow::Owned(bytes) if bytes.len() >= SMALLEST_ADOPTED)
}

#[inline]
fn push(list: &mut list::Builder, element: Cow<[u8]>, budget: &Budget) -> Result<()> {
    if is_adopted(&element) {
        list.adopt(element.into_owned())
    } else {
        list.push(&element)
    }
    budget.hold(list.heap_bytes())
}

/// Visits the first element of each tuple in a blob. `visit` reads the rest of the tuple.
fn each_in_blob<'a>(
    input: &mut impl Source<'a>,
    blob: Blob,
    budget: &Budget,
    mut visit: impl FnMut(Cow<[u8]>, &mut Elements) -> Result<()>,
) -> Result<()> {
    let bytes = input.string(budget)?;
    let mut elements = Elements::new(blob, &bytes)?;
    while let Some(first) = elements.next()? {
        visit(first.bytes(&mut Buffer::new()).into(), &mut elements)?;
    }
    Ok(())
}

/// Visits a list's elements or a set's members.
fn each_item<'a>(
    input: &mut impl Source<'a>,
    container: Container,
    budget: &Budget,
    mut visit: impl FnMut(Cow<[u8]>) -> Result<()>,
) -> Result<()> {
    match container {
        Container::Plain => input.repeat(|input| visit(input.string(budget)?)),
        Container::Blob(blob) => each_in_blob(input, blob, budget, |item, _| visit(item)),
        Container::Ziplists => input.repeat(|input| each_in_blob(input, Blob::Ziplist, budget, |item, _| visit(item))),
        Container::Quicklist => input.repeat(|input| match input.length()? {
            QUICKLIST_SINGLE => visit(input.string(budget)?),
            QUICKLIST_PACKED => each_in_blob(input, Blob::Listpack, budget, |item, _| visit(item)),
            _ => Err(Fault::Damaged("a list node has an unknown form")),
        }),
    }
}

/// Visits a hash's fields, each with its value and the time at which it expires.
fn each_field<'a>(
    input: &mut impl Source<'a>,
    encoding: Encoding,
    budget: &Budget,
    mut visit: impl FnMut(Cow<[u8]>, Cow<[u8]>, Option<i64>) -> Result<()>,
) -> Result<()> {
    match encoding {
        Encoding::Hash(Container::Blob(blob)) => each_in_blob(input, blob, budget, |field, rest| {
            visit(field, rest.required()?.bytes(&mut Buffer::new()).into(), None)
        }),
        Encoding::HashListpackWithDeadlines => {
            let _earliest = input.millis()?;
            each_in_blob(input, Blob::Listpack, budget, |field, rest| {
                let (value, time) = (rest.required()?, rest.required()?.integer()?);
                visit(field, value.bytes(&mut Buffer::new()).into(), (time != 0).then_some(time))
            })
        }
        Encoding::HashWithOffsets => {
            let earliest = input.millis()?;
            input.repeat(|input| {
                let time = input.length()?.checked_sub(1).map(|offset| earliest.saturating_add_unsigned(offset));
                visit(input.string(budget)?, input.string(budget)?, time)
            })
        }
        Encoding::HashWithDeadlines => input.repeat(|input| {
            visit(input.string(budget)?, input.string(budget)?, Some(input.millis()?).filter(|&time| time != -1))
        }),
        _ => input.repeat(|input| visit(input.string(budget)?, input.string(budget)?, None)),
    }
}

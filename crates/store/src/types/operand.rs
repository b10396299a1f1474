//! A set or a sorted set as one side of a union, an intersection or a difference.
//!
//! Large collections are ordered by the same hash function. So the members in one leaf of one collection can only be in
//! a leaf or two of another of about its size, and are looked for there without a search through its tree.

use arrayvec::ArrayVec;

use super::Type;
use super::map::{Map, Neighbourhood, Score};
use super::set::{Member, Set, SetRef};
use crate::{Kind, Value};

/// The score of a plain set's members.
const UNSCORED: f64 = 1.0;

#[derive(Clone, Copy)]
pub struct Operand<'a>(Form<'a>);

#[derive(Clone, Copy)]
enum Form<'a> {
    Integers(SetRef<'a>),
    Map { map: Map<'a>, is_scored: bool },
}

impl Default for Operand<'_> {
    fn default() -> Self {
        Self::new(Kind::Set, Value::Packed(&[]))
    }
}

#[inline(always)]
fn score_in(value: &[u8], is_scored: bool) -> f64 {
    if is_scored { Score::decode(value).get() } else { UNSCORED }
}

impl<'a> Operand<'a> {
    pub fn new(kind: Kind, value: Value<'a>) -> Self {
        Self(match kind {
            Kind::Set if Set::view(value).holds_integers() => Form::Integers(Set::view(value)),
            _ => Form::Map { map: Map::new(value), is_scored: kind == Kind::SortedSet },
        })
    }

    pub fn len(self) -> usize {
        match self.0 {
            Form::Integers(set) => set.len(),
            Form::Map { map, .. } => map.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Visits each member with its score, and with a way to look it up in each of `others`.
    #[inline]
    pub fn try_for_each<E>(
        self,
        others: impl Iterator<Item = Self>,
        mut visit: impl FnMut(Member<'a>, f64, &[Lookup<'a>]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut lookups: Vec<_> = others.map(|operand| Lookup { operand, near: ArrayVec::new() }).collect();
        let (map, is_scored) = match self.0 {
            Form::Integers(set) => return set.iter().try_for_each(|member| visit(member, UNSCORED, &lookups)),
            Form::Map { map, is_scored } => (map, is_scored),
        };
        let mut next = Some(0);
        while let Some(cursor) = next {
            let elements;
            (elements, next) = map.scan(cursor);
            for Lookup { operand, near } in &mut lookups {
                if let (Map::Table(own), Form::Map { map: Map::Table(other), .. }) = (map, operand.0) {
                    *near = other.neighbourhood(own, cursor, next);
                }
            }
            for element in elements {
                visit(Member::Stored(element.key), score_in(element.value, is_scored), &lookups)?;
            }
        }
        Ok(())
    }
}

/// Only good for the member that it was given with.
pub struct Lookup<'a> {
    operand: Operand<'a>,
    /// Empty if it could be anywhere.
    near: Neighbourhood<'a>,
}

impl Lookup<'_> {
    #[inline]
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        let (found, is_scored) = match self.operand.0 {
            Form::Integers(set) => return set.contains(member).then_some(UNSCORED),
            Form::Map { map: Map::Table(table), is_scored } if !self.near.is_empty() => {
                (table.get_among(&self.near, member), is_scored)
            }
            Form::Map { map, is_scored } => (map.get(member), is_scored),
        };
        found.map(|element| score_in(element.value, is_scored))
    }
}

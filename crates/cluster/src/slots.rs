//! Sets of hash slots.

use std::fmt;
use std::ops::{BitAnd, BitOr, Range, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::HashSlot;

/// Written as in CLUSTER NODES: `0-99 200`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Slots {
    /// Ascending. A range begins at each even place, and ends just before the slot at the next.
    borders: Vec<u16>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is neither a slot from 0 to 16383 nor a range of them")]
pub struct SlotsError(String);

impl Slots {
    pub fn all() -> Self {
        Self::span(0..HashSlot::COUNT as u16)
    }

    pub(crate) fn span(range: Range<u16>) -> Self {
        Self { borders: if range.is_empty() { Vec::new() } else { vec![range.start, range.end] } }
    }

    /// The slots that pass the test.
    pub fn select(mut test: impl FnMut(HashSlot) -> bool) -> Self {
        let end = HashSlot::COUNT as u16;
        Self::outline(0..=end, |slot| slot < end && test(HashSlot(slot)))
    }

    fn outline(candidates: impl IntoIterator<Item = u16>, mut is_inside: impl FnMut(u16) -> bool) -> Self {
        let mut borders = Vec::new();
        for slot in candidates {
            if is_inside(slot) != (borders.len() % 2 == 1) {
                borders.push(slot);
            }
        }
        Self { borders }
    }

    fn combine(&self, other: &Self, rule: fn(bool, bool) -> bool) -> Self {
        let mut candidates = [&self.borders[..], &other.borders].concat();
        candidates.sort();
        Self::outline(candidates, |slot| rule(self.contains(HashSlot(slot)), other.contains(HashSlot(slot))))
    }

    #[inline]
    pub fn contains(&self, slot: HashSlot) -> bool {
        self.borders.partition_point(|&border| border <= slot.0) % 2 == 1
    }

    pub fn len(&self) -> usize {
        self.ranges().map(|(first, last)| usize::from(last.0 - first.0) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.borders.is_empty()
    }

    /// The first and the last slot of each.
    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = (HashSlot, HashSlot)> + ExactSizeIterator {
        self.borders.chunks_exact(2).map(|pair| (HashSlot(pair[0]), HashSlot(pair[1] - 1)))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = HashSlot> {
        self.ranges().flat_map(|(first, last)| (first.0..=last.0).map(HashSlot))
    }

    /// Its highest `count` slots, or all if it has no more.
    pub fn highest(&self, count: usize) -> Self {
        self.iter().nth_back(count).map_or_else(|| self.clone(), |below| self - &Self::span(0..below.0 + 1))
    }
}

impl BitOr for &Slots {
    type Output = Slots;

    fn bitor(self, other: Self) -> Slots {
        self.combine(other, |here, there| here || there)
    }
}

impl BitAnd for &Slots {
    type Output = Slots;

    fn bitand(self, other: Self) -> Slots {
        self.combine(other, |here, there| here && there)
    }
}

impl Sub for &Slots {
    type Output = Slots;

    fn sub(self, other: Self) -> Slots {
        self.combine(other, |here, there| here && !there)
    }
}

impl fmt::Display for Slots {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, (first, last)) in self.ranges().enumerate() {
            let gap = if index == 0 { "" } else { " " };
            if first == last { write!(f, "{gap}{first}") } else { write!(f, "{gap}{first}-{last}") }?;
        }
        Ok(())
    }
}

impl FromStr for Slots {
    type Err = SlotsError;

    /// Ranges may come in any order, with commas or spaces between them.
    fn from_str(text: &str) -> Result<Self, SlotsError> {
        let slot = |text: &str| HashSlot::new(text.parse().ok()?);
        let range = |word: &str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            let range = slot(first).zip(slot(last)).filter(|(first, last)| first <= last);
            range.map(|(first, last)| (first.0, last.0 + 1)).ok_or_else(|| SlotsError(word.into()))
        };
        let words = text.split(|it: char| it == ',' || it.is_whitespace()).filter(|word| !word.is_empty());
        let mut ranges = words.map(range).collect::<Result<Vec<_>, _>>()?;
        ranges.sort();
        let mut borders = Vec::new();
        for (start, end) in ranges {
            match borders.last_mut() {
                Some(last) if *last >= start => *last = end.max(*last),
                _ => borders.extend([start, end]),
            }
        }
        Ok(Self { borders })
    }
}

impl TryFrom<String> for Slots {
    type Error = SlotsError;

    fn try_from(text: String) -> Result<Self, SlotsError> {
        text.parse()
    }
}

impl From<Slots> for String {
    fn from(slots: Slots) -> Self {
        slots.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(text: &str) -> Slots {
        text.parse().unwrap()
    }

    #[test]
    fn reads_any_spelling_and_writes_one() {
        assert_eq!(slots(" 16383, 5-9\r\n0-4 7 11").to_string(), "0-9 11 16383");
        for bad in ["16384", "9-5", "-1", "1-", "a"] {
            assert_eq!(bad.parse::<Slots>(), Err(SlotsError(bad.into())));
        }
    }

    #[test]
    fn combines_like_a_set() {
        let (a, b) = (slots("0-9 20-29 16383"), slots("5-19 29"));
        assert_eq!([&a | &b, &a & &b, &a - &b], ["0-29 16383", "5-9 29", "0-4 20-28 16383"].map(slots));
        assert_eq!([0, 3, 99].map(|count| a.highest(count)), [slots(""), slots("28-29 16383"), a.clone()]);
        assert_eq!((a.len(), Slots::select(|slot| a.contains(slot))), (21, a));
    }
}

//! The databases that a selector allows, in Valkey's rules.

use std::collections::BTreeSet;

use resp::number::parse_integer;
use store::Db;

use super::Denial;
use crate::spec::{Categories, Needs, Request};
use crate::words::Word;

/// `None` allows all.
#[derive(Clone, Default)]
pub struct Databases(Option<BTreeSet<i64>>);

impl Databases {
    /// `None` if the rule is about something else.
    pub fn parse(rule: &[u8]) -> Option<Result<Self, &'static str>> {
        let number = |text| match parse_integer(text).ok_or("Syntax error")? {
            number @ 0..=0x7fff_ffff => Ok(number),
            _ => Err("The provided database ID is out of range"),
        };
        Some(match (&*Word::new(rule), rule) {
            (b"ALLDBS", _) => Ok(Self(None)),
            (b"RESETDBS", _) => Ok(Self(Some(BTreeSet::new()))),
            (_, [b'd' | b'D', b'b' | b'B', b'=', list @ ..]) => {
                list.split(|&byte| byte == b',').map(number).collect::<Result<_, _>>().map(Some).map(Self)
            }
            _ => return None,
        })
    }

    pub fn allows_all(&self) -> bool {
        self.0.is_none()
    }

    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, BTreeSet::len)
    }

    /// `current` is the caller's database.
    #[inline]
    pub fn check(&self, call: Request, needs: Needs, current: Db) -> Result<(), Denial> {
        let Some(allowed) = &self.0 else { return Ok(()) };
        let touches_data =
            call.command.categories().intersects(Categories::KEYSPACE | Categories::READ | Categories::WRITE);
        let (named, uses_current) = match needs {
            Needs::AllDatabases => return Err(Denial::Database),
            Needs::Databases { first, count } => (first..first + count, !call.command.keys.is_empty()),
            _ => (0..0, touches_data || !call.command.keys.is_empty()),
        };
        // The command itself refuses what is not a number.
        let named = named.filter_map(|position| parse_integer(call.words.get(position)?));
        let mut used = named.chain(uses_current.then_some(current.0.into()));
        if used.all(|db| allowed.contains(&db)) { Ok(()) } else { Err(Denial::Database) }
    }

    /// None for all of them, so that Redis can read the line.
    pub fn rule(&self) -> Option<Vec<u8>> {
        let numbers: Vec<_> = self.0.as_ref()?.iter().map(i64::to_string).collect();
        Some(if numbers.is_empty() { "resetdbs".into() } else { format!("db={}", numbers.join(",")).into() })
    }
}

//! What commands have changed, as the commands that make a replica change the same.
//!
//! The effects of one client's command, transaction or script are a *unit*, which a replica applies all at once.

use std::ops::{DerefMut, Range};

use resp::Reservation;

/// The bytes that an empty log may keep.
const KEPT: usize = 128 << 10;
/// The low bits of a rank count the steps within a unit.
pub const STEP_BITS: u32 = 16;
/// A command begins with this until its words have been counted.
const SHORT_HEADER: &[u8] = b"*0\r\n";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tie {
    /// It belongs to no unit.
    Loose,
    /// More of its unit may follow.
    Open,
    /// The same, and it is one key's share of a command that was split among shards.
    Share,
    Last,
}

#[derive(Clone)]
struct Entry {
    bytes: Range<usize>,
    rank: u32,
    db: u16,
    tie: Tie,
}

#[derive(Default)]
pub struct Effects {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    reservation: Reservation,
}

#[inline(always)]
fn header(out: &mut Vec<u8>, marker: u8, number: usize) {
    let digit = |digit: usize| b'0' + digit as u8;
    match number {
        ..10 => out.extend_from_slice(&[marker, digit(number), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[marker, digit(number / 10), digit(number % 10), b'\r', b'\n']),
        _ => long_header(out, marker, number),
    }
}

fn long_header(out: &mut Vec<u8>, marker: u8, number: usize) {
    out.push(marker);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}

#[inline(always)]
fn bulk(out: &mut Vec<u8>, word: &[u8]) {
    // With room for the words that follow a large one, the buffer does not double for their sake.
    if word.len() > KEPT {
        out.reserve(word.len() + (1 << 10));
    }
    header(out, b'$', word.len());
    out.extend_from_slice(word);
    out.extend_from_slice(b"\r\n");
}

/// One command, as it goes over the wire.
pub fn encode(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut out = Vec::new();
    header(&mut out, b'*', words.len());
    words.iter().for_each(|word| bulk(&mut out, word.as_ref()));
    out
}

impl Effects {
    pub fn new(reservation: Reservation) -> Self {
        Self { reservation, ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Ends the unit of the step at `rank`, if that has had effects. Those before may be a part of a transaction that goes on
    /// in another shard. For a `share` of a split command, the unit ends with its rank instead.
    #[inline]
    pub fn end_unit(&mut self, rank: u32, is_share: bool) {
        if let Some(last) = self.entries.last_mut().filter(|last| last.tie == Tie::Open && last.rank == rank) {
            last.tie = if is_share { Tie::Share } else { Tie::Last };
        }
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.reservation.another()))
    }

    pub fn clear(&mut self) {
        if self.reservation.bytes() > KEPT {
            self.take();
        }
        self.bytes.clear();
        self.entries.clear();
    }

    pub fn merge(&mut self, other: Self) {
        if self.is_empty() {
            return *self = other;
        }
        let shift = self.bytes.len();
        self.bytes.extend_from_slice(&other.bytes);
        let shifted = |entry: &Entry| Entry { bytes: entry.bytes.start + shift..entry.bytes.end + shift, ..*entry };
        self.entries.extend(other.entries.iter().map(shifted));
        self.account();
    }

    /// Puts merged effects in the order of their ranks.
    pub fn sort(&mut self) {
        self.entries.sort_by_key(|entry| entry.rank);
    }

    #[inline]
    fn account(&mut self) {
        let held = self.bytes.capacity() + self.entries.capacity() * size_of::<Entry>();
        if held > self.reservation.bytes() {
            self.reservation.set(held);
        }
    }

    /// Writes them as a part of the stream. `db` is the database that it has selected.
    pub(crate) fn write(&self, db: &mut Option<u16>, mut out: impl FnMut(&[u8])) {
        let mut rest = &self.entries[..];
        while let [first, ..] = rest {
            if matches!(first.tie, Tie::Loose | Tie::Last) {
                // Most units are one command, and lie end to end.
                let is_next = |pair: &[Entry]| {
                    matches!(pair[1].tie, Tie::Loose | Tie::Last)
                        && pair[1].db == first.db
                        && pair[1].bytes.start == pair[0].bytes.end
                };
                let more = rest.windows(2).take_while(|pair| is_next(pair)).count();
                select(db, first.db, &mut out);
                out(&self.bytes[first.bytes.start..rest[more].bytes.end]);
                rest = &rest[more + 1..];
            } else {
                let unit;
                (unit, rest) = rest.split_at(unit_len(rest));
                self.write_unit(unit, db, &mut out);
            }
        }
    }

    fn write_unit(&self, unit: &[Entry], db: &mut Option<u16>, out: &mut impl FnMut(&[u8])) {
        if unit.len() > 1 && unit.iter().all(|entry| entry.tie == Tie::Share) {
            select(db, unit[0].db, out);
            return self.rejoin(unit, out);
        }
        if unit.len() > 1 {
            out(b"*1\r\n$5\r\nMULTI\r\n");
        }
        for entry in unit {
            select(db, entry.db, out);
            out(&self.bytes[entry.bytes.clone()]);
        }
        if unit.len() > 1 {
            out(b"*1\r\n$4\r\nEXEC\r\n");
        }
    }

    /// The shares of one command all begin alike: a count of one digit, and its name.
    fn rejoin(&self, shares: &[Entry], out: &mut impl FnMut(&[u8])) {
        let first = &self.bytes[shares[0].bytes.clone()];
        let name_end = memchr::memchr_iter(b'\n', first).nth(2).expect("a command has a name") + 1;
        let mut count = Vec::new();
        header(&mut count, b'*', 1 + shares.len() * usize::from(first[1] - b'1'));
        out(&count);
        out(&first[SHORT_HEADER.len()..name_end]);
        shares.iter().for_each(|share| out(&self.bytes[share.bytes.clone()][name_end..]));
    }
}

/// The length of the unit that `entries` begin with. Loose effects count as part of it only in its midst.
fn unit_len(entries: &[Entry]) -> usize {
    let (mut len, is_of_unit) = (0, |entry: &Entry| entry.rank >> STEP_BITS == entries[0].rank >> STEP_BITS);
    for (index, entry) in entries.iter().enumerate().take_while(|(_, entry)| is_of_unit(entry)) {
        match entry.tie {
            Tie::Loose => {}
            Tie::Open | Tie::Share => len = index + 1,
            Tie::Last => return index + 1,
        }
    }
    len
}

#[inline]
fn select(selected: &mut Option<u16>, db: u16, out: &mut impl FnMut(&[u8])) {
    if selected.replace(db) != Some(db) {
        out(&encode(&["SELECT", itoa::Buffer::new().format(db)]));
    }
}

/// An effect that is being written. It ends when it is dropped.
pub struct Command<E: DerefMut<Target = Effects>> {
    effects: E,
    entry: Entry,
    words: usize,
    /// With no more words than this it is left out.
    void_words: usize,
}

impl<E: DerefMut<Target = Effects>> Command<E> {
    #[inline(always)]
    pub fn new(mut effects: E, rank: u32, db: u16) -> Self {
        let start = effects.bytes.len();
        effects.bytes.extend_from_slice(SHORT_HEADER);
        Self { effects, entry: Entry { bytes: start..start, rank, db, tie: Tie::Open }, words: 0, void_words: 0 }
    }

    /// For what no command has asked for, and so needs no transaction around it.
    #[inline]
    pub fn loose(&mut self, is_loose: bool) -> &mut Self {
        self.entry.tie = if is_loose { Tie::Loose } else { Tie::Open };
        self
    }

    #[inline(always)]
    pub fn word(&mut self, word: impl AsRef<[u8]>) -> &mut Self {
        bulk(&mut self.effects.bytes, word.as_ref());
        self.words += 1;
        self
    }

    #[inline(always)]
    pub fn words(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> &mut Self {
        words.into_iter().for_each(|word| _ = self.word(word));
        self
    }

    #[inline]
    pub fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.word(itoa::Buffer::new().format(value))
    }

    /// Has the command left out unless more words follow.
    pub fn needs_more(&mut self) -> &mut Self {
        self.void_words = self.words;
        self
    }
}

impl<E: DerefMut<Target = Effects>> Drop for Command<E> {
    #[inline(always)]
    fn drop(&mut self) {
        let (effects, start) = (&mut *self.effects, self.entry.bytes.start);
        if self.words == self.void_words {
            return effects.bytes.truncate(start);
        } else if self.words < 10 {
            effects.bytes[start + 1] = b'0' + self.words as u8;
        } else {
            widen_count(&mut effects.bytes, start, self.words);
        }
        effects.entries.push(Entry { bytes: start..effects.bytes.len(), ..self.entry });
        effects.account();
    }
}

#[inline(never)]
fn widen_count(bytes: &mut Vec<u8>, start: usize, words: usize) {
    bytes.splice(start + 1..start + 2, itoa::Buffer::new().format(words).bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(effects: &mut Effects, rank: u32, db: u16, line: &str) {
        Command::new(effects, rank, db).loose(line.starts_with("UNLINK")).words(line.split(' '));
    }

    fn assert_stream(effects: &Effects, lines: &[&str]) {
        let mut stream = Vec::new();
        effects.write(&mut Some(0), |bytes| stream.extend_from_slice(bytes));
        let expected: Vec<u8> = lines.iter().flat_map(|line| encode(&line.split(' ').collect::<Vec<_>>())).collect();
        assert_eq!(stream.escape_ascii().to_string(), expected.escape_ascii().to_string());
    }

    #[test]
    fn a_unit_of_several_effects_is_a_transaction() {
        let mut effects = Effects::default();
        add(&mut effects, 0, 0, "SADD s 1 2 3 4 5 6 7 8 9");
        effects.end_unit(0, false);
        add(&mut effects, 0, 0, "INCR a");
        add(&mut effects, 0, 1, "INCR b");
        effects.end_unit(0, false);
        add(&mut effects, 0, 1, "UNLINK c");
        Command::new(&mut effects, 0, 1).word("HDEL").word("h").needs_more();
        let expected = ["SADD s 1 2 3 4 5 6 7 8 9", "MULTI", "INCR a", "SELECT 1", "INCR b", "EXEC", "UNLINK c"];
        assert_stream(&effects, &expected);
    }

    #[test]
    fn the_shares_of_a_split_command_come_together() {
        let shard = |lines: &[(u32, &str)]| {
            let mut effects = Effects::default();
            for &(rank, line) in lines {
                add(&mut effects, rank << STEP_BITS, 0, line);
                effects.end_unit(rank << STEP_BITS, line.starts_with("MSET"));
            }
            effects
        };
        let mut effects = shard(&[(0, "MSET a 1"), (2, "MSET a 2"), (2, "UNLINK x")]);
        effects.merge(shard(&[(0, "MSET b 1"), (1, "INCR b"), (2, "MSET b 2"), (2, "UNLINK y")]));
        effects.sort();
        let expected = ["MSET a 1 b 1", "INCR b", "MULTI", "MSET a 2", "UNLINK x", "MSET b 2", "EXEC", "UNLINK y"];
        assert_stream(&effects, &expected);
    }
}

//! Random commands over a small key space, valid and not, repeatable from a seed.
//!
//! Neither the clock nor a server's own randomness decides what they store, so two correct servers that get the same
//! commands hold the same data. None waits: a command that could is put inside a transaction.

mod grammar;

use std::collections::VecDeque;
use std::fmt;
use std::sync::LazyLock;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::grammar::{Family, Form, Grammar, Item, Pattern, Piece, Repeat};
use crate::transcript::Comparison;

static GRAMMAR: LazyLock<Grammar> = LazyLock::new(|| Grammar::parse(include_str!("commands.txt")));
static INSPECTIONS: LazyLock<Grammar> = LazyLock::new(|| Grammar::parse(include_str!("inspections.txt")));
static LUA: LazyLock<Grammar> = LazyLock::new(|| Grammar::parse(include_str!("lua.txt")));

const SPOILED_SHARE: f64 = 0.1;
const TRANSACTION_SHARE: f64 = 0.03;

#[derive(Clone)]
pub struct Command {
    pub words: Vec<Vec<u8>>,
    /// How far the replies of two correct servers agree.
    pub comparison: Comparison,
    /// Whether it could wait, were it outside its transaction.
    pub blocks: bool,
}

impl Command {
    /// One whose replies must be equal.
    pub fn new(words: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let words = words.into_iter().map(|word| word.as_ref().into()).collect();
        Self { words, comparison: Comparison::default(), blocks: false }
    }

    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.words[0]).to_uppercase()
    }
}

/// As it would be typed in redis-cli or a transcript.
impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut line = Vec::new();
        for word in &self.words {
            if !word.is_empty() && word.iter().all(|byte| byte.is_ascii_graphic() && !b"\"'\\".contains(byte)) {
                line.extend(word);
            } else {
                resp::words::quote(word, &mut line);
            }
            line.push(b' ');
        }
        out.write_str(String::from_utf8_lossy(&line).trim_end())
    }
}

/// Whether a blocking command stands outside a transaction, as it may once some commands are taken out.
pub fn can_wait(commands: &[Command]) -> bool {
    let mut in_transaction = false;
    commands.iter().any(|command| {
        match command.name().as_str() {
            "MULTI" => in_transaction = true,
            "EXEC" | "DISCARD" => in_transaction = false,
            _ => {}
        }
        command.blocks && !in_transaction
    })
}

/// An endless stream of commands.
pub struct Generator {
    random: Xoshiro256PlusPlus,
    grammar: &'static Grammar,
    /// What stands between the words of a rule.
    separator: &'static [u8],
    families: Vec<&'static Family>,
    transaction: VecDeque<Command>,
    serial: i64,
    last_count: usize,
}

impl Generator {
    /// The names of the families: `keys`, `strings`, `hashes` and so on.
    pub fn families() -> Vec<&'static str> {
        GRAMMAR.families.iter().map(|family| family.name).collect()
    }

    /// Draws from each of `families` equally often.
    #[track_caller]
    pub fn new(seed: u64, families: &[&str]) -> Self {
        let find = |name| GRAMMAR.families.iter().find(|family| family.name == name);
        Self {
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            grammar: &GRAMMAR,
            separator: b"",
            families: families.iter().map(|&name| find(name).unwrap_or_else(|| panic!("no family {name}"))).collect(),
            transaction: VecDeque::new(),
            serial: 0,
            last_count: 0,
        }
    }

    /// An endless stream of Lua programs, which `lua.txt` describes.
    pub fn lua(seed: u64) -> impl Iterator<Item = Vec<u8>> {
        let mut generator = Self { grammar: &LUA, separator: b" ", ..Self::new(seed, &[]) };
        std::iter::from_fn(move || {
            let form = LUA.families.choose(&mut generator.random)?.forms.choose(&mut generator.random)?;
            Some(generator.draw(&form.pattern).join(generator.separator))
        })
    }

    /// Commands that read all that is known of `key`, given what TYPE says it is.
    pub fn inspect(key: &[u8], kind: &str) -> Vec<Command> {
        let mut generator = Self::new(0, &[]);
        let forms = &INSPECTIONS.families.iter().find(|family| family.name == kind).expect("a known type").forms;
        let mut commands: Vec<_> = forms.iter().map(|form| generator.valid(form)).collect();
        let words = commands.iter_mut().flat_map(|command| &mut command.words);
        words.filter(|word| *word == b"KEY").for_each(|word| *word = key.into());
        commands
    }

    fn command(&mut self) -> Command {
        let family = self.families.choose(&mut self.random).expect("a family");
        let form = family.forms.choose(&mut self.random).expect("a form");
        let mut command = self.valid(form);
        if !form.is_fragile && self.random.random_bool(SPOILED_SHARE) {
            self.spoil(form, &mut command.words);
        }
        command
    }

    fn valid(&mut self, form: &Form) -> Command {
        Command { words: self.draw(&form.pattern), comparison: form.comparison.clone(), blocks: form.blocks }
    }

    /// No argument moves to another position, where it might become a short TTL or a huge offset.
    fn spoil(&mut self, form: &Form, words: &mut Vec<Vec<u8>>) {
        let position = self.random.random_range(1..=words.len());
        let junk = self.draw(&GRAMMAR.rules["junk"]);
        match self.random.random_range(0..6) {
            0 => words.truncate(position),
            1 => words[position - 1].make_ascii_lowercase(),
            // The end of another call brings repeated and conflicting options.
            2 => words.extend(self.draw(&form.pattern).into_iter().skip(position)),
            _ => drop(words.splice(position..words.len().min(position + 1), junk)),
        }
    }

    fn draw(&mut self, pattern: &Pattern) -> Vec<Vec<u8>> {
        let mut words = Vec::new();
        for item in pattern.choose(&mut self.random).expect("an alternative") {
            match item {
                Item::Word(pieces) => words.push(pieces.iter().flat_map(|piece| self.piece(piece)).collect()),
                Item::Group(inner, repeat) => {
                    let times = self.times(*repeat);
                    if matches!(repeat, Repeat::Counted) {
                        self.last_count = times;
                        words.push(times.to_string().into());
                    }
                    (0..times).for_each(|_| words.extend(self.draw(inner)));
                }
            }
        }
        words
    }

    fn times(&mut self, repeat: Repeat) -> usize {
        match repeat {
            Repeat::Once => 1,
            Repeat::Maybe => usize::from(self.random.random_bool(0.35)),
            Repeat::Few | Repeat::Counted => self.random.random_range(1..=3),
            Repeat::Many => self.random.random_range(2.0..9.7_f64).exp2() as usize,
            Repeat::AsCounted => self.last_count,
        }
    }

    fn piece(&mut self, piece: &Piece) -> Vec<u8> {
        let number = match piece {
            Piece::Text(text) => return text.clone(),
            Piece::Rule(name) => return self.draw(&self.grammar.rules[name]).join(self.separator),
            Piece::Integer(range) => self.random.random_range(range.clone()),
            Piece::NextSerial => {
                self.serial += 1;
                self.serial
            }
            Piece::RecentSerial => (self.serial - self.random.random_range(-1..12)).max(0),
        };
        number.to_string().into()
    }
}

impl Iterator for Generator {
    type Item = Command;

    fn next(&mut self) -> Option<Command> {
        if let Some(queued) = self.transaction.pop_front() {
            return Some(queued);
        }
        let first = self.command();
        if !first.blocks && !self.random.random_bool(TRANSACTION_SHARE) {
            return Some(first);
        }
        let more: Vec<_> = (0..self.random.random_range(0..5)).map(|_| self.command()).collect();
        let end = Command::new([if self.random.random_bool(0.1) { "DISCARD" } else { "EXEC" }]);
        self.transaction.extend([first].into_iter().chain(more).chain([end]));
        Some(Command::new(["MULTI"]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_repeats_its_commands_and_none_can_wait() {
        let commands = |seed| Generator::new(seed, &Generator::families()).take(5000);
        let lines = |seed| commands(seed).map(|command| command.to_string()).collect::<Vec<_>>();
        assert!(lines(1) == lines(1) && lines(1) != lines(2));
        assert!(commands(1).any(|command| command.blocks) && !can_wait(&commands(1).collect::<Vec<_>>()));
    }
}

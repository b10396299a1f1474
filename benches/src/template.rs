//! Commands with holes in them, such as `HDEL {key} {member}; HSET {key} {member} {value}`.
//!
//! An operation is about one key and one element of it. These holes are the same throughout the operation:
//!
//! | Hole | Stands for |
//! |---|---|
//! | `{key}`, `{value}` | The key, and a value, at the dataset's sizes |
//! | `{member}`, `{n}`, `{n+9}`, `{id}` | The element as a name, an index, the end of a range of ten, a stream ID |
//! | `{spare}` | A second key that goes with the first, and is not in the dataset |
//! | `{long-member}` | The element as a name of the value's size |
//! | `{shifted}`, `{shifted-n}` | The name and the index of the element that is half the collection further on |
//! | `{longitude}`, `{latitude}` | The element's place on a grid of about a kilometre |
//!
//! These are drawn anew each time: `{any-key}`, `{any-n}`, and `{ttl}`, which is from 10 to 100.

use std::io::Write;

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::Dataset;
use crate::load::Dialect;

const GRID_WIDTH: usize = 1000;

#[derive(Clone)]
enum Word {
    Literal(String),
    Key,
    AnyKey,
    Value,
    Spare,
    Member,
    LongMember,
    Shifted,
    ShiftedIndex,
    Index { plus: usize },
    AnyIndex,
    StreamId,
    Longitude,
    Latitude,
    Ttl,
}

impl Word {
    fn parse(word: &str) -> Self {
        match word {
            "{key}" => Self::Key,
            "{any-key}" => Self::AnyKey,
            "{value}" => Self::Value,
            "{member}" => Self::Member,
            "{spare}" => Self::Spare,
            "{long-member}" => Self::LongMember,
            "{shifted}" => Self::Shifted,
            "{shifted-n}" => Self::ShiftedIndex,
            "{n}" => Self::Index { plus: 0 },
            "{n+9}" => Self::Index { plus: 9 },
            "{any-n}" => Self::AnyIndex,
            "{id}" => Self::StreamId,
            "{longitude}" => Self::Longitude,
            "{latitude}" => Self::Latitude,
            "{ttl}" => Self::Ttl,
            _ => {
                assert!(!word.starts_with('{'), "{word} is not a hole");
                Self::Literal(word.into())
            }
        }
    }
}

#[derive(Clone)]
pub struct Template {
    commands: Vec<Vec<Word>>,
}

impl Template {
    pub fn parse(text: &str) -> Self {
        Self {
            commands: text.split(';').map(|command| command.split_whitespace().map(Word::parse).collect()).collect(),
        }
    }

    pub fn width(&self) -> usize {
        self.commands.len()
    }

    /// Whether it holds only `GET key` and `SET key value`, which every server knows.
    pub fn is_plain(&self) -> bool {
        self.commands.iter().all(|command| match command.as_slice() {
            [Word::Literal(name), _] => name == "GET",
            [Word::Literal(name), _, _] => name == "SET",
            _ => false,
        })
    }
}

/// Fills templates in and encodes them.
pub struct Writer<'a> {
    data: &'a Dataset,
    dialect: Dialect,
    pub random: SmallRng,
    pub value: Vec<u8>,
    words: Vec<Vec<u8>>,
}

impl<'a> Writer<'a> {
    pub fn new(data: &'a Dataset, dialect: Dialect, mut random: SmallRng) -> Self {
        let value = (0..data.value_size).map(|_| random.random_range(b'a'..=b'z')).collect();
        Self { data, dialect, random, value, words: Vec::new() }
    }

    pub fn append(&mut self, template: &Template, key: usize, element: usize, out: &mut Vec<u8>) {
        let mut words = std::mem::take(&mut self.words);
        for command in &template.commands {
            words.resize_with(words.len().max(command.len()), Vec::new);
            for (word, text) in command.iter().zip(&mut words) {
                text.clear();
                self.fill(word, key, element, text).expect("writing to memory");
            }
            self.dialect.encode(&words[..command.len()], out);
        }
        self.words = words;
    }

    fn fill(&mut self, word: &Word, key: usize, element: usize, out: &mut Vec<u8>) -> std::io::Result<()> {
        let digits = self.data.key_size - "key:".len();
        match word {
            Word::Literal(text) => out.write_all(text.as_bytes()),
            Word::Key => write!(out, "key:{key:0digits$}"),
            Word::AnyKey => write!(out, "key:{:0digits$}", self.random.random_range(0..self.data.keys)),
            Word::Value => out.write_all(&self.value),
            Word::Member => write!(out, "m:{element:08}"),
            Word::Spare => write!(out, "new:{key:0digits$}"),
            Word::LongMember => {
                write!(out, "m{element:06}").and_then(|()| out.write_all(self.value.get(7..).unwrap_or_default()))
            }
            Word::Shifted => write!(out, "m:{:08}", element + self.data.elements / 2),
            Word::ShiftedIndex => write!(out, "{}", element + self.data.elements / 2),
            Word::Index { plus } => write!(out, "{}", element + plus),
            Word::AnyIndex => write!(out, "{}", self.random.random_range(0..self.data.elements)),
            Word::StreamId => write!(out, "{element}-1"),
            Word::Longitude => write!(out, "{:.2}", (element % GRID_WIDTH) as f64 / 100.0),
            Word::Latitude => write!(out, "{:.2}", (element / GRID_WIDTH % 8000) as f64 / 100.0),
            Word::Ttl => write!(out, "{}", self.random.random_range(10..=100)),
        }
    }
}

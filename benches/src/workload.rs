//! What a server holds, and what it is asked.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::load::{Dialect, Tape};
use crate::template::{Template, Writer};
use crate::{Running, Setup, Transport};

#[derive(Clone)]
pub struct Dataset {
    pub keys: usize,
    /// The number of elements in each key.
    pub elements: usize,
    pub key_size: usize,
    pub value_size: usize,
    /// The template that stores one element.
    pub add: String,
    /// A template that runs for each key once it is full.
    pub finish: Option<&'static str>,
    pub script: Option<&'static str>,
    pub setup: Setup,
}

impl Dataset {
    pub fn strings(keys: usize, key_size: usize, value_size: usize) -> Self {
        let add = "SET {key} {value}".into();
        Self { keys, elements: 1, key_size, value_size, add, finish: None, script: None, setup: Setup::default() }
    }

    /// The same, with options such as `EX 60` after each command that stores.
    pub fn with_options(self, options: &str) -> Self {
        Self { add: format!("{} {options}", self.add), ..self }
    }

    /// Writes all of it to a server, in order.
    pub fn load(&self, running: &Running) -> Result<()> {
        const BATCH_BYTES: usize = 64 * 1024;
        if let Some(script) = self.script {
            let reply = running.server.client().call(["SCRIPT", "LOAD", script]);
            ensure!(!reply.is_error(), "it replied {reply}");
        }
        let (add, finish) = (Template::parse(&self.add), self.finish.map(Template::parse));
        let mut writer = Writer::new(self, running.contender.program.dialect(), SmallRng::seed_from_u64(0));
        let mut link = running.connect(Transport::Tcp, None)?;
        let (mut batch, mut commands) = (Vec::new(), 0);
        for key in 0..self.keys {
            for (element, template) in std::iter::repeat_n(&add, self.elements).chain(&finish).enumerate() {
                writer.append(template, key, element, &mut batch);
                commands += template.width();
                if batch.len() >= BATCH_BYTES {
                    link.exchange(&batch, std::mem::take(&mut commands))?;
                    batch.clear();
                }
            }
        }
        link.exchange(&batch, commands)
    }

    /// How much the resident memory of an empty server grows when it is given all of it.
    pub fn resident_growth(&self, running: &Running) -> Result<f64> {
        running.settle()?;
        let before = running.server.whole_rss();
        self.load(running)?;
        // Time for a few background cycles, in which a server may finish rehashing.
        sleep(Duration::from_millis(500));
        running.settle()?;
        ensure!(running.keys() == self.keys, "it holds {} of {} keys", running.keys(), self.keys);
        Ok(running.server.whole_rss() as f64 - before as f64)
    }

    /// One operation for each of these keys and elements. `value` stands in for the usual one.
    pub fn tape(
        &self,
        template: &str,
        value: Option<Vec<u8>>,
        mut operations: impl ExactSizeIterator<Item = (usize, usize)>,
    ) -> Tape {
        let template = Template::parse(template);
        let mut writer = Writer::new(self, Dialect::Resp, SmallRng::seed_from_u64(0));
        value.into_iter().for_each(|value| writer.value = value);
        Tape::record(operations.len(), template.width(), |out| {
            let (key, element) = operations.next().expect("the length is exact");
            writer.append(&template, key, element, out);
        })
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.setup.is_default() && Template::parse(&self.add).is_plain()
    }
}

/// How the key of each operation is chosen.
#[derive(Clone, Copy)]
pub enum Popularity {
    Uniform,
    /// Zipf's law with this exponent.
    Zipf(f64),
    OneKey,
    /// A key that is not in the dataset and comes only once on the tape.
    Fresh,
}

#[derive(Clone)]
pub struct Traffic {
    mix: Vec<(u32, Template)>,
    popularity: Popularity,
    pub(crate) may_miss: bool,
}

impl Traffic {
    pub fn of(template: &str) -> Self {
        Self::mix(&[(1, template)])
    }

    /// Templates with the same number of commands, each with its weight.
    pub fn mix(templates: &[(u32, &str)]) -> Self {
        let mix: Vec<_> = templates.iter().map(|&(weight, text)| (weight, Template::parse(text))).collect();
        assert!(mix.iter().all(|(_, template)| template.width() == mix[0].1.width()), "templates of unequal widths");
        Self { mix, popularity: Popularity::Uniform, may_miss: false }
    }

    pub fn sets_to_gets(sets: u32, gets: u32) -> Self {
        Self::mix(&[(sets, "SET {key} {value}"), (gets, "GET {key}")])
    }

    pub fn over(self, popularity: Popularity) -> Self {
        Self { popularity, ..self }
    }

    /// Otherwise a null reply fails the case, so that no server wins by having lost the data.
    pub fn with_misses(self) -> Self {
        Self { may_miss: true, ..self }
    }

    pub fn record(&self, data: &Dataset, dialect: Dialect, seed: u64) -> Tape {
        let mut writer = Writer::new(data, dialect, SmallRng::seed_from_u64(seed));
        let mut fresh_keys = data.keys..;
        let operations = (2 * data.keys * data.elements).clamp(10_000, 4_000_000);
        Tape::record(operations, self.mix[0].1.width(), |out| {
            let random = &mut writer.random;
            let key = match self.popularity {
                Popularity::Uniform => random.random_range(0..data.keys),
                Popularity::Zipf(exponent) => {
                    let rank = random.sample(Zipf::new(data.keys as f64, exponent).expect("a positive exponent"));
                    // A large prime scatters the popular keys, which would otherwise be neighbours in memory.
                    rank as usize * 2_147_483_647 % data.keys
                }
                Popularity::OneKey => 0,
                Popularity::Fresh => fresh_keys.next().expect("an endless range"),
            };
            let element = random.random_range(0..data.elements);
            let (_, template) = self.mix.choose_weighted(random, |(weight, _)| *weight).expect("a positive weight");
            writer.append(template, key, element, out);
        })
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.mix.iter().all(|(_, template)| template.is_plain())
    }
}

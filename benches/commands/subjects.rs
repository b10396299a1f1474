//! The data that the cases work on. Each kind is built once, as the key `model`, and copied to the keys of a case.

use anyhow::Result;
use bench::{Bench, Dataset, Dice, Running, Setup};

pub const SCRIPT: &str = "return redis.call('GET', KEYS[1])";
pub const LIBRARY: &str = "#!lua name=bench
    local function read(keys) return redis.call('GET', keys[1]) end
    redis.register_function{function_name = 'read', callback = read, flags = {'no-writes'}}";

/// Numbers of keys, and of the elements or bytes in each.
type Sizes = &'static [(usize, usize)];

const COLLECTIONS: Sizes = &[(2000, 10), (40, 1000), (1, 100_000)];
const SINGLES: Sizes = &[(20_000, 1)];

pub struct Subject {
    pub name: &'static str,
    sizes: Sizes,
    /// Adds an element to `model`, and one to `other`.
    add: &'static str,
    finish: Option<&'static str>,
}

const fn subject(name: &'static str, sizes: Sizes, add: &'static str) -> Subject {
    Subject { name, sizes, add, finish: None }
}

const STRINGS: &str = "SET model {value}; SET other {value}; SETRANGE other 1 different";

pub const SUBJECTS: &[Subject] = &[
    subject("string", &[(20_000, 10), (4000, 1000), (200, 100_000)], STRINGS),
    subject("text", &[(1000, 10), (10, 100), (1, 2000)], STRINGS),
    subject("counter", SINGLES, "SET model 1000"),
    subject("keys", SINGLES, "SET model {value} EX 3600"),
    subject("hash", COLLECTIONS, "HSET model {member} {n}"),
    subject("expiring-hash", COLLECTIONS, "HSETEX model EX 3600 FIELDS 1 {member} {n}"),
    subject("list", COLLECTIONS, "RPUSH model {member}"),
    subject("integer-set", COLLECTIONS, "SADD model {n}; SADD other {shifted-n}"),
    subject("set", COLLECTIONS, "SADD model {member}; SADD other {shifted}"),
    subject("zset", COLLECTIONS, "ZADD model {any-n} {member}; ZADD other {any-n} {shifted}"),
    subject("lexical-zset", COLLECTIONS, "ZADD model 0 {member}"),
    subject("geo", COLLECTIONS, "GEOADD model {longitude} {latitude} {member}"),
    subject("hyperloglog", COLLECTIONS, "PFADD model {member}; PFADD other {shifted}"),
    Subject {
        finish: Some(
            "XGROUP CREATE model idle 0; XGROUP CREATE model busy 0; XREADGROUP GROUP busy reader STREAMS model >",
        ),
        ..subject("stream", COLLECTIONS, "XADD model {id} field {value}")
    },
    subject("server", &[(1, 1)], "SET model {value}"),
];

impl Subject {
    fn is_string(&self) -> bool {
        self.add == STRINGS
    }

    /// What the cases see at each size. A string's elements are its bytes.
    pub fn datasets(&self, bench: &Bench, dice: &mut Dice) -> Vec<Dataset> {
        let dataset = |&(keys, usual): &(usize, usize)| {
            let elements = match usual {
                1 => 1,
                ..10_000 => dice.near(usual),
                _ => bench.scaled(dice.near(usual)),
            };
            let value_size = if self.is_string() { elements } else { dice.near(16) };
            let setup = Setup::default().with("enable-debug-command", "yes");
            let (add, finish) = (self.add.into(), self.finish);
            Dataset { elements, add, finish, script: Some(SCRIPT), setup, ..Dataset::strings(keys, 16, value_size) }
        };
        self.sizes.iter().map(dataset).collect()
    }

    /// Gives every key of `data` a fresh copy of the model.
    pub fn restore(&self, data: &Dataset, running: &Running) -> Result<()> {
        let mut client = running.server.client();
        client.call(["FUNCTION", "LOAD", "REPLACE", LIBRARY]);
        if client.run("EXISTS model").integer() == 0 {
            let elements = if self.is_string() { 1 } else { data.elements };
            Dataset { keys: 1, elements, ..data.clone() }.load(running)?;
        }
        let add = "COPY model {key} REPLACE; DEL {spare}".into();
        Dataset { elements: 1, add, finish: None, ..data.clone() }.load(running)?;
        running.fill()
    }
}

//! What clients ask for. Apart from the generator's, every value is unique and says what can be checked of it.

use rand::RngExt;
use rand::seq::IndexedRandom;
use testkit::generator::{Command, Generator};

use crate::world::Random;

pub const KEYS: [&str; 6] = ["k0", "k1", "k2", "k3", "k4", "k5"];
pub const QUEUES: [&str; 3] = ["jobs0", "jobs1", "jobs2"];
const COUNTERS: [&str; 4] = ["n0", "n1", "n2", "n3"];
/// A value that begins with this goes on with its key's deadline.
pub const UNTIL: &str = "until:";
/// A message that ends with this is published together with the one that does not.
pub const FIRST: &str = ":first";

const SLOW: &str = "for i = 1, 1000000 do end return redis.call('INCR', KEYS[1])";
const TRANSFER: &str = "return {redis.call('DECR', KEYS[1]), redis.call('INCR', KEYS[2])}";
const UNDECLARED: &str = "redis.call('INCR', ARGV[1]) return redis.call('MGET', 'k0', 'k1', 'n0', 'n1')";

/// What a run has to put up with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardship {
    None,
    Eviction,
    /// Requests and replies are large beside `maxmemory`, so clients wait and are refused.
    Scarcity,
    Pauses,
    /// The operator's scripts run past `busy-reply-threshold`.
    SlowScripts,
    Shutdown,
}

impl Hardship {
    pub fn choose(random: &mut Random) -> Self {
        match random.random_range(0..100) {
            0..12 => Self::Eviction,
            12..22 => Self::Scarcity,
            22..32 => Self::Pauses,
            32..42 => Self::SlowScripts,
            42..50 => Self::Shutdown,
            _ => Self::None,
        }
    }

    pub fn config(self, random: &mut Random) -> String {
        match self {
            Self::Eviction => "maxmemory 400kb\nmaxmemory-policy allkeys-lru".into(),
            Self::Scarcity => {
                format!("maxmemory 3mb\nmaxmemory-policy {}", pick(random, &["noeviction", "allkeys-lru"]))
            }
            Self::SlowScripts => "busy-reply-threshold 1".into(),
            Self::Shutdown => "save 3600 1000000".into(),
            Self::None | Self::Pauses => String::new(),
        }
    }
}

pub enum Role {
    /// Any command, of any type.
    Anything(Box<Generator>),
    /// Reads and writes a few keys, alone and together.
    Strings {
        only_separable: bool,
        /// All loops share one thread here, and so one interpreter, which a slow script keeps. And whether a script got
        /// OOM cannot be told once its client has hung up.
        has_scripts: bool,
    },
    /// Fills the memory and its own connection.
    LargeValues,
    /// Stores, reads and takes values that are much of `maxmemory`.
    Hoarder,
    Queues,
    Tracker,
    Subscriber,
    Operator(Hardship),
}

impl Role {
    pub const KINDS: usize = 6;

    /// Under a memory limit, the generator's commands could be refused where the single-threaded run has no reason to.
    pub fn new(kind: usize, random: &mut Random, hardship: Hardship) -> Self {
        let (may_evict, has_scripts) =
            (hardship == Hardship::Eviction, !matches!(hardship, Hardship::SlowScripts | Hardship::Scarcity));
        match kind {
            _ if hardship == Hardship::Scarcity && (kind == 0 || random.random_bool(0.6)) => Self::Hoarder,
            0 if matches!(hardship, Hardship::SlowScripts | Hardship::Pauses) => Self::Queues,
            _ if may_evict && (kind == 0 || random.random_bool(0.3)) => Self::LargeValues,
            0 => {
                let families = Generator::families();
                let chosen = ["keys", families.choose(random).expect("a family")];
                Self::Anything(Generator::new(random.random(), &chosen).into())
            }
            1 => Self::Strings { only_separable: true, has_scripts },
            2 => Self::Strings { only_separable: false, has_scripts },
            3 => Self::Queues,
            4 => Self::Tracker,
            _ => Self::Subscriber,
        }
    }

    pub fn greeting(&self, random: &mut Random) -> Vec<Command> {
        parse(match (self, random.random_bool(0.3)) {
            (Self::Tracker, false) => "HELLO 3; CLIENT TRACKING ON",
            (Self::Tracker, true) => "HELLO 3; CLIENT TRACKING ON BCAST PREFIX k",
            (Self::Subscriber, false) => "HELLO 3; SUBSCRIBE news",
            (Self::Subscriber, true) => "HELLO 3; SUBSCRIBE news; PSUBSCRIBE __key*",
            _ => "PING",
        })
    }

    /// `name` is used by no other call.
    pub fn next(&mut self, random: &mut Random, name: &str, now: i64) -> Vec<Command> {
        let key = pick(random, &KEYS);
        match self {
            Self::Anything(generator) => generator.take(1).collect(),
            Self::Strings { only_separable, has_scripts } => {
                let commands = strings(random, name, now, *only_separable);
                if *has_scripts || commands[0].name() != "EVAL" { commands } else { parse("PING") }
            }
            Self::Hoarder => hoard(random, name),
            Self::LargeValues => large_values(random, name),
            Self::Queues => queues(random, name),
            Self::Tracker if random.random_bool(0.2) => parse(&format!("SET {key} {name}")),
            Self::Tracker | Self::Subscriber => parse(&format!("GET {key}")),
            Self::Operator(hardship) => operate(random, *hardship),
        }
    }
}

pub fn parse(lines: &str) -> Vec<Command> {
    lines.split("; ").map(|line| Command::new(line.split(' '))).collect()
}

fn pick(random: &mut Random, names: &[&'static str]) -> &'static str {
    names.choose(random).expect("a name")
}

fn strings(random: &mut Random, name: &str, now: i64, only_separable: bool) -> Vec<Command> {
    let [a, b, c] = [(); 3].map(|()| pick(random, &KEYS));
    let [m, n] = [(); 2].map(|()| pick(random, &COUNTERS));
    let ttl = random.random_range(1..20);
    parse(&match random.random_range(0..if only_separable { 59 } else { 100 }) {
        0..8 => format!("SET {a} {name}"),
        8..20 => format!("SET {a} {UNTIL}{0} PXAT {0}", now + ttl),
        20..30 => format!("GET {a}"),
        30..42 => format!("MGET {}", KEYS.join(" ")),
        42..50 => format!("MSET {a} {name} {b} {name} {c} {name}"),
        50..54 => format!("DEL {a} {b}; EXISTS {a} {b} {c}"),
        54..59 => format!("INCR {m}; PEXPIRE {n} {ttl}; PTTL {m}"),
        59..62 => format!("MSETNX {a} {name} {b} {name}"),
        62..65 => format!("COPY {a} {b} REPLACE"),
        65..72 => format!("RENAME {a} {b}"),
        72..76 => format!("MULTI; INCR {m}; GETSET {a} {name}; INCR {n}; EXEC"),
        76..82 => format!("WATCH {a} {m}; GET {a}; MULTI; SET {b} {name}; INCR {n}; EXEC"),
        82..85 => return vec![Command::new(["EVAL", TRANSFER, "2", m, n])],
        85..87 => return vec![Command::new(["EVAL", UNDECLARED, "0", m])],
        87..93 => format!("PUBLISH news {name}"),
        93..96 => format!("MULTI; PUBLISH news {name}{FIRST}; INCR {m}; PUBLISH news {name}; EXEC"),
        96 if random.random_bool(0.2) => "FLUSHALL ASYNC".into(),
        _ => "DBSIZE".into(),
    })
}

fn large_values(random: &mut Random, name: &str) -> Vec<Command> {
    let key = format!("large{}", random.random_range(0..24));
    if random.random_bool(0.3) {
        return vec![Command::new(["GET", &key]); random.random_range(1..8)];
    }
    vec![Command::new(["SET", &key, &name.repeat(random.random_range(1..8000))])]
}

fn hoard(random: &mut Random, name: &str) -> Vec<Command> {
    let (list, key) = (pick(random, &["hoard0", "hoard1", "hoard2"]), pick(random, &KEYS));
    let len = [20_000, 150_000, 600_000, 1_500_000][random.random_range(0..4)];
    let mut commands = parse(&match random.random_range(0..12) {
        0..4 => return vec![Command::new(["RPUSH", list, &name.repeat(len / name.len())])],
        4 => return vec![Command::new(["SET", "hoard", &name.repeat(len / name.len())])],
        5..8 => format!("LRANGE {list} 0 -1; LINDEX {list} 0; SET {key} {name}; GET hoard"),
        8 => format!("LPOP {list} 2"),
        9 => format!("MULTI; LRANGE {list} 0 -1; DEL {list}; EXEC"),
        _ => format!("BLPOP {list} 0.01"),
    });
    commands[0].blocks = commands[0].name() == "BLPOP";
    commands
}

fn queues(random: &mut Random, name: &str) -> Vec<Command> {
    let [a, b] = [(); 2].map(|()| pick(random, &QUEUES));
    let timeout = pick(random, &["0", "0.001", "0.01", "0.05"]);
    let mut commands = parse(&match random.random_range(0..12) {
        0..4 => format!("RPUSH {a} {name}"),
        4 => format!("RPUSH {a} {name}a {name}b"),
        5 => format!("LPOP {a}"),
        6 => format!("LMOVE {a} {b} LEFT RIGHT"),
        7..9 => format!("BLPOP {a} {timeout}"),
        9..11 => format!("BLPOP {a} {b} {timeout}"),
        _ => format!("BLMOVE {a} {b} LEFT RIGHT {timeout}"),
    });
    commands[0].blocks = commands[0].name().starts_with("BL");
    commands
}

/// The queues that a blocked command of [`Role::Queues`] waits for.
pub fn awaited(command: &Command) -> &[Vec<u8>] {
    &command.words[1..if command.name() == "BLMOVE" { 2 } else { command.words.len() - 1 }]
}

fn operate(random: &mut Random, hardship: Hardship) -> Vec<Command> {
    let may_evict = hardship == Hardship::Eviction;
    match hardship {
        _ if random.random_bool(0.5) => {}
        Hardship::Pauses => {
            return parse(&format!("CLIENT PAUSE {} {}", random.random_range(1..6), pick(random, &["ALL", "WRITE"])));
        }
        Hardship::SlowScripts => return vec![Command::new(["EVAL", SLOW, "1", pick(random, &COUNTERS)])],
        _ => {}
    }
    let (setting, values): (_, &[_]) = match random.random_range(0..if may_evict { 14 } else { 11 }) {
        8..10 => return parse("BGSAVE"),
        0 | 10 => return parse(&format!("CLIENT UNBLOCK {}", random.random_range(2..8))),
        1 => ("hz", &["1", "10", "500"]),
        2 => ("active-expire-effort", &["1", "10"]),
        3 => ("notify-keyspace-events", &["KEA", "Ex", ""]),
        4 => ("activedefrag", &["yes", "no"]),
        5 => ("tracking-table-max-keys", &["2", "1000"]),
        6 => ("list-max-listpack-size", &["1", "128"]),
        7 => ("hash-max-listpack-entries", &["0", "128"]),
        11 => ("maxmemory-policy", &["allkeys-lru", "allkeys-lfu", "allkeys-random"]),
        _ => ("maxmemory", &["0", "300kb", "500kb"]),
    };
    vec![Command::new(["CONFIG", "SET", setting, pick(random, values)])]
}

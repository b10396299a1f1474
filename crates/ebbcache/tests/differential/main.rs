//! Sends the same random commands to ebbcache and to Redis 8, and compares replies, keyspace events and what is stored
//! in the end. `docs/testing.md` tells how to run it for longer and how to repeat a failure.

mod chains;
mod compare;
mod scripts;
mod subject;

use std::env;
use std::str::FromStr;
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use testkit::generator::{Command, Generator, can_wait};

use crate::compare::{Difference, compare};
use crate::subject::Subject;

/// The seeds that every run tries.
const SEEDS: u64 = 150;
const COMMANDS_PER_SEED: usize = 400;

#[test]
#[ignore = "needs redis-server"]
fn one_shard_agrees_with_redis() {
    agrees_with_redis("1");
}

#[test]
#[ignore = "needs redis-server"]
fn seven_shards_agree_with_redis() {
    agrees_with_redis("7");
}

fn setting<T: FromStr>(name: &str) -> Option<T> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} cannot be {text}")))
}

fn seeds() -> impl Iterator<Item = u64> {
    let (start, first) = (Instant::now(), setting("DIFFERENTIAL_SEED").unwrap_or(0));
    let limit = setting("DIFFERENTIAL_SECONDS").map(Duration::from_secs);
    (first..)
        .take_while(move |&seed| limit.map_or(seed - first < SEEDS, |limit| seed == first || start.elapsed() < limit))
}

fn start_redis() -> Subject {
    Subject::start(&setting("REDIS_SERVER").unwrap_or("redis-server".to_owned()), &["--locale-collate", "C"])
}

fn agrees_with_redis(shards: &str) {
    let mut redis = start_redis();
    let mut ours = Subject::start(env!("CARGO_BIN_EXE_ebbcache"), &["--shards", shards]);

    // A command that differed is left out from then on, so that one run finds many faults, each once.
    let (mut culprits, mut sent) = (Vec::new(), 0);
    for seed in seeds() {
        let (mut conditions, mut commands) = draw(seed);
        commands.retain(|command| !culprits.contains(&command.name()));
        sent += commands.len();
        let mut check = |conditions, commands: &[Command]| compare(&mut redis, &mut ours, &conditions, commands).err();
        if let Some(difference) = check(conditions, &commands) {
            // Shrinking is much quicker in one pipeline, if the difference shows there too.
            let pipelined = Conditions { depth: COMMANDS_PER_SEED, ..conditions };
            conditions = check(pipelined, &commands).map_or(conditions, |_| pipelined);
            let (commands, difference) = shrink(commands, difference, |fewer| check(conditions, fewer));
            println!("\nDIFFERENTIAL_SEED={seed}, {shards} shards, {conditions:?}");
            commands.iter().for_each(|command| println!("    {command}"));
            println!("{difference}");
            let is_framing = |name: &String| ["MULTI", "EXEC", "DISCARD"].contains(&name.as_str());
            culprits.push(commands.iter().map(Command::name).rfind(|name| !is_framing(name)).unwrap_or_default());
        }
    }
    println!("{sent} commands compared with {shards} shards");
    assert!(culprits.is_empty(), "ebbcache differs from Redis in {culprits:?}");
}

#[derive(Clone, Copy, Debug)]
struct Conditions {
    resp3: bool,
    /// How many commands are sent before their replies are read.
    depth: usize,
    /// Whether collections leave their packed encodings after a few elements.
    packs_little: bool,
}

/// Each seed takes only a few families, so that their commands build on one another.
fn draw(seed: u64) -> (Conditions, Vec<Command>) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let depth = [1, 7, 40, COMMANDS_PER_SEED][random.random_range(0..4)];
    let conditions = Conditions { resp3: random.random(), depth, packs_little: random.random_bool(0.3) };
    let wanted: Option<String> = setting("DIFFERENTIAL_FAMILIES");
    let all = wanted.as_ref().map_or(Generator::families(), |names| names.split(',').collect());
    let count = random.random_range(1..=4);
    let mut families: Vec<_> = all.sample(&mut random, count).copied().collect();
    families.extend(random.random_bool(0.3).then_some("keys"));
    (conditions, Generator::new(random.random(), &families).take(COMMANDS_PER_SEED).collect())
}

/// Takes out ever shorter runs of commands, as long as the servers still differ without them.
fn shrink(
    mut commands: Vec<Command>,
    mut difference: Difference,
    mut check: impl FnMut(&[Command]) -> Option<Difference>,
) -> (Vec<Command>, Difference) {
    let mut run = commands.len().div_ceil(2);
    while run > 0 {
        let len_before = commands.len();
        for start in (0..len_before).step_by(run).rev() {
            let mut fewer = commands.clone();
            fewer.drain(start..commands.len().min(start + run));
            if let Some(still) = (!can_wait(&fewer)).then(|| check(&fewer)).flatten() {
                (commands, difference) = (fewer, still);
            }
        }
        if run > 1 || commands.len() == len_before {
            run /= 2;
        }
    }
    (commands, difference)
}

//! How much of `maxmemory` holds data, and whether memory can be used again once data has gone.

use testkit::{Client, wait_until};

use crate::{start, words};

const MB: usize = 1 << 20;

fn run_all(client: &mut Client, mut lines: impl Iterator<Item = String>) {
    loop {
        let replies = client.pipeline(lines.by_ref().take(100).map(words));
        assert_eq!(replies.iter().find(|reply| reply.is_error()), None);
        if replies.is_empty() {
            break;
        }
    }
}

#[test]
fn a_small_cache_is_mostly_data_whatever_the_sizes_of_its_values() {
    let server = start("--maxmemory 32mb --maxmemory-policy allkeys-lru --shards 3");
    let mut client = server.client();
    // From 100 bytes to 64 kB, with as many in each doubling.
    let size = |index: usize| (100.0 * ((index * 7919 % 1000) as f64 / 107.0).exp2()) as usize;
    for first in (0..8000).step_by(20) {
        client.pipeline((first..first + 20).map(|index| ["SET".into(), index.to_string(), "x".repeat(size(index))]));
    }
    let kept: usize = client.run("KEYS *").items().iter().map(|key| size(key.text().parse().unwrap())).sum();
    assert!(kept > 32 * MB * 2 / 3, "{kept}");
}

#[test]
fn a_small_cache_of_hashes_is_mostly_data_and_outlives_a_change_of_its_limit() {
    let server = start("--maxmemory 32mb --maxmemory-policy allkeys-lru --shards 3");
    let mut client = server.client();
    // From 2 to 31 fields, of 100 bytes to 3 kB.
    let shape = |key: usize| (2 + key % 30, (100.0 * ((key * 7919 % 1000) as f64 / 200.0).exp2()) as usize);
    let write = |key: usize| {
        let fields = (0..shape(key).0).flat_map(move |field| [field.to_string(), "x".repeat(shape(key).1)]);
        ["HSET".into(), key.to_string()].into_iter().chain(fields).collect::<Vec<_>>()
    };
    (0..4000).step_by(10).for_each(|first| _ = client.pipeline((first..first + 10).map(write)));
    let kept: Vec<usize> = client.run("KEYS *").items().iter().map(|key| key.text().parse().unwrap()).collect();
    let bytes: usize = kept.iter().map(|&key| shape(key).0 * shape(key).1).sum();
    assert!(bytes > 32 * MB * 2 / 3, "{bytes}");
    // A larger cache has another allocator, which must not be handed the blocks of the first.
    for (limit, text) in [("1gb", "y"), ("90mb", "z")] {
        client.check(&format!("CONFIG SET maxmemory {limit}"), "+OK");
        run_all(&mut client, kept.iter().map(|key| format!("HSET {key} 1 {}", text.repeat(1500))));
        assert_eq!(client.run(&format!("HGET {} 1", kept[0])).text(), text.repeat(1500));
    }
}

#[test]
fn small_hashes_with_long_values_take_little_more_than_their_text() {
    let server = start("--shards 2");
    let mut client = server.client();
    client.run(&format!("HSET job name n data {} opts {}", "x".repeat(200), "o".repeat(80)));
    assert!(client.run("MEMORY USAGE job").integer() < 370);
    client.check("OBJECT ENCODING job", "\"hashtable\"");
}

#[test]
fn memory_comes_back_when_most_values_of_any_type_are_deleted() {
    let long = "x".repeat(2000);
    let fields: String = (0..10).map(|field| format!(" {field} {long}")).collect();
    for (command, rest, count) in [("XADD", format!(" * field {long}"), 12_000), ("HSET", fields, 1500)] {
        let server = start("--maxmemory 200mb --shards 2");
        let mut client = server.client();
        let empty = server.rss();
        run_all(&mut client, (0..count).map(|key| format!("{command} {key}{rest}")));
        let grown = server.rss() - empty;
        run_all(&mut client, (0..count).filter(|key| key % 20 > 0).map(|key| format!("DEL {key}")));
        wait_until(&format!("the memory of {command}"), || server.rss() < empty + grown / 2);
    }
}

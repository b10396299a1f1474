//! Lines of commands, from two clients, while time passes.
#![no_main]

use std::time::Duration;

use ebbcache_fuzz::{Server, assert_whole_replies, commands, mutator, names_a_file};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

const PIPELINE: usize = 4;

/// These need the binary's threads, or do on purpose what the fuzzer looks for.
fn is_left_out(words: &[Vec<u8>]) -> bool {
    let is = |word: &[u8], names: &[&str]| names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()));
    is(&words[0], &["save", "bgsave", "migrate", "shutdown", "debug"])
        || words.iter().any(|word| names_a_file(word) || is(word, &["maxmemory", "maxmemory-clients"]))
}

fuzz_target!(|text: &[u8]| {
    let server = Server::default();
    let mut loops = server.start();
    let mut clients = [loops.connect(), loops.connect()];
    let requests: Vec<_> = commands(text).filter(|words| !is_left_out(words)).map(testkit::encode).collect();
    for (turn, pipeline) in requests.chunks(PIPELINE).enumerate() {
        let client = &mut clients[turn / PIPELINE % 2];
        if client.is_closed() {
            *client = loops.connect();
        }
        assert_whole_replies(&loops.exchange(client, &pipeline.concat()));
        loops.pass(Duration::from_millis(1 << (turn % 16)));
    }
    let client = loops.connect();
    assert_whole_replies(&loops.call(&client, ["DEBUG", "RELOAD"]));
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match mutator::mutate(&data[..size], seed).filter(|text| text.len() <= max_size) {
        Some(text) => {
            data[..text.len()].copy_from_slice(&text);
            text.len()
        }
        None => fuzzer_mutate(data, size, max_size),
    }
});

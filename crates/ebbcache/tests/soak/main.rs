//! A long mixed load at the memory limit, with every value verified. `docs/testing.md` says how to run it.

mod writer;

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use testkit::{Client, Server, Value, wait_until};
use writer::{Tally, Writer};

const LIMIT: u64 = 32 << 20;
const WRITERS: usize = 2;
/// Each writer's pause between pipelines, which keeps the load to about a tenth of a core.
const PAUSE: Duration = Duration::from_millis(30);
const SAMPLES: u32 = 240;
const LONGEST_BETWEEN_SNAPSHOTS: Duration = Duration::from_secs(30);

#[test]
#[ignore = "it is meant to run long"]
fn epoll() {
    soak("epoll");
}

#[test]
#[ignore = "it is meant to run long"]
fn glommio() {
    // Where io_uring is refused this is epoll again, and the report says so.
    soak("auto");
}

fn soak(backend: &str) {
    let binary = std::env::var("EBBCACHE").unwrap_or(env!("CARGO_BIN_EXE_ebbcache").into());
    let length = Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(5, |text| text.parse().expect("seconds")));
    let flags = format!("--shards 3 --io-backend {backend} --maxmemory {LIMIT} --maxmemory-policy allkeys-lru");
    let server = Server::start(binary, flags.split(' '));
    let (mut client, mut subscriber) = (server.client(), server.client());
    subscriber.run("PSUBSCRIBE news:*");
    fill_to_the_limit(&mut client);

    let (start, cpu_before) = (Instant::now(), server.cpu_time());
    let (tallies, messages, samples) = thread::scope(|scope| {
        let server = &server;
        let writers: Vec<_> = (0..WRITERS).map(|id| scope.spawn(move || write(server, id, start + length))).collect();
        let listener = scope.spawn(|| listen(&mut subscriber));
        let samples = watch(server, &mut client, length);
        let tallies: Vec<_> = writers.into_iter().map(|writer| writer.join().unwrap()).collect();
        client.check("PUBLISH news:end end", ":1");
        (tallies, listener.join().unwrap(), samples)
    });

    let total = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
    let quarters: Vec<_> = samples.chunks(samples.len() / 4).map(Sample::median).collect();
    let [evicted, expired, saves] = ["evicted_keys", "expired_keys", "rdb_saves"].map(|name| client.info(name));
    println!(
        "{}\n  {length:?}, {:?} of server CPU, {tallies:?}\n  {messages} messages, {evicted} evicted, {expired} expired, \
         {saves} snapshots\n  peak RSS {}, medians by quarter {quarters:?}",
        server.log().lines().find(|line| line.contains("io-backend")).unwrap_or(backend),
        server.cpu_time() - cpu_before,
        server.peak_rss(),
    );
    assert_eq!(messages, total(|tally| tally.messages));
    assert!(total(|tally| tally.hits) > total(|tally| tally.misses) / 10 && evicted > 0.0 && saves > 0.0);
    assert!(quarters[3].rss < quarters[0].rss.max(quarters[1].rss) + LIMIT / 20, "resident memory grows");
    assert!(samples.iter().all(|sample| sample.rss < quarters[0].rss + LIMIT / 4), "resident memory has a spike");
    assert!(quarters[3].descriptors <= quarters[1].descriptors, "descriptors leak");
}

fn fill_to_the_limit(client: &mut Client) {
    let value = "x".repeat(2000);
    for round in 0..LIMIT / 200_000 {
        client.pipeline((0..100).map(|index| ["SET".into(), format!("filler:{round}:{index}"), value.clone()]));
    }
}

fn write(server: &Server, id: usize, until: Instant) -> Tally {
    const PIPELINES_PER_CONNECTION: usize = 50;
    let mut writer = Writer::new(id);
    while Instant::now() < until {
        let mut client = server.client();
        for _ in 0..PIPELINES_PER_CONNECTION {
            writer.run_pipeline(&mut client);
            sleep(PAUSE);
        }
    }
    writer.tally
}

/// Each writer's messages must come numbered without a gap. Returns how many came.
fn listen(subscriber: &mut Client) -> u64 {
    let mut counts = [0; WRITERS];
    loop {
        let message = subscriber.read();
        let [.., channel, body] = message.items() else { panic!("{message} is no message") };
        let Ok(id) = channel.text()["news:".len()..].parse::<usize>() else { return counts.iter().sum() };
        assert_eq!(*body, Value::bulk(counts[id].to_string()));
        counts[id] += 1;
    }
}

/// Takes samples and snapshots.
fn watch(server: &Server, client: &mut Client, length: Duration) -> Vec<Sample> {
    let (start, mut last_snapshot) = (Instant::now(), Instant::now());
    let sample = |number| {
        sleep((length * number / SAMPLES).saturating_sub(start.elapsed()));
        if last_snapshot.elapsed() > LONGEST_BETWEEN_SNAPSHOTS.min(length / 4) {
            assert!(!client.run("BGSAVE").is_error());
            wait_until("the snapshot is written", || client.info("rdb_bgsave_in_progress") == 0.0);
            assert_eq!(client.run("INFO").field("rdb_last_bgsave_status").as_deref(), Some("ok"));
            last_snapshot = Instant::now();
        }
        Sample { rss: server.rss(), descriptors: server.descriptors() }
    };
    (0..SAMPLES).map(sample).collect()
}

#[derive(Debug)]
struct Sample {
    rss: u64,
    descriptors: u64,
}

impl Sample {
    fn median(samples: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> u64| {
            *samples.iter().map(figure).collect::<Vec<_>>().select_nth_unstable(samples.len() / 2).1
        };
        Self { rss: median(|sample| sample.rss), descriptors: median(|sample| sample.descriptors) }
    }
}

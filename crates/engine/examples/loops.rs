//! Times the real loops with clients in memory, so that only the engine's work is left. The `scaling` benchmark runs it.
//!
//! Usage: loops SHARDS THREADS CONNECTIONS DEPTH KEYS MAXMEMORY SECONDS
//!
//! Each thread has a core, and gives its share of the loops their turns in rotation. Each loop has that many busy
//! connections. They send 1 SET to 10 GET, or with a MAXMEMORY only SETs of new keys. It prints nanoseconds per command.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crossbeam_utils::CachePadded;
use ebbcache_engine::{Engine, Flow, Host, Peer, Poller, ProcessMemory, Readiness, ShardId, Stream, Token, Worker};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::thread::disable_transparent_huge_pages;
use settings::Settings;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The result is the median of windows this long, which leaves out those in which a core was taken away.
const WINDOW: Duration = Duration::from_millis(10);
const LOADED_AT_ONCE: usize = 64;

struct Clock(Instant);

impl Host for Clock {
    fn wall_time(&self) -> Duration {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    fn uptime(&self) -> Duration {
        self.0.elapsed()
    }

    fn wake(&self, _: ShardId) {}

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn is_connected(&self, _: &Peer) -> bool {
        true
    }

    fn memory(&self) -> ProcessMemory {
        ProcessMemory::default()
    }

    fn purge(&self) {}

    fn reconfigure(&self, _: &Settings) -> Result<(), String> {
        Ok(())
    }

    fn request_shutdown(&self) {}
}

/// What one loop's clients have done.
#[derive(Default)]
struct Progress {
    ready: Vec<Token>,
    commands: usize,
}

struct Load {
    depth: usize,
    keys: usize,
    evicts: bool,
    loaded: CachePadded<AtomicUsize>,
    loops: Vec<CachePadded<Mutex<Progress>>>,
}

impl Load {
    fn commands(&self) -> usize {
        self.loops.iter().map(|progress| progress.lock().commands).sum()
    }
}

struct Client {
    load: &'static Load,
    place: (ShardId, Token),
    rng: SmallRng,
    in_flight: usize,
}

fn write_request(buffer: &mut Vec<u8>, key: usize, is_set: bool) {
    let name: [u8; 16] = std::array::from_fn(|digit| b'a' + (key >> (4 * digit)) as u8 % 16);
    buffer.extend_from_slice(if is_set { b"*3\r\n$3\r\nSET\r\n$16\r\n" } else { b"*2\r\n$3\r\nGET\r\n$16\r\n" });
    buffer.extend_from_slice(&name);
    buffer.extend_from_slice(if is_set { b"\r\n$32\r\n0123456789abcdef0123456789abcdef\r\n" } else { b"\r\n" });
}

impl Stream for Client {
    fn attach(&mut self, home: ShardId, token: Token) -> io::Result<()> {
        self.place = (home, token);
        Ok(())
    }

    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<Flow> {
        let Load { depth, keys, evicts, ref loaded, .. } = *self.load;
        if self.in_flight == 0 && loaded.load(Relaxed) < keys {
            let first = loaded.fetch_add(LOADED_AT_ONCE, Relaxed);
            (first..first + LOADED_AT_ONCE).for_each(|key| write_request(buffer, key, true));
            self.in_flight = LOADED_AT_ONCE;
        } else if self.in_flight == 0 {
            for _ in 0..depth {
                let key = self.rng.random_range(0..if evicts { usize::MAX } else { keys });
                write_request(buffer, key, evicts || self.rng.random_ratio(1, 11));
            }
            self.in_flight = depth;
        }
        Ok(Flow::Drained)
    }

    fn send(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        assert!(pieces.iter().all(|piece| !piece.starts_with(b"-")), "an error reply");
        let replies = pieces.iter().map(|piece| memchr::memchr2_iter(b'+', b'$', piece).count()).sum::<usize>();
        let mut progress = self.load.loops[self.place.0.index()].lock();
        (self.in_flight, progress.commands) = (self.in_flight - replies, progress.commands + replies);
        progress.ready.extend((self.in_flight == 0).then_some(self.place.1));
        Ok(pieces.iter().map(|piece| piece.len()).sum())
    }
}

struct Ready(&'static Mutex<Progress>);

impl Poller for Ready {
    fn poll(&mut self, _: Duration, report: &mut dyn FnMut(Token, Readiness)) {
        self.0.lock().ready.drain(..).for_each(|token| report(token, Readiness::READABLE));
    }
}

/// Gives these loops their turns until `goes_on` says no.
fn drive(engine: &Engine, load: &'static Load, homes: &[ShardId], mut goes_on: impl FnMut() -> bool) {
    let start = |&home: &ShardId| Worker::new(engine, home, Box::new(Ready(&load.loops[home.index()])));
    let mut workers: Vec<_> = homes.iter().map(start).collect();
    while goes_on() {
        for worker in &mut workers {
            worker.poll(Duration::ZERO);
            worker.turn();
        }
    }
}

/// Runs the first thread's loops. Returns the time per command of each window, once the keys are loaded.
fn measure(engine: &Engine, load: &'static Load, homes: &[ShardId], length: Duration) -> Vec<f64> {
    let (mut windows, mut since, mut before) = (Vec::new(), Instant::now(), 0);
    drive(engine, load, homes, || {
        if since.elapsed() >= WINDOW {
            let (nanos, commands) = (since.elapsed().as_nanos() as f64, load.commands());
            windows.extend((before > load.keys).then(|| nanos / (commands - before) as f64));
            store::pages::collapse_full_chunks(64, |is_allowed| _ = disable_transparent_huge_pages(!is_allowed));
            (since, before) = (Instant::now(), load.commands());
        }
        WINDOW * (windows.len() as u32) < length
    });
    windows
}

fn main() {
    let numbers: Vec<f64> = std::env::args().skip(1).map(|word| word.parse().expect("a number")).collect();
    let numbers: [f64; 7] = numbers.try_into().expect("seven arguments");
    let [shards, threads, connections, depth, keys, maxmemory, _] = numbers.map(|number| number as usize);
    let text = format!("shards {shards}\nmaxmemory {maxmemory}\nmaxmemory-policy allkeys-lru\n");
    let settings = Settings::parse(text.as_bytes(), "the arguments").expect("valid settings");
    let engine = &*Box::leak(Box::new(Engine::new(settings, Arc::new(Clock(Instant::now())), 1)));
    let loops = (0..shards).map(|_| Default::default()).collect();
    let load = &*Box::leak(Box::new(Load { depth, keys, evicts: maxmemory > 0, loaded: Default::default(), loops }));
    for seed in 0..(shards * connections) as u64 {
        let client = Client { load, place: (ShardId(0), Token(0)), rng: SmallRng::seed_from_u64(seed), in_flight: 0 };
        engine.accept(Box::new(client), Peer { is_local: true, ..Peer::default() });
    }
    let (homes, cores) = (engine.shard_ids().collect::<Vec<_>>().leak(), core_affinity::get_core_ids().expect("cores"));
    let mut shares = homes.chunks(shards.div_ceil(threads)).zip(cores);
    let (first_homes, first_core) = shares.next().expect("there is a core");
    for (homes, core) in shares {
        std::thread::spawn(move || {
            core_affinity::set_for_current(core);
            drive(engine, load, homes, || true);
        });
    }
    core_affinity::set_for_current(first_core);
    let mut windows = measure(engine, load, first_homes, Duration::from_secs_f64(numbers[6]));
    windows.sort_by(f64::total_cmp);
    println!("{:.1}", windows[windows.len() / 2] * threads as f64);
}

//! The real engine on one thread, with connections in memory and a clock that moves only when told.

pub mod mutator;

use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use engine::{Engine, Flow, Host, Peer, Poller, ProcessMemory, Readiness, ShardId, Stream, Token, Worker};
use settings::Settings;
use testkit::generator::Generator;

/// Far below what libFuzzer allows, so that any allocation which escapes the limit is a finding.
const SETTINGS: &str = "maxmemory 32mb\nshards 2\ndatabases 4\nenable-debug-command yes\n";
/// Shortly before the first deadline that the generator uses.
const START: Duration = Duration::from_secs(1_700_000_000);

#[derive(Default)]
struct Clock(AtomicU64);

impl Host for Clock {
    fn wall_time(&self) -> Duration {
        START + self.uptime()
    }

    fn uptime(&self) -> Duration {
        Duration::from_millis(self.0.load(Relaxed))
    }

    fn wake(&self, _: ShardId) {}

    fn sleep(&self, _: Duration) {}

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

#[derive(Default)]
struct Wire {
    place: Option<(ShardId, Token)>,
    input: Vec<u8>,
    output: Vec<u8>,
}

/// Both ends of a connection.
#[derive(Clone, Default)]
pub struct Connection(Arc<Mutex<Wire>>);

impl Connection {
    pub fn is_closed(&self) -> bool {
        self.0.lock().unwrap().place.is_none()
    }
}

struct ServerEnd(Connection);

impl Stream for ServerEnd {
    fn attach(&mut self, home: ShardId, token: Token) -> io::Result<()> {
        self.0.0.lock().unwrap().place = Some((home, token));
        Ok(())
    }

    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<Flow> {
        buffer.append(&mut self.0.0.lock().unwrap().input);
        Ok(Flow::Drained)
    }

    fn send(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        io::Write::write_vectored(&mut self.0.0.lock().unwrap().output, pieces)
    }
}

impl Drop for ServerEnd {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().place = None;
    }
}

#[derive(Clone, Default)]
struct Arrivals(Arc<Mutex<Vec<Token>>>);

impl Poller for Arrivals {
    fn poll(&mut self, _: Duration, report: &mut dyn FnMut(Token, Readiness)) {
        self.0.lock().unwrap().drain(..).for_each(|token| report(token, Readiness::READABLE));
    }
}

pub struct Server {
    pub engine: Engine,
    clock: Arc<Clock>,
}

impl Default for Server {
    fn default() -> Self {
        Self::new(Self::settings())
    }
}

impl Server {
    pub fn settings() -> Settings {
        Settings::parse(SETTINGS.as_bytes(), "fuzz").unwrap()
    }

    pub fn new(settings: Settings) -> Self {
        let clock = Arc::<Clock>::default();
        Self { engine: Engine::new(settings, clock.clone(), 0), clock }
    }

    pub fn start(&self) -> Loops<'_> {
        let start_loop = |home| {
            let arrivals = Arrivals::default();
            (Worker::new(&self.engine, home, Box::new(arrivals.clone())), arrivals)
        };
        Loops { server: self, loops: self.engine.shard_ids().map(start_loop).collect() }
    }
}

pub struct Loops<'s> {
    server: &'s Server,
    loops: Vec<(Worker<'s>, Arrivals)>,
}

impl Loops<'_> {
    pub fn connect(&mut self) -> Connection {
        let connection = Connection::default();
        self.server.engine.accept(Box::new(ServerEnd(connection.clone())), Peer { is_local: true, ..Peer::default() });
        self.settle();
        connection
    }

    /// Returns all that the server sends, until it has nothing more to do.
    pub fn exchange(&mut self, connection: &Connection, requests: &[u8]) -> Vec<u8> {
        let mut wire = connection.0.lock().unwrap();
        if let Some((home, token)) = wire.place {
            wire.input.extend_from_slice(requests);
            self.loops[home.index()].1.0.lock().unwrap().push(token);
        }
        drop(wire);
        self.settle();
        std::mem::take(&mut connection.0.lock().unwrap().output)
    }

    pub fn call(&mut self, connection: &Connection, command: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
        self.exchange(connection, &testkit::encode(command))
    }

    pub fn pass(&mut self, time: Duration) {
        self.server.clock.0.fetch_add(time.as_millis() as u64, Relaxed);
        self.settle();
    }

    /// Reads all of a value and changes it, which finds what a decoder should not have let in.
    pub fn exercise(&mut self, connection: &Connection, key: &[u8], seed: u64) {
        let kind = self.call(connection, [b"TYPE", key]);
        let kind = str::from_utf8(kind[1..].trim_ascii_end()).unwrap();
        if kind == "none" {
            // All its fields had expired.
            return;
        }
        let mut commands: Vec<_> = Generator::inspect(key, kind).into_iter().map(|command| command.words).collect();
        commands.extend(mutator::changes(key, kind, seed));
        commands.extend_from_within(..1);
        let requests: Vec<_> = commands.iter().map(testkit::encode).collect();
        assert_whole_replies(&self.exchange(connection, &requests.concat()));
    }

    fn settle(&mut self) {
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            for (worker, _) in &mut self.loops {
                worker.poll(Duration::ZERO);
                worker.turn();
                is_busy |= worker.poll(Duration::ZERO);
            }
        }
    }
}

/// Every aggregate has the elements that it announces, and no line holds a line break.
pub fn assert_whole_replies(mut output: &[u8]) {
    let mut owed = 0_usize;
    while !output.is_empty() {
        let end = output.iter().position(|byte| b"\r\n".contains(byte)).expect("the end of a line");
        let (line, rest) = (&output[..end], output[end..].strip_prefix(b"\r\n").expect("CRLF"));
        let len = || usize::try_from(resp::number::parse_integer(&line[1..]).expect("a length")).ok();
        (owed, output) = (owed.saturating_sub(1), rest);
        match line[0] {
            b'$' | b'=' => output = len().map_or(rest, |len| rest[len..].strip_prefix(b"\r\n").expect("CRLF")),
            b'*' | b'~' | b'>' => owed += len().unwrap_or(0),
            b'%' => owed += 2 * len().expect("a length"),
            marker => assert!(b"+-:_,#(".contains(&marker), "not a reply: {}", line.escape_ascii()),
        }
    }
    assert_eq!(owed, 0, "elements are missing");
}

/// The words of each line that can be split as redis-cli would.
pub fn commands(text: &[u8]) -> impl Iterator<Item = Vec<Vec<u8>>> {
    settings::lines(text).filter_map(|line| resp::words::split(line).ok()).filter(|words| !words.is_empty())
}

/// Whether a word would have the server open a file that the fuzzer has named.
pub fn names_a_file(word: &[u8]) -> bool {
    let word = word.to_ascii_lowercase();
    word.ends_with(b"file") || word == b"include" || word == b"dir"
}

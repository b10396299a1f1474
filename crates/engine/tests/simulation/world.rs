//! The virtual `Host`, `Stream` and `Poller`.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read};
use std::sync::Arc;
use std::time::Duration;

use ebbcache_engine::{Engine, Flow, Host, Moment, Peer, Poller, Position, ProcessMemory, Readiness, ShardId, Stream};
use ebbcache_engine::{Token, Worker};
use parking_lot::{Mutex, MutexGuard};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use settings::Settings;
use store::Db;

pub type Random = Xoshiro256PlusPlus;

/// Defects of the world that look, from outside, like defects of the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    SwappedReplies,
    RunsAheadOfItsTurn,
    LostWakeUp,
    SlowClock,
    BlindToHangUps,
    LostMessage,
    LostInvalidation,
    LostChunk,
    UnreportedHangUp,
}

/// The virtual time that things take.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    pub look_at_clock: Duration,
    pub request: Duration,
    pub lapse: Duration,
}

#[derive(Default)]
pub struct Wire {
    pub requests: VecDeque<u8>,
    pub replies: Vec<u8>,
    /// The server has dropped its end.
    pub is_closed: bool,
    /// The most bytes of replies that can be on their way.
    capacity: usize,
    is_full: bool,
    is_hung_up: bool,
    /// One past the last of its requests that was reported to run.
    reported: usize,
    seat: Option<(ShardId, Token)>,
}

#[derive(Default)]
struct Loop {
    news: Vec<(Token, Readiness)>,
    /// It is busy or has been woken, if this is zero.
    wakes_at: Duration,
    is_woken: bool,
}

pub enum Event {
    Run {
        client: usize,
        request: usize,
    },
    Lapse {
        db: Db,
        key: Vec<u8>,
        is_evicted: bool,
    },
    /// All loops sleep, and this request is blocked. It comes from the scheduler.
    Waiting {
        client: usize,
        request: usize,
    },
}

pub struct Report {
    pub event: Event,
    pub at: Position,
    pub step: u64,
}

pub struct State {
    pub random: Random,
    pub fault: Option<Fault>,
    pub costs: Costs,
    /// How often a loop gives way where it could. `None` if the loops are not coroutines.
    pub pause_chance: Option<f64>,
    pub uptime: Duration,
    /// The wall time at an uptime of zero.
    pub epoch: Duration,
    /// Counts the scheduler's choices, and so orders what happens outside the engine.
    pub step: u64,
    pub wires: Vec<Wire>,
    /// `None` if nobody wants them.
    pub reports: Option<Vec<Report>>,
    /// How often requests lacked memory or were cut, and had to run again.
    pub undone: usize,
    loops: Vec<Loop>,
}

impl State {
    pub fn wall_millis(&self) -> i64 {
        (self.epoch + self.uptime).as_millis() as i64
    }

    pub fn set_wall_millis(&mut self, millis: i64) {
        self.epoch = Duration::from_millis(millis as u64) - self.uptime;
    }

    pub fn can_run(&self, home: usize) -> bool {
        let home = &self.loops[home];
        home.is_woken || !home.news.is_empty() || home.wakes_at <= self.uptime
    }

    pub fn sleep(&mut self, home: ShardId, wait: Duration) {
        self.loops[home.index()].wakes_at = self.uptime + wait;
    }

    /// Whether a loop is about to look again at something that it waits for.
    pub fn is_napping(&self) -> bool {
        self.next_wake_up() <= self.uptime + Duration::from_millis(10)
    }

    pub fn next_wake_up(&self) -> Duration {
        self.loops.iter().map(|home| home.wakes_at).min().expect("a loop").max(self.uptime)
    }

    pub fn write(&mut self, wire: usize, bytes: &[u8]) {
        self.wires[wire].requests.extend(bytes);
        self.announce(wire, Readiness::READABLE);
    }

    /// Moves `len` bytes of replies to `buffer`.
    pub fn read(&mut self, wire: usize, len: usize, buffer: &mut Vec<u8>) {
        buffer.extend_from_slice(self.wires[wire].replies.drain(..len).as_slice());
        if len > 0 && std::mem::take(&mut self.wires[wire].is_full) {
            self.announce(wire, Readiness::WRITABLE);
        }
    }

    pub fn hang_up(&mut self, wire: usize) {
        if self.fault != Some(Fault::UnreportedHangUp) {
            self.wires[wire].is_hung_up = true;
            self.announce(wire, Readiness::all());
        }
    }

    /// Adds events after all that has run, unless nothing has since the last call.
    pub fn append(&mut self, events: impl Iterator<Item = Event>) {
        let (reports, step) = (self.reports.as_mut().expect("they were asked for"), self.step);
        if let Some(&Report { event: Event::Run { .. }, at, .. }) = reports.last() {
            let ticket = reports.iter().map(|report| report.at.ticket).max().unwrap_or(at.ticket);
            reports.extend(events.map(|event| Report {
                event,
                at: Position { ticket, rank: Position::AFTER, ..at },
                step,
            }));
        }
    }

    fn undo(&mut self, wire: usize, first: usize) {
        if let Some(reports) = self.reports.as_mut().filter(|_| self.wires[wire].reported > first) {
            self.undone += 1;
            reports
                .retain(|it| !matches!(it.event, Event::Run { client, request } if client == wire && request >= first));
        }
    }

    fn announce(&mut self, wire: usize, news: Readiness) {
        if let Some((home, token)) = self.wires[wire].seat {
            self.loops[home.index()].news.push((token, news));
        }
    }

    fn record(&mut self, at: Position, event: impl FnOnce() -> Event) {
        let is_misplaced = self.fault == Some(Fault::RunsAheadOfItsTurn) && self.random.random_bool(0.01);
        let (at, step) = (Position { ticket: if is_misplaced { 0 } else { at.ticket }, ..at }, self.step);
        if let Some(reports) = &mut self.reports {
            reports.push(Report { event: event(), at, step });
        }
    }
}

pub struct World(Mutex<State>);

impl World {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Perhaps lets the scheduler run something else.
    fn pause(&self) {
        let mut state = self.lock();
        let gives_way = state.pause_chance.is_some_and(|chance| state.random.random_bool(chance));
        drop(state);
        if gives_way {
            give_way();
        }
    }
}

/// Returns from a loop's coroutine to the scheduler.
pub fn give_way() {
    #[expect(deprecated, reason = "its replacement needs a handle, which cannot be passed through the engine")]
    coroutine::yield_with(());
}

impl Host for World {
    fn wall_time(&self) -> Duration {
        let state = self.lock();
        let lag = Duration::from_millis(if state.fault == Some(Fault::SlowClock) { 5 } else { 0 });
        state.epoch + state.uptime - lag
    }

    fn uptime(&self) -> Duration {
        let state = &mut *self.lock();
        state.uptime += state.costs.look_at_clock;
        state.uptime
    }

    fn wake(&self, home: ShardId) {
        let state = &mut *self.lock();
        state.loops[home.index()].is_woken |= state.fault != Some(Fault::LostWakeUp);
    }

    fn sleep(&self, duration: Duration) {
        self.lock().uptime += duration;
        self.pause();
    }

    fn is_connected(&self, peer: &Peer) -> bool {
        let state = self.lock();
        !state.wires[peer.descriptor as usize].is_hung_up || state.fault == Some(Fault::BlindToHangUps)
    }

    fn observe(&self, moment: Moment) {
        match moment {
            Moment::Pause => self.pause(),
            Moment::Run { client, request, at } => {
                let (state, client, request) = (&mut *self.lock(), client as usize - 1, request as usize);
                state.uptime += state.costs.request;
                state.wires[client].reported = request + 1;
                state.record(at, || Event::Run { client, request });
            }
            Moment::Undo { client, request } => self.lock().undo(client as usize - 1, request as usize),
            Moment::Lapse { db, key, is_evicted, at } => {
                let state = &mut *self.lock();
                state.uptime += state.costs.lapse;
                state.record(at, || Event::Lapse { db, key: key.into(), is_evicted });
            }
        }
    }

    fn memory(&self) -> ProcessMemory {
        ProcessMemory::default()
    }

    fn purge(&self) {}

    fn reconfigure(&self, _: &Settings) -> Result<(), String> {
        Ok(())
    }

    fn request_shutdown(&self) {
        unreachable!("no client sends SHUTDOWN");
    }
}

struct Socket {
    world: Arc<World>,
    wire: usize,
}

impl Stream for Socket {
    fn attach(&mut self, home: ShardId, token: Token) -> io::Result<()> {
        let mut state = self.world.lock();
        state.wires[self.wire].seat = Some((home, token));
        if state.wires[self.wire].is_hung_up {
            state.hang_up(self.wire);
        }
        Ok(())
    }

    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<Flow> {
        self.world.pause();
        let wire = &mut self.world.lock().wires[self.wire];
        let (start, len) = (buffer.len(), wire.requests.len().min(buffer.capacity() - buffer.len()));
        buffer.resize(start + len, 0);
        wire.requests.read_exact(&mut buffer[start..])?;
        Ok(match (len, wire.requests.len()) {
            (0, _) if wire.is_hung_up => Flow::Ended,
            (_, 0) => Flow::Drained,
            _ => Flow::More,
        })
    }

    fn send(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        self.world.pause();
        let wire = &mut self.world.lock().wires[self.wire];
        if wire.is_hung_up {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let before = wire.replies.len();
        for piece in pieces {
            let room = wire.capacity - wire.replies.len();
            wire.replies.extend_from_slice(&piece[..piece.len().min(room)]);
            wire.is_full |= piece.len() > room;
        }
        Ok(wire.replies.len() - before)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let wire = &mut self.world.lock().wires[self.wire];
        (wire.is_closed, wire.seat) = (true, None);
    }
}

/// It never waits: whoever drives the loop calls it only when [`State::can_run`].
struct News {
    world: Arc<World>,
    home: ShardId,
}

impl Poller for News {
    fn poll(&mut self, _: Duration, report: &mut dyn FnMut(Token, Readiness)) {
        let home = &mut self.world.lock().loops[self.home.index()];
        (home.is_woken, home.wakes_at) = (false, Duration::ZERO);
        home.news.drain(..).for_each(|(token, news)| report(token, news));
    }
}

/// An engine in a world of its own.
pub struct Server {
    pub world: Arc<World>,
    pub engine: Engine,
}

impl Server {
    /// `config` is the text of a configuration file.
    pub fn new(config: &str, seed: u64) -> Self {
        let settings = Settings::parse(config.as_bytes(), "the simulation").expect("valid settings");
        let world = Arc::new(World(Mutex::new(State {
            random: Random::seed_from_u64(seed),
            fault: None,
            costs: Costs::default(),
            pause_chance: None,
            uptime: Duration::ZERO,
            epoch: Duration::from_secs(1_800_000_000),
            step: 0,
            wires: Vec::new(),
            reports: None,
            undone: 0,
            loops: (0..settings.shards).map(|_| Loop::default()).collect(),
        })));
        Self { engine: Engine::new(settings, world.clone(), seed), world }
    }

    pub fn worker(&self, home: ShardId) -> Worker<'_> {
        Worker::new(&self.engine, home, Box::new(News { world: self.world.clone(), home }))
    }

    /// Returns the new wire's index, which is its client's ID less one.
    pub fn connect(&self, capacity: usize) -> usize {
        let wire = self.world.lock().wires.len();
        self.world.lock().wires.push(Wire { capacity, ..Wire::default() });
        let peer = Peer { is_local: true, descriptor: wire as i32, ..Peer::default() };
        self.engine.accept(Box::new(Socket { world: self.world.clone(), wire }), peer);
        wire
    }
}

//! Connections that have not finished their handshake, and the threads that take them through it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use engine::{Engine, Peer};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use rustls::pki_types::UnixTime;
use rustls::server::danger::ClientCertVerifier;

use super::TlsStream;
use super::certificates::Config;
use super::failures::FailureLog;
use crate::socket::{Socket, WAKER};

/// Of all threads together.
const MAX_UNFINISHED: usize = 512;
const MAX_THREADS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(10);
/// While others wait for a place, so that silent connections cannot keep them out for long.
const TIMEOUT_WHEN_FULL: Duration = Duration::from_secs(1);

fn thread_count(shards: usize) -> usize {
    shards.clamp(2, MAX_THREADS)
}

/// The descriptors that the threads hold for themselves.
pub fn descriptors(shards: usize) -> usize {
    2 * thread_count(shards)
}

type Arrival = (Config, Socket, Peer);

/// How many handshakes one thread has been given, and may have.
struct Load {
    unfinished: AtomicUsize,
    most: usize,
}

impl Load {
    fn is_full(&self) -> bool {
        self.unfinished.load(Relaxed) >= self.most
    }
}

struct Thread {
    arrivals: Sender<Arrival>,
    waker: Waker,
    load: Arc<Load>,
    handle: JoinHandle<()>,
}

/// Dropping it closes the unfinished connections and ends the threads.
pub struct Handshakes(Vec<Thread>);

impl Handshakes {
    /// `acceptor` is woken when there is room again.
    pub fn start(engine: &'static Engine, acceptor: &Arc<Waker>) -> io::Result<Self> {
        let (count, failures) = (thread_count(engine.settings().shards), Arc::new(FailureLog::default()));
        let start = |index| {
            let (poll, (arrivals, receiver)) = (Poll::new()?, mpsc::channel());
            let waker = Waker::new(poll.registry(), WAKER)?;
            let load = Arc::new(Load { unfinished: AtomicUsize::new(0), most: MAX_UNFINISHED / count });
            let (acceptor, failures, unfinished) = (acceptor.clone(), failures.clone(), BTreeMap::new());
            let shaker = Shaker { engine, poll, unfinished, last_token: 0, load: load.clone(), acceptor, failures };
            let handle = thread::Builder::new().name(format!("tls-{index}")).spawn(move || shaker.run(&receiver))?;
            Ok(Thread { arrivals, waker, load, handle })
        };
        (0..count).map(start).collect::<io::Result<_>>().map(Self)
    }

    /// While it is, new connections are left in the listener's queue.
    pub fn is_full(&self) -> bool {
        self.0.iter().all(|thread| thread.load.is_full())
    }

    pub fn begin(&self, config: Config, socket: Socket, peer: Peer) {
        let thread =
            self.0.iter().min_by_key(|thread| thread.load.unfinished.load(Relaxed)).expect("there are threads");
        thread.load.unfinished.fetch_add(1, Relaxed);
        thread.arrivals.send((config, socket, peer)).expect("a panic ends the process");
        thread.waker.wake().expect("an eventfd takes a write");
    }
}

impl Drop for Handshakes {
    fn drop(&mut self) {
        for Thread { arrivals, waker, handle, .. } in self.0.drain(..) {
            drop(arrivals);
            waker.wake().expect("an eventfd takes a write");
            handle.join().expect("a panic ends the process");
        }
    }
}

struct Handshake {
    stream: TlsStream,
    verifier: Arc<dyn ClientCertVerifier>,
    peer: Peer,
    began: Instant,
}

impl Handshake {
    /// Returns whether it has finished.
    fn advance(&mut self) -> io::Result<bool> {
        let has_finished = self.stream.shake_hands()?;
        // Otherwise a client could outlast its certificate, or its authority's, by resuming for ever.
        if let Some([own, others @ ..]) = self.stream.resumed_chain().filter(|_| has_finished) {
            self.verifier.verify_client_cert(own, others, UnixTime::now()).map_err(io::Error::other)?;
        }
        Ok(has_finished)
    }
}

/// One thread's own state.
struct Shaker {
    engine: &'static Engine,
    poll: Poll,
    /// Oldest first.
    unfinished: BTreeMap<Token, Handshake>,
    last_token: usize,
    load: Arc<Load>,
    acceptor: Arc<Waker>,
    failures: Arc<FailureLog>,
}

impl Shaker {
    fn run(mut self, arrivals: &Receiver<Arrival>) {
        let mut events = Events::with_capacity(16);
        loop {
            match arrivals.try_recv() {
                Ok(arrival) => self.begin(arrival),
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) => {
                    let wait = self.close_overdue();
                    match self.poll.poll(&mut events, wait) {
                        Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                        outcome => outcome.expect("epoll works"),
                    }
                    events.iter().for_each(|event| self.advance(event.token()));
                }
            }
        }
    }

    fn begin(&mut self, (Config { server, verifier }, socket, peer): Arrival) {
        self.last_token += 1;
        let (token, interest) = (Token(self.last_token), Interest::READABLE | Interest::WRITABLE);
        let registered = self.poll.registry().register(&mut SourceFd(&peer.descriptor), token, interest);
        match registered.and_then(|()| TlsStream::new(socket, server)) {
            Ok(stream) => {
                _ = self.unfinished.insert(token, Handshake { stream, verifier, peer, began: Instant::now() })
            }
            Err(error) => {
                self.failures.report(&peer, true, &error);
                self.free_place();
            }
        }
    }

    fn advance(&mut self, token: Token) {
        let Some(mut handshake) = self.unfinished.remove(&token) else { return };
        match handshake.advance() {
            Ok(false) => _ = self.unfinished.insert(token, handshake),
            outcome => self.finish(handshake, outcome.map(drop)),
        }
    }

    fn finish(&self, Handshake { stream, peer, .. }: Handshake, outcome: io::Result<()>) {
        match outcome.and_then(|()| self.poll.registry().deregister(&mut SourceFd(&peer.descriptor))) {
            Ok(()) => self.engine.accept(Box::new(stream), peer),
            Err(error) => self.failures.report(&peer, stream.has_heard(), &error),
        }
        self.free_place();
    }

    fn free_place(&self) {
        if self.load.unfinished.fetch_sub(1, Relaxed) >= self.load.most {
            self.acceptor.wake().expect("an eventfd takes a write");
        }
    }

    /// Returns how long it is until the next is overdue.
    fn close_overdue(&mut self) -> Option<Duration> {
        loop {
            let timeout = if self.load.is_full() { TIMEOUT_WHEN_FULL } else { TIMEOUT };
            let oldest = self.unfinished.first_entry()?;
            if let left @ Some(_) = timeout.checked_sub(oldest.get().began.elapsed()) {
                return left;
            }
            let oldest = oldest.remove();
            self.finish(oldest, Err(ErrorKind::TimedOut.into()));
        }
    }
}

//! Plays a tape over many connections from one thread.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use testkit::PATIENCE;

use super::{Link, Tape};

/// What one run did. It starts and ends with nothing in flight, so the server did all of this work and no other.
pub struct Tally {
    pub commands: usize,
    pub misses: usize,
    pub elapsed: Duration,
    /// Microseconds: in an open loop from when each command was due to its reply, in a closed one for each round trip.
    pub latencies: Vec<f64>,
}

struct Connection {
    link: Link,
    in_flight: usize,
    awaits_room: bool,
}

pub struct Driver<'a> {
    tape: &'a Tape,
    /// The next operation on the tape.
    pub(crate) cursor: usize,
    poll: Poll,
    events: Events,
    /// The senders, then the subscribers.
    connections: Vec<Connection>,
    senders: usize,
    in_flight: usize,
    buffer: Vec<u8>,
}

impl<'a> Driver<'a> {
    /// The messages that `subscribers` get are read and dropped.
    pub(crate) fn new(tape: &'a Tape, senders: Vec<Link>, subscribers: Vec<Link>) -> Result<Self> {
        let mut driver = Self {
            tape,
            cursor: 0,
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            connections: Vec::new(),
            senders: senders.len(),
            in_flight: 0,
            buffer: vec![0; 256 * 1024],
        };
        for (index, mut link) in senders.into_iter().chain(subscribers).enumerate() {
            link.replies.misses = 0;
            link.socket.set_nonblocking(true)?;
            driver.poll.registry().register(
                &mut SourceFd(&link.socket.as_raw_fd()),
                Token(index),
                Interest::READABLE,
            )?;
            driver.connections.push(Connection { link, in_flight: 0, awaits_room: false });
        }
        Ok(driver)
    }

    /// Each connection sends `depth` commands, waits for all their replies, and does so again.
    pub fn closed_loop(&mut self, depth: usize, length: Duration) -> Result<Tally> {
        let (start, mut commands, mut ready) = (Instant::now(), 0, Vec::new());
        let (mut sent_at, mut latencies) = (vec![start; self.senders], Vec::new());
        for index in 0..self.senders {
            commands += self.send(index, depth)?;
        }
        while self.in_flight > 0 {
            self.wait(PATIENCE, &mut ready)?;
            ensure!(!ready.is_empty(), "it stopped replying");
            let goes_on = start.elapsed() < length;
            for &index in &ready {
                if self.serve(index)? > 0 && goes_on && self.connections[index].in_flight == 0 {
                    let now = Instant::now();
                    latencies.push((now - std::mem::replace(&mut sent_at[index], now)).as_secs_f64() * 1e6);
                    commands += self.send(index, depth)?;
                }
            }
        }
        Ok(Tally { commands, misses: self.take_misses(), elapsed: start.elapsed(), latencies })
    }

    /// A closed loop that ends after this many operations from the tape's start. Returns the number of misses.
    pub fn play(&mut self, operations: usize, depth: usize) -> Result<usize> {
        let (mut left, mut ready) = (operations * self.tape.width, Vec::from_iter(0..self.senders));
        self.cursor = 0;
        loop {
            for &index in &ready {
                if left > 0 && self.connections[index].in_flight == 0 {
                    left -= self.send(index, depth.min(left))?;
                }
            }
            if self.in_flight == 0 {
                return Ok(self.take_misses());
            }
            self.wait(PATIENCE, &mut ready)?;
            ensure!(!ready.is_empty(), "it stopped replying");
            ready.iter().try_for_each(|&index| self.serve(index).map(drop))?;
        }
    }

    /// Sends `rate` commands a second, to the connections in turn, whether or not replies come. Latency counts from
    /// when a command was due, so a stall shows in every command that it delays.
    pub fn open_loop(&mut self, rate: usize, length: Duration) -> Result<Tally> {
        let planned = (rate as f64 * length.as_secs_f64()).ceil() as usize;
        let mut latencies = Vec::with_capacity(planned);
        let mut due_times = vec![VecDeque::new(); self.senders];
        let (start, mut commands, mut turn, mut ready) = (Instant::now(), 0, 0, Vec::new());
        let due = |commands: usize| start + Duration::from_secs_f64(commands as f64 / rate as f64);
        while commands < planned || self.in_flight > 0 {
            ensure!(start.elapsed() < length + PATIENCE, "it fell too far behind");
            // One round of the connections at most, so that catching up does not keep replies waiting.
            for _ in 0..self.senders {
                if commands >= planned || due(commands) > Instant::now() {
                    break;
                }
                let sent = self.send(turn, 1)?;
                due_times[turn].extend(std::iter::repeat_n(due(commands), sent));
                commands += sent;
                turn = (turn + 1) % self.senders;
            }
            // This spins, because epoll's timeout counts whole milliseconds.
            self.wait(Duration::ZERO, &mut ready)?;
            for &index in &ready {
                for _ in 0..self.serve(index)? {
                    latencies.extend(due_times[index].pop_front().map(|due| due.elapsed().as_secs_f64() * 1e6));
                }
            }
        }
        Ok(Tally { commands, misses: self.take_misses(), elapsed: start.elapsed(), latencies })
    }

    fn wait(&mut self, timeout: Duration, ready: &mut Vec<usize>) -> Result<()> {
        self.poll.poll(&mut self.events, Some(timeout))?;
        ready.clear();
        ready.extend(self.events.iter().map(|event| event.token().0));
        Ok(())
    }

    fn send(&mut self, index: usize, depth: usize) -> Result<usize> {
        let (requests, commands) = self.tape.take(&mut self.cursor, depth);
        self.connections[index].link.send(requests)?;
        self.connections[index].in_flight += commands;
        self.in_flight += commands;
        self.watch(index)?;
        Ok(commands)
    }

    /// Does what a ready connection allows, and returns the number of commands that were answered.
    fn serve(&mut self, index: usize) -> Result<usize> {
        let connection = &mut self.connections[index];
        connection.link.flush()?;
        let replies = connection.link.receive(&mut self.buffer)?;
        if index >= self.senders {
            return Ok(0);
        }
        ensure!(replies <= connection.in_flight, "it sent more replies than there were commands");
        connection.in_flight -= replies;
        self.in_flight -= replies;
        self.watch(index)?;
        Ok(replies)
    }

    /// Asks to hear of room in the socket only while it is needed: the server would pay for each needless wake-up.
    fn watch(&mut self, index: usize) -> Result<()> {
        let Connection { link, awaits_room, .. } = &mut self.connections[index];
        if *awaits_room != link.is_backed_up() {
            *awaits_room = link.is_backed_up();
            let interest = if *awaits_room { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
            self.poll.registry().reregister(&mut SourceFd(&link.socket.as_raw_fd()), Token(index), interest)?;
        }
        Ok(())
    }

    fn take_misses(&mut self) -> usize {
        self.connections.iter_mut().map(|connection| std::mem::take(&mut connection.link.replies.misses)).sum()
    }
}

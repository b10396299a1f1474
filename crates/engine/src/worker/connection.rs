//! One connection's reading, writing and back-pressure.

use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::Bytes;
use resp::{Parser, ProtocolError, Remainder, Reply};

use super::buffers::{Backlog, Input, weight};
use crate::{Flow, Readiness, Stream};
use commands::Session;
use services::Env;
use services::budget::Budget;
use services::stats::Stat;

/// With this many bytes of replies unsent, a connection's commands wait.
pub const HIGH_WATER: usize = 128 << 10;
/// The most that one connection reads or writes before the others have their turn.
const READ_QUANTUM: usize = 256 << 10;
const WRITE_QUANTUM: usize = 4 << 20;
/// The range of the number of requests that a connection may have in one batch.
const FIRST_WINDOW: usize = 16;
const MAX_WINDOW: usize = 1024;

pub struct Connection {
    pub session: Session,
    pub parser: Parser,
    pub input: Input,
    /// The input, while it is one very large request that is running.
    pub large_request: Option<Bytes>,
    /// Of a request that was refused for its size.
    pub unwanted: Remainder,
    pub reply: Reply,
    pub readiness: Readiness,
    /// The input may hold a whole request.
    pub has_requests: bool,
    /// No more input will be used.
    pub is_input_over: bool,
    /// It closes at once, with whatever is unsent.
    pub is_dead: bool,
    pub last_active: Duration,
    /// What it has claimed of `maxmemory` for one large request.
    pub lent: usize,
    /// The uptime under which its timeout is listed with the loop.
    pub timer: Option<Duration>,
    stream: Box<dyn Stream>,
    backlog: Backlog,
    is_stream_full: bool,
    /// Bytes of requests run since its replies last all went out.
    credit: usize,
    window: usize,
    over_soft_limit_since: Option<Duration>,
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>, session: Session) -> Self {
        Self {
            last_active: session.client.connected_at,
            session,
            parser: Parser::default(),
            input: Input::default(),
            large_request: None,
            unwanted: Remainder::default(),
            reply: Reply::default(),
            readiness: Readiness::empty(),
            has_requests: false,
            is_input_over: false,
            is_dead: false,
            lent: 0,
            timer: None,
            stream,
            backlog: Backlog::default(),
            is_stream_full: false,
            credit: 0,
            window: FIRST_WINDOW,
            over_soft_limit_since: None,
        }
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.backlog.len() + self.reply.len()
    }

    pub fn holds_stored_values(&self) -> bool {
        self.backlog.len() > self.backlog.own_len() || self.reply.len() > self.reply.own_len()
    }

    /// The [`weight`] of its unsent replies.
    #[inline]
    pub fn load(&self) -> usize {
        self.backlog.weight() + weight(&self.reply)
    }

    /// It runs no commands while `reply` has this [`weight`]. Where replies are smaller than their requests, running
    /// them frees memory, so those that have run count in its favour.
    #[inline]
    pub fn reply_limit(&self) -> usize {
        let allowed = if self.session.is_authenticated { HIGH_WATER + self.credit } else { 1024 };
        allowed.saturating_sub(self.backlog.weight())
    }

    #[inline]
    pub fn can_run(&self) -> bool {
        weight(&self.reply) < self.reply_limit() && self.session.can_run() && !self.is_dead
    }

    /// Input is left in the socket while there are requests to run. When they cannot run it is read on, because many
    /// clients send a whole pipeline before they read anything.
    fn wants_input(&self) -> bool {
        let is_stalled = !self.can_run() && self.session.is_authenticated;
        self.readiness.contains(Readiness::READABLE) && (is_stalled || (!self.has_requests && self.can_run()))
    }

    /// Whether another turn would get somewhere without any news from outside.
    pub fn has_work(&self) -> bool {
        self.wants_input() || (self.has_requests && self.can_run()) || (self.unsent() > 0 && !self.is_stream_full)
    }

    pub fn is_finished(&self) -> bool {
        let has_no_more = self.is_input_over && (!self.has_requests || self.session.suspension.is_some());
        self.is_dead || ((self.session.is_closing || has_no_more) && self.unsent() == 0)
    }

    /// The most requests that it may have in this batch. Before AUTH each could change the limits for the next.
    pub fn window(&self) -> usize {
        if self.session.is_authenticated { self.window } else { 1 }
    }

    /// Notes that `count` requests of `consumed` bytes gave `produced` bytes of replies.
    pub fn note_run(&mut self, count: usize, consumed: usize, produced: usize) {
        self.input.consume(consumed);
        self.large_request = None;
        self.credit += consumed;
        if produced > HIGH_WATER {
            self.window = (count * HIGH_WATER / produced).max(2);
        } else if self.has_requests && produced < HIGH_WATER / 2 {
            self.window = (self.window * 2).min(MAX_WINDOW);
        }
    }

    #[inline]
    pub fn skip_unwanted(&mut self) -> Result<(), ProtocolError> {
        if !self.unwanted.is_empty() {
            let skipped = self.unwanted.skip(self.input.unread())?;
            self.input.consume(skipped);
        }
        Ok(())
    }

    /// Sets what it has claimed of `maxmemory`.
    #[inline]
    pub fn borrow(&mut self, budget: &Budget, bytes: usize) {
        if bytes != self.lent {
            budget.relend(std::mem::replace(&mut self.lent, bytes), bytes);
        }
    }

    pub fn receive(&mut self, env: &Env) {
        let missing = if self.has_requests { 0 } else { self.input.fit_request(&self.parser) };
        let (mut total, quantum) = (0, if missing > 0 { missing } else { READ_QUANTUM });
        while self.wants_input() && total < quantum {
            let buffer = self.input.make_room(missing > 0);
            let before = buffer.len();
            let flow = self.stream.receive(buffer).unwrap_or_else(|_| {
                self.is_dead = true;
                Flow::Ended
            });
            total += buffer.len() - before;
            env.counters.add(Stat::Reads, 1);
            if self.is_input_over || self.session.is_closing {
                buffer.truncate(before);
            }
            match flow {
                Flow::More => {}
                Flow::Drained if self.readiness.contains(Readiness::HUNG_UP) && buffer.len() > before => {}
                Flow::Drained => self.readiness.remove(Readiness::READABLE),
                Flow::Ended => (self.readiness, self.is_input_over) = (self.readiness & Readiness::WRITABLE, true),
            }
            if !self.session.is_authenticated && flow == Flow::More {
                break;
            }
        }
        env.counters.add(Stat::NetInputBytes, total);
        self.has_requests |= total > 0;
    }

    pub fn send(&mut self, env: &Env) {
        if self.readiness.contains(Readiness::WRITABLE) {
            self.readiness.remove(Readiness::WRITABLE);
            self.is_stream_full = false;
        }
        if self.is_stream_full {
            // Small replies gather in one buffer first, or each would cost a piece of its own.
            if self.reply.len() >= HIGH_WATER / 2 {
                self.backlog.append(&mut self.reply, 0);
            }
        } else if self.unsent() > 0 && !self.is_dead {
            match self.try_send() {
                Ok(sent) => env.counters.add(Stat::NetOutputBytes, sent),
                Err(_) => self.is_dead = true,
            }
            env.counters.add(Stat::Writes, 1);
        }
        if self.unsent() == 0 {
            self.credit = 0;
        }
    }

    fn try_send(&mut self) -> io::Result<usize> {
        let sent;
        if let Some(bytes) = self.reply.as_contiguous().filter(|_| self.backlog.is_empty()) {
            sent = self.stream.send(&[IoSlice::new(bytes)])?;
            self.is_stream_full = sent < bytes.len();
            if self.is_stream_full { self.backlog.append(&mut self.reply, sent) } else { self.reply.clear() }
        } else {
            self.backlog.append(&mut self.reply, 0);
            (sent, self.is_stream_full) = self.backlog.send(&mut *self.stream, WRITE_QUANTUM)?;
        }
        Ok(sent)
    }

    pub fn heap_bytes(&self) -> usize {
        /// Its own structures, and its share of the loop's.
        const FIXED: usize = 1536;
        let buffers = self.input.heap_bytes() + self.reply.heap_bytes() + self.backlog.heap_bytes();
        FIXED + buffers + self.stream.heap_bytes() + self.parser.heap_bytes() + self.session.heap_bytes()
    }

    /// Closes it if it holds more than one client may.
    pub fn enforce_limits(&mut self, env: &Env, uptime: Duration) {
        let limits = &env.settings.client_output_buffer_limit;
        let limit = if self.session.is_listening() { limits.pubsub } else { limits.normal };
        let is_over = |limit: usize| limit > 0 && self.unsent() > limit;
        let (is_over_hard, is_over_soft) = (is_over(limit.hard), is_over(limit.soft));
        let since = is_over_soft.then(|| self.over_soft_limit_since.unwrap_or(uptime));
        self.over_soft_limit_since = since;
        let queued = self.session.transaction.as_ref().map_or(0, |transaction| transaction.calls.size());
        // A turn inside a stuck command has seen a later uptime than the turn around it.
        let seconds_over = since.map_or(0, |since| uptime.saturating_sub(since).as_secs());
        if is_over_hard || seconds_over >= limit.seconds.max(1) {
            self.kill(env, Stat::OutputLimitDisconnections, "client-output-buffer-limit");
        } else if self.input.unread().len() + queued > env.settings.client_query_buffer_limit {
            self.kill(env, Stat::QueryLimitDisconnections, "client-query-buffer-limit");
        }
    }

    pub fn kill(&mut self, env: &Env, stat: Stat, limit: &str) {
        if !std::mem::replace(&mut self.is_dead, true) {
            log::warn!("Closing client {}: it has passed {limit}", self.session.client.peer.address);
            env.counters.add(stat, 1);
        }
    }
}

//! One connection's reading, writing and back-pressure.

mod account;
mod input;
mod pool;
mod unsent;

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

pub use account::{Account, Deferral, Eviction, Want};
use bytes::Bytes;
use commands::Session;
use input::LARGE;
pub use input::{Input, Shortfall};
use parking_lot::Mutex;
pub use pool::Pool;
use resp::{Parser, ProtocolError, Remainder, Reply, Reservation};
use services::clients::Party;
use services::error::Cause;
use services::stats::Stat;
use services::{Env, Flow, Readiness, Stream};
use smallvec::SmallVec;
use unsent::MAX_PIECES;
pub use unsent::{Unsent, weight};

use crate::feeding::Outlet;

/// With this many bytes of replies unsent, a connection's commands wait.
pub const HIGH_WATER: usize = 128 << 10;
/// The most that one connection reads or writes before the others have their turn.
const READ_QUANTUM: usize = 256 << 10;
/// The kernel takes longer for each byte of a call that is much larger or smaller.
const WRITE_QUANTUM: usize = 1 << 20;
/// The range of the number of requests that a connection may have in one batch.
const FIRST_WINDOW: usize = 16;
const MAX_WINDOW: usize = 1024;
/// An unfinished request with less than this is not worth a look at its length.
const WORTH_MEASURING: usize = 8 << 10;
/// Its own structures, and its share of the loop's.
pub const FIXED_COST: usize = 1536;
/// The words of a request are kept by the parser, by the batch and often by the handler.
const COPIES_OF_SPANS: usize = 3;
pub const PASSED_OUTPUT_LIMIT: &str = "it has passed client-output-buffer-limit";

pub struct Connection {
    pub session: Session,
    pub parser: Parser,
    pub input: Input,
    /// The input, while it is one very large request that is running.
    pub large_request: Option<(Bytes, Reservation)>,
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
    /// The last uptime at which it was seen to wait for the server, and not the server for it.
    pub waited_until: Duration,
    pub account: Account,
    pub deferral: Option<Box<Deferral>>,
    /// Its next command or its input has to wait, so only news makes another turn worthwhile.
    pub is_held: bool,
    pub is_input_held: bool,
    /// It listens and keeps reading, but is halfway to its hard limit.
    pub is_lagging: bool,
    /// The uptime under which its timeout is listed with the loop.
    pub timer: Option<Duration>,
    /// A replica's has taken over its stream.
    pub outlet: Option<Arc<Mutex<Outlet>>>,
    stream: Box<dyn Stream>,
    queued: Unsent,
    is_stream_full: bool,
    /// Bytes of requests run since its replies last all went out.
    credit: usize,
    window: usize,
    over_soft_limit_since: Option<Duration>,
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>, session: Session, extras: Reservation) -> Self {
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
            account: Account { extras, ..Account::default() },
            deferral: None,
            waited_until: Duration::ZERO,
            is_held: false,
            is_input_held: false,
            is_lagging: false,
            timer: None,
            outlet: None,
            stream,
            queued: Unsent::default(),
            is_stream_full: false,
            credit: 0,
            window: FIRST_WINDOW,
            over_soft_limit_since: None,
        }
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.queued.len() + self.reply.len()
    }

    pub fn holds_shared_values(&self) -> bool {
        self.queued.len() > self.queued.own_len() || self.reply.len() > self.reply.own_len()
    }

    /// The [`weight`] of its unsent replies.
    #[inline]
    pub fn load(&self) -> usize {
        self.queued.weight() + weight(&self.reply)
    }

    /// It runs no commands while `reply` has this [`weight`]. Where replies are smaller than their requests, running
    /// them frees memory, so those that have run count in its favour.
    #[inline]
    pub fn reply_limit(&self) -> usize {
        let allowed = if self.session.is_authenticated { HIGH_WATER + self.credit } else { 1024 };
        allowed.saturating_sub(self.queued.weight())
    }

    /// Whether its client should read before it is given more memory. Replies that are much shorter than their
    /// requests do not count: the client may still be sending, and the rest of its pipeline would have to be kept.
    #[inline]
    pub fn must_drain(&self) -> bool {
        self.unsent() > self.credit / 4
    }

    /// One that lacks memory first gives back what its replies hold.
    #[inline]
    pub fn can_run(&self) -> bool {
        let must_drain = self.account.want.is_some() && self.must_drain();
        weight(&self.reply) < self.reply_limit() && self.session.can_run() && !self.is_dead && !must_drain
    }

    /// Notes that its next command has to wait.
    pub fn defer(&mut self, cause: Cause, uptime: Duration) -> &mut Deferral {
        self.deferral.take_if(|earlier| earlier.cause != cause);
        let new = || Box::new(Deferral { cause, since: uptime, shards: Default::default(), has_barrier: false });
        self.deferral.get_or_insert_with(new)
    }

    /// Puts the messages that have come for it behind its replies so far.
    #[inline]
    pub fn collect_messages(&mut self) {
        if self.session.client.has_mail() {
            self.session.client.collect_messages(&mut self.reply);
        }
    }

    #[inline]
    pub fn has_barrier(&self) -> bool {
        self.deferral.as_ref().is_some_and(|deferral| deferral.has_barrier)
    }

    /// Input is left in the socket while there are requests to run. When they cannot run it is read on, because many
    /// clients send a whole pipeline before they read anything.
    #[inline]
    fn wants_input(&self) -> bool {
        let may_read = || if self.can_run() { !self.has_requests } else { self.session.is_authenticated };
        self.readiness.contains(Readiness::READABLE) && !self.is_input_held && may_read() && !self.has_barrier()
    }

    /// Whether another turn would get somewhere without any news from outside.
    pub fn has_work(&self) -> bool {
        let may_run = self.has_requests && self.can_run() && !self.is_held;
        self.wants_input() || may_run || (self.unsent() > 0 && !self.is_stream_full)
    }

    pub fn is_finished(&self) -> bool {
        let has_no_more = self.is_input_over && (!self.has_requests || self.session.suspension.is_some());
        self.is_dead || ((self.session.is_closing || has_no_more) && self.unsent() == 0)
    }

    /// The most requests that it may have in this batch. Before AUTH each could change the limits for the next.
    pub fn window(&self) -> usize {
        match self.has_requests && self.can_run() && self.unwanted.is_empty() && !self.has_barrier() {
            false => 0,
            true if !self.session.is_authenticated || self.account.want.is_some() => 1,
            true => self.window,
        }
    }

    /// Notes that `count` requests of `consumed` bytes gave `produced` bytes of replies.
    pub fn note_run(&mut self, count: usize, consumed: usize, produced: usize) {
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

    /// As much as is known of the length of a large request that is arriving.
    #[inline]
    pub fn arriving(&self) -> Option<Remainder> {
        let is_unfinished =
            !self.has_requests && self.unwanted.is_empty() && self.input.unread().len() >= WORTH_MEASURING;
        is_unfinished.then(|| self.parser.remainder(self.input.unread())).flatten()
    }

    /// Reads what has come. It fails only if there is no memory to read anything.
    pub fn receive(&mut self, env: &Env, uptime: Duration) -> Result<(), Shortfall> {
        let (mut announced, mut total) = (self.arriving().map_or(0, |request| request.bytes), 0);
        if announced > env.services.budget.ceiling() {
            return Err(Shortfall { least: announced, whole: announced });
        }
        while self.wants_input() && (total < READ_QUANTUM || self.input.is_fitted_to(announced)) {
            let buffer = match self.input.make_room(announced) {
                Ok(buffer) => buffer,
                Err(shortfall) if total == 0 => return Err(shortfall),
                Err(_) => break,
            };
            let before = buffer.len();
            let flow = self.stream.receive(buffer).unwrap_or_else(|_| {
                self.is_dead = true;
                Flow::Ended
            });
            let is_first = total == 0;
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
            if is_first && flow == Flow::More && announced == 0 {
                // The sooner a large request has its own buffer, the less of it is copied.
                announced = self.arriving().map(|request| request.bytes).filter(|&bytes| bytes > LARGE).unwrap_or(0);
            }
            let is_complete = announced > 0 && self.input.unread().len() >= announced;
            if (is_complete || !self.session.is_authenticated) && flow == Flow::More {
                break;
            }
        }
        env.counters.add(Stat::NetInputBytes, total);
        if total > 0 {
            (self.has_requests, self.last_active) = (true, uptime);
        }
        Ok(())
    }

    pub fn send(&mut self, env: &Env, uptime: Duration) {
        if self.readiness.contains(Readiness::WRITABLE) {
            self.readiness.remove(Readiness::WRITABLE);
            self.is_stream_full = false;
        }
        if self.is_stream_full {
            // Small replies gather in one buffer first, or each would cost a piece of its own.
            if self.reply.len() >= HIGH_WATER / 2 {
                self.queued.append(&mut self.reply, 0);
            }
        } else if self.unsent() > 0 && !self.is_dead {
            match self.try_send() {
                Ok(sent) => self.note_sent(env, sent, uptime),
                Err(_) => self.is_dead = true,
            }
            env.counters.add(Stat::Writes, 1);
        }
        if self.unsent() == 0 {
            self.credit = 0;
        }
    }

    #[inline]
    pub fn note_sent(&mut self, env: &Env, sent: usize, uptime: Duration) {
        if sent > 0 {
            env.counters.add(Stat::NetOutputBytes, sent);
            self.account.sent_since_look += sent;
            self.last_active = uptime;
        }
    }

    pub fn replace_stream(&mut self, stream: Box<dyn Stream>) -> Box<dyn Stream> {
        std::mem::replace(&mut self.stream, stream)
    }

    fn try_send(&mut self) -> io::Result<usize> {
        let sent;
        if self.queued.is_empty() && self.reply.piece_count() <= MAX_PIECES && self.reply.len() <= WRITE_QUANTUM {
            let mut slices = SmallVec::<[_; MAX_PIECES]>::new();
            self.reply.for_each_piece(|piece| slices.push(IoSlice::new(piece)));
            sent = self.stream.send(&slices)?;
            drop(slices);
            self.is_stream_full = sent < self.reply.len();
            if self.is_stream_full { self.queued.append(&mut self.reply, sent) } else { self.reply.clear() }
        } else {
            self.queued.append(&mut self.reply, 0);
            (sent, self.is_stream_full) = self.queued.send(&mut *self.stream, WRITE_QUANTUM)?;
        }
        Ok(sent)
    }

    /// Asks the kernel what it holds for the connection, if it may hold anything. A change means that the client reads.
    pub fn look_at_socket(&mut self, uptime: Duration) {
        let account = &mut self.account;
        let (has_sent, before) = (std::mem::take(&mut account.sent_since_look) > 0, account.kernel);
        if has_sent || before > 0 || self.is_stream_full || self.is_input_held {
            account.kernel = self.stream.kernel_bytes();
        }
        if account.kernel < before && self.is_stream_full {
            self.last_active = self.last_active.max(uptime);
        }
    }

    /// The transient memory that it holds besides its buffers.
    #[inline]
    pub fn extra_bytes(&self) -> usize {
        let waiter = self.session.suspension.as_ref().and_then(|suspension| suspension.waiter.as_ref());
        let words = self.session.queued_bytes() + waiter.map_or(0, |waiter| waiter.words.size());
        words + COPIES_OF_SPANS * self.parser.heap_bytes() + self.queued.queue_bytes() + self.account.kernel
    }

    /// All the transient memory that it holds, with what it shares.
    #[inline]
    pub fn held(&self) -> usize {
        let request = self.large_request.as_ref().map_or(0, |(_, reservation)| reservation.bytes());
        self.input.reserved() + request + self.reply.heap_bytes() + self.unsent() - self.reply.own_len()
            + self.extra_bytes()
    }

    /// Whether it holds that for requests, and not for replies that its client has yet to read.
    pub fn holds_requests(&self) -> bool {
        self.queued.is_empty() && !self.is_stream_full
    }

    #[inline]
    pub fn lasting_bytes(&self) -> usize {
        FIXED_COST + self.stream.heap_bytes() + self.session.lasting_bytes()
    }

    /// Closes it if it holds more than one client may.
    pub fn enforce_limits(&mut self, env: &Env, uptime: Duration) {
        let limits = &env.settings.client_output_buffer_limit;
        let limit = match self.session.party {
            // What it has yet to read is in the feed, which applies its limits.
            Party::Replica => Default::default(),
            _ if self.session.is_listening() => limits.pubsub,
            _ => limits.normal,
        };
        let unsent = self.unsent();
        let is_over = |limit: usize| limit > 0 && unsent > limit;
        let (is_over_hard, is_over_soft) = (is_over(limit.hard), is_over(limit.soft));
        let since = is_over_soft.then(|| self.over_soft_limit_since.unwrap_or(uptime));
        self.over_soft_limit_since = since;
        let is_moving = uptime.saturating_sub(self.last_active) < Duration::from_secs(1);
        let is_lagging = is_over(limit.hard / 2) && is_moving && self.session.is_listening();
        self.set_lagging(env, is_lagging);
        let queued = self.session.transaction.as_ref().map_or(0, |transaction| transaction.calls.text_len());
        // A turn inside a stuck command has seen a later uptime than the turn around it.
        let seconds_over = since.map_or(0, |since| uptime.saturating_sub(since).as_secs());
        if is_over_hard || seconds_over >= limit.seconds.max(1) {
            self.kill(env, Stat::OutputLimitDisconnections, PASSED_OUTPUT_LIMIT);
        } else if self.input.unread().len() + queued > env.settings.client_query_buffer_limit {
            self.kill(env, Stat::QueryLimitDisconnections, "it has passed client-query-buffer-limit");
        }
    }

    #[inline]
    pub fn set_lagging(&mut self, env: &Env, is_lagging: bool) {
        if std::mem::replace(&mut self.is_lagging, is_lagging) != is_lagging {
            env.services.pubsub.count_lagging(is_lagging);
        }
    }

    pub fn kill(&mut self, env: &Env, stat: Stat, reason: &str) {
        if !std::mem::replace(&mut self.is_dead, true) {
            log::warn!("Closing client {}: {reason}", self.session.client.peer.address);
            env.counters.add(stat, 1);
        }
    }
}

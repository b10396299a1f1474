//! The requests that a loop has read in one turn, and their parts for each shard.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use resp::{Limits, Mark, ProtocolError, Reply, Span};
use settings::Settings;
use store::{Db, KeyHash, MAX_PACKED, PREFETCHED, Store, UnixMillis};

use super::buffers::Input;
use super::connection::{Connection, HIGH_WATER};
use crate::Engine;
use commands::Args;
use commands::Call;
use commands::Context;
use commands::{Command, Handler, TABLE, commands};
use keyspace::Caller;
use keyspace::Keyspace;
use keyspace::Lease;
use services::Env;
use services::stats::Counters;
use services::words::Words;

/// A command that is not quick may have a long reply, so it takes this many places of a window.
const SLOW_WEIGHT: usize = 4;
/// So may one with many keys.
const WORDS_PER_PLACE: usize = 4;

/// The most requests for one split. Parts cannot pause, so all their replies must fit among the connections' buffers.
pub fn most_requests(engine: &Engine) -> usize {
    if engine.services().shard_count() == 1 {
        usize::MAX
    } else {
        (engine.services().budget.client_limit() / (WORDS_PER_PLACE * MAX_PACKED)).max(1)
    }
}

pub struct Request {
    /// `None` if the words name none or do not fit it.
    pub command: Option<&'static Command>,
    pub hash: KeyHash,
    spans: Range<u32>,
    /// The offset in its connection's input just past it.
    pub end: u32,
    /// A guess, for prefetching: a SELECT may come first.
    db: Db,
    lane: u16,
    is_inline: bool,
}

impl Request {
    #[inline(always)]
    fn words<'a>(&self, input: &'a [u8], unquoted: &'a [u8], spans: &'a [Span]) -> Words<'a> {
        let buffer = if self.is_inline { unquoted } else { input };
        Words { buffer, spans: &spans[self.spans.start as usize..self.spans.end as usize] }
    }
}

/// A connection's share of a batch.
pub struct Source {
    pub input: Input,
    /// As of the start of the batch, or of the split phase under way.
    pub caller: Caller,
}

/// A request, or one key of it, for one shard.
#[derive(Clone, Copy)]
pub struct Step {
    pub request: u32,
    /// The words of its one key, or none for the whole request.
    pub words: (u16, u16),
    pub db: Db,
    pub hash: KeyHash,
}

#[derive(Default)]
pub struct Part {
    pub steps: Vec<Step>,
    pub replies: Reply,
    /// Where each step's reply ends.
    pub ends: Vec<Mark>,
    /// The lanes that lost a reply because there was no memory to hold it.
    pub overflowed: Vec<u16>,
}

pub struct Batch {
    pub sources: Vec<Source>,
    pub requests: Vec<Request>,
    /// Each is used by one thread at a time, in turn. The lock only says so.
    pub parts: Vec<Mutex<Part>>,
    pub settings: Arc<Settings>,
    /// The bytes of replies in all parts, beyond those that a connection may have without a pause.
    pub excess: AtomicUsize,
    spans: Vec<Span>,
    unquoted: Vec<u8>,
}

/// How far [`Batch::parse`] got.
#[derive(Default)]
pub struct Parsed {
    pub len: usize,
    /// There may be more whole requests after that.
    pub has_more: bool,
}

impl Batch {
    pub fn new(settings: Arc<Settings>) -> Self {
        let (sources, requests, parts, excess, spans, unquoted) = Default::default();
        Self { sources, requests, parts, settings, excess, spans, unquoted }
    }

    pub fn clear(&mut self) {
        const KEPT: usize = 32 << 10;
        self.requests.clear();
        self.spans.clear();
        self.spans.shrink_to(KEPT);
        self.unquoted.clear();
        self.unquoted.shrink_to(KEPT);
    }

    /// Takes a connection's input, and parses as many requests as it may run.
    pub fn add(&mut self, engine: &Engine, connection: &mut Connection) -> Result<Parsed, ProtocolError> {
        let skipped = connection.skip_unwanted();
        let (mut input, first) = (std::mem::take(&mut connection.input), self.requests.len());
        let parsed = if !connection.unwanted.is_empty() {
            skipped.map(|()| Parsed::default())
        } else if connection.has_requests && connection.can_run() {
            self.parse(engine, input.unread(), connection)
        } else {
            Ok(Parsed { len: 0, has_more: connection.has_requests })
        };
        connection.large_request =
            input.share_if_mostly(self.requests.get(first).map_or(0, |request| request.end as usize));
        self.sources.push(Source { input, caller: connection.session.caller() });
        self.hash_keys(engine, first);
        parsed
    }

    /// In a loop of their own the hashes overlap, where between the parser's branches each would be waited for.
    #[inline(never)]
    fn hash_keys(&mut self, engine: &Engine, first: usize) {
        let input = self.sources.last().map_or(&[][..], |source| source.input.unread());
        for request in &mut self.requests[first..] {
            if let Some(command) = request.command {
                let words = request.words(input, &self.unquoted, &self.spans);
                request.hash = Call::new(command, words, &engine.services().hasher).hash;
            }
        }
    }

    #[inline(never)]
    fn parse(&mut self, engine: &Engine, input: &[u8], connection: &mut Connection) -> Result<Parsed, ProtocolError> {
        let (mut window, Connection { session, parser, .. }) = (connection.window(), connection);
        let limits = Limits { max_bulk_len: self.settings.proto_max_bulk_len, authenticated: session.is_authenticated };
        window = window.min(most_requests(engine));
        let (table, lane, mut len) = (&*TABLE, self.sources.len() as u16, 0);
        while window > 0 && len < input.len() {
            let first = self.spans.len();
            let parsed = match parser.parse(input, len, limits, &mut self.spans, &mut self.unquoted) {
                Ok(Some(parsed)) => parsed,
                Ok(None) => return Ok(Parsed { len, has_more: false }),
                // The requests before it run first, and it is met again at the front.
                Err(_) if len > 0 => break,
                Err(error) => return Err(error),
            };
            len = parsed.end;
            let words =
                Words { buffer: if parsed.inline { &self.unquoted } else { input }, spans: &self.spans[first..] };
            let command = table.resolve(words);
            let is_quick = command.is_none_or(|command| command.quick_words > 0);
            let weight = if is_quick { 1 } else { SLOW_WEIGHT.min(window.div_ceil(16)) };
            window = window.saturating_sub(weight + words.len() / WORDS_PER_PLACE);
            if words.len() > 0 {
                let hash = KeyHash::default();
                let spans = first as u32..self.spans.len() as u32;
                let (end, db, is_inline) = (len as u32, session.db, parsed.inline);
                self.requests.push(Request { command, hash, spans, end, db, lane, is_inline });
            }
        }
        Ok(Parsed { len, has_more: len < input.len() })
    }

    #[inline(always)]
    pub fn words(&self, request: &Request) -> Words<'_> {
        request.words(self.source(request).input.unread(), &self.unquoted, &self.spans)
    }

    #[inline(always)]
    pub fn call(&self, request: &Request) -> Option<Call<'_>> {
        Some(Call { command: request.command?, words: self.words(request), hash: request.hash })
    }

    #[inline]
    fn source(&self, request: &Request) -> &Source {
        &self.sources[usize::from(request.lane)]
    }

    /// Prefetches for the requests after this one, where one store holds all keys.
    #[inline(always)]
    pub fn prefetch(&self, store: &Store, index: usize) {
        self.prefetch_among(store, &self.requests, index, |request| (request.db, request.hash, request));
    }

    /// Call it before running each of `items` in turn.
    #[inline(always)]
    fn prefetch_among<'a, T>(
        &'a self,
        store: &Store,
        items: &'a [T],
        index: usize,
        target: impl Fn(&'a T) -> (Db, KeyHash, &'a Request) + Clone,
    ) {
        if index.is_multiple_of(PREFETCHED) && items.len() > index + 1 {
            self.prefetch_group(store, items[index..].iter().take(PREFETCHED).map(target));
        }
    }

    #[inline(never)]
    fn prefetch_group<'a>(&self, store: &Store, targets: impl Iterator<Item = (Db, KeyHash, &'a Request)> + Clone) {
        Store::prefetch(targets.clone().map(|(db, hash, _)| (store, db, hash)));
        store.prefetch_elements(targets.filter_map(|(db, hash, request)| {
            Some((db, hash, self.words(request).get(request.command?.element?.into())?))
        }));
    }

    /// Runs one shard's part.
    pub fn run_part(&self, part: usize, shard: &mut Lease, engine: &Engine, counters: &Counters, now: UnixMillis) {
        let Part { steps, replies, ends, overflowed } = &mut *self.parts[part].lock();
        let env = Env { services: engine.services(), settings: &self.settings, counters, now };
        shard.store.set_time(now);
        shard.stats.commands += steps.len() as u64;
        let keys = Keyspace { shards: std::slice::from_mut(shard), env, caller: Caller::default() };
        let (mut cx, client_limit) =
            (Context::new(&engine.server, keys, replies, &commands()[0]), engine.services().budget.client_limit());
        let (mut lane, mut lane_start) = (0, 0);
        for (index, step) in steps.iter().enumerate() {
            let target = |step: &Step| (step.db, step.hash, &self.requests[step.request as usize]);
            self.prefetch_among(&cx.keys.shards[0].store, steps, index, target);
            let request = &self.requests[step.request as usize];
            let (call, start) = (self.call(request).expect("only calls are split"), cx.reply.mark());
            let held = cx.reply.own_len();
            if request.lane != lane {
                (lane, lane_start) = (request.lane, held);
            }
            cx.keys.caller = self.source(request).caller;
            cx.reply.protocol = cx.keys.caller.protocol;
            if step.words.0 == 0 {
                cx.run(None, call);
            } else if let Handler::Data(handler) = call.command.handler {
                let spans = &call.words.spans[step.words.0.into()..step.words.1.into()];
                let args = Args::new(call.words.buffer, spans, &engine.services().hasher, (spans[0], step.hash));
                handler(&mut cx, args).expect("a command that merges cannot fail for one key");
            }
            // A part cannot pause for a client as a direct run does, so past the limit the client has to go.
            if cx.reply.own_len() - lane_start > HIGH_WATER
                && self.excess.fetch_add(cx.reply.own_len() - held, Relaxed) > client_limit
            {
                cx.reply.rewind(start);
                // It is never sent, but it is merged.
                cx.reply.array(1);
                overflowed.push(lane);
            }
            ends.push(cx.reply.mark());
        }
    }
}

//! The requests that a loop has read in one turn. While it is split, all the shards concerned share it.

mod answers;
mod part;
mod plan;
mod prefetch;

use std::ops::Range;
use std::sync::atomic::AtomicUsize;

pub use answers::Answers;
use commands::{Call, Command, TABLE};
use keyspace::Caller;
use parking_lot::Mutex;
use part::Part;
pub use part::PartRef;
pub use plan::{Allowance, Plan, Share, may_split};
pub use prefetch::Lookahead;
use resp::{Limits, Parser, ProtocolError, Span};
use services::ShardId;
use services::outbox::Outbox;
use services::words::Words;
use store::{Db, KeyHash, KeyHasher};

use crate::connection::{Input, Pool};

/// A command that is not quick may have a long reply, so it takes this many places of a window.
const SLOW_WEIGHT: usize = 4;
/// So may one with many keys.
const WORDS_PER_PLACE: usize = 4;

pub struct Request {
    /// `None` if the words name none or do not fit it.
    pub command: Option<&'static Command>,
    pub hash: KeyHash,
    spans: Range<u32>,
    /// The offset in its connection's input just past it.
    pub end: u32,
    /// A guess, for prefetching: a SELECT may come first.
    db: Db,
    source: u16,
    is_inline: bool,
}

impl Request {
    #[inline(always)]
    fn words<'a>(&self, input: &'a [u8], unquoted: &'a [u8], spans: &'a [Span]) -> Words<'a> {
        let buffer = if self.is_inline { unquoted } else { input };
        Words { buffer, spans: &spans[self.spans.start as usize..self.spans.end as usize] }
    }
}

/// What one connection has put into a batch.
pub struct Source {
    pub input: Input,
    /// As of the split under way.
    caller: Caller,
    /// From this request on, a part may leave out the rest of its steps: see [`plan`].
    cuttable_from: u32,
}

impl Source {
    /// Returns the input of a connection that has left the batch early.
    #[inline]
    pub fn give_back(&mut self, pool: &mut Pool) {
        if self.input.reserved() > 0 {
            self.input.consume(self.input.unread().len());
            pool.collect_input(&mut self.input);
        }
    }
}

/// What every shard writes comes first, beside the counts of its `Arc`, and apart from what they only read.
#[derive(Default)]
#[repr(C)]
pub struct Batch {
    /// The parts that have not finished.
    remaining: AtomicUsize,
    /// What the parts have published, if the order of that could be seen.
    messages: Option<Mutex<Outbox>>,
    publisher: ShardId,
    /// Of the split under way.
    parts: Vec<Part>,
    pub sources: Vec<Source>,
    pub requests: Vec<Request>,
    spans: Vec<Span>,
    unquoted: Vec<u8>,
}

/// What a connection may add to a batch.
pub struct Intake<'a> {
    pub parser: &'a mut Parser,
    pub limits: Limits,
    /// The most requests. None are parsed if it is 0.
    pub window: usize,
    pub caller: Caller,
}

/// How far [`Batch::add`] got.
#[derive(Default)]
pub struct Parsed {
    pub len: usize,
    /// There may be more whole requests after that.
    pub has_more: bool,
}

impl Batch {
    /// Keeps about `kept` bytes of buffers for the next use.
    pub fn clear(&mut self, kept: usize) {
        const KEPT_SPANS: usize = 8 << 10;
        self.sources.clear();
        self.requests.clear();
        self.spans.clear();
        self.spans.shrink_to(KEPT_SPANS);
        self.unquoted.clear();
        self.unquoted.shrink_to(KEPT_SPANS);
        let each = kept / self.parts.len().max(1);
        self.parts.iter_mut().for_each(|part| part.trim(each));
    }

    /// Takes a connection's input, and parses as many requests as it may run.
    pub fn add(&mut self, input: Input, intake: Intake, hasher: &KeyHasher) -> Result<Parsed, ProtocolError> {
        let (first, caller) = (self.requests.len(), intake.caller);
        let parsed = self.parse(input.unread(), intake);
        self.hash_keys(input.unread(), first, hasher);
        self.sources.push(Source { input, caller, cuttable_from: 0 });
        parsed
    }

    /// In a loop of their own the hashes overlap, where between the parser's branches each would be waited for.
    #[inline(never)]
    fn hash_keys(&mut self, input: &[u8], first: usize, hasher: &KeyHasher) {
        for request in &mut self.requests[first..] {
            if let Some(command) = request.command {
                request.hash = Call::new(command, request.words(input, &self.unquoted, &self.spans), hasher).hash;
            }
        }
    }

    #[inline(never)]
    fn parse(&mut self, input: &[u8], intake: Intake) -> Result<Parsed, ProtocolError> {
        let Intake { parser, limits, mut window, caller: Caller { db, .. } } = intake;
        let (table, source, mut len) = (&*TABLE, self.sources.len() as u16, 0);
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
                let (hash, spans) = (KeyHash::default(), first as u32..self.spans.len() as u32);
                let (end, is_inline) = (len as u32, parsed.inline);
                self.requests.push(Request { command, hash, spans, end, db, source, is_inline });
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
        &self.sources[usize::from(request.source)]
    }

    /// Whether the part at `index` of the split under way has.
    #[inline]
    pub fn has_run(&self, index: usize) -> bool {
        self.parts[index].is_done()
    }
}

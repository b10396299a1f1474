//! Applies a primary's stream.
//!
//! It runs with every shard leased, some hundreds of commands at a time, and never stops inside a transaction. So whatever
//! a reader sees, the primary has passed through.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use cluster::Slots;
use keyspace::{Keyspace, Lease};
use resp::{Limits, Parser, Reply, Reservation, Span, Urgency};
use services::Env;
use services::clients::{Client, Party};
use services::error::{Error, quoted};
use services::spec::{Flags, Group};
use services::words::Words;
use store::{Db, KeyHash, KeyHasher, PREFETCHED};

use crate::call::Call;
use crate::context::Context;
use crate::routing::CommonSlot;
use crate::server::Server;
use crate::session::Session;
use crate::table::{Command, TABLE};

const BUFFER_LEN: usize = 256 << 10;
/// Readers wait for no more commands than this, unless they are one transaction.
const CALLS_PER_STEP: usize = 256;
const ANY_SIZE: Limits = Limits { max_bulk_len: u32::MAX as usize / 2, authenticated: true };
const APPLIED: Flags = Flags::WRITE.union(Flags::MAY_WRITE).union(Flags::PAUSES).union(Flags::STREAMED);
const BRACKETS: Flags = Flags::OPENS.union(Flags::COMMITS);

/// Why the stream cannot be applied any further.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Halt {
    pub reason: String,
    /// The data is no longer that of any offset.
    pub has_diverged: bool,
}

impl Halt {
    pub fn new(reason: String) -> Self {
        Self { reason, has_diverged: false }
    }

    pub fn lack_of_memory() -> Self {
        Self::new("the primary's data does not fit in this replica's maxmemory".into())
    }
}

struct Pending {
    command: &'static Command,
    hash: KeyHash,
    /// Counted from the first byte that has not been applied. Its spans count from its own start.
    bytes: Range<usize>,
    spans: Range<usize>,
}

pub struct Follower {
    pub session: Session,
    buffer: Vec<u8>,
    reservation: Reservation,
    /// The part of the buffer that has been read and not applied, and how much of that has been parsed.
    unapplied: Range<usize>,
    parsed: usize,
    parser: Parser,
    spans: Vec<Span>,
    calls: Vec<Pending>,
    /// How many of the calls there were when MULTI came, until EXEC does.
    open_at: Option<usize>,
    /// What was found past the last call.
    obstacle: Option<Halt>,
    reply: Reply,
    /// For a move: the slots that it keeps to, and whether it takes changes to the libraries too.
    only: Option<(Slots, bool)>,
    /// The bytes that have been applied.
    pub applied: u64,
}

impl Follower {
    pub fn new(client: Arc<Client>, db: Db, reservation: Reservation) -> Self {
        let mut session = Session::new(client);
        (session.party, session.db) = (Party::Primary, db);
        (session.is_authenticated, session.is_restricted) = (true, false);
        let (buffer, unapplied, parsed, parser, spans, calls, open_at, obstacle, reply, applied) = Default::default();
        Self {
            session,
            buffer,
            reservation,
            unapplied,
            parsed,
            parser,
            spans,
            calls,
            open_at,
            obstacle,
            reply,
            only: None,
            applied,
        }
    }

    /// Has it leave out the commands for all other slots, and for all else but the libraries if it `takes_libraries`.
    pub fn keep_to(&mut self, slots: Slots, takes_libraries: bool) {
        self.only = Some((slots, takes_libraries));
    }

    /// The bytes that have been read and not applied.
    pub fn buffered(&self) -> usize {
        self.unapplied.len()
    }

    /// Reads once.
    pub fn read_from(&mut self, source: &mut impl Read) -> io::Result<usize> {
        let held = self.unapplied.len();
        if self.unapplied.start > 0 {
            self.buffer.copy_within(self.unapplied.clone(), 0);
            self.unapplied = 0..held;
        }
        if held == self.buffer.len() || (held < BUFFER_LEN && self.buffer.len() > BUFFER_LEN) {
            // A long argument gets about the room that it has announced, as its bytes turn out to exist.
            let announced =
                self.parser.remainder(&self.buffer[self.parsed..held]).map_or(0, |rest| self.parsed + rest.bytes);
            let len =
                if held < BUFFER_LEN { BUFFER_LEN } else { (announced + BUFFER_LEN).clamp(held + held / 4, 4 * held) };
            self.reservation.set(len);
            self.buffer.reserve_exact(len.saturating_sub(self.buffer.len()));
            self.buffer.resize(len, 0);
            self.buffer.shrink_to_fit();
        }
        source.read(&mut self.buffer[held..]).inspect(|len| self.unapplied.end += len)
    }

    fn whole_calls(&self) -> usize {
        self.open_at.unwrap_or(self.calls.len())
    }

    /// Finds the commands for the next step. Returns the flags of all together, or `None` if more must be read first.
    pub fn parse(&mut self, hasher: &KeyHasher) -> Result<Option<Flags>, Halt> {
        while self.obstacle.is_none() && self.whole_calls() < CALLS_PER_STEP {
            match self.parse_one(hasher) {
                Ok(true) => {}
                Ok(false) => break,
                Err(reason) => self.obstacle = Some(Halt::new(reason)),
            }
        }
        match &self.calls[..self.whole_calls()] {
            [] => self.obstacle.clone().map_or(Ok(None), Err),
            calls => Ok(Some(calls.iter().fold(Flags::empty(), |flags, call| flags | call.command.flags))),
        }
    }

    #[inline]
    fn parse_one(&mut self, hasher: &KeyHasher) -> Result<bool, String> {
        let (input, first_span) =
            (&self.buffer[self.unapplied.start + self.parsed..self.unapplied.end], self.spans.len());
        let parsed = self.parser.parse(input, 0, ANY_SIZE, &mut self.spans, &mut Vec::new());
        let Some(parsed) = parsed.map_err(|error| format!("its stream is damaged: {error}"))? else { return Ok(false) };
        let words = Words { buffer: input, spans: &self.spans[first_span..] };
        let bytes = self.parsed..self.parsed + parsed.end;
        let command = match words.len() {
            // A blank line counts, and does no more than a bracket does.
            0 => TABLE.find(None, b"multi").expect("it is in the table"),
            _ if parsed.inline => return Err("its stream is damaged: a command is not in RESP".into()),
            _ => TABLE.resolve(words).filter(|command| command.is(APPLIED | BRACKETS)).ok_or_else(|| lacking(words))?,
        };
        if command.is(Flags::OPENS) && words.len() > 0 {
            self.open_at.get_or_insert(self.calls.len());
        } else if command.is(Flags::COMMITS) {
            self.open_at = None;
        }
        self.parsed = bytes.end;
        self.calls.push(Pending {
            command,
            hash: Call::new(command, words, hasher).hash,
            bytes,
            spans: first_span..self.spans.len(),
        });
        Ok(true)
    }

    /// Applies what [`Self::parse`] has found, and passes it on to this server's own replicas.
    pub fn apply(&mut self, server: &Server, shards: &mut [Lease], env: Env) -> Result<(), Halt> {
        let (input, count) = (&self.buffer[self.unapplied.clone()], self.whole_calls());
        let keys = Keyspace::new(shards, env, self.session.caller());
        let mut cx = Context::new(server, keys, &mut self.reply, self.calls[0].command);
        cx.is_atomic = true;
        cx.set_urgency(Urgency::Vital);
        let (mut done, mut is_in_transaction, mut outcome) = (0, false, Ok(()));
        for (index, pending) in self.calls[..count].iter().enumerate() {
            if index.is_multiple_of(PREFETCHED) {
                let ahead = self.calls[index..count].iter().take(PREFETCHED);
                cx.keys.prefetch(ahead.filter(|call| call.command.first_key > 0).map(|call| call.hash));
            }
            let words = Words { buffer: &input[pending.bytes.clone()], spans: &self.spans[pending.spans.clone()] };
            let call = Call { command: pending.command, words, hash: pending.hash };
            if call.command.is(BRACKETS) {
                is_in_transaction ^= words.len() > 0;
            } else if let Some(only) = self.only.as_ref().filter(|_| call.command.keys.is_empty()) {
                pass_by(&mut cx, &mut self.session, call, only.1)?;
            } else if self
                .only
                .as_ref()
                .is_none_or(|(slots, _)| CommonSlot::of(call).is_some_and(|it| slots.contains(it)))
                && let Err(error) = cx.try_run(Some(&mut self.session), call)
            {
                outcome = judge(&cx, call, &error, is_in_transaction);
                if outcome.is_err() {
                    break;
                }
            }
            cx.reply.clear();
            cx.keys.caller.db = self.session.db;
            done = pending.bytes.end;
        }
        self.session.last_command = Some(self.calls[count - 1].command);
        if outcome.as_ref().is_err_and(|halt| halt.has_diverged) {
            return outcome;
        }
        env.services.replicas.with_feed(&env.services.budget, |feed| feed.forward(&input[..done], self.session.db.0));
        self.applied += done as u64;
        outcome.map(|()| self.forget(count, done))
    }

    /// Drops the calls that have been applied. Those of an unfinished transaction stay.
    fn forget(&mut self, count: usize, bytes: usize) {
        let spans = self.calls[count - 1].spans.end;
        self.calls.drain(..count);
        self.spans.drain(..spans);
        for call in &mut self.calls {
            call.bytes = call.bytes.start - bytes..call.bytes.end - bytes;
            call.spans = call.spans.start - spans..call.spans.end - spans;
        }
        self.calls.shrink_to(4 * CALLS_PER_STEP);
        self.spans.shrink_to(64 * CALLS_PER_STEP);
        (self.unapplied.start, self.parsed) = (self.unapplied.start + bytes, self.parsed - bytes);
        self.open_at = self.open_at.map(|_| 0);
    }
}

/// For a command without keys, in the stream of a move.
fn pass_by(cx: &mut Context, session: &mut Session, call: Call, takes_libraries: bool) -> Result<(), Halt> {
    let is_library = call.command.group == Group::Scripting;
    if if is_library { takes_libraries } else { call.command.is(Flags::STREAMED) } {
        // A client may have told both ends the same.
        _ = cx.handle(Some(session), call);
    } else if call.command.is(Flags::WRITE) && !is_library {
        return Err(Halt::new(format!("{} has run on its source", call.command.name.to_uppercase())));
    }
    Ok(())
}

#[cold]
fn lacking(words: Words) -> String {
    let is_container = TABLE.find(None, words.get(0).unwrap_or_default()).is_some_and(|it| it.has_subcommands);
    let name: Vec<_> = words.iter().take(1 + usize::from(is_container)).map(quoted).collect();
    format!("its stream holds a command that ebbcache cannot apply: {}", name.join(" ").replace(char::is_control, " "))
}

/// What follows from a command that worked on the primary and fails here.
#[cold]
fn judge(cx: &Context, call: Call, error: &Error, is_in_transaction: bool) -> Result<(), Halt> {
    cx.keys.env.counters.commands[call.command.index].failed.add(1);
    let text = error.describe(call.command);
    let finds_other_data = matches!(error, Error::WrongType | Error::NoSuchKey) || text.starts_with("NOGROUP");
    let halt = match error {
        // Clients may have changed the data here.
        _ if finds_other_data && !cx.settings().replica_read_only => return Ok(()),
        Error::NeedsMemory(_) | Error::OutOfMemory => Halt::lack_of_memory(),
        _ => Halt::new(format!("{} from its stream has failed here: {text}", call.command.name.to_uppercase())),
    };
    Err(Halt { has_diverged: finds_other_data || is_in_transaction, ..halt })
}

//! Streams: adding, ranges, deleting and trimming.

pub mod deletion;
mod effects;
pub mod groups;
pub mod idempotency;
pub mod info;
pub mod pending;
pub mod read;
pub mod release;
mod wire;

use settings::{EventClasses, Settings};
use smallvec::SmallVec;
use store::UnixMillis;
use store::types::stream::{End, Keep, Limits, Precision, Refusal, Stream, StreamId};

use self::deletion::References;
use self::effects::StreamLog;
use self::idempotency::{Label, default_window};
use self::wire::{parse_half, parse_id, parse_interval, write_array, write_entry, write_id};
use crate::handlers::prelude::*;
use keyspace::Writer;

declare! { Stream:
    /// Adds an entry to a stream, and may trim it.
    "xadd" -5 [WRITE DENYOOM FAST] [UPDATE.at(1)] => Data(xadd);
    /// Returns the number of entries in a stream.
    "xlen" 2 [READONLY FAST] [INSPECT.at(1)] => Data(xlen);
    /// Returns the entries between two IDs.
    "xrange" -4 [READONLY] [READ.at(1)] => Data(|cx, args| range(cx, args, End::Back));
    /// Returns the entries between two IDs, newest first.
    "xrevrange" -4 [READONLY] [READ.at(1)] => Data(|cx, args| range(cx, args, End::Front));
    /// Removes entries by ID.
    "xdel" -3 [WRITE FAST] [DELETE.at(1)] => Data(xdel);
    /// Removes the oldest entries of a stream.
    "xtrim" -4 [WRITE] [DELETE.at(1)] => Data(xtrim);
    /// Sets a stream's last ID and counters.
    "xsetid" -3 [WRITE DENYOOM FAST] [UPDATE.at(1)] => Data(xsetid);
}

pub fn limits(settings: &Settings) -> Limits {
    Limits::new(settings.stream_node_max_bytes, settings.stream_node_max_entries)
}

const fn event(name: &'static str) -> Event {
    Event::new(EventClasses::STREAM, name)
}

fn refused(refusal: Refusal) -> Error {
    Error::Message(match refusal {
        Refusal::NotAfterLastId => "The ID specified in XADD is equal or smaller than the target stream top item",
        Refusal::BeforeDeletedId => "The ID specified in XSETID is smaller than current max_deleted_entry_id",
        Refusal::BeforeLastEntry => "The ID specified in XSETID is smaller than the target stream top item",
        Refusal::FewerAddedThanPresent => {
            "The entries_added specified in XSETID is smaller than the target stream length"
        }
    })
}

fn parse_ids(args: Args) -> Result<SmallVec<[StreamId; 8]>> {
    args.map(parse_id).collect()
}

fn non_negative(args: &mut Args, message: &'static str) -> Result<usize> {
    usize::try_from(args.integer()?).map_err(|_| Error::Message(message))
}

/// `MAXLEN|MINID [=|~] threshold [LIMIT count] [KEEPREF|DELREF|ACKED]`
#[derive(Default)]
struct TrimOptions {
    keep: Option<Keep>,
    is_approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
}

type Trimming = (Keep, Precision, References);

impl TrimOptions {
    /// Reads the next option if it is one of these.
    #[inline]
    fn accept(&mut self, args: &mut Args) -> Result<bool> {
        if References::accept(&mut self.references, args) {
            return Ok(true);
        } else if args.len() < 2 {
            return Ok(false);
        }
        if args.accept("LIMIT") {
            self.limit = Some(non_negative(args, "The LIMIT argument must be >= 0.")?);
            return Ok(true);
        }
        let by_len = args.accept("MAXLEN");
        if !by_len && !args.accept("MINID") {
            return Ok(false);
        }
        if self.keep.is_some() {
            return Err(Error::Message("syntax error, MAXLEN and MINID options at the same time are not compatible"));
        }
        self.is_approximate = args.len() > 1 && !args.accept("=") && args.accept("~");
        self.keep = Some(match by_len {
            true => Keep::Newest(non_negative(args, "The MAXLEN argument must be >= 0.")?),
            false => Keep::From(parse_id(args.bytes()?)?),
        });
        Ok(true)
    }

    #[inline]
    fn finish(mut self, is_required: bool, cx: &Context) -> Result<Option<Trimming>> {
        // Redis turns `~` into `=` for its replicas, and leaves the LIMIT in.
        self.limit.take_if(|_| cx.keys.caller.is_primary && !self.is_approximate);
        let fault = match (self.keep, self.limit) {
            (None, Some(1..)) => "syntax error, LIMIT cannot be used without specifying a trimming strategy",
            (None, _) if is_required => "syntax error, XTRIM must be called with a trimming strategy",
            (_, Some(_)) if !self.is_approximate => "syntax error, LIMIT cannot be used without the special ~ option",
            (keep, _) => {
                return Ok(keep.map(|keep| (keep, self.precision(cx.settings()), self.references.unwrap_or_default())));
            }
        };
        Err(Error::Message(fault))
    }

    fn precision(&self, settings: &Settings) -> Precision {
        match (self.limit, settings.stream_node_max_entries) {
            _ if !self.is_approximate => Precision::Exact,
            (Some(0), _) => Precision::WholeNodes(usize::MAX),
            (Some(limit), _) => Precision::WholeNodes(limit),
            (None, 0) => Precision::WholeNodes(10_000),
            (None, node_entries) => Precision::WholeNodes(100 * node_entries.min(10_000)),
        }
    }
}

#[inline]
fn trim(stream: &mut Writer<Stream>, how: Option<Trimming>, effects: StreamLog) -> usize {
    let removed =
        how.map_or(0, |(keep, precision, references)| references.trim(Stream::edit(stream), keep, precision, effects));
    if removed > 0 {
        stream.changed(event("xtrim"));
    }
    removed
}

#[derive(Clone, Copy)]
enum NewId {
    /// `*`
    Now,
    /// `ms-*`
    NextIn(u64),
    Exactly(StreamId),
}

impl NewId {
    #[inline]
    fn parse(text: &[u8]) -> Result<Self> {
        match text {
            b"*" => Ok(Self::Now),
            [ms @ .., b'-', b'*'] => parse_half(ms).map(Self::NextIn),
            _ => parse_id(text).map(Self::Exactly),
        }
    }

    /// The log refuses the result if it is not after `last`.
    #[inline]
    fn resolve(self, last: StreamId, now: UnixMillis) -> Result<StreamId> {
        let exhausted = Error::Message("The stream has exhausted the last possible ID, unable to add more items");
        let next = last.successor().ok_or(exhausted)?;
        Ok(match self {
            Self::Now => next.max(StreamId { ms: now.0 as u64, seq: 0 }),
            Self::NextIn(ms) if ms == next.ms => next,
            Self::NextIn(ms) => StreamId { ms, seq: 0 },
            Self::Exactly(id) => id,
        })
    }
}

fn xadd(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, settings, now) = (args.key()?, cx.settings(), cx.now());
    let (mut options, mut may_create, mut label) = (TrimOptions::default(), true, None);
    let id = loop {
        // No option begins as an ID does.
        if args.peek().and_then(<[u8]>::first).is_some_and(|first| !first.is_ascii_alphabetic()) {
            break NewId::parse(args.bytes()?)?;
        } else if args.accept("NOMKSTREAM") {
            may_create = false;
        } else if !options.accept(&mut args)? && !Label::accept(&mut label, &mut args)? {
            break args.next().map_or(Ok(NewId::Now), NewId::parse)?;
        }
    };
    let is_primary = cx.keys.caller.is_primary;
    if label.is_some() && !matches!(id, NewId::Now) && !is_primary {
        return Err(Error::Message("syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs"));
    }
    let trimming = options.finish(false, cx)?;
    if args.is_empty() || !args.len().is_multiple_of(2) {
        return Err(Error::WrongArity);
    }
    if matches!(id, NewId::Exactly(StreamId::ZERO)) {
        return Err(Error::Message("The ID specified in XADD must be greater than 0-0"));
    }
    if !may_create && cx.keys.peek_any(key).is_none() {
        cx.reply.null();
        return Ok(());
    }
    let (effects, words) = (StreamLog::new(&cx.keys, key), args.clone());
    let mut stream = cx.keys.write_or_create::<Stream>(key)?;
    let mut digest = [0; _];
    let message = label.map(|label| label.message(args.clone(), &mut digest));
    if message.is_some() || stream.view().idempotency().is_some() {
        let idempotency = Stream::edit(&mut stream).idempotency_or(default_window(settings));
        idempotency.forget_some(now);
        // A primary decides what is repeated. Redis passes such a call on as it came, and any other with its ID.
        let by_primary = matches!(id, NewId::Now).then_some(StreamId::ZERO);
        if let Some(earlier) =
            message.and_then(|it| if is_primary { by_primary } else { idempotency.entry_of(it, now) })
        {
            idempotency.duplicates = idempotency.duplicates.saturating_add(1);
            write_id(cx.reply, earlier);
            return Ok(());
        }
    }
    let log = &mut Stream::edit(&mut stream).log;
    let id = id.resolve(log.last_id(), now)?;
    let fields = std::iter::from_fn(move || args.next().zip(args.next()));
    log.append(id, fields, limits(settings)).map_err(refused)?;
    stream.changed(event("xadd"));
    if trimming.is_some_and(|(.., references)| references.goes_one_by_one(stream.view())) {
        effects.added(id, words, None);
        if trim(&mut stream, trimming, effects) > 0 {
            effects.trimmed(&stream.view().log);
        }
    } else {
        let is_trimmed = trim(&mut stream, trimming, effects) > 0;
        effects.added(id, words, is_trimmed.then(|| stream.view().log.len()));
    }
    if let Some(message) = message {
        Stream::edit(&mut stream).idempotency_or(default_window(settings)).remember(message, id);
        effects.remembered(message, id);
    }
    write_id(cx.reply, id);
    Ok(())
}

fn xlen(cx: &mut Context, mut args: Args) -> Result<()> {
    cx.reply.count(cx.keys.read::<Stream>(args.key()?)?.map_or(0, |stream| stream.log.len()));
    Ok(())
}

fn range(cx: &mut Context, mut args: Args, toward: End) -> Result<()> {
    let (key, first, second) = (args.key()?, args.bytes()?, args.bytes()?);
    let ids = if toward == End::Back { parse_interval(first, second) } else { parse_interval(second, first) }?;
    let mut count = usize::MAX;
    while args.accept("COUNT") {
        count = args.integer()?.max(0) as usize;
    }
    args.finish()?;
    match cx.keys.read::<Stream>(key)? {
        None => cx.reply.array(0),
        Some(_) if count == 0 => cx.reply.null_array(),
        Some(stream) => _ = write_array(cx.reply, stream.log.range(ids, toward).take(count), write_entry),
    }
    Ok(())
}

fn xdel(cx: &mut Context, mut args: Args) -> Result<()> {
    let mut removed = 0;
    if let Some(mut stream) = cx.keys.write::<Stream>(args.key()?)? {
        let log = &mut Stream::edit(&mut stream).log;
        removed = parse_ids(args)?.into_iter().filter(|&id| log.remove(id)).count();
        if removed > 0 {
            stream.changed(event("xdel"));
        }
    }
    cx.reply.count(removed);
    Ok(())
}

fn xtrim(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, mut options) = (args.key()?, TrimOptions::default());
    while options.accept(&mut args)? {}
    args.finish()?;
    let trimming = options.finish(true, cx)?;
    let effects = StreamLog::new(&cx.keys, key);
    let removed = cx.keys.write::<Stream>(key)?.map_or(0, |mut stream| {
        let removed = trim(&mut stream, trimming, effects);
        if removed > 0 {
            effects.trimmed(&stream.view().log);
        }
        removed
    });
    cx.reply.count(removed);
    Ok(())
}

fn xsetid(cx: &mut Context, mut args: Args) -> Result<()> {
    const BEFORE_GIVEN: &str = "The ID specified in XSETID is smaller than the provided max_deleted_entry_id";
    let (key, id) = (args.key()?, parse_id(args.bytes()?)?);
    let (mut added, mut max_deleted) = (None, StreamId::ZERO);
    while let Some(option) = args.option() {
        match &*option {
            b"ENTRIESADDED" => added = Some(non_negative(&mut args, "entries_added must be positive")? as u64),
            b"MAXDELETEDID" => max_deleted = parse_id(args.bytes()?)?,
            _ => return Err(Error::Syntax),
        }
        if id < max_deleted {
            return Err(Error::Message(BEFORE_GIVEN));
        }
    }
    let mut stream = cx.keys.write::<Stream>(key)?.ok_or(Error::NoSuchKey)?;
    let log = &mut Stream::edit(&mut stream).log;
    if id < log.max_deleted_id() {
        return Err(refused(Refusal::BeforeDeletedId));
    }
    let max_deleted = if max_deleted == StreamId::ZERO { log.max_deleted_id() } else { max_deleted };
    log.set_counters(id, added.unwrap_or(log.entries_added()), max_deleted).map_err(refused)?;
    stream.changed_unobserved();
    stream.announce(event("xsetid"));
    cx.reply.ok();
    Ok(())
}

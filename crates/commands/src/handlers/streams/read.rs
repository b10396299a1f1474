//! Reading several streams from given IDs on, alone or as a member of a group, at once or when entries arrive.

use std::time::Duration;

use resp::{Mark, Reply};
use smallvec::SmallVec;
use store::types::stream::{Delivery, End, Group, Log, Pending, Stream, StreamEntry, StreamId};
use store::{Kind, UnixMillis};

use super::effects::StreamLog;
use super::groups::{DeliveryLimit, Member, no_key_or_group};
use super::pending::{idle, is_idle};
use super::wire::{parse_id, with_id_text, write_array, write_entry, write_id, write_id_and_fields};
use crate::args::Keys;
use crate::handlers::prelude::*;
use keyspace::{Timeout, Wait};
use services::spec::Positions;
use services::words::Word;
use services::words::Words;

declare! { Stream:
    /// Returns the entries of streams after given IDs, and can wait for some.
    "xread" -4 [READONLY BLOCKING] [READ.parsed(stream_keys)] => Data(xread);
    /// Gives a group's unread entries to a consumer, and can wait for some; or returns that consumer's pending ones.
    "xreadgroup" -7 [WRITE BLOCKING] [READ.parsed(stream_keys)] => Data(xreadgroup);
}

/// The first half of what follows STREAMS. An option's value may be spelled like that too.
fn stream_keys(words: Words) -> Positions {
    let mut at = 1;
    while let Some(word) = words.get(at) {
        at += match &*Word::new(word) {
            b"STREAMS" => return (at + 1..).take((words.len() - at - 1) / 2).collect(),
            b"GROUP" => 3,
            b"COUNT" | b"BLOCK" | b"CLAIM" => 2,
            _ => 1,
        };
    }
    Positions::new()
}

const BAD_MIN_IDLE: &str = "min-idle-time is not an integer or out of range";

struct Request<'a> {
    member: Option<Member<'a>>,
    count: usize,
    timeout: Option<Timeout>,
    needs_ack: bool,
    /// Pending entries that have been idle for so many milliseconds come before the new ones.
    claim: Option<i64>,
    keys: Keys<'a>,
    ids: Args<'a>,
}

impl<'a> Request<'a> {
    fn parse(mut args: Args<'a>, for_group: bool, now: UnixMillis) -> Result<Self> {
        let (mut member, mut count, mut timeout, mut needs_ack, mut claim) = (None, usize::MAX, None, true, None);
        let only_for_group = |option| {
            Error::text(format!("ERR The {option} option is only supported by XREADGROUP. You called XREAD instead."))
        };
        loop {
            match &*args.option().ok_or(Error::Syntax)? {
                b"COUNT" => count = Some(args.integer()?).filter(|&count| count > 0).unwrap_or(i64::MAX) as usize,
                b"BLOCK" => timeout = Some(Timeout::from_millis(args.bytes()?, now)?),
                b"GROUP" if for_group => member = Some(Member::parse(&mut args)?),
                b"GROUP" if args.len() >= 2 => return Err(only_for_group("GROUP")),
                b"NOACK" if for_group => needs_ack = false,
                b"NOACK" => return Err(only_for_group("NOACK")),
                b"CLAIM" if for_group => match args.integer_or(Error::Message(BAD_MIN_IDLE))? {
                    ..0 => return Err(Error::Message("min-idle-time must be a positive integer")),
                    min_idle => claim = Some(min_idle),
                },
                b"CLAIM" if !args.is_empty() => return Err(only_for_group("CLAIM")),
                b"STREAMS" if !args.is_empty() => break,
                _ => return Err(Error::Syntax),
            }
        }
        if !args.len().is_multiple_of(2) {
            return Err(Error::Message(if for_group {
                "Unbalanced 'xreadgroup' list of streams: for each stream key an ID or '>' must be specified."
            } else {
                "Unbalanced 'xread' list of streams: for each stream key an ID, '+', or '$' must be specified."
            }));
        }
        Ok(Self { member, count, timeout, needs_ack, claim, keys: args.split(args.len() / 2)?.keys(), ids: args })
    }
}

/// The reply's part for each stream that has something to say.
struct Sections {
    start: Mark,
    len_before: usize,
    count: usize,
}

impl Sections {
    fn new(reply: &Reply) -> Self {
        Self { start: reply.mark(), len_before: reply.len(), count: 0 }
    }

    fn begin(&mut self, reply: &mut Reply, key: Key) {
        self.count += 1;
        if !reply.is_resp3() {
            reply.array(2);
        }
        reply.bulk(key.name);
    }

    /// Naming one stream many times multiplies the reply, so it is checked as it grows.
    fn check_size(&self, cx: &Context) -> Result<()> {
        if self.count > 0 { cx.keys.env.check_reply(cx.reply.len() - self.len_before) } else { Ok(()) }
    }

    fn finish(self, cx: &mut Context, timeout: Option<Timeout>, wait: impl FnOnce(Timeout) -> Wait) -> Result<()> {
        match (self.count, timeout) {
            (0, Some(timeout)) => return cx.block(wait(timeout)),
            (0, None) => cx.reply.null_array(),
            (count, _) if cx.reply.is_resp3() => cx.reply.insert_at(self.start, |reply| reply.map(count)),
            (count, _) => cx.reply.insert_at(self.start, |reply| reply.array(count)),
        }
        Ok(())
    }
}

fn xread(cx: &mut Context, args: Args) -> Result<()> {
    let request = Request::parse(args.clone(), false, cx.now())?;
    let (mut sections, mut starts) = (Sections::new(cx.reply), SmallVec::<[StreamId; 8]>::new());
    for (&key, id) in request.keys.iter().zip(request.ids.clone()) {
        sections.check_size(cx)?;
        let log = cx.keys.read::<Stream>(key)?.map(|stream| &stream.log);
        let after = match id {
            b"$" => log.map(Log::last_id).unwrap_or_default(),
            b"+" => log.and_then(|log| log.edge(End::Back)?.id.predecessor()).unwrap_or_default(),
            b">" => return Err(Error::Message(ONLY_FOR_GROUPS)),
            _ => parse_id(id)?,
        };
        let mut entries = log.into_iter().flat_map(|log| log.after(after)).take(request.count).peekable();
        if entries.peek().is_some() {
            sections.begin(cx.reply, key);
            write_array(cx.reply, entries, write_entry);
        }
        starts.push(after);
    }
    let name = cx.command.name;
    sections.finish(cx, request.timeout, |timeout| {
        // `$` must go on meaning what was last when the wait began.
        let unchanged = args.clone().take(args.len() - starts.len()).map(<[u8]>::to_vec);
        let ids = starts.iter().map(|&id| with_id_text(id, <[u8]>::to_vec));
        let mut wait = Wait::new(&request.keys, Kind::Stream, timeout);
        wait.words = Some([name.into()].into_iter().chain(unchanged).chain(ids).collect());
        wait
    })
}

const ONLY_FOR_GROUPS: &str =
    "The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.";

/// `None` asks for new entries.
fn parse_history_start(id: &[u8]) -> Result<Option<StreamId>> {
    match id {
        b">" => Ok(None),
        &[sign @ (b'$' | b'+')] => Err(Error::text(format!(
            "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer \
             by specifying a proper ID, or use the > ID to get new messages. The {0} ID would just return an empty \
             result set.",
            char::from(sign)
        ))),
        _ => Ok(Some(parse_id(id)?).filter(|&id| id != StreamId::MAX)),
    }
}

fn xreadgroup(cx: &mut Context, args: Args) -> Result<()> {
    let (request, now) = (Request::parse(args, true, cx.now())?, cx.now());
    let member = request.member.ok_or(Error::Message("Missing GROUP option for XREADGROUP"))?;
    let (mut starts, mut bytes_to_order) = (SmallVec::<[Option<StreamId>; 4]>::new(), 0);
    for (&key, id) in request.keys.iter().zip(request.ids.clone()) {
        let group = cx.keys.peek::<Stream>(key)?.and_then(|stream| stream.group(member.group));
        let group = group.ok_or_else(|| no_key_or_group(key, member.group, " in XREADGROUP with GROUP option"))?;
        bytes_to_order += request.claim.map_or(0, |_| group.bytes_to_order());
        starts.push(parse_history_start(id)?);
    }
    cx.keys.env.reserve(bytes_to_order)?;
    let (mut sections, mut limit) = (Sections::new(cx.reply), DeliveryLimit::new(&mut cx.keys)?);
    let mut next_claim = None;
    for (&key, start) in request.keys.iter().zip(starts) {
        if limit.is_spent() {
            break;
        }
        let effects = StreamLog::new(&cx.keys, key);
        let Some(mut stream) = cx.keys.write::<Stream>(key)? else { continue };
        let before = sections.count;
        member.visit(&mut stream, now, effects, |group, log| {
            let mut reader = Reader { group, log, member, effects, count: request.count, limit: &mut limit, now };
            if let Some(after) = start {
                sections.begin(cx.reply, key);
                reader.deliver_again(cx.reply, after);
                return false;
            }
            let until_claim = request.claim.and_then(|min_idle| reader.until_claim(min_idle));
            next_claim = next_claim.into_iter().chain(until_claim).min();
            let may_claim = until_claim == Some(Duration::ZERO);
            if !may_claim && log.edge(End::Back).is_none_or(|last| last.id <= reader.group.last_delivered) {
                return false;
            }
            sections.begin(cx.reply, key);
            reader.deliver_new(cx.reply, &request);
            may_claim || request.needs_ack
        });
        if sections.count > before {
            stream.changed_unobserved();
        }
    }
    sections.finish(cx, request.timeout, |timeout| {
        let mut wait = Wait::new(&request.keys, Kind::Stream, timeout);
        (wait.minds_loss, wait.recheck_after) = (true, next_claim);
        wait
    })
}

/// A consumer, reading one stream.
struct Reader<'a> {
    group: &'a mut Group,
    log: &'a Log,
    member: Member<'a>,
    effects: StreamLog<'a>,
    count: usize,
    limit: &'a mut DeliveryLimit,
    now: UnixMillis,
}

impl Reader<'_> {
    /// How long it will be until a pending entry can be claimed.
    fn until_claim(&mut self, min_idle: i64) -> Option<Duration> {
        self.group.order_by_age();
        let oldest = self.group.longest_idle().find(|pending| self.log.get(pending.id).is_some())?;
        let millis =
            if is_idle(oldest, min_idle, self.now) { 0 } else { min_idle - idle(oldest.delivery.time, self.now) };
        Some(Duration::from_millis(millis as u64))
    }

    /// What CLAIM takes, as far as the limits could allow.
    fn claimable(&self, min_idle: i64) -> Vec<(StreamId, Delivery)> {
        let idle = self.group.longest_idle().take_while(|pending| is_idle(pending, min_idle, self.now));
        let existing = idle.filter(|pending| self.log.get(pending.id).is_some());
        existing.take(self.count.min(self.limit.most_entries())).map(|it| (it.id, it.delivery)).collect()
    }

    fn deliver_new(self, reply: &mut Reply, request: &Request) {
        let mut claimable = request.claim.map(|min_idle| self.claimable(min_idle)).unwrap_or_default().into_iter();
        let (before, mut entries) = (self.group.last_delivered, self.log.after(self.group.last_delivered));
        write_limited(reply, self.count, self.limit, |reply| {
            if let Some((id, earlier)) = claimable.next() {
                let delivery = earlier.next(self.now);
                self.group.assign(id, self.member.consumer, delivery);
                self.effects.assigned(self.member, id, delivery);
                write_with_history(reply, self.log.get(id)?, idle(earlier.time, self.now), earlier.count);
                return Some(());
            }
            let entry = entries.next()?;
            self.group.advance(self.log, entry.id);
            if request.needs_ack {
                let delivery = Delivery { time: self.now, count: 1 };
                self.group.assign(entry.id, self.member.consumer, delivery);
                self.effects.assigned(self.member, entry.id, delivery);
            }
            if request.claim.is_some() {
                write_with_history(reply, entry, 0, 0)
            } else {
                write_entry(reply, entry)
            }
            Some(())
        });
        if self.group.last_delivered != before {
            self.effects.advanced(self.group);
        }
    }

    fn deliver_again(self, reply: &mut Reply, mut after: StreamId) {
        write_limited(reply, self.count, self.limit, |reply| {
            let Pending { id, delivery, .. } =
                *self.group.pending_of(self.member.consumer, after.successor()?).next()?;
            after = id;
            if let Some(entry) = self.log.get(id) {
                let delivery = delivery.next(self.now);
                self.group.assign(id, self.member.consumer, delivery);
                self.effects.assigned(self.member, id, delivery);
                write_entry(reply, entry);
            } else {
                reply.array(2);
                write_id(reply, id);
                reply.null_array();
            }
            Some(())
        });
    }
}

/// With CLAIM, an entry comes with the time since its last delivery and the number of those before this one.
fn write_with_history(reply: &mut Reply, entry: StreamEntry, idle: i64, deliveries: u64) {
    reply.array(4);
    write_id_and_fields(reply, entry);
    reply.integer(idle);
    reply.integer(deliveries as i64);
}

/// Writes an array of up to `count` entries, one for each call of `write_next` that finds one.
fn write_limited(
    reply: &mut Reply,
    count: usize,
    limit: &mut DeliveryLimit,
    mut write_next: impl FnMut(&mut Reply) -> Option<()>,
) {
    let (start, mut written, mut len) = (reply.mark(), 0, reply.len());
    while written < count && !limit.is_spent() && write_next(reply).is_some() {
        limit.spend(reply.len() - std::mem::replace(&mut len, reply.len()));
        written += 1;
    }
    reply.insert_at(start, |reply| reply.array(written));
}

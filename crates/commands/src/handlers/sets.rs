//! Sets.

use rand::RngExt;
use resp::Reply;
use settings::{EventClasses, Settings};
use smallvec::SmallVec;
use store::Kind;
use store::types::Limits;
use store::types::set::{Set, SetLimits, SetRef};

use super::algebra::{self, Aggregate, Operation, Room, Source};
use super::collection::{Draw, MUST_BE_POSITIVE, Sample, Scan, reserve_reply, write_each};
use super::prelude::*;
use keyspace::{Keyspace, Writer};

declare! { Set:
    /// Adds members, and returns how many are new.
    "sadd" -3 [WRITE DENYOOM FAST] [INSERT.at(1)] => Data(sadd), element: Some(2);
    /// Removes members.
    "srem" -3 [WRITE FAST] [DELETE.at(1)] => Data(srem), element: Some(2);
    /// Moves a member to another set.
    "smove" 4 [WRITE FAST] [READ_DELETE.at(1), INSERT.at(2)] => Data(smove), element: Some(3);
    /// Returns the number of members.
    "scard" 2 [READONLY FAST] [INSPECT.at(1)] => Data(scard);
    /// Tells whether a string is a member.
    "sismember" 3 [READONLY FAST] [INSPECT.at(1)] => Data(sismember), element: Some(2);
    /// Tells which of several strings are members.
    "smismember" -3 [READONLY FAST] [READ.at(1)] => Data(smismember), element: Some(2);
    /// Returns all members.
    "smembers" 2 [READONLY] [READ.at(1)] => Data(smembers);
    /// Returns random members.
    "srandmember" -2 [READONLY] [READ.at(1)] => Data(srandmember), quick_words: 2;
    /// Removes and returns random members.
    "spop" -2 [WRITE FAST] [READ_DELETE.at(1)] => Data(spop), quick_words: 2;
    /// Iterates over the members.
    "sscan" -3 [READONLY] [READ.at(1)] => Data(sscan);
    /// Returns the members that all the sets have.
    "sinter" -2 [READONLY] [READ.from(1)] => Data(|cx, args| combine(cx, args, Operation::Intersection));
    /// Returns the members that any of the sets has.
    "sunion" -2 [READONLY] [READ.from(1)] => Data(|cx, args| combine(cx, args, Operation::Union));
    /// Returns the members of the first set that no other has.
    "sdiff" -2 [READONLY] [READ.from(1)] => Data(|cx, args| combine(cx, args, Operation::Difference));
    /// Stores the members that all the sets have.
    "sinterstore" -3 [WRITE DENYOOM RESERVES] [OVERWRITE.at(1), READ.from(2)]
        => Data(|cx, args| combine_and_store(cx, args, Operation::Intersection));
    /// Stores the members that any of the sets has.
    "sunionstore" -3 [WRITE DENYOOM RESERVES] [OVERWRITE.at(1), READ.from(2)]
        => Data(|cx, args| combine_and_store(cx, args, Operation::Union));
    /// Stores the members of the first set that no other has.
    "sdiffstore" -3 [WRITE DENYOOM RESERVES] [OVERWRITE.at(1), READ.from(2)]
        => Data(|cx, args| combine_and_store(cx, args, Operation::Difference));
    /// Counts the members that all the sets have.
    "sintercard" -3 [READONLY] [READ.counted(1, 1)] => Data(sintercard);
}

const SADD: Event = event("sadd");
const SREM: Event = event("srem");
const SPOP: Event = event("spop");

const fn event(name: &'static str) -> Event {
    Event::new(EventClasses::SET, name)
}

#[inline]
pub fn limits(settings: &Settings) -> SetLimits {
    let packed = Limits { entries: settings.set_max_listpack_entries };
    SetLimits { integers: settings.set_max_intset_entries, packed }
}

/// Returns the number of new members.
#[inline]
fn add<'m>(cx: &mut Context, key: Key, members: impl Iterator<Item = &'m [u8]>) -> Result<usize> {
    let limits = limits(cx.settings());
    let mut set = cx.keys.write_or_create::<Set>(key)?;
    let added = members.filter(|member| Set::insert(&mut *set, member, limits)).count();
    if added > 0 {
        set.changed(SADD);
    }
    Ok(added)
}

/// Returns the number of members that were there.
#[inline]
fn remove<'m>(cx: &mut Context, key: Key, members: impl Iterator<Item = &'m [u8]>) -> Result<usize> {
    let Some(mut set) = cx.keys.write::<Set>(key)? else { return Ok(0) };
    let removed = members.filter(|member| Set::remove(&mut *set, member)).count();
    if removed > 0 {
        set.changed(SREM);
    }
    Ok(removed)
}

fn sadd(cx: &mut Context, mut args: Args) -> Result<()> {
    add(cx, args.key()?, args).map(|added| cx.reply.count(added))
}

fn srem(cx: &mut Context, mut args: Args) -> Result<()> {
    remove(cx, args.key()?, args).map(|removed| cx.reply.count(removed))
}

fn smove(cx: &mut Context, mut args: Args) -> Result<()> {
    let (source, target, member) = (args.key()?, args.key()?, args.bytes()?);
    let is_member = match cx.keys.peek::<Set>(source)? {
        None => false,
        Some(set) if source == target => set.contains(member),
        Some(_) => {
            cx.keys.peek::<Set>(target)?;
            let was_removed = remove(cx, source, std::iter::once(member))? > 0;
            if was_removed {
                add(cx, target, std::iter::once(member))?;
            }
            was_removed
        }
    };
    cx.reply.flag(is_member);
    Ok(())
}

fn scard(cx: &mut Context, mut args: Args) -> Result<()> {
    cx.reply.count(cx.keys.read::<Set>(args.key()?)?.map_or(0, SetRef::len));
    Ok(())
}

fn sismember(cx: &mut Context, mut args: Args) -> Result<()> {
    let set = cx.keys.read::<Set>(args.key()?)?.unwrap_or_default();
    cx.reply.flag(set.contains(args.bytes()?));
    Ok(())
}

fn smismember(cx: &mut Context, mut args: Args) -> Result<()> {
    let set = cx.keys.read::<Set>(args.key()?)?.unwrap_or_default();
    cx.reply.array(args.len());
    args.for_each(|member| cx.reply.flag(set.contains(member)));
    Ok(())
}

fn smembers(cx: &mut Context, mut args: Args) -> Result<()> {
    let env = cx.keys.env;
    let set = cx.keys.read::<Set>(args.key()?)?.unwrap_or_default();
    cx.reply.set(set.len());
    write_each(cx.reply, env, set.iter(), Reply::bulk)
}

fn srandmember(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, sample) = (args.key()?, Sample::parse(cx, args, None)?);
    let set = cx.keys.read::<Set>(key)?.unwrap_or_default();
    let mut member_at = set.by_index();
    sample.write(cx.reply, set.len(), |reply, index| reply.bulk(member_at(index)))
}

fn pop_one(set: &mut Writer<Set>) -> SmallVec<[u8; 64]> {
    let len = set.view().len();
    let index = set.rng().random_range(0..len);
    let member = SmallVec::<[u8; 64]>::from_slice(&set.view().at(index));
    Set::remove(&mut **set, &member);
    member
}

fn spop(cx: &mut Context, mut args: Args) -> Result<()> {
    const FRAMING: usize = 16;
    let (key, env, log) = (args.key()?, cx.keys.env, cx.keys.rewrite());
    let count = match args.len() {
        0 => None,
        1 => Some(args.at_least(0, MUST_BE_POSITIVE)?),
        _ => return Err(Error::Syntax),
    };
    match (cx.keys.write::<Set>(key)?, count) {
        (None, None) => cx.reply.null(),
        (None, Some(_)) | (_, Some(0)) => cx.reply.set(0),
        (Some(mut set), Some(count)) if count >= set.view().len() => {
            cx.reply.set(set.view().len());
            write_each(cx.reply, env, set.view().iter(), Reply::bulk)?;
            log.into_iter().for_each(|log| log.delete(key.name));
            set.changed(SPOP);
            set.delete();
        }
        (Some(mut set), Some(count)) if count >= Draw::LEAST.max(set.view().len() / 16) => {
            let len = set.view().len();
            set.reserve(len / 8)?;
            let draw = Draw::new(set.rng(), len, count);
            cx.reply.set(count);
            write_each(cx.reply, env, draw.iter().map(set.view().by_index()), Reply::bulk)?;
            log.into_iter()
                .for_each(|log| _ = log.command("SREM", key.name).words(draw.iter().map(set.view().by_index())));
            Set::remove_where(&mut set, |index| draw.contains(index));
            set.changed(SPOP);
        }
        (Some(mut set), count) => {
            let average = set.value().memory() / set.view().len();
            reserve_reply(cx.reply, count.unwrap_or(1) * (average + FRAMING))?;
            count.into_iter().for_each(|count| cx.reply.set(count));
            let mut removal = log.map(|log| log.command("SREM", key.name));
            for member in (0..count.unwrap_or(1)).map(|_| pop_one(&mut set)) {
                removal.iter_mut().for_each(|removal| _ = removal.word(&member));
                cx.reply.bulk(member);
            }
            drop(removal);
            set.changed(SPOP);
        }
    }
    Ok(())
}

fn sscan(cx: &mut Context, args: Args) -> Result<()> {
    let Some((scan, set)) = Scan::open::<Set>(&mut cx.keys, cx.reply, args)? else { return Ok(()) };
    scan.write(cx.reply, |cursor| set.scan(cursor), |member| member, 1, Reply::bulk)
}

fn sources<'k>(keyspace: &'k mut Keyspace, keys: &[Key]) -> Result<Vec<Source<'k>>> {
    Ok(keyspace.read_all_of(keys, &[Kind::Set])?.into_iter().map(Source::new).collect())
}

fn combine(cx: &mut Context, args: Args, operation: Operation) -> Result<()> {
    let env = cx.keys.env;
    let items = operation.apply(sources(&mut cx.keys, &args.keys())?, Aggregate::Nothing, Room::reply(env))?;
    cx.reply.set(items.len());
    write_each(cx.reply, env, items.iter(), |reply, item| reply.bulk(item.member))
}

fn combine_and_store(cx: &mut Context, mut args: Args, operation: Operation) -> Result<()> {
    let (target, limits, room) = (args.key()?, limits(cx.settings()), Room::store(cx.keys.env, Kind::Set));
    let mut batch = algebra::batch(cx.keys.env, Kind::Set);
    let items = operation.apply(sources(&mut cx.keys, &args.keys())?, Aggregate::Nothing, room)?;
    room.check_for_draft(items.iter().map(|item| item.member.len()))?;
    cx.reply.count(items.len());
    let draft = Set::of_integers(&batch, items.iter().map(|item| &*item.member), limits).or_else(|| {
        items.into_iter().for_each(|item| Set::stage(&mut batch, &item.member));
        batch.finish(limits.packed)
    });
    algebra::store(cx, target, draft, event(cx.command.name));
    Ok(())
}

fn sintercard(cx: &mut Context, mut args: Args) -> Result<()> {
    let count = args.at_least(1, "numkeys should be greater than 0")?;
    let keys = args.split(count).map_err(|_| Error::Message("Number of keys can't be greater than number of args"))?;
    let limit = algebra::read_limit(args)?;
    cx.reply.count(algebra::count_common(sources(&mut cx.keys, &keys.keys())?, limit));
    Ok(())
}

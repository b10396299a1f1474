//! The keys of a slot.

use std::cmp::Reverse;

use cluster::HashSlot;

use super::enabled;
use crate::handlers::help::subcommand_syntax;
use crate::handlers::prelude::*;

pub fn count(cx: &mut Context, mut args: Args) -> Result<()> {
    enabled(cx)?;
    let slot = HashSlot::new(args.integer()?).ok_or(Error::Message("Invalid slot"))?;
    cx.reply.count(cx.keys.count_in(slot));
    Ok(())
}

pub fn list(cx: &mut Context, mut args: Args) -> Result<()> {
    enabled(cx)?;
    let request = HashSlot::new(args.integer()?).zip(usize::try_from(args.integer()?).ok());
    let (slot, most) = request.ok_or(Error::Message("Invalid slot or number of keys"))?;
    let (start, len_before, mut found) = (cx.reply.mark(), cx.reply.len(), 0);
    for entry in cx.keys.entries_in(slot).take(most) {
        cx.keys.env.check_reply(cx.reply.len() - len_before)?;
        cx.reply.bulk(entry.key);
        found += 1;
    }
    cx.reply.insert_at(start, |reply| reply.array(found));
    Ok(())
}

fn parse_slot(args: &mut Args) -> Result<HashSlot> {
    args.integer().ok().and_then(HashSlot::new).ok_or(Error::Message("Invalid or out of range slot"))
}

pub fn stats(cx: &mut Context, mut args: Args) -> Result<()> {
    let own = enabled(cx)?.view().slots();
    let mut counts: Vec<_> = own.iter().map(|slot| (slot, cx.keys.count_in(slot))).collect();
    if args.len() == 3 && args.accept("SLOTSRANGE") {
        let (first, last) = (parse_slot(&mut args)?, parse_slot(&mut args)?);
        if first > last {
            return Err(Error::text(format!("ERR Start slot number {first} is greater than end slot number {last}")));
        }
        counts.retain(|(slot, _)| (first..=last).contains(slot));
    } else if args.accept("ORDERBY") {
        order(&mut counts, args)?;
    } else {
        return Err(subcommand_syntax(cx));
    }
    cx.reply.array(counts.len());
    for (slot, count) in counts {
        cx.reply.array(2);
        cx.reply.count(slot.index());
        cx.reply.map(1);
        cx.reply.bulk("key-count");
        cx.reply.count(count);
    }
    Ok(())
}

fn order(counts: &mut Vec<(HashSlot, usize)>, mut args: Args) -> Result<()> {
    if !args.accept("KEY-COUNT") {
        return Err(Error::Message("Unrecognized sort metric for ORDERBY."));
    }
    let (mut limit, mut is_ascending) = (HashSlot::COUNT, false);
    while let Some(option) = args.option() {
        match &*option {
            b"LIMIT" if !args.is_empty() => {
                let complaint = Error::Message("Limit has to lie in between 1 and 16384 (maximum number of slots).");
                limit = args.integer_in(1..=HashSlot::COUNT as i64).or(Err(complaint))? as usize;
            }
            b"ASC" => is_ascending = true,
            b"DESC" => is_ascending = false,
            _ => return Err(Error::Syntax),
        }
    }
    if is_ascending {
        counts.sort_by_key(|&(_, count)| count)
    } else {
        counts.sort_by_key(|&(_, count)| Reverse(count))
    }
    counts.truncate(limit);
    Ok(())
}

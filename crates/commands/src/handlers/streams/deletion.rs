//! Removing entries with regard to the consumer groups that still refer to them.

use smallvec::SmallVec;
use store::types::stream::{End, Keep, Precision, Stream, StreamId};

use super::effects::StreamLog;
use super::{event, parse_ids};
use crate::handlers::prelude::*;

declare! { Stream:
    /// Removes entries by ID, and can drop or respect the groups' references to them.
    "xdelex" -5 [WRITE FAST] [DELETE.at(1)] => Data(xdelex);
    /// Marks pending entries as dealt with, and removes them.
    "xackdel" -6 [WRITE FAST] [DELETE.at(1)] => Data(xackdel);
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum References {
    /// KEEPREF: an entry stays pending though it is gone.
    #[default]
    Keep,
    /// DELREF
    Drop,
    /// ACKED: an entry stays until every group has read and acknowledged it.
    Respect,
}

/// As the replies give it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Missing = -1,
    Removed = 1,
    StillNeeded = 2,
}

impl References {
    /// Reads the next option into `choice` if it is one of these, and none came before.
    #[inline]
    pub fn accept(choice: &mut Option<Self>, args: &mut Args) -> bool {
        let options = [("KEEPREF", Self::Keep), ("DELREF", Self::Drop), ("ACKED", Self::Respect)];
        choice.is_none()
            && options.into_iter().find(|(name, _)| args.accept(name)).map(|(_, it)| *choice = Some(it)).is_some()
    }

    /// It logs the references that it drops, but not the removal.
    fn remove(self, stream: &mut Stream, id: StreamId, effects: StreamLog) -> Outcome {
        match self {
            Self::Keep => {}
            Self::Drop => {
                let holders = stream.groups().filter(|group| group.pending(id).is_some());
                for name in holders.map(|group| group.name().to_vec()).collect::<Vec<_>>() {
                    stream.edit_group(&name, |group, _| group.acknowledge(id));
                    effects.acknowledged(&name, id);
                }
            }
            Self::Respect => {
                if stream.groups().any(|group| group.last_delivered < id || group.pending(id).is_some()) {
                    return Outcome::StillNeeded;
                }
            }
        }
        if stream.log.remove(id) { Outcome::Removed } else { Outcome::Missing }
    }

    /// Whether a trim must look at each entry, even with `~`.
    #[inline]
    pub fn goes_one_by_one(self, stream: &Stream) -> bool {
        self != Self::Keep && stream.group_count() > 0
    }

    /// Returns the number of entries removed. It logs all but the removal of those before the first that is left.
    #[inline]
    pub fn trim(self, stream: &mut Stream, keep: Keep, precision: Precision, effects: StreamLog) -> usize {
        match precision {
            _ if !self.goes_one_by_one(stream) => stream.log.trim(keep, precision),
            Precision::Exact => self.trim_each(stream, keep, usize::MAX, effects),
            Precision::WholeNodes(most) => self.trim_each(stream, keep, most, effects),
        }
    }

    fn trim_each(self, stream: &mut Stream, keep: Keep, most: usize, effects: StreamLog) -> usize {
        const AT_A_TIME: usize = 64;
        let (len, max_deleted) = (stream.log.len(), stream.log.max_deleted_id());
        let (wanted, last) = match keep {
            Keep::Newest(kept) => (len.saturating_sub(kept).min(most), StreamId::MAX),
            Keep::From(first) => (most, first.predecessor().unwrap_or_default()),
        };
        // What a group has yet to read need not be looked at.
        let last =
            stream.groups().filter(|_| self == Self::Respect).map(|group| group.last_delivered).fold(last, Ord::min);
        let (mut after, mut removed) = (StreamId::ZERO, 0);
        while removed < wanted {
            let ids = stream.log.after(after).map(|entry| entry.id).take_while(|&id| id <= last);
            let ids: SmallVec<[_; AT_A_TIME]> = ids.take(AT_A_TIME).collect();
            let Some(&newest) = ids.last() else { break };
            for id in ids {
                if removed < wanted && self.remove(stream, id, effects) == Outcome::Removed {
                    removed += 1;
                    if stream.log.edge(End::Front).is_some_and(|first| first.id < id) {
                        effects.deleted(id);
                    }
                }
            }
            after = newest;
        }
        // Trimming does not count as deleting.
        let log = &mut stream.log;
        _ = log.set_counters(log.last_id(), log.entries_added(), max_deleted);
        removed
    }
}

fn parse<'a>(mut args: Args<'a>) -> Result<(References, Args<'a>)> {
    let (mut references, mut ids) = (None, None);
    while !args.is_empty() {
        if args.len() > 1 && args.accept("IDS") {
            let count = args.at_least(1, "Number of IDs must be a positive integer")?;
            let too_few = Error::Message("The `numids` parameter must match the number of arguments");
            ids = Some(args.split(count).or(Err(too_few))?);
        } else if !References::accept(&mut references, &mut args) {
            return Err(Error::Syntax);
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or(Error::Message("IDS option is required"))?))
}

fn xdelex(cx: &mut Context, mut args: Args) -> Result<()> {
    remove_each(cx, args.key()?, None, args)
}

fn xackdel(cx: &mut Context, mut args: Args) -> Result<()> {
    remove_each(cx, args.key()?, Some(args.bytes()?), args)
}

/// With a group, only the entries that it has pending are meant.
fn remove_each(cx: &mut Context, key: Key, group: Option<&[u8]>, args: Args) -> Result<()> {
    let effects = StreamLog::new(&cx.keys, key);
    let writer = cx.keys.write::<Stream>(key)?;
    let (references, ids) = parse(args)?;
    cx.reply.array(ids.len());
    let Some(mut writer) = writer.filter(|it| group.is_none_or(|name| it.view().group(name).is_some())) else {
        ids.for_each(|_| cx.reply.integer(Outcome::Missing as i64));
        return Ok(());
    };
    let (ids, stream) = (parse_ids(ids)?, Stream::edit(&mut writer));
    let pending = |stream: &Stream| stream.groups().map(|group| group.pending_len()).sum::<usize>();
    let (len_before, pending_before) = (stream.log.len(), pending(stream));
    for id in ids {
        let (len, was_pending) =
            (stream.log.len(), group.and_then(|name| stream.edit_group(name, |group, _| group.acknowledge(id))));
        group.filter(|_| was_pending == Some(true)).into_iter().for_each(|name| effects.acknowledged(name, id));
        let outcome = match was_pending {
            None => references.remove(stream, id, effects),
            Some(false) => Outcome::Missing,
            // An entry that was pending counts as removed even if it was gone before.
            Some(true) => Some(references.remove(stream, id, effects))
                .filter(|&it| it != Outcome::Missing)
                .unwrap_or(Outcome::Removed),
        };
        if stream.log.len() < len {
            effects.deleted(id);
        }
        cx.reply.integer(outcome as i64);
    }
    if stream.log.len() < len_before {
        writer.changed(event("xdel"));
    } else if pending(stream) < pending_before {
        writer.changed_unobserved();
    }
    Ok(())
}

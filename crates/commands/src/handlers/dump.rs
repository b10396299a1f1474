//! DUMP and RESTORE, and DEBUG RELOAD, which does both.

use rdb::{Decoder, Fault};
use settings::Settings;
use store::{Cursor, Deadline, History, Location, Record, Store, UnixMillis};

use super::keys::delete_plainly;
use super::prelude::*;
use super::{debug, hashes, lists, sets, sorted_sets, streams};
use crate::replication::effects::log_value;

/// A payload may unfold to this many times its size, or to `proto-max-bulk-len` if that is more.
const MAX_UNFOLDING: usize = 16;

declare! { Generic:
    /// Returns a key's value in the format that RESTORE reads.
    "dump" 2 [READONLY] [READ.at(1)] => Data(dump);
    /// Creates a key from what DUMP returned.
    "restore" -4 [WRITE DENYOOM DANGEROUS RESERVES] [OVERWRITE.at(1)] => Data(restore);
    /// The same, as a node of a Redis Cluster sends it for MIGRATE.
    "restore-asking" -4 [WRITE DENYOOM DANGEROUS RESERVES] [OVERWRITE.at(1)] => Data(restore);
}

/// Builds values as the commands would under these settings.
pub fn decoder(settings: &Settings, seed: u64) -> Decoder {
    Decoder {
        hash: hashes::limits(settings),
        set: sets::limits(settings),
        sorted_set: sorted_sets::limits(settings),
        list: lists::limits(settings),
        stream: streams::limits(settings),
        seed,
    }
}

fn dump(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, env) = (args.key()?, cx.keys.env);
    let Some(entry) = cx.keys.peek_any(key) else {
        cx.reply.null();
        return Ok(());
    };
    write_payload(cx.reply, &env, &entry)
}

pub fn write_payload(reply: &mut resp::Reply, env: &services::Env, entry: &store::Entry) -> Result<()> {
    let payload = rdb::try_dump(entry, |bytes| env.reserve_if_plentiful(bytes)).or_else(|len| {
        env.check_reply(len)?;
        env.reserve(len).map(|()| rdb::dump(entry))
    })?;
    env.check_reply(payload.len())?;
    if payload.len() <= store::MAX_PACKED {
        reply.bulk(payload);
    } else {
        reply.shared_bulk(env.local.working.borrow_mut().split_off().attach(payload));
    }
    Ok(())
}

#[derive(Default)]
struct Options {
    replaces: bool,
    is_absolute: bool,
    history: History,
}

fn options(mut args: Args) -> Result<Options> {
    let mut options = Options::default();
    while let Some(word) = args.option() {
        let history = &mut options.history;
        match &*word {
            b"REPLACE" => options.replaces = true,
            b"ABSTTL" => options.is_absolute = true,
            b"IDLETIME" if !args.is_empty() && history.frequency.is_none() => {
                let seconds = args.integer()?.try_into();
                history.idle_seconds =
                    Some(seconds.map_err(|_| Error::Message("Invalid IDLETIME value, must be >= 0"))?);
            }
            b"FREQ" if !args.is_empty() && history.idle_seconds.is_none() => {
                let invalid = |_| Error::Message("Invalid FREQ value, must be >= 0 and <= 255");
                history.frequency = Some(args.integer()?.try_into().map_err(invalid)?);
            }
            _ => return Err(Error::Syntax),
        }
    }
    Ok(options)
}

fn restore(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, mut ttl, payload) = (args.key()?, args.split(1)?, args.bytes()?);
    let Options { replaces, is_absolute, history } = options(args)?;
    if !replaces && cx.keys.peek_any(key).is_some() {
        return Err(Error::text("BUSYKEY Target key name already exists."));
    }
    let time = match ttl.integer()? {
        ..0 => return Err(Error::Message("Invalid TTL value, must be >= 0")),
        0 => None,
        time if is_absolute => Some(UnixMillis(time)),
        millis => Some(UnixMillis(millis.checked_add(cx.now().0).ok_or(Error::InvalidExpireTime)?)),
    };
    let record = unfold(cx, payload)?;
    if time.is_some_and(|time| time <= cx.keys.horizon()) {
        delete_plainly(&mut cx.keys, key);
    } else {
        let writer = cx.keys.put(key, record.expiring(time.map_or(Deadline::NEVER, Deadline::at)));
        writer.announce(Event::generic("restore"));
        let at = writer.location();
        drop(writer);
        cx.keys.shard(key.hash).store.set_history(at, history.idle_seconds, history.frequency);
        // The payload may be of a version that a replica cannot read.
        log_value(&mut cx.keys, key);
    }
    cx.reply.ok();
    Ok(())
}

/// So many times its size are enough to build nearly any payload's value in the quickest way.
const AMPLE_UNFOLDING: usize = 24;

/// A payload's size in memory shows only as it unfolds. One that outgrows what is reserved starts again with twice that.
fn unfold<'p>(cx: &mut Context, payload: &'p [u8]) -> Result<Record<'p>> {
    let largest = cx.settings().proto_max_bulk_len.max(MAX_UNFOLDING * payload.len());
    let decoder = decoder(cx.settings(), cx.services().hasher.collection_seed());
    let ample = (AMPLE_UNFOLDING * payload.len()).clamp(4 << 10, largest.max(4 << 10));
    let mut room = if cx.keys.env.reserve_if_plentiful(ample) { ample } else { payload.len() + payload.len() / 4 };
    let restored = loop {
        cx.keys.env.reserve(room)?;
        match rdb::restore(payload, &decoder, room) {
            Err(Fault::TooLarge) if room < largest => room = largest.min(2 * room),
            restored => break restored,
        }
    };
    match restored {
        Ok(Some(record)) => Ok(record),
        Err(Fault::Checksum | Fault::Version(_)) => Err(Error::Message("DUMP payload version or checksum are wrong")),
        Err(fault @ (Fault::TooLarge | Fault::Unsupported(_) | Fault::Module(_))) => {
            Err(Error::text(format!("ERR {fault}")))
        }
        Ok(None) | Err(_) => Err(Error::Message("Bad data format")),
    }
}

pub fn reload(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    debug::permit(cx, session)?;
    let (decoder, mut found) = (decoder(cx.settings(), cx.services().hasher.collection_seed()), Vec::new());
    for store in cx.keys.shards.iter_mut().map(|shard| &mut shard.store) {
        for db in store.databases() {
            let mut next = Some(Cursor::default());
            while let Some(cursor) = next {
                next = store.scan(db, cursor, |at| found.push(at));
                found.drain(..).try_for_each(|at| rebuild(store, at, &decoder))?;
            }
        }
    }
    cx.reply.ok();
    Ok(())
}

fn rebuild(store: &mut Store, at: Location, decoder: &Decoder) -> Result<()> {
    let (payload, deadline) = (rdb::dump(&store.entry(at)), store.entry(at).deadline);
    let record = rdb::restore(&payload, decoder, usize::MAX).ok().flatten();
    store.slot(at).overwrite(record.ok_or(Error::Message("a value does not read back"))?.expiring(deadline));
    Ok(())
}

//! XNACK: a consumer gives entries back, and they stay pending for nobody until another claims them.

use store::types::stream::{Delivery, Stream};

use super::effects::StreamLog;
use super::parse_ids;
use super::pending::open;
use crate::handlers::prelude::*;
use services::error::quoted;

declare! { Stream:
    /// Gives pending entries back to their group, for any consumer to claim at once.
    "xnack" -7 [WRITE FAST] [UPDATE.at(1)] => Data(xnack);
}

const BAD_COUNT: &str = "numids must be a positive integer";

/// What becomes of an entry's count of deliveries.
#[derive(Clone, Copy)]
enum Recount {
    Decrement,
    Keep,
    Set(u64),
}

fn xnack(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, name) = (args.key()?, args.bytes()?);
    let effects = StreamLog::new(&cx.keys, key);
    let mut stream = open(&mut cx.keys, key, name)?;
    let mut recount = match args.option().as_deref() {
        Some(b"SILENT") => Recount::Decrement,
        Some(b"FAIL") => Recount::Keep,
        Some(b"FATAL") => Recount::Set(Delivery::MOST),
        _ => return Err(Error::Message("mode must be SILENT, FAIL, or FATAL")),
    };
    let (mut ids, mut is_forced) = (None, false);
    while let Some(option) = args.option() {
        match &*option {
            b"IDS" if !args.is_empty() => {
                let count = args.at_least(1, BAD_COUNT)?;
                i32::try_from(count).or(Err(Error::Message(BAD_COUNT)))?;
                ids = Some(args.split(count).or(Err(Error::Message("number of IDs doesn't match numids")))?);
            }
            b"RETRYCOUNT" if !args.is_empty() => {
                let count = args.integer()?.try_into();
                recount = Recount::Set(count.or(Err(Error::Message("Invalid RETRYCOUNT value, must be >= 0")))?);
            }
            b"FORCE" => is_forced = true,
            _ => return Err(Error::text(format!("ERR Unrecognized XNACK option '{}'", quoted(option.raw)))),
        }
    }
    let (ids, mut released) = (parse_ids(ids.ok_or(Error::Message("syntax error, expected IDS keyword"))?)?, 0);
    Stream::edit(&mut stream).edit_group(name, |group, log| {
        for id in ids {
            let deliveries = group.pending(id).map(|pending| pending.delivery.count);
            let Some(deliveries) = deliveries.or((is_forced && log.get(id).is_some()).then_some(0)) else { continue };
            let deliveries = match recount {
                Recount::Decrement => deliveries.saturating_sub(1),
                Recount::Keep => deliveries,
                Recount::Set(count) => count,
            };
            group.release(id, deliveries);
            effects.released(name, id, deliveries);
            released += 1;
        }
    });
    if released > 0 {
        stream.changed_unobserved();
        stream.wake_waiters();
    }
    cx.reply.count(released);
    Ok(())
}

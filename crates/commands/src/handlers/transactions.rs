//! MULTI, EXEC and WATCH.

use super::prelude::*;
use crate::call::Call;
use crate::reach::Reach;
use crate::session::Transaction;
use keyspace::OwnedKey;
use services::budget::Budget;
use services::spec::Flags;
use services::stats::Stat;
use services::users::Scene;

declare! { Transactions:
    /// Begins to queue commands.
    "multi" 1 [NOSCRIPT LOADING FAST ALLOW_BUSY UNQUEUED] [] => Session(multi);
    /// Runs the queued commands as one step, unless a watched key has changed.
    "exec" 1 [SKIP_SLOWLOG NOSCRIPT LOADING BRIEF UNQUEUED] [] => Session(exec), reach: Some(reach_of_exec);
    /// Drops the queued commands.
    "discard" 1 [NOSCRIPT LOADING FAST ALLOW_BUSY UNQUEUED] [] => Session(discard);
    /// Makes the next EXEC fail if any of the keys changes first.
    "watch" -2 [NOSCRIPT LOADING FAST ALLOW_BUSY UNQUEUED] [INSPECT.from(1)] => Session(watch);
    /// Stops watching all keys.
    "unwatch" 1 [NOSCRIPT LOADING FAST ALLOW_BUSY] [] => Session(unwatch);
}

fn multi(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    if session.transaction.is_some() {
        return Err(Error::Message("MULTI calls can not be nested"));
    }
    session.transaction = Some(Transaction::default());
    cx.reply.ok();
    Ok(())
}

fn reach_of_exec(reach: &mut Reach, session: &Session, _: Call) {
    session.watches.values().for_each(|(hash, _)| reach.add_key(*hash));
    for call in session.transaction.iter().flat_map(|transaction| transaction.calls.iter()) {
        reach.add_call(session, call);
    }
}

fn exec(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    let transaction = session.transaction.take().ok_or(Error::Message("EXEC without MULTI"))?;
    let is_stale = session.watches.iter().any(|(OwnedKey(db, name), (hash, watch))| {
        // Looking at a key removes it if it has expired, and that is a change.
        cx.keys.in_db(*db).peek_any(Key { name, hash: *hash });
        watch.is_broken()
    });
    cx.is_conditional = !session.watches.is_empty();
    session.end_transaction();
    if transaction.is_spoiled {
        return Err(Error::text("EXECABORT Transaction discarded because of previous errors."));
    } else if is_stale {
        cx.reply.null_array();
        return Ok(());
    }
    let calls = transaction.calls.iter();
    let first_keys = calls.clone().filter(|call| call.command.has_one_key).map(|call| call.hash);
    cx.keys.prefetch(first_keys);
    cx.is_atomic = true;
    let least_room = least_room(&cx.services().budget);
    let (start, mut has_overflowed) = (cx.reply.mark(), false);
    cx.reply.array(calls.len());
    for call in calls {
        cx.keys.caller = session.caller();
        match session.permit(&cx.keys.env, call, Scene::Multi) {
            Ok(()) if call.command.is(Flags::RESERVES) && cx.keys.room() < least_room => {
                cx.refuse(call.command, &Error::OUT_OF_MEMORY);
            }
            Ok(()) => cx.run(Some(session), call),
            Err(error) => cx.refuse(call.command, &withdrawn(call, &error)),
        }
        has_overflowed |= cx.keys.env.check_reply(cx.reply.between(start, cx.reply.mark()).len()).is_err();
        if has_overflowed {
            cx.reply.rewind(start);
        }
    }
    if has_overflowed {
        close_unanswered(cx, session);
    }
    Ok(())
}

/// Nothing is evicted during a transaction. Short requests that take much memory may overdraw the limit down to here.
fn least_room(budget: &Budget) -> isize {
    budget.room().min(0) - (budget.limit() / 8) as isize
}

/// An error would tell the client that nothing has run.
#[cold]
fn close_unanswered(cx: &Context, session: &mut Session) {
    log::warn!("Closing client {}: its transaction's reply has passed maxmemory-clients", session.client.peer.address);
    cx.keys.env.counters.add(Stat::EvictedClients, 1);
    session.is_closing = true;
}

#[cold]
fn withdrawn(call: Call, error: &Error) -> Error {
    Error::text(format!(
        "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. This command \
         is no longer allowed for the following reason: {}",
        error.describe(call.command).trim_start_matches("NOPERM ")
    ))
}

fn discard(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    session.transaction.as_ref().ok_or(Error::Message("DISCARD without MULTI"))?;
    session.end_transaction();
    cx.reply.ok();
    Ok(())
}

fn watch(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    if session.transaction.is_some() {
        return Err(Error::Message("WATCH inside MULTI is not allowed"));
    }
    cx.keys.env.check_names(args.len())?;
    for key in args.keys() {
        session.watches.entry(OwnedKey(session.db, key.name.into())).or_insert_with(|| (key.hash, cx.keys.watch(key)));
    }
    cx.reply.ok();
    Ok(())
}

fn unwatch(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    session.watches.clear();
    cx.reply.ok();
    Ok(())
}

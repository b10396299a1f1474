//! MULTI, EXEC and WATCH.

use super::prelude::*;
use crate::admission::{Origin, admit};
use crate::call::{Call, Calls};
use crate::outbound;
use crate::reach::Reach;
use crate::session::Transaction;
use crate::table::Handler;
use keyspace::{Caller, Due, Keyspace, OwnedKey};
use resp::{Reply, Urgency};
use services::budget::SMALL;
use services::spec::Flags;

declare! { Transactions:
    /// Begins to queue commands.
    "multi" 1 [NOSCRIPT LOADING FAST ALLOW_BUSY UNQUEUED OPENS] [] => Session(multi);
    /// Runs the queued commands as one step, unless a watched key has changed.
    "exec" 1 [SKIP_SLOWLOG NOSCRIPT LOADING BRIEF UNQUEUED COMMITS] [] => Session(exec), reach: Some(reach_of_exec);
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

fn exec(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    let transaction = session.transaction.as_ref().ok_or(Error::Message("EXEC without MULTI"))?;
    if outbound::takes(transaction) && !transaction.is_spoiled && !cx.is_outbound {
        return outbound::hand_over(cx, session, args);
    }
    let is_stale = session.watches.iter().any(|(OwnedKey(db, name), (hash, watch))| {
        // Looking at a key removes or hides it if it has expired, and that is a change.
        let is_hidden = cx.keys.in_db(*db).is_hidden(Key { name, hash: *hash });
        watch.is_broken() || is_hidden != watch.is_hidden()
    });
    if !transaction.is_spoiled && !is_stale {
        reserve_replies(cx, &transaction.calls)?;
    }
    let transaction = session.transaction.take().expect("it was there");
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
    let (urgency, mut has_lost_reply) = (cx.set_urgency(Urgency::Committed), false);
    cx.reply.array(calls.len());
    for call in calls {
        cx.keys.caller = session.caller();
        let admitted = match admit(cx.server, &mut cx.keys, Origin::Transaction(session), call) {
            // It could remove what that reply should have carried.
            Ok(_) if has_lost_reply && call.command.is(Flags::WRITE | Flags::MAY_WRITE) => Err(Error::OutOfMemory),
            admitted => admitted,
        };
        if let Err(error) = admitted {
            cx.refuse(call.command, &error);
        } else if let Err(error) = cx.try_run(Some(session), call) {
            has_lost_reply |= call.command.is_repeatable && matches!(error, Error::NeedsMemory(_) | Error::OutOfMemory);
            cx.fail(call.command, &error);
        }
    }
    cx.set_urgency(urgency);
    Ok(())
}

/// A transaction cannot wait for memory once it has begun. So unless its replies are sure to be small beside what is
/// free, its reads are run beforehand with a reply that only counts.
fn reserve_replies(cx: &mut Context, calls: &Calls) -> Result<()> {
    let (server, budget) = (cx.server, &cx.services().budget);
    if budget.limit() == 0 {
        return Ok(());
    }
    let bound = |call: Call| {
        let bounds = cx.keys.shards.iter().map(|shard| call.reply_bound(server.shards.cell(shard.id)));
        bounds.max().unwrap_or(0).saturating_mul(call.words.len() / 2)
    };
    let most = calls.iter().filter(|call| call.command.returns_data).map(bound).fold(0, usize::saturating_add);
    if most <= SMALL.max(budget.free().max(0) as usize / cx.services().shard_count()).max(budget.leeway() / 4) {
        return Ok(());
    }
    let (mut reply, mut working) = (0, 0);
    for call in calls.iter().filter(|call| call.command.is_repeatable) {
        let needs = measure(cx, call);
        (reply, working) = (reply + needs.0, working.max(needs.1));
        cx.keys.env.check_reply(reply).or(Err(Error::NeedsMemory(usize::MAX)))?;
    }
    if cx.reply.reserve(reply + SMALL.min(reply)) && cx.keys.env.reserve(working).is_ok() {
        return Ok(());
    }
    Err(Error::NeedsMemory(working))
}

/// Runs a read without leaving a trace. Returns the size of its reply, and the working memory that it lacked.
fn measure(cx: &mut Context, call: Call) -> (usize, usize) {
    let Handler::Data(handler) = call.command.handler else { return (0, 0) };
    let (env, mut reply) = (cx.keys.env, Reply::counting(cx.reply.protocol));
    let stats: Vec<_> = cx.keys.shards.iter().map(|shard| shard.stats).collect();
    let published = env.local.outbox.borrow_mut().take();
    let caller = Caller { no_touch: true, ..cx.keys.caller };
    let keys = Keyspace { due: Due::Hide, ..Keyspace::new(cx.keys.shards, env, caller) };
    let mut probe = Context::new(cx.server, keys, &mut reply, call.command);
    probe.is_atomic = true;
    let outcome = handler(&mut probe, call.args(&env.services.hasher));
    env.local.outbox.replace(published);
    cx.keys.shards.iter_mut().zip(stats).for_each(|(shard, stats)| shard.stats = stats);
    (reply.own_len(), if let Err(Error::NeedsMemory(working)) = outcome { working } else { 0 })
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

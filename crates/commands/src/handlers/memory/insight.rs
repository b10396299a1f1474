//! MEMORY CURVE, MISSES and PREFIXES.

use insight::{Cause, Prefixes};
use resp::Reply;

use crate::handlers::prelude::*;
use crate::permissions::check_may_list_keys;
use crate::report::{Report, Span, insight_of};
use crate::session::{Replies, Suspension};

const DEFAULT_PREFIXES: usize = 32;

pub fn curve(cx: &mut Context, _: Args) -> Result<()> {
    let points = insight_of(cx)?.curve().map_err(|why| Error::text(format!("ERR {why}")))?;
    cx.reply.array(points.len());
    for point in points {
        cx.reply.array(2);
        cx.reply.count(point.maxmemory);
        cx.reply.rounded(point.hit_ratio);
    }
    Ok(())
}

pub fn misses(cx: &mut Context, _: Args) -> Result<()> {
    insight_of(cx)?;
    let causes = Report::new(cx.server).recent(Span::Minute).tally.explain();
    cx.reply.map(causes.len());
    for (cause, misses) in Cause::ALL.into_iter().zip(causes) {
        cx.reply.bulk(cause.name());
        cx.reply.integer(misses as i64);
    }
    Ok(())
}

/// Has `write` give the reply: at once if the last count of the keys is still good, or else when a new one is done.
pub fn reply_after_census(
    cx: &mut Context,
    session: &mut Session,
    write: impl FnOnce(&Prefixes, &mut Reply) + Send + 'static,
) {
    let (shards, client) = (&cx.server.shards, session.client.clone());
    if let Some(prefixes) = shards.censuses.current(shards, cx.services()) {
        write(&prefixes, cx.reply);
    } else if session.replies == Replies::On {
        let resume = move |prefixes: &Prefixes| client.resume(|reply| write(prefixes, reply));
        shards.censuses.request(shards, &cx.keys.env, Some(Box::new(resume)));
        session.suspension = Some(Suspension { is_firm: true, ..Suspension::default() });
    }
}

pub fn prefixes(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let count = if args.accept("COUNT") { args.at_least(1, "COUNT must be positive")? } else { DEFAULT_PREFIXES };
    args.finish()?;
    check_may_list_keys(&cx.keys.env, session)?;
    insight_of(cx)?;
    reply_after_census(cx, session, move |prefixes, reply| {
        let rows = prefixes.notable();
        reply.array(rows.len().min(count));
        for (prefix, it) in rows.into_iter().take(count) {
            let counts = [("keys", it.keys), ("bytes", it.bytes)];
            let traffic = [("hits", it.hits), ("misses", it.misses), ("evictions", it.evictions)];
            let write = |reply: &mut Reply, (name, figure): (&str, f64)| {
                reply.bulk(name);
                reply.integer(figure.round() as i64);
            };
            reply.map(2 + counts.len() + traffic.len());
            reply.bulk("prefix");
            reply.bulk(prefix);
            counts.into_iter().for_each(|field| write(reply, field));
            reply.bulk("share-without-ttl");
            reply.rounded(it.share_without_ttl());
            traffic.into_iter().for_each(|field| write(reply, field));
        }
    });
    Ok(())
}

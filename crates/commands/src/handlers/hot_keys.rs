//! HOTKEYS.

use resp::Reply;
use services::diagnostics::HotKeySession;
use store::UnixMillis;

use super::prelude::*;
use crate::permissions::check_may_list_keys;
use crate::report::{insight_of, readings};

declare! { Server:
    /// Finds the keys that take the most traffic.
    "hotkeys" -2 [] [] => Data(container);
    /// Returns the keys that were read and written most in the last seconds. It needs no session.
    "hotkeys|top" -2 [] [] => Session(top);
    /// Starts a session that ranks keys by time, by bytes or by both.
    "hotkeys|start" -2 [ADMIN NOSCRIPT] [] => Data(start);
    /// Stops the session, and keeps its results.
    "hotkeys|stop" 2 [ADMIN NOSCRIPT BRIEF] [] => Data(stop);
    /// Returns the session's results.
    "hotkeys|get" 2 [ADMIN NOSCRIPT] [] => Session(get);
    /// Forgets a session that has stopped.
    "hotkeys|reset" 2 [ADMIN NOSCRIPT] [] => Data(reset);
    /// Lists the subcommands.
    "hotkeys|help" 2 [LOADING BRIEF] [] => Data(help);
}

const DEFAULT_COUNT: usize = 10;
/// Each metric's keyword, the field of its ranking, and how many of its units make one in the reply.
const METRICS: [(&str, &str, u64); 2] = [("CPU", "by-cpu-time-us", 1000), ("NET", "by-net-bytes", 1)];

fn bounded(args: &mut Args, most: i64, message: &'static str) -> Result<i64> {
    args.peek().ok_or(Error::Syntax)?;
    args.integer_in(1..=most).or(Err(Error::Message(message)))
}

fn count(args: &mut Args) -> Result<usize> {
    Ok(bounded(args, 64, "COUNT must be between 1 and 64")? as usize)
}

fn top(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let count = if args.is_empty() { DEFAULT_COUNT } else { count(&mut args)? };
    args.finish()?;
    check_may_list_keys(&cx.keys.env, session)?;
    let keys = insight_of(cx)?.hot_keys(count);
    cx.reply.array(keys.len());
    for key in keys {
        cx.reply.map(4);
        cx.reply.bulk("key");
        cx.reply.bulk(key.name);
        field(cx.reply, "db", key.db.0.into());
        field(cx.reply, "accesses", key.accesses as i64);
        cx.reply.bulk("share");
        cx.reply.rounded(key.share);
    }
    Ok(())
}

fn field(reply: &mut Reply, name: &str, value: i64) {
    reply.bulk(name);
    reply.integer(value);
}

fn metrics(args: &mut Args) -> Result<[bool; 2]> {
    if args.len() < 2 || !args.accept("METRICS") {
        return Err(Error::Message("METRICS parameter is required"));
    }
    let count = bounded(args, 2, "METRICS count must be > 0 and <= 2")? as usize;
    let names =
        args.split(count).or(Err(Error::Message("METRICS count does not match number of metric types provided")))?;
    let mut metrics = [false; 2];
    for (is_on, (keyword, ..)) in metrics.iter_mut().zip(METRICS) {
        match names.clone().filter(|name| name.eq_ignore_ascii_case(keyword.as_bytes())).count() {
            2.. => return Err(Error::text(format!("ERR METRICS {keyword} defined more than once!"))),
            times => *is_on = times == 1,
        }
    }
    metrics
        .contains(&true)
        .then_some(metrics)
        .ok_or(Error::Message("METRICS no valid metrics passed. Supported: CPU|NET"))
}

fn start(cx: &mut Context, mut args: Args) -> Result<()> {
    let (hot_keys, busy) = (&cx.services().hot_keys, Error::Message("hotkey tracking session already in progress"));
    if hot_keys.is_active() {
        return Err(busy);
    }
    let (metrics, start) = (metrics(&mut args)?, readings(cx.server));
    let mut session = HotKeySession { metrics, count: DEFAULT_COUNT, sample_ratio: 1, until: None, start, end: None };
    while let Some(word) = args.option() {
        match &*word {
            b"COUNT" => session.count = count(&mut args)?,
            b"DURATION" => {
                let seconds = bounded(&mut args, 1_000_000, "DURATION must be between 1 and 1000000")?;
                session.until = Some(UnixMillis(start.now.0 + 1000 * seconds));
            }
            b"SAMPLE" => {
                session.sample_ratio = bounded(&mut args, i32::MAX.into(), "SAMPLE ratio must be positive")? as u32
            }
            b"SLOTS" if !args.is_empty() => {
                return Err(Error::Message("SLOTS parameter cannot be used in non-cluster mode"));
            }
            _ => return Err(Error::Syntax),
        }
    }
    hot_keys.replace(Some(session)).then(|| cx.reply.ok()).ok_or(busy)?;
    cx.follow_hot_key_session();
    Ok(())
}

fn stop(cx: &mut Context, _: Args) -> Result<()> {
    if cx.services().hot_keys.is_active() && cx.services().hot_keys.stop(readings(cx.server)) {
        cx.reply.ok()
    } else {
        cx.reply.null()
    }
    Ok(())
}

fn reset(cx: &mut Context, _: Args) -> Result<()> {
    let busy = Error::Message("hotkey tracking session in progress, stop tracking first");
    cx.services().hot_keys.replace(None).then(|| cx.reply.ok()).ok_or(busy)
}

fn get(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    const LAST_SLOT: i64 = 16_383;
    check_may_list_keys(&cx.keys.env, session)?;
    let (hot_keys, reply) = (&cx.services().hot_keys, &mut *cx.reply);
    let Some(HotKeySession { metrics: metrics @ [by_time, by_bytes], count, sample_ratio, start, end, .. }) =
        hot_keys.session()
    else {
        reply.null();
        return Ok(());
    };
    let last = end.unwrap_or_else(|| readings(cx.server));
    reply.array(1);
    reply.map(7 + 3 * usize::from(by_time) + 2 * usize::from(by_bytes));
    field(reply, "tracking-active", end.is_none().into());
    field(reply, "sample-ratio", sample_ratio.into());
    reply.bulk("selected-slots");
    reply.array(1);
    reply.array(2);
    [0, LAST_SLOT].into_iter().for_each(|slot| reply.integer(slot));
    field(reply, "all-commands-all-slots-us", (hot_keys.total(0) / 1000) as i64);
    field(reply, "net-bytes-all-commands-all-slots", hot_keys.total(1) as i64);
    field(reply, "collection-start-time-unix-ms", start.now.0);
    field(reply, "collection-duration-ms", last.now.0 - start.now.0);
    if by_time {
        field(reply, "total-cpu-time-user-ms", last.user_time.saturating_sub(start.user_time).as_millis() as i64);
        field(reply, "total-cpu-time-sys-ms", last.system_time.saturating_sub(start.system_time).as_millis() as i64);
    }
    if by_bytes {
        field(reply, "total-net-bytes", last.net_bytes.saturating_sub(start.net_bytes) as i64);
    }
    for (metric, (_, name, unit)) in METRICS.into_iter().enumerate().filter(|(metric, _)| metrics[*metric]) {
        let keys = hot_keys.top(metric, count);
        reply.bulk(name);
        reply.array(2 * keys.len());
        for (key, cost) in keys {
            reply.bulk(key);
            reply.integer((cost / unit) as i64);
        }
    }
    Ok(())
}

//! SLOWLOG, LATENCY and MONITOR.

use std::fmt::Write;
use std::time::Duration;

use resp::Reply;

use super::help::subcommand_syntax;
use super::prelude::*;
use crate::report::Report;
use services::diagnostics::{Distribution, Spikes};
use services::error::quoted;

declare! { Server:
    /// Shows the commands that took long.
    "slowlog" -2 [] [] => Data(container);
    /// Returns the newest entries: 10, a given number, or all for -1.
    "slowlog|get" -2 [ADMIN LOADING] [] => Data(slowlog_get);
    /// Returns the number of entries.
    "slowlog|len" 2 [ADMIN LOADING BRIEF] [] => Data(slowlog_len);
    /// Removes all entries.
    "slowlog|reset" 2 [ADMIN LOADING] [] => Data(slowlog_reset);
    /// Lists the subcommands.
    "slowlog|help" 2 [LOADING BRIEF] [] => Data(help);
    /// Shows what has held the server up.
    "latency" -2 [] [] => Data(container);
    /// Returns the latest and the worst spike of each event.
    "latency|latest" 2 [ADMIN NOSCRIPT LOADING BRIEF] [] => Data(latest);
    /// Returns the spikes of an event.
    "latency|history" 3 [ADMIN NOSCRIPT LOADING BRIEF] [] => Data(history);
    /// Draws the spikes of an event.
    "latency|graph" 3 [ADMIN NOSCRIPT LOADING] [] => Data(graph);
    /// Forgets the spikes of some or all events.
    "latency|reset" -2 [ADMIN NOSCRIPT LOADING BRIEF] [] => Data(reset);
    /// Sums up the spikes, and says what to do about them.
    "latency|doctor" 2 [ADMIN NOSCRIPT LOADING] [] => Data(doctor);
    /// Returns how the times of some or all commands are distributed.
    "latency|histogram" -2 [ADMIN NOSCRIPT LOADING] [] => Data(histogram);
    /// Lists the subcommands.
    "latency|help" 2 [LOADING BRIEF] [] => Data(help);
    /// Streams every command that the server runs.
    "monitor" 1 [ADMIN NOSCRIPT LOADING] [] => Session(monitor);
}

fn slowlog_get(cx: &mut Context, mut args: Args) -> Result<()> {
    let count = match args.len() {
        0 => 10,
        1 if args.accept("-1") => usize::MAX,
        1 => args.at_least(0, "count should be greater than or equal to -1")?,
        _ => return Err(subcommand_syntax(cx)),
    };
    cx.services().slowlog.write_newest(count, cx.reply);
    Ok(())
}

fn slowlog_len(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.count(cx.services().slowlog.len());
    Ok(())
}

fn slowlog_reset(cx: &mut Context, _: Args) -> Result<()> {
    cx.services().slowlog.clear();
    cx.reply.ok();
    Ok(())
}

fn latest(cx: &mut Context, _: Args) -> Result<()> {
    let events = cx.services().latency.lock();
    cx.reply.array(events.len());
    for (event, spikes) in events.iter() {
        let (second, millis) = spikes.samples.back().copied().unwrap_or_default();
        cx.reply.array(4);
        cx.reply.bulk(event);
        [second, millis, spikes.worst].into_iter().for_each(|figure| cx.reply.integer(figure));
    }
    Ok(())
}

fn samples_of(cx: &Context, event: &[u8]) -> Vec<(i64, i64)> {
    let events = cx.services().latency.lock();
    events.get(&*quoted(event)).map(|spikes| spikes.samples.clone().into()).unwrap_or_default()
}

fn history(cx: &mut Context, mut args: Args) -> Result<()> {
    let samples = samples_of(cx, args.bytes()?);
    cx.reply.array(samples.len());
    for (second, millis) in samples {
        cx.reply.array(2);
        cx.reply.integer(second);
        cx.reply.integer(millis);
    }
    Ok(())
}

fn graph(cx: &mut Context, mut args: Args) -> Result<()> {
    const WIDTH: i64 = 50;
    let event = args.bytes()?;
    let (samples, event) = (samples_of(cx, event), quoted(event));
    let heights = samples.iter().map(|(_, millis)| *millis);
    let Some((high, low)) = heights.clone().max().zip(heights.min()) else {
        return Err(Error::text(format!("ERR No samples available for event '{event}'")));
    };
    let mut text = format!("{event} - high {high} ms, low {low} ms\n");
    for (second, millis) in samples {
        let (age, bar) = ((cx.now().0 / 1000 - second).max(0), "#".repeat((millis * WIDTH / high).max(1) as usize));
        let _ = writeln!(text, "{age:>7} s ago {millis:>6} ms {bar}");
    }
    cx.reply.text(text);
    Ok(())
}

fn reset(cx: &mut Context, args: Args) -> Result<()> {
    let mut events = cx.services().latency.lock();
    let before = events.len();
    events.retain(|event, _| !args.is_empty() && args.clone().all(|name| name != event.as_bytes()));
    cx.reply.count(before - events.len());
    Ok(())
}

fn diagnose(event: &str, Spikes { samples, worst }: &Spikes) -> String {
    let (count, total) = (samples.len() as i64, samples.iter().map(|(_, millis)| millis).sum::<i64>());
    let advice = match event {
        "command" => "SLOWLOG GET names the commands. Prefer SCAN to KEYS, and read large collections in parts.",
        "expire-cycle" => "Many subscribers to `expired` events, or a lack of CPU, can stretch a slice of expiry.",
        _ => "This work is short, so the thread was probably kept waiting: look for a CPU quota, busy cores or swap.",
    };
    format!("{event}: {count} spikes, {} ms on average, {worst} ms at worst. {advice}\n", total / count.max(1))
}

fn doctor(cx: &mut Context, _: Args) -> Result<()> {
    let findings: String = cx.services().latency.lock().iter().map(|(event, spikes)| diagnose(event, spikes)).collect();
    cx.reply.text(match (findings.is_empty(), cx.settings().latency_monitor_threshold) {
        (false, _) => findings,
        (true, 0) => "Latency monitoring is off. Turn it on with CONFIG SET latency-monitor-threshold 10.\n".into(),
        (true, threshold) => format!("Nothing has taken {threshold} ms or longer.\n"),
    });
    Ok(())
}

/// The number of calls below each power of two of microseconds, where that number changes.
fn write_distribution(reply: &mut Reply, latency: &Distribution) {
    let bounds = (0..32).map(|power| 1 << power);
    let mut steps: Vec<_> = bounds.map(|micros| (micros, latency.count_below(Duration::from_micros(micros)))).collect();
    steps.dedup_by_key(|(_, calls)| *calls);
    steps.retain(|(_, calls)| *calls > 0);
    reply.map(2);
    reply.bulk("calls");
    reply.integer(latency.count() as i64);
    reply.bulk("histogram_usec");
    reply.map(steps.len());
    steps.into_iter().flat_map(<[u64; 2]>::from).for_each(|figure| reply.integer(figure as i64));
}

fn histogram(cx: &mut Context, args: Args) -> Result<()> {
    let is_named = |name: &str| args.is_empty() || args.clone().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let mut commands =
        Report::new(cx.server).commands_where(|it| is_named(it.name) || it.parent().is_some_and(is_named));
    commands.retain(|it| it.latency.count() > 0);
    cx.reply.map(commands.len());
    for report in commands {
        cx.reply.bulk(report.command.name);
        write_distribution(cx.reply, &report.latency);
    }
    Ok(())
}

fn monitor(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    if cx.is_atomic {
        return Err(Error::Message("MONITOR isn't allowed for DENY BLOCKING client"));
    }
    session.set_monitor(cx.services(), true);
    cx.reply.ok();
    Ok(())
}

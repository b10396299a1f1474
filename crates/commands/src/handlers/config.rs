//! Reading and changing the settings.

use std::time::Duration;

use std::sync::Arc;

use super::prelude::*;
use crate::report::Report;
use services::users::Requirement;
use services::{Map, glob};

declare! { Server:
    /// Reads and changes the settings.
    "config" -2 [] [] => Data(container);
    /// Returns the settings that match patterns.
    "config|get" -3 [ADMIN NOSCRIPT LOADING] [] => Data(get);
    /// Changes settings, all or none.
    "config|set" -4 [ADMIN NOSCRIPT LOADING ALL_SHARDS] [] => Session(set),
        is_secret: Some(|words, index| index > 2 && words.get(index - 1).is_some_and(settings::is_secret));
    /// Writes the settings to the file that the server started with.
    "config|rewrite" 2 [ADMIN NOSCRIPT LOADING] [] => Data(rewrite);
    /// Sets the statistics back to zero.
    "config|resetstat" 2 [ADMIN NOSCRIPT LOADING ALL_SHARDS] [] => Data(resetstat);
    /// Lists the subcommands.
    "config|help" 2 [LOADING BRIEF] [] => Data(help);
}

/// `replicaof` is whom the server follows now.
fn shown_settings(cx: &Context) -> Arc<settings::Settings> {
    let (mut settings, primary) = (cx.services().settings(), cx.server.replication().primary());
    if settings.replicaof != primary {
        Arc::make_mut(&mut settings).replicaof = primary;
    }
    settings
}

fn get(cx: &mut Context, patterns: Args) -> Result<()> {
    let patterns: Vec<_> = patterns.map(<[u8]>::to_ascii_lowercase).collect();
    let (settings, mut found) = (shown_settings(cx), Map::default());
    for pattern in &patterns {
        match settings.entry(pattern) {
            Some(entry) => found.extend([entry]),
            None => found.extend(settings.entries_where(|name| glob::matches(pattern, name.as_bytes()))),
        }
    }
    cx.reply.map(found.len());
    for (name, value) in found {
        cx.reply.bulk(name);
        cx.reply.bulk(value);
    }
    Ok(())
}

/// With every shard leased, two of these cannot overlap.
fn set(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    if !args.len().is_multiple_of(2) {
        return Err(Error::Syntax);
    }
    let changes: Vec<_> = std::iter::from_fn(|| args.next().zip(args.next())).collect();
    if matches!(changes[..], [(name, value)] if cx.services().settings().has_already(name, value)) {
        cx.reply.ok();
        return Ok(());
    }
    let changed = cx.services().settings().changed(&changes, session.client.peer.is_local);
    let settings = changed.map_err(|error| Error::text(format!("ERR {error}")))?;
    let failure = |cause: String| Error::text(format!("ERR CONFIG SET failed - {cause}"));
    let requirement =
        Requirement::changed(&cx.services().settings(), &settings).map_err(|error| failure(error.to_string()))?;
    cx.services().host.reconfigure(&settings).map_err(failure)?;
    if let Some(requirement) = requirement {
        cx.services().access.require(requirement);
    }
    cx.keys.shards.iter_mut().for_each(|shard| shard.configure(&settings));
    if !settings.insight {
        cx.server.shards.insight.clear(cx.now());
    }
    cx.services().replace_settings(settings);
    Report::new(cx.server).inform_insight(&cx.services().settings(), Duration::ZERO);
    cx.reply.ok();
    Ok(())
}

fn rewrite(cx: &mut Context, _: Args) -> Result<()> {
    let mut settings = Arc::unwrap_or_clone(shown_settings(cx));
    settings.users = cx.services().access.config_lines(&settings);
    settings
        .rewrite_file(|line| cx.services().access.has_user_as(line, &settings))
        .map_err(|error| Error::text(format!("ERR {error}")))?;
    cx.reply.ok();
    Ok(())
}

fn resetstat(cx: &mut Context, _: Args) -> Result<()> {
    cx.services().counters.iter().for_each(|counters| counters.reset());
    for shard in cx.keys.shards.iter_mut() {
        shard.stats = Default::default();
        shard.gauges.probe.reset_counts();
    }
    cx.server.shards.insight.reset_counts(&cx.settings().metrics_prefixes);
    cx.server.past.reset(cx.services().host.uptime());
    cx.services().budget.reset_peak();
    cx.services().replicas.with_feed(&cx.services().budget, |feed| feed.syncs = Default::default());
    cx.services().access.journal.lock().totals = Default::default();
    cx.server.scripts.cache.reset_statistics();
    cx.reply.ok();
    Ok(())
}

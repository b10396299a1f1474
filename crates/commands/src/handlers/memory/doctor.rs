//! MEMORY DOCTOR. Each check names the figures that it saw, and what to do about them.

use std::sync::atomic::Ordering::Relaxed;

use settings::Named;
use store::Policy;

use super::{db_sum, expiring_within, sum, usage_sum, used};
use crate::handlers::prelude::*;
use keyspace::Shard;

/// Fewer bytes than this are not worth anyone's attention.
const NOTABLE_BYTES: usize = 8 << 20;

const CHECKS: [fn(&Context) -> Option<String>; 7] =
    [nearly_full, few_ttls, mass_expiry, fragmentation, hot_shard, oversized_shard, client_buffers];

pub fn doctor(cx: &mut Context, _: Args) -> Result<()> {
    let findings: String =
        CHECKS.iter().filter_map(|check| check(cx)).map(|advice| format!("\n * {advice}\n")).collect();
    let verdict = if findings.is_empty() { "No memory problems found" } else { "Some things need attention" };
    let summary = format!("{verdict}. {} keys; {} in use.\n", db_sum(cx, |db| db.keys), megabytes(used(cx)));
    cx.reply.text(summary + &findings);
    Ok(())
}

fn megabytes(bytes: usize) -> String {
    format!("{:.1} MB", bytes as f64 / f64::from(1 << 20))
}

fn nearly_full(cx: &Context) -> Option<String> {
    let (used, limit) = (used(cx), cx.settings().maxmemory);
    (cx.settings().maxmemory_policy == Policy::NoEviction && limit > 0 && used >= limit / 10 * 9).then(|| {
        format!(
            "Nearly full: {}% of maxmemory ({}) is in use, and under noeviction writes fail at the limit. \
             Raise maxmemory or, if keys can be rebuilt, set maxmemory-policy to allkeys-adaptive.",
            100 * used / limit,
            megabytes(limit)
        )
    })
}

fn few_ttls(cx: &Context) -> Option<String> {
    let (policy, keys, expiring) =
        (cx.settings().maxmemory_policy, db_sum(cx, |db| db.keys), db_sum(cx, |db| db.expiring));
    (policy.is_volatile() && cx.settings().maxmemory > 0 && keys >= 100 && expiring < keys / 4).then(|| {
        format!(
            "Few TTLs: {} can evict only the {expiring} of {keys} keys that have one, and then writes fail. \
             Give more keys a TTL, or set maxmemory-policy to allkeys-adaptive.",
            policy.name()
        )
    })
}

/// While keys are written steadily, no moment has more of them due than an earlier one. So a peak is a burst.
fn mass_expiry(cx: &Context) -> Option<String> {
    const STEP_SECONDS: usize = 5;
    let due_by: [usize; 121] = expiring_within(cx, std::array::from_fn(|step| (step * STEP_SECONDS) as i64));
    let keys = db_sum(cx, |db| db.keys);
    let bursts = due_by.windows(3).enumerate().skip(1).map(|(step, due_by)| (due_by[2] - due_by[0], step));
    let (due, step) = bursts.max()?;
    (due >= (keys / 5).max(1000) && due > 8 * (due_by[1] - due_by[0])).then(|| {
        let advice = match cx.settings().ttl_jitter_percent {
            0 => "Set ttl-jitter-percent to 10 or so, which spreads out the TTLs of a minute or more that plain SETs give",
            _ => "Raise ttl-jitter-percent, and vary the TTLs that it leaves alone: all but the long, relative ones of plain SETs",
        };
        format!(
            "Mass expiry: about {due} of {keys} keys expire between {} and {} seconds from now, and will all miss \
             together. {advice}.",
            step * STEP_SECONDS,
            (step + 2) * STEP_SECONDS
        )
    })
}

fn fragmentation(cx: &Context) -> Option<String> {
    let (overhead, startup) = cx.services().budget.overhead();
    let (holes, unreturned) = (usage_sum(cx, |usage| usage.holes), overhead.saturating_sub(startup));
    let data = usage_sum(cx, |usage| usage.resident() - usage.holes);
    (holes + unreturned >= NOTABLE_BYTES.max(data / 4)).then(|| {
        let advice = if cx.settings().activedefrag {
            "Defragmentation is on; if this lasts, raise active-defrag-cycle-max and run MEMORY PURGE"
        } else {
            "Set activedefrag to yes"
        };
        let [holes, unreturned, data] = [holes, unreturned, data].map(megabytes);
        format!(
            "Fragmentation: beside {data} of data, {holes} are gaps in pages and {unreturned} are held by the \
             allocator. {advice}."
        )
    })
}

/// The shard whose figure is at least twice the mean of the others and `margin` above it, that figure, and that mean.
fn outlier(cx: &Context, margin: usize, figure: impl Fn(&Shard) -> usize) -> Option<(u16, usize, usize)> {
    let (highest, id) = cx.keys.shards.iter().map(|shard| (figure(shard), shard.id.0)).max()?;
    let others = (sum(cx, figure) - highest).checked_div(cx.keys.shards.len() - 1)?;
    (highest >= others + others.max(margin)).then_some((id, highest, others))
}

fn hot_shard(cx: &Context) -> Option<String> {
    let (id, commands, others) = outlier(cx, 10_000, |shard| shard.stats.commands as usize)?;
    Some(format!(
        "Hot shard: shard {id} has run {commands} commands, and the others {others} on average. A few keys take \
         most of the traffic, and a key is served by one core. Cache them in the clients, or split them up."
    ))
}

fn oversized_shard(cx: &Context) -> Option<String> {
    let (id, bytes, others) = outlier(cx, NOTABLE_BYTES, |shard| shard.store.usage().charged())?;
    let [bytes, others] = [bytes, others].map(megabytes);
    Some(format!(
        "Oversized shard: shard {id} holds {bytes}, and the others {others} on average, so a few keys are very \
         large. Find them with redis-cli --memkeys, and split them up."
    ))
}

fn client_buffers(cx: &Context) -> Option<String> {
    let (clients, total) = (&cx.services().clients, cx.services().clients.memory());
    if total < NOTABLE_BYTES.max(used(cx) / 10).min(cx.services().budget.ceiling() / 20) {
        return None;
    }
    let largest = clients.list().into_iter().max_by_key(|client| client.memory.load(Relaxed))?;
    Some(format!(
        "Client buffers: {} connections hold {}; the largest is id {} from {}, with {}. Look in CLIENT LIST for slow \
         readers and long pipelines, or lower client-output-buffer-limit.",
        clients.count(),
        megabytes(total),
        largest.id.0,
        largest.peer.address,
        megabytes(largest.memory.load(Relaxed))
    ))
}

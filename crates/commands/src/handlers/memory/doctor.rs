//! MEMORY DOCTOR. Each check names the figures that it saw, and what to do about them.

use std::sync::atomic::Ordering::Relaxed;

use insight::{Cause, Point, Prefixes};
use resp::Reply;
use settings::{Named, Settings};
use store::Policy;

use super::insight::reply_after_census;
use super::{db_sum, expiring_within, sum, usage_sum, used};
use crate::handlers::prelude::*;
use crate::permissions::check_may_list_keys;
use crate::report::{Activity, Report, Span, insight_of};

/// Fewer bytes than this are not worth anyone's attention.
const NOTABLE_BYTES: usize = 8 << 20;
/// Nor are fewer reads, or commands, in a minute.
const NOTABLE_READS: u64 = 1000;
const NOTABLE_COMMANDS: usize = 5000;
/// A gain in hit ratio that is worth more memory, and a loss that is not worth keeping it for.
const WORTHWHILE_GAIN: f64 = 0.1;
const TRIFLING_GAIN: f64 = 0.01;
/// With a smaller share of the data than this to evict, a volatile policy will soon run out.
const LEAST_EVICTABLE_SHARE: f64 = 0.25;

const CHECKS: [fn(&Context) -> Option<String>; 8] =
    [tiny_limit, nearly_full, many_misses, mass_expiry, fragmentation, hot_shard, oversized_shard, client_buffers];

pub fn doctor(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    let findings: Vec<_> = CHECKS.iter().filter_map(|check| check(cx)).collect();
    let (keys, expiring, used) = (sum(cx, |shard| shard.store.len()), db_sum(cx, |db| db.expiring), used(cx));
    let (settings, remark) = (cx.services().settings(), spare_memory(cx).unwrap_or_default());
    let may_name = check_may_list_keys(&cx.keys.env, session).is_ok();
    // Only a count of the keys tells how many of the bytes have a TTL.
    let needs_census = settings.maxmemory_policy.is_volatile() && settings.maxmemory > 0;
    let write = move |census: Option<&Prefixes>, reply: &mut Reply| {
        let few_ttls = few_ttls(&settings, (keys, expiring), census, may_name);
        let findings: String = few_ttls.iter().chain(&findings).map(|advice| format!("\n * {advice}\n")).collect();
        let verdict = if findings.is_empty() { "No memory problems found" } else { "Some things need attention" };
        reply.text(format!("{verdict}. {keys} keys; {} in use.\n{findings}{remark}", megabytes(used)));
    };
    if needs_census && !cx.is_atomic {
        reply_after_census(cx, session, move |census, reply| write(Some(census), reply));
    } else {
        write(cx.server.shards.censuses.current(&cx.server.shards, cx.services()).as_ref(), cx.reply);
    }
    Ok(())
}

fn megabytes(bytes: usize) -> String {
    let tenths = (10 * bytes as u128 + (1 << 19)) >> 20;
    format!("{}.{} MB", tenths / 10, tenths % 10)
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// What `finding` makes of the last seconds, or else of the last minute. So trouble shows soon, and does not flicker.
fn lately<T>(cx: &Context, finding: impl Fn(Activity) -> Option<T>) -> Option<T> {
    let report = Report::exact(cx.server, &cx.keys);
    [Span::Seconds, Span::Minute].into_iter().find_map(|span| finding(report.recent(span)))
}

fn seconds(activity: &Activity) -> u64 {
    activity.time.as_secs().max(1)
}

fn tiny_limit(cx: &Context) -> Option<String> {
    let (limit, (_, startup)) = (cx.settings().maxmemory, cx.services().budget.overhead());
    (limit > 0 && limit <= startup.max(1 << 20)).then(|| {
        format!(
            "Tiny limit: maxmemory is {limit} bytes, and the empty server takes {}, so there is hardly room for a \
             key. A number without a unit is bytes: write a size such as 512mb.",
            megabytes(startup)
        )
    })
}

fn nearly_full(cx: &Context) -> Option<String> {
    let limit = cx.settings().maxmemory;
    let used = (cx.settings().maxmemory_policy == Policy::NoEviction && limit > 0).then(|| used(cx))?;
    (used >= limit / 10 * 9).then(|| {
        format!(
            "Nearly full: {}% of maxmemory ({}) is in use, and under noeviction writes fail at the limit. \
             Raise maxmemory, or delete what is no longer needed. Where keys with a TTL can be rebuilt, \
             volatile-adaptive evicts those and no others.",
            100 * used / limit,
            megabytes(limit)
        )
    })
}

/// Whoever chose a volatile policy has keys that must not be lost, so this never suggests another.
fn few_ttls(settings: &Settings, counts: (usize, usize), census: Option<&Prefixes>, may_name: bool) -> Option<String> {
    let ((keys, expiring), policy) = (counts, settings.maxmemory_policy);
    let share = census.map_or(expiring as f64 / keys as f64, |it| 1.0 - it.total.share_without_ttl());
    let is_notable = keys >= 100 || census.is_some_and(|it| it.total.bytes >= settings.maxmemory as f64 / 4.0);
    (policy.is_volatile() && settings.maxmemory > 0 && is_notable && share < LEAST_EVICTABLE_SHARE).then(|| {
        // Of the prefixes that have most of those bytes, the longest says the most.
        let culprit = census.filter(|_| may_name).and_then(|census| {
            let rows = census.notable().into_iter();
            let main = rows.filter(|(_, it)| it.bytes_without_ttl > census.total.bytes_without_ttl / 2.0);
            let (prefix, _) = main.max_by_key(|(prefix, _)| prefix.len())?;
            Some(format!(" Most of the rest is under \"{}\".", prefix.escape_ascii()))
        });
        format!(
            "Few TTLs: {} can evict only the {expiring} of {keys} keys that have one, about {} of the data, and then \
             writes fail.{} Give a TTL to the keys that can be rebuilt, or raise maxmemory.",
            policy.name(),
            percent(share),
            culprit.unwrap_or_default()
        )
    })
}

/// The point at the present size, and the smaller and the larger ones.
fn curve(cx: &Context) -> Option<(Point, Vec<Point>, Vec<Point>)> {
    let points = insight_of(cx).ok().filter(|_| cx.settings().maxmemory > 0)?.curve().ok()?;
    let (smaller, larger) = points.split_at(points.len() / 2);
    Some((larger[0], smaller.into(), larger[1..].into()))
}

/// The smallest size that brings most of what any would.
fn better_size(cx: &Context) -> Option<Point> {
    let (present, _, larger) = curve(cx)?;
    let best = larger.iter().map(|it| it.hit_ratio - present.hit_ratio).fold(0.0, f64::max);
    larger.into_iter().find(|it| it.hit_ratio - present.hit_ratio >= (0.8 * best).max(WORTHWHILE_GAIN))
}

fn many_misses(cx: &Context) -> Option<String> {
    cx.keys.shards.iter().find(|shard| shard.stats.evicted_keys > 0)?;
    lately(cx, |recent| {
        let (reads, better) = (recent.hits + recent.misses, better_size(cx));
        let ratio = recent.hits as f64 / reads as f64;
        // Misses are a matter of memory only while keys are being evicted.
        if reads < NOTABLE_READS || recent.evictions < reads / 100 || (ratio >= 0.5 && better.is_none()) {
            return None;
        }
        let causes = recent.tally.explain();
        let (misses, cause) = causes.into_iter().zip(Cause::ALL).max_by_key(|(misses, _)| *misses)?;
        let share = percent(misses as f64 / causes.iter().sum::<u64>() as f64);
        let advice = match (better, cause) {
            (Some(Point { maxmemory, hit_ratio }), _) => {
                format!("With a maxmemory of {}, about {} would", megabytes(maxmemory), percent(hit_ratio))
            }
            _ if misses == 0 => "Raise maxmemory, or store less".into(),
            (_, Cause::Evicted) if curve(cx).is_none() => {
                format!("{share} of the misses are of evicted keys: raise maxmemory")
            }
            (_, Cause::Evicted) => format!(
                "{share} of the misses are of evicted keys, and four times the memory would hardly help. Look in \
                 MEMORY PREFIXES for keys that are seldom read again, and stop storing them"
            ),
            (_, Cause::NeverWritten) => format!(
                "{share} of the misses are of keys that had not been written, so more memory would not help. Look in \
                 MEMORY PREFIXES for names that hold a time or a random ID"
            ),
            (_, Cause::Expired) => format!("{share} of the misses are of expired keys: try longer TTLs"),
            (_, Cause::Deleted) => format!("{share} of the misses are of keys that clients deleted"),
        };
        Some(format!(
            "Low hit ratio: in the last {} seconds {} of {reads} reads hit, and {} keys were evicted. {advice}.",
            seconds(&recent),
            percent(ratio),
            recent.evictions
        ))
    })
}

/// It is no problem, only a remark. A minute cannot show what a day needs, so this speaks only of a cache that is full and turning over.
fn spare_memory(cx: &Context) -> Option<String> {
    let ((present, smaller, _), recent) = (curve(cx)?, Report::new(cx.server).recent(Span::Minute));
    let enough = smaller.into_iter().find(|it| it.hit_ratio >= present.hit_ratio - TRIFLING_GAIN)?;
    let is_telling = recent.evictions >= NOTABLE_READS && recent.hits >= NOTABLE_READS.max(recent.misses);
    (is_telling && !cx.settings().maxmemory_policy.is_volatile()).then(|| {
        format!(
            "\nLately a maxmemory of {} would have hit as often, {} of the time. If MEMORY CURVE says so \
             at the busiest hour too, the limit can be lowered.\n",
            megabytes(enough.maxmemory),
            percent(enough.hit_ratio)
        )
    })
}

/// While keys are written steadily, no moment has more of them due than an earlier one. So a peak is a burst.
fn mass_expiry(cx: &Context) -> Option<String> {
    const STEP_SECONDS: usize = 5;
    const NOTABLE_KEYS: usize = 1000;
    let keys = Some(sum(cx, |shard| shard.store.len())).filter(|&keys| keys >= NOTABLE_KEYS)?;
    let due_by: [usize; 121] = expiring_within(cx, std::array::from_fn(|step| (step * STEP_SECONDS) as i64));
    let bursts = due_by.windows(3).enumerate().skip(1).map(|(step, due_by)| (due_by[2] - due_by[0], step));
    let (due, step) = bursts.max()?;
    (due >= (keys / 5).max(NOTABLE_KEYS) && due > 8 * (due_by[1] - due_by[0])).then(|| {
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
fn outlier(figures: impl ExactSizeIterator<Item = usize> + Clone, margin: usize) -> Option<(u16, usize, usize)> {
    let (highest, id) = figures.clone().zip(0..).max()?;
    let others = (figures.clone().sum::<usize>() - highest).checked_div(figures.len() - 1)?;
    (highest >= others + others.max(margin)).then_some((id, highest, others))
}

fn hot_shard(cx: &Context) -> Option<String> {
    cx.keys.shards.get(1)?;
    lately(cx, |recent| {
        let (id, commands, others) = outlier(recent.commands.iter().map(|&it| it as usize), NOTABLE_COMMANDS)?;
        Some(format!(
            "Hot shard: in the last {} seconds shard {id} has run {commands} commands, and the others {others} on \
             average. A few keys take most of the traffic, and a key is served by one core. HOTKEYS TOP names them: \
             cache them in the clients, or split them up.",
            seconds(&recent)
        ))
    })
}

fn oversized_shard(cx: &Context) -> Option<String> {
    let (id, bytes, others) = outlier(cx.keys.shards.iter().map(|it| it.store.usage().charged()), NOTABLE_BYTES)?;
    let [bytes, others] = [bytes, others].map(megabytes);
    Some(format!(
        "Oversized shard: shard {id} holds {bytes}, and the others {others} on average, so a few keys are very \
         large. INFO keysizes shows how large. Find them with redis-cli --memkeys, and split them up."
    ))
}

fn client_buffers(cx: &Context) -> Option<String> {
    let (clients, total) = (&cx.services().clients, cx.services().clients.memory());
    if total < cx.services().budget.ceiling() / 20 && (total < NOTABLE_BYTES || total < used(cx) / 10) {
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

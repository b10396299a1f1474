//! `ebbcache shrink-cluster`, which the chart runs before an upgrade removes caches.
//!
//! Kubernetes cannot take back the deletion of a pod. So the caches are emptied first, while they are still ordinary
//! pods. If that fails, so does the upgrade, and nothing has been deleted.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cluster::{Goal, Map, SILENCE};
use tokio::time::sleep;

use super::store::{Store, Texts};

const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
/// For a slot to move, or the API server to answer.
const PATIENCE: Duration = Duration::from_secs(60);
/// For a cache that is to be removed to write to the map. After [`SILENCE`] its slots would be taken without their keys,
/// which may still be on its volume.
const ROLL_CALL: Duration = SILENCE.saturating_sub(Duration::from_secs(10));

pub fn run(args: Vec<OsString>) -> Result<()> {
    let args: Option<Vec<_>> = args.iter().map(|arg| arg.to_str()).collect();
    let Some([place, caches, slots @ ..]) = args.as_deref() else {
        bail!("shrink-cluster takes the value of cluster-map, a number of caches, and optionally the slots of each")
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { shrink(&Store::open(place)?, caches, &slots.join("\n")).await })
}

async fn shrink(store: &Store, caches: &str, slots: &str) -> Result<()> {
    let goal = Goal::parse(caches, slots)?;
    let before = insist(async || store.find_texts().await).await?;
    let Some(before) =
        before.filter(|it| it.goal().is_ok_and(|old| old.caches() > goal.caches()) || has_work(&goal, it))
    else {
        println!("No cache is to be removed");
        return Ok(());
    };
    insist(async || store.set_goal(caches, slots).await).await?;
    let Err(reason) = await_empty(store, &goal).await? else {
        println!("The caches that are to be removed have given all their slots away");
        return Ok(());
    };
    // An earlier run may have been interrupted before it could do this.
    let (caches, slots) = match before.goal().is_ok_and(|old| old.givers(&before.map()).next().is_none()) {
        true => (before.caches, before.slots),
        false => (before.map().caches.keys().last().map_or(1, |id| id.0 + 1).to_string(), String::new()),
    };
    insist(async || store.set_goal(&caches, &slots).await).await.context(reason.clone())?;
    bail!("the cluster keeps its {} caches and all its keys, since {reason}", caches.trim())
}

/// Whether a cache that the goal leaves out has slots, or is about to get some.
fn has_work(goal: &Goal, texts: &Texts) -> bool {
    let map = texts.map();
    goal.givers(&map).next().is_some() || map.moves.iter().any(|it| !goal.includes(it.to))
}

/// The inner error says why they cannot be emptied.
async fn await_empty(store: &Store, goal: &Goal) -> Result<Result<(), String>> {
    let left_in = |map: &Map| goal.givers(map).map(|cache| cache.slots.len()).sum();
    let (mut least, mut last_progress) = (usize::MAX, Instant::now());
    // An epoch belongs to one write of one cache.
    let mut first_seen = HashMap::new();
    loop {
        let texts = insist(async || store.find_texts().await).await?.context("the cluster has been uninstalled")?;
        ensure!(texts.goal().is_ok_and(|it| it == *goal), "someone else has changed the number of caches meanwhile");
        let map = texts.map();
        let mut age_of = |epoch| first_seen.entry(epoch).or_insert_with(Instant::now).elapsed();
        let longest_silence = goal.givers(&map).map(|cache| (age_of(cache.epoch), &cache.primary.name)).max();
        if !has_work(goal, &texts) {
            return Ok(Ok(()));
        } else if let Some(Err(shortfall)) = goal.fit(&map) {
            return Ok(Err(format!("{shortfall}. First raise the memory limit, or delete keys")));
        } else if let Some((_, name)) = longest_silence.filter(|&(silence, _)| silence > ROLL_CALL) {
            return Ok(Err(format!("{name} has slots to give away, and is down or cannot use the map")));
        } else if left_in(&map) < least {
            (least, last_progress) = (left_in(&map), Instant::now());
            println!("{least} slots are left to move");
        } else if last_progress.elapsed() > PATIENCE && map.moves.is_empty() {
            let hint = "Is a cache down, or full? See cluster_last_error in each one's CLUSTER INFO";
            return Ok(Err(format!("no slot has moved for {} s. {hint}", PATIENCE.as_secs())));
        }
        sleep(BETWEEN_LOOKS).await;
    }
}

async fn insist<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < PATIENCE => sleep(BETWEEN_LOOKS).await,
            outcome => return outcome.context("cannot use the cluster's map"),
        }
    }
}

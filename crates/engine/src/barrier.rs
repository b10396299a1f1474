//! One loop's joint steps that did not find their shards free.
//!
//! They share one barrier, which takes its place in the order like a batch. A barrier stops the shards that reach it, so
//! it stands only for a short while. If a shard is held for longer than that, the steps try again now and then, and
//! no new barrier is set until that shard has passed the old one.

use std::sync::Arc;
use std::time::Duration;

use keyspace::ShardSet;
use keyspace::order::{Barrier, Work};
use services::Token;
use services::error::Cause;
use services::stats::Stat;

use crate::connections::Connections;
use crate::runner::Runner;

/// How long the first barrier stands. Each one that follows a failure stands twice as long.
const PATIENCE: Duration = Duration::from_millis(2);
const MAX_DOUBLINGS: u32 = 7;

struct Place {
    barrier: Arc<Barrier>,
    shards: ShardSet,
    /// The connections that it stands for.
    tokens: Vec<Token>,
}

#[derive(Default)]
pub struct BarrierQueue {
    /// For the next barrier.
    waiting: Vec<Token>,
    place: Option<Place>,
    failures: u32,
}

impl BarrierQueue {
    pub fn add(&mut self, token: Token) {
        if !self.waiting.contains(&token) {
            self.waiting.push(token);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.place.is_none() && self.waiting.is_empty()
    }

    pub fn is_standing(&self) -> bool {
        self.place.as_ref().is_some_and(|place| !place.barrier.is_lifted())
    }

    /// Sets a barrier for the waiting connections and for `shards`, unless the last one is still there.
    pub fn set(&mut self, runner: &mut Runner, connections: &mut Connections, mut shards: ShardSet) {
        if self.place.is_some() {
            return;
        }
        let mut tokens = std::mem::take(&mut self.waiting);
        tokens.retain(|&token| {
            let deferral = connections.get(token).and_then(|connection| connection.deferral.as_mut());
            let Some(deferral) = deferral.filter(|deferral| deferral.cause == Cause::Shards) else { return false };
            shards.extend(deferral.shards.iter().copied());
            deferral.has_barrier = true;
            true
        });
        if !shards.is_empty() {
            let until = runner.uptime() + PATIENCE * (1 << self.failures.min(MAX_DOUBLINGS));
            let barrier = Barrier::new(shards.len(), until);
            runner.publish(&shards, |_| Work::Barrier(barrier.clone()), false, None);
            runner.env().counters.add(Stat::Barriers, 1);
            self.place = Some(Place { barrier, shards, tokens });
        }
    }

    /// If the barrier has been reached, leases its shards and returns the connections that may run there. It brings
    /// the shards there whose owners are asleep, or if it `insists` all that are free.
    pub fn attend(&mut self, runner: &mut Runner, connections: &mut Connections, insists: bool) -> Option<Vec<Token>> {
        let Place { barrier, shards, tokens } = self.place.as_mut()?;
        for &id in shards.iter() {
            if !barrier.is_reached() && (insists || runner.is_unattended(id)) {
                runner.run_parts(id);
            }
        }
        let is_leased = barrier.is_reached() && runner.lease_at(barrier, shards);
        if !is_leased && !barrier.lift_if_overdue(|| runner.uptime()) {
            return None;
        }
        let tokens = std::mem::take(tokens);
        for &token in &tokens {
            if let Some(deferral) = connections.get(token).and_then(|connection| connection.deferral.as_mut()) {
                deferral.has_barrier = false;
            }
        }
        if barrier.is_reached() {
            (self.place, self.failures) = (None, if is_leased { 0 } else { self.failures + 1 });
        }
        if is_leased {
            return Some(tokens);
        }
        tokens.into_iter().for_each(|token| connections.schedule(token));
        None
    }
}

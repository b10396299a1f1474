//! One loop's joint steps that did not find their shards free.
//!
//! They share one barrier, which takes its place in the order like a batch. A barrier stops the shards that reach it, so
//! it stands only for a short while. If a shard is held for longer than that, the steps try again now and then, and
//! no new barrier is set until that shard has passed the old one. Only where slow commands follow each other so closely
//! that barriers keep failing does the next stand for as long as such a command takes, or the steps would never run.

use std::sync::Arc;
use std::time::Duration;

use keyspace::ShardSet;
use keyspace::order::{Barrier, Work};
use services::error::Cause;
use services::stats::Stat;
use services::{Conditions, Map, Token};

use crate::connections::Connections;
use crate::runner::Runner;

/// How long the first barrier stands. Each one that follows a failure stands twice as long.
const PATIENCE: Duration = Duration::from_millis(2);
const MAX_DOUBLINGS: u32 = 7;
/// After this many failures in a row, a barrier outlasts what the last one failed for.
const FAILURES_BORNE: u32 = 2;

struct Place {
    barrier: Arc<Barrier>,
    shards: ShardSet,
    /// The connections that it stands for.
    tokens: Vec<Token>,
    set_at: Duration,
}

#[derive(Default)]
pub struct BarrierQueue {
    /// For the next barrier.
    waiting: Map<Token, ()>,
    place: Option<Place>,
    failures: u32,
    /// How long the shards took to reach the last barrier.
    last_wait: Duration,
}

impl BarrierQueue {
    pub fn add(&mut self, token: Token) {
        self.waiting.insert(token, ());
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
        let mut tokens: Vec<_> = self.waiting.drain(..).map(|(token, ())| token).collect();
        tokens.retain(|&token| {
            let deferral = connections.get(token).and_then(|connection| connection.deferral.as_mut());
            let Some(deferral) = deferral.filter(|deferral| deferral.cause == Cause::Shards) else { return false };
            shards.extend(deferral.shards.iter().copied());
            deferral.has_barrier = true;
            true
        });
        if !shards.is_empty() {
            let (set_at, grace) = (runner.uptime(), PATIENCE * (1 << self.failures.min(MAX_DOUBLINGS)));
            let until = match self.failures {
                // No other shard stands still while that one is on its way.
                _ if shards.len() == 1 => Duration::MAX,
                ..FAILURES_BORNE => set_at + grace,
                _ => set_at + grace.max(2 * self.last_wait),
            };
            let barrier = Barrier::new(shards.len(), until, grace);
            runner.publish(&shards, |_| Work::Barrier(barrier.clone()), false, None);
            runner.env().counters.add(Stat::Barriers, 1);
            self.place = Some(Place { barrier, shards, tokens, set_at });
        }
    }

    /// If the barrier has been reached, leases its shards and returns the connections that may run there. It brings
    /// the shards there whose owners are asleep, or if it `insists` all that are free.
    pub fn attend(&mut self, runner: &mut Runner, connections: &mut Connections, insists: bool) -> Option<Vec<Token>> {
        let Place { barrier, shards, tokens, set_at } = self.place.as_mut()?;
        for &id in shards.iter() {
            if !barrier.is_reached() && (insists || runner.is_unattended(id)) {
                runner.run_parts(id);
            }
        }
        let is_leased = barrier.is_reached() && runner.lease_at(barrier, shards);
        if runner.services().conditions().contains(Conditions::BUSY) {
            // Its connections are told so.
            barrier.lift();
        }
        if !is_leased && !barrier.lift_if_overdue(|| runner.uptime()) {
            return None;
        }
        let mut tokens = std::mem::take(tokens);
        // A token may have passed to a new connection, whose requests came after the barrier.
        tokens.retain(|&token| {
            let deferral = connections.get(token).and_then(|connection| connection.deferral.as_mut());
            deferral.is_some_and(|deferral| std::mem::take(&mut deferral.has_barrier))
        });
        if barrier.is_reached() {
            self.last_wait = runner.uptime().saturating_sub(*set_at);
            (self.place, self.failures) = (None, if is_leased { 0 } else { self.failures + 1 });
        }
        if is_leased {
            return Some(tokens);
        }
        tokens.into_iter().for_each(|token| connections.schedule(token));
        None
    }
}

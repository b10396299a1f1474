//! The memory of a running script.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::MutexGuard;
use resp::{Reservation, Urgency};
use services::budget::SMALL;
use services::error::{Error, Result};
use services::{Conditions, Env};

use crate::server::Server;

/// How often a script that waits for the overdraft looks whether the one that has it has hung.
const PATIENCE: Duration = Duration::from_millis(10);

pub struct Memory<'a> {
    server: &'a Server,
    reservation: Reservation,
    overdraft: Option<MutexGuard<'a, ()>>,
}

impl<'a> Memory<'a> {
    #[inline]
    pub fn new(server: &'a Server, reservation: Reservation) -> Self {
        Self { server, reservation, overdraft: None }
    }

    /// The most that it has had.
    pub fn peak(&self) -> usize {
        self.reservation.bytes()
    }

    /// A script cannot be run again, so where nothing is free it takes from the overdraft. Scripts take turns at that,
    /// since several that shared it could all fail halfway.
    pub fn reserve(&mut self, total: usize) -> bool {
        if self.reservation.try_cover(total, Urgency::CanWait) {
            return true;
        }
        while self.overdraft.is_none() && !self.server.services.conditions().contains(Conditions::BUSY) {
            self.overdraft = self.server.scripts.overdraft.try_lock_for(PATIENCE);
        }
        self.reservation.try_cover(total, Urgency::Committed)
    }
}

/// A script cannot wait for memory once it has begun, so it first waits for as much as its last run took.
#[inline]
pub fn await_room(env: &Env, last_need: &AtomicUsize) -> Result<()> {
    let (need, budget) = (last_need.load(Relaxed), &env.services.budget);
    if need == 0 || env.local.urgency.get() != Urgency::CanWait {
        return Ok(());
    }
    // No key is evicted for a guess.
    let need = need.min(budget.overdraft() / 2);
    let is_there = env.local.meter.credit() >= need / 2 || env.local.reservation().try_cover(need, Urgency::CanWait);
    if is_there { Ok(()) } else { Err(Error::NeedsMemory(need)) }
}

/// Small needs are left out, so that most scripts write nothing that other cores read.
#[inline]
pub fn note_need(last_need: &AtomicUsize, bytes: usize) {
    let need = if bytes > 8 * SMALL { bytes } else { 0 };
    if last_need.load(Relaxed) != need {
        last_need.store(need, Relaxed);
    }
}

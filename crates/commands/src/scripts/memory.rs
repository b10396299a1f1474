//! The memory of a running script.

use std::time::Duration;

use parking_lot::MutexGuard;
use resp::{Reservation, Urgency};
use services::Conditions;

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

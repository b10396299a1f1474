//! One loop's view of the services.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use resp::{Reply, Reservation, Urgency};
use settings::Settings;
use store::UnixMillis;

use crate::budget::{Budget, LoopMeter};
use crate::error::{Error, Result};
use crate::moment::Position;
use crate::outbox::Outbox;
use crate::services::Services;
use crate::spec::Spec;
use crate::stats::Counters;
use crate::tracking::ChangedKeys;

/// Working memory up to this much is not worth reserving.
const TRIFLE: usize = 4 << 10;
const LONGEST_REPLY: usize = 2 << 30;

/// What only one loop's thread touches.
pub struct Local {
    pub meter: Arc<LoopMeter>,
    pub outbox: RefCell<Outbox>,
    pub changed_keys: RefCell<ChangedKeys>,
    /// The working memory of the running command.
    pub working: RefCell<Reservation>,
    pub urgency: Cell<Urgency>,
    /// The ticket at which the loop holds its shards.
    pub ticket: Cell<u64>,
    /// The running command has changed something.
    pub has_changed: Cell<bool>,
    /// It logs its effects itself.
    pub is_rewritten: Cell<bool>,
}

impl Local {
    pub fn new(budget: &Budget) -> Self {
        let meter = budget.meter();
        Self {
            outbox: Outbox::new(Reservation::new(meter.clone())).into(),
            changed_keys: RefCell::default(),
            working: Reservation::new(meter.clone()).into(),
            urgency: Urgency::CanWait.into(),
            ticket: Cell::new(0),
            has_changed: Cell::new(false),
            is_rewritten: Cell::new(false),
            meter,
        }
    }

    /// An empty one.
    pub fn reservation(&self) -> Reservation {
        Reservation::new(self.meter.clone())
    }
}

/// The server, as one loop sees it at one instant.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    pub services: &'a Services,
    pub settings: &'a Settings,
    /// The running thread's own.
    pub counters: &'a Counters,
    pub local: &'a Local,
    pub now: UnixMillis,
}

impl Env<'_> {
    #[inline]
    pub fn longest_reply(&self) -> usize {
        self.services.budget.ceiling().min(LONGEST_REPLY)
    }

    /// Refuses a reply of about `bytes` that there could never be memory for, before the work of making it.
    #[inline]
    pub fn check_reply(&self, bytes: usize) -> Result<()> {
        match self.longest_reply() {
            longest if bytes <= longest => Ok(()),
            LONGEST_REPLY => Err(Error::ReplyTooLarge),
            _ => Err(Error::OutOfMemory),
        }
    }

    /// Call this before changing anything, where the running command is about to hold `bytes` in all besides its
    /// reply: for its own work, or for a value much larger than its request. If it fails, the command waits for the
    /// memory and runs again.
    #[inline]
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        if bytes <= TRIFLE || self.local.working.borrow_mut().try_cover(bytes, self.local.urgency.get()) {
            return Ok(());
        }
        Err(Error::NeedsMemory(bytes))
    }

    /// The same, for a need that grows step by step. If it fails, the command waits for `most`.
    #[inline]
    pub fn reserve_step(&self, bytes: usize, most: usize) -> Result<()> {
        self.reserve(bytes).or(Err(Error::NeedsMemory(most.max(bytes))))
    }

    /// Reserves `bytes` in all for a quicker way to do the same, if nobody is likely to miss them.
    #[inline]
    pub fn reserve_if_plentiful(&self, bytes: usize) -> bool {
        bytes <= TRIFLE || (self.services.budget.free() / 2 >= bytes as isize && self.reserve(bytes).is_ok())
    }

    /// Where in the order the loop is working.
    pub fn position(&self) -> Position {
        Position { ticket: self.local.ticket.get(), rank: self.local.outbox.borrow().rank, now: self.now }
    }

    /// Tells those who track by prefix of the keys that this loop has changed.
    #[inline]
    pub fn announce_changed_keys(&self) {
        let changed = &mut *self.local.changed_keys.borrow_mut();
        if !changed.is_empty() {
            self.services.tracking.registry().prefixes.send(self, changed);
        }
    }

    /// Answers a command that does not run.
    #[cold]
    pub fn refuse(&self, reply: &mut Reply, command: Option<&Spec>, text: &str) {
        if let Some(command) = command {
            self.counters.commands[command.index].rejected.add(1);
        }
        self.counters.count_error(text);
        reply.error(text);
    }

    /// Refuses to subscribe to, watch or wait for more names than there is memory to keep.
    pub fn check_names(&self, count: usize) -> Result<()> {
        const PER_NAME: usize = 256;
        let bytes = count * PER_NAME;
        if bytes <= TRIFLE / 4 || self.services.budget.can_afford(bytes) { Ok(()) } else { Err(Error::OutOfMemory) }
    }

    #[inline]
    pub fn note_latency(&self, event: &'static str, took: Duration) {
        let threshold = self.settings.latency_monitor_threshold;
        if threshold > 0 && took.as_millis() >= threshold.into() {
            let (second, millis) = (self.services.host.wall_time().as_secs() as i64, took.as_millis() as i64);
            self.services.latency.lock().entry(event).or_default().add(second, millis);
        }
    }
}

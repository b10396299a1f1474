//! Memory that is reserved before it is allocated, and given back when its holder is dropped.

use std::sync::Arc;

/// How far a reservation may go when memory is short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Urgency {
    /// Nothing has been changed yet, so the work can be done later.
    #[default]
    CanWait,
    /// It is part of something that has begun and cannot be undone.
    Committed,
    /// It carries data that would otherwise be lost.
    Vital,
}

/// Where reservations come from.
pub trait Meter: Send + Sync {
    /// Takes `bytes` for a holder that will then have `total`, if there is room.
    fn try_take(&self, bytes: usize, total: usize, urgency: Urgency) -> bool;

    fn take(&self, bytes: usize);

    fn give_back(&self, bytes: usize);
}

/// Without a meter, everything is granted.
#[derive(Default)]
pub struct Reservation {
    meter: Option<Arc<dyn Meter>>,
    bytes: usize,
}

impl Reservation {
    pub fn new(meter: Arc<dyn Meter>) -> Self {
        Self { meter: Some(meter), bytes: 0 }
    }

    /// An empty one from the same meter.
    pub fn another(&self) -> Self {
        Self { meter: self.meter.clone(), bytes: 0 }
    }

    #[inline]
    pub fn is_metered(&self) -> bool {
        self.meter.is_some()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows to at least `total`, if there is room.
    #[inline]
    pub fn try_cover(&mut self, total: usize, urgency: Urgency) -> bool {
        let is_covered = total <= self.bytes
            || self.meter.as_ref().is_none_or(|meter| meter.try_take(total - self.bytes, total, urgency));
        if is_covered {
            self.bytes = self.bytes.max(total);
        }
        is_covered
    }

    /// Grows or shrinks to `total`, whether or not there is room.
    #[inline]
    pub fn set(&mut self, total: usize) {
        match &self.meter {
            Some(meter) if total > self.bytes => meter.take(total - self.bytes),
            Some(meter) if total < self.bytes => meter.give_back(self.bytes - total),
            _ => {}
        }
        self.bytes = total;
    }

    /// Hands what it holds to a new owner, and is then empty.
    pub fn split_off(&mut self) -> Self {
        Self { meter: self.meter.clone(), bytes: std::mem::take(&mut self.bytes) }
    }

    /// Makes `bytes` shareable. They stay reserved until their last holder has dropped them.
    pub fn attach(mut self, bytes: Vec<u8>) -> bytes::Bytes {
        struct Reserved(Vec<u8>, #[expect(dead_code, reason = "it is only dropped")] Reservation);

        impl AsRef<[u8]> for Reserved {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        self.set(bytes.capacity());
        bytes::Bytes::from_owner(Reserved(bytes, self))
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}

//! Write access to one key.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use insight::Cause;
use store::types::Type;
use store::{Found, Kind, Slot};

use crate::events::Event;
use crate::gauges::{Extent, Gauges};
use crate::key::Key;
use crate::observers::Observers;
use crate::shard::Shard;
use crate::sizes::Sizes;
use services::Env;
use services::error::Result;

/// A key's [`Slot`]. After changing it, call [`Self::changed`].
///
/// When it is dropped, a collection left empty is removed, and so is a new key that was never changed.
pub struct Writer<'k, T = ()> {
    slot: Slot<'k>,
    observers: &'k mut Observers,
    sizes: &'k mut Sizes,
    env: &'k Env<'k>,
    gauges: &'k mut Gauges,
    key: Key<'k>,
    /// What the gauges have it down as.
    counted: Extent,
    is_new: bool,
    is_changed: bool,
    is_deleted: bool,
    of_type: PhantomData<T>,
}

impl<'k, T> Writer<'k, T> {
    #[inline(always)]
    pub(super) fn new(shard: &'k mut Shard, env: &'k Env<'k>, key: Key<'k>, found: Found, is_new: bool) -> Self {
        let (slot, observers) = (shard.store.open(found), &mut shard.observers);
        Self {
            counted: match slot.packed_string_len() {
                _ if is_new => Extent::NONE,
                Some(len) => Extent::new(Kind::String, len),
                None => Extent::of(slot.kind(), slot.value()),
            },
            gauges: &mut shard.gauges,
            slot,
            observers,
            sizes: &mut shard.sizes,
            env,
            key,
            is_new,
            is_changed: false,
            is_deleted: false,
            of_type: PhantomData,
        }
    }

    /// Whether the key did not exist before.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// See [`Env::reserve`].
    #[inline]
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.env.reserve(bytes)
    }

    /// Tells watchers and blocked clients, and publishes the event.
    #[inline]
    pub fn changed(&mut self, event: Event) {
        self.changed_quietly();
        self.announce(event);
    }

    /// For a change that has no event, or whose event comes later.
    #[inline]
    pub fn changed_quietly(&mut self) {
        if !self.is_changed {
            self.is_changed = true;
            self.env.local.has_changed.set(true);
            self.observers.key_changed(self.env, self.slot.location().db, self.key.name);
            if self.is_new {
                self.announce(Event::NEW);
            }
        }
    }

    /// For a change that a snapshot must keep but watchers do not hear of, such as one to a consumer group.
    #[inline]
    pub fn changed_unobserved(&mut self) {
        self.observers.changes += 1;
        self.env.local.has_changed.set(true);
    }

    /// Has the clients that are blocked on the key look at it again.
    pub fn wake_waiters(&mut self) {
        self.observers.waiters.mark_ready(self.slot.location().db, self.key.name);
    }

    /// Publishes an event, and no more.
    #[inline]
    pub fn announce(&self, event: Event) {
        event.publish(self.env, self.slot.location().db, self.key.name);
    }

    /// Removes the key, with the event `del`.
    pub fn delete(mut self) {
        self.remove();
        self.is_deleted = true;
    }

    #[inline(never)]
    fn remove(&mut self) {
        self.changed(Event::DEL);
        self.gauges.note_removed(self.slot.location().db, self.key, self.counted, Cause::Deleted, self.env.now);
        self.slot.remove();
    }

    /// Accounts for the value as it is now. Returns false if the key is gone.
    #[inline(always)]
    fn settle(&mut self) -> bool {
        if self.is_new && !self.is_changed {
            self.slot.remove();
            return false;
        }
        let (kind, (extent, size)) = (self.slot.kind(), self.measure());
        if extent.length() == 0 && self.slot.is_empty() {
            self.remove();
            return false;
        }
        self.sizes.note_size(kind, size);
        self.gauges.note_resized(self.slot.location().db, self.key, self.counted, extent);
        true
    }

    /// The value's extent and its memory.
    #[inline(always)]
    fn measure(&self) -> (Extent, usize) {
        if let Some(len) = self.slot.packed_string_len() {
            return (Extent::new(Kind::String, len), len);
        }
        let value = self.slot.value();
        (Extent::of(self.slot.kind(), value), value.memory())
    }

    #[cold]
    #[inline(never)]
    fn sample(&mut self) {
        let at = self.slot.location();
        self.gauges.sample_write(self.slot.store(), at, self.key, self.env.now);
    }

    #[inline(never)]
    fn finish(&mut self) {
        if self.settle() && self.gauges.probe.wants(self.key.hash) {
            self.sample();
        }
    }
}

impl<T: Type> Writer<'_, T> {
    #[inline]
    pub fn view(&self) -> T::Ref<'_> {
        T::view(self.slot.value())
    }
}

impl<'k, T> Deref for Writer<'k, T> {
    type Target = Slot<'k>;

    #[inline]
    fn deref(&self) -> &Slot<'k> {
        &self.slot
    }
}

impl<T> DerefMut for Writer<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.slot
    }
}

impl<T> Drop for Writer<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_deleted {
            return;
        }
        // Most writes replace a string with one of the same length, which changes no account.
        if self.slot.packed_string_len().is_none_or(|len| Extent::new(Kind::String, len) != self.counted) {
            self.finish();
        } else if self.gauges.probe.wants(self.key.hash) {
            self.sample();
        }
    }
}

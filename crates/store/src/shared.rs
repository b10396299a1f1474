//! Bytes that a value shares with its frozen version, and the tally of what a change leaves to that version alone.
//!
//! A count in front of every allocation would cost 8 bytes each, and a whole size class for any power of two. So bytes
//! start as a plain `Box<[u8]>`, and get a count, in an allocation of its own, only when they are first cloned.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Deref;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::allocation_size;

thread_local!(static LEFT_BEHIND: Cell<usize> = const { Cell::new(0) });

/// Notes that `bytes` have left a value's own count, but live on in its frozen version.
pub(crate) fn leave_behind(bytes: usize) {
    LEFT_BEHIND.set(LEFT_BEHIND.get().wrapping_add(bytes));
}

/// What this thread has left behind since it last asked.
pub(crate) fn take_left_behind() -> usize {
    LEFT_BEHIND.take()
}

/// Marks the address of a [`Count`]. On 64-bit Linux, only the kernel's addresses have this bit.
const COUNTED: usize = 1 << 63;

struct Count {
    owners: AtomicUsize,
    start: *mut u8,
}

/// Like a `Box<[u8]>` whose clones are copied only when they are written to.
pub(crate) struct SharedBytes {
    /// The start of the bytes, or their count. Through `&self` it only ever goes from the first to the second.
    place: AtomicPtr<u8>,
    len: usize,
}

#[inline(always)]
fn as_count(place: *mut u8) -> Option<*mut Count> {
    (place.addr() & COUNTED != 0).then(|| place.map_addr(|address| address ^ COUNTED).cast())
}

impl SharedBytes {
    #[inline(always)]
    fn count_at(&self, place: *mut u8) -> Option<&Count> {
        // SAFETY: `place` was read from `self`, and a count lives until its last owner lets go, which takes `&mut self`.
        as_count(place).map(|count| unsafe { &*count })
    }

    /// Whether writing to it would copy it.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.count_at(self.place.load(Acquire)).is_some_and(|count| count.owners.load(Acquire) > 1)
    }

    #[inline(always)]
    pub fn make_mut(&mut self) -> &mut [u8] {
        if let Some(count) = as_count(*self.place.get_mut()) {
            self.stop_sharing(count);
        }
        // SAFETY: without a count, `place` and `len` are those of a box that only `self` owns.
        unsafe { std::slice::from_raw_parts_mut(*self.place.get_mut(), self.len) }
    }

    #[cold]
    fn stop_sharing(&mut self, count: *mut Count) {
        if self.is_shared() {
            *self = Self::from(Box::from(&**self));
        } else {
            // SAFETY: the count was boxed by `clone`. `self` is its last owner, and names it no more.
            *self.place.get_mut() = unsafe { Box::from_raw(count) }.start;
        }
    }
}

impl From<Box<[u8]>> for SharedBytes {
    #[inline]
    fn from(bytes: Box<[u8]>) -> Self {
        Self { len: bytes.len(), place: AtomicPtr::new(Box::into_raw(bytes).cast()) }
    }
}

impl Default for SharedBytes {
    fn default() -> Self {
        Self::from(Box::default())
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        let place = self.place.load(Acquire);
        let start = self.count_at(place).map_or(place, |count| {
            mark_cold();
            count.start
        });
        // SAFETY: these are the bytes of a box. They are written or freed only by their sole owner, through `&mut`.
        unsafe { std::slice::from_raw_parts(start, self.len) }
    }
}

#[cold]
#[inline(always)]
fn mark_cold() {}

impl Clone for SharedBytes {
    fn clone(&self) -> Self {
        let mut place = self.place.load(Acquire);
        if as_count(place).is_none() {
            let count = Box::into_raw(Box::new(Count { owners: AtomicUsize::new(1), start: place }));
            let counted = count.cast::<u8>().map_addr(|address| address | COUNTED);
            match self.place.compare_exchange(place, counted, AcqRel, Acquire) {
                Ok(_) => leave_behind(size_of::<Count>()),
                // SAFETY: another thread's count won, so this one was never shown to anyone.
                Err(_) => drop(unsafe { Box::from_raw(count) }),
            }
            place = self.place.load(Acquire);
        }
        self.count_at(place).expect("it has a count by now").owners.fetch_add(1, Relaxed);
        Self { place: AtomicPtr::new(place), len: self.len }
    }
}

impl Drop for SharedBytes {
    #[inline]
    fn drop(&mut self) {
        let mut start = *self.place.get_mut();
        if self.count_at(start).is_some_and(|count| count.owners.fetch_sub(1, AcqRel) > 1) {
            return leave_behind(allocation_size(self.len));
        }
        if let Some(count) = as_count(start) {
            // SAFETY: the count was boxed by `clone`, and this was its last owner.
            start = unsafe { Box::from_raw(count) }.start;
        }
        // SAFETY: this is the box that `from` took apart, and it has no other owner.
        drop(unsafe { Box::from_raw(slice_from_raw_parts_mut(start, self.len)) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_copies_only_while_a_clone_lives() {
        let mut bytes = SharedBytes::from(Box::from([1; 100]));
        let clone = bytes.clone();
        bytes.make_mut()[0] = 2;
        assert_eq!((bytes[0], clone[0], take_left_behind()), (2, 1, size_of::<Count>() + 112));

        let start = bytes.as_ptr();
        drop(bytes.clone());
        assert_eq!(bytes.make_mut().as_ptr(), start);
    }

    #[test]
    fn threads_that_clone_at_once_share_one_count() {
        for _ in 0..200 {
            let bytes = SharedBytes::from(Box::from([7; 10]));
            let clones =
                std::thread::scope(|scope| [(); 2].map(|()| scope.spawn(|| bytes.clone())).map(|it| it.join()));
            drop(bytes);
            let [first, last] = clones.map(Result::unwrap);
            assert!(last.is_shared() && *first == [7; 10]);
            drop(first);
            assert!(!last.is_shared());
        }
    }
}

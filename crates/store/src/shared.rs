//! Bytes that a value shares with its frozen version, and the tally of what a change leaves to that version alone.
//!
//! A count in front of every allocation would cost 8 bytes each, and a whole size class for any power of two. So bytes
//! start as a plain `Box<[u8]>`, and get a count, in an allocation of its own, only when they are first cloned.
//!
//! The handle is one word, since there is one for every block and long element. A short length fits above the address.
//! A longer one is kept with the count, which such bytes therefore always have.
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

const ADDRESS_BITS: u32 = 48;
const LONGEST_UNCOUNTED: usize = (COUNTED >> ADDRESS_BITS) - 1;

struct Count {
    owners: AtomicUsize,
    bytes: *mut [u8],
}

const COUNT_BYTES: usize = size_of::<Count>().next_multiple_of(16);

/// Like a `Box<[u8]>` whose clones are copied only when they are written to.
pub(crate) struct SharedBytes {
    /// The start and length of the bytes, or their count. Through `&self` it only ever goes from the first to the second.
    place: AtomicPtr<u8>,
}

#[inline(always)]
fn as_count(place: *mut u8) -> Option<*mut Count> {
    (place.addr() & COUNTED != 0).then(|| place.map_addr(|address| address ^ COUNTED).cast())
}

/// The place of bytes that have one owner, if they can do without a count.
#[inline(always)]
fn uncounted(bytes: *mut [u8]) -> Option<*mut u8> {
    let fits = bytes.len() <= LONGEST_UNCOUNTED && bytes.addr() >> ADDRESS_BITS == 0;
    fits.then(|| bytes.cast::<u8>().map_addr(|address| address | bytes.len() << ADDRESS_BITS))
}

fn counted(bytes: *mut [u8]) -> *mut u8 {
    let count = Box::into_raw(Box::new(Count { owners: AtomicUsize::new(1), bytes }));
    count.cast::<u8>().map_addr(|address| address | COUNTED)
}

/// # Safety
/// If `place` names a count, nothing may use that count afterwards.
#[inline(always)]
unsafe fn free_count(place: *mut u8) {
    if let Some(count) = as_count(place) {
        // SAFETY: it was boxed by `counted`.
        drop(unsafe { Box::from_raw(count) });
    }
}

impl SharedBytes {
    #[inline(always)]
    fn count_at(&self, place: *mut u8) -> Option<&Count> {
        // SAFETY: `place` was read from `self`, and a count lives until its last owner lets go, which takes `&mut self`.
        as_count(place).map(|count| unsafe { &*count })
    }

    #[inline(always)]
    fn bytes_at(&self, place: *mut u8) -> *mut [u8] {
        if let Some(count) = self.count_at(place) {
            mark_cold();
            return count.bytes;
        }
        slice_from_raw_parts_mut(place.map_addr(|address| address % (1 << ADDRESS_BITS)), place.addr() >> ADDRESS_BITS)
    }

    /// Whether writing to it would copy it.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.count_at(self.place.load(Acquire)).is_some_and(|count| count.owners.load(Acquire) > 1)
    }

    /// The memory that it takes beyond the allocation of its bytes, while it is not shared.
    #[inline(always)]
    pub fn overhead(&self) -> usize {
        if self.len() > LONGEST_UNCOUNTED { COUNT_BYTES } else { 0 }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        allocation_size(self.len()) + self.overhead()
    }

    /// A copy that shares nothing.
    pub fn duplicate(&self) -> Self {
        Self::from(Box::from(&**self))
    }

    #[inline(always)]
    pub fn make_mut(&mut self) -> &mut [u8] {
        if as_count(*self.place.get_mut()).is_some() {
            self.stop_sharing();
        }
        let place = *self.place.get_mut();
        // SAFETY: these are the bytes of a box, which only `self` owns by now.
        unsafe { &mut *self.bytes_at(place) }
    }

    #[cold]
    fn stop_sharing(&mut self) {
        let place = *self.place.get_mut();
        if self.is_shared() {
            *self = self.duplicate();
        } else if let Some(plain) = uncounted(self.bytes_at(place)) {
            *self.place.get_mut() = plain;
            // SAFETY: `self` was its last owner, and names it no more.
            unsafe { free_count(place) };
        }
    }
}

impl From<Box<[u8]>> for SharedBytes {
    #[inline]
    fn from(bytes: Box<[u8]>) -> Self {
        let bytes = Box::into_raw(bytes);
        Self { place: AtomicPtr::new(uncounted(bytes).unwrap_or_else(|| counted(bytes))) }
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
        // SAFETY: these are the bytes of a box. They are written or freed only by their sole owner, through `&mut`.
        unsafe { &*self.bytes_at(self.place.load(Acquire)) }
    }
}

#[cold]
#[inline(always)]
fn mark_cold() {}

impl Clone for SharedBytes {
    fn clone(&self) -> Self {
        let mut place = self.place.load(Acquire);
        if as_count(place).is_none() {
            let counted = counted(self.bytes_at(place));
            match self.place.compare_exchange(place, counted, AcqRel, Acquire) {
                Ok(_) => leave_behind(COUNT_BYTES),
                // SAFETY: another thread's count won, so this one was never shown to anyone.
                Err(_) => unsafe { free_count(counted) },
            }
            place = self.place.load(Acquire);
        }
        self.count_at(place).expect("it has a count by now").owners.fetch_add(1, Relaxed);
        Self { place: AtomicPtr::new(place) }
    }
}

impl Drop for SharedBytes {
    #[inline]
    fn drop(&mut self) {
        let place = *self.place.get_mut();
        let bytes = self.bytes_at(place);
        if let Some(count) = self.count_at(place) {
            // Once this owner has let go, another may free the count at any moment.
            let size = self.heap_bytes();
            if count.owners.fetch_sub(1, AcqRel) > 1 {
                return leave_behind(size);
            }
        }
        // SAFETY: this was the last owner of the count, if any, and of the box that `from` took apart.
        unsafe {
            free_count(place);
            drop(Box::from_raw(bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_copies_only_while_a_clone_lives() {
        for (len, allocated) in [(100, 112), (LONGEST_UNCOUNTED, 32 << 10), (LONGEST_UNCOUNTED + 1, 32 << 10)] {
            let mut bytes = SharedBytes::from(vec![1; len].into_boxed_slice());
            take_left_behind();
            let clone = bytes.clone();
            bytes.make_mut()[0] = 2;
            assert_eq!((bytes[0], clone[0], take_left_behind()), (2, 1, COUNT_BYTES + allocated));

            let start = bytes.as_ptr();
            drop(bytes.clone());
            assert_eq!((bytes.make_mut().as_ptr(), bytes.len()), (start, len));
        }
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

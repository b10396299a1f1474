//! One run's dealings with its host about memory and time.

use std::cell::{Cell, RefCell, RefMut};
use std::io::Write;

use crate::Host;

/// A run may take this much without asking.
pub const FREE_BYTES: usize = 512 << 10;
/// The part of each grant that is held back for small allocations between a refusal and the collection that follows.
pub const OVERDRAFT: usize = 128 << 10;
const LEAST_STEP: usize = 256 << 10;
/// A chunk of `loadstring` is named by its whole text.
const LONGEST_SOURCE_NAME: usize = 1024;

pub struct Limits<'a> {
    host: RefCell<&'a mut dyn Host>,
    cap: usize,
    /// The heap as the run found it, which does not count.
    base: Cell<usize>,
    granted: Cell<usize>,
    /// The least that the host has refused since the last poll.
    refused: Cell<usize>,
    has_stopped: Cell<bool>,
    /// "source:line" of the last error that was not caught.
    position: RefCell<Vec<u8>>,
}

impl<'a> Limits<'a> {
    #[inline]
    pub fn new(host: &'a mut dyn Host, cap: usize) -> Self {
        Self {
            host: RefCell::new(host),
            cap: cap.saturating_add(OVERDRAFT),
            base: Cell::new(0),
            granted: Cell::new(0),
            refused: Cell::new(usize::MAX),
            has_stopped: Cell::new(false),
            position: RefCell::default(),
        }
    }

    /// The borrow must end before the stack is used again.
    #[inline]
    pub fn host(&self) -> RefMut<'_, &'a mut dyn Host> {
        self.host.borrow_mut()
    }

    /// Returns what the heap and the buffers may come to for a start.
    #[inline]
    pub fn begin(&self, heap_bytes: usize) -> usize {
        self.base.set(heap_bytes);
        self.ceiling()
    }

    fn ceiling(&self) -> usize {
        self.base.get() + self.granted.get().max(FREE_BYTES).min(self.cap) - OVERDRAFT
    }

    /// Asks for an eighth more than is wanted, and then for no more than that. Returns the ceiling in any case.
    pub fn raise_ceiling(&self, wanted: usize) -> usize {
        let needed = wanted.saturating_sub(self.base.get()).saturating_add(OVERDRAFT);
        for bytes in [needed.saturating_add(needed / 8), needed] {
            let bytes = bytes.checked_next_multiple_of(LEAST_STEP).unwrap_or(bytes).min(self.cap);
            if wanted <= self.ceiling() || bytes < needed || bytes >= self.refused.get() {
                continue;
            }
            if self.host().reserve(bytes) { &self.granted } else { &self.refused }.set(bytes);
        }
        self.ceiling()
    }

    pub fn has_grown(&self) -> bool {
        self.granted.get() > 0
    }

    pub fn must_stop(&self) -> bool {
        self.refused.set(usize::MAX);
        self.has_stopped.set(self.has_stopped.get() || self.host().must_stop());
        self.has_stopped.get()
    }

    #[inline]
    pub fn has_stopped(&self) -> bool {
        self.has_stopped.get()
    }

    pub fn note_position(&self, place: Option<(&[u8], i32)>) {
        let mut position = self.position.borrow_mut();
        position.clear();
        if let Some((source, line)) = place {
            position.extend(source.iter().take(LONGEST_SOURCE_NAME));
            write!(position, ":{line}").expect("a Vec takes any write");
        }
    }

    pub fn take_position(&self) -> Option<Vec<u8>> {
        Some(self.position.take()).filter(|position| !position.is_empty())
    }
}

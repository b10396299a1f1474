//! A snapshot of some slots.

use cluster::{HashSlot, Slots};
use store::{Frozen, Recorder, Saved};

/// Passes on only their keys.
pub struct Sieve {
    pub slots: Slots,
    pub recorder: Box<dyn Recorder>,
}

impl Recorder for Sieve {
    fn record(&mut self, saved: &Saved) -> usize {
        if self.slots.contains(HashSlot::of(saved.entry.key)) { self.recorder.record(saved) } else { 0 }
    }

    fn record_frozen(&mut self, frozen: Frozen) {
        if self.slots.contains(HashSlot::of(frozen.saved().entry.key)) {
            self.recorder.record_frozen(frozen);
        }
    }

    fn flush(&mut self) {
        self.recorder.flush();
    }

    fn finish(self: Box<Self>) {
        self.recorder.finish();
    }
}

//! What the kernel says of the process. Asking takes longer than all the rest of a report, so an answer is kept briefly.

use std::time::Duration;

use parking_lot::Mutex;
use services::{Host, ProcessMemory, ProcessUsage};

const KEPT_FOR: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct ProcessFigures {
    memory: Kept<ProcessMemory>,
    usage: Kept<ProcessUsage>,
}

/// An answer, and the uptime at which it was given.
type Kept<T> = Mutex<Option<(T, Duration)>>;

fn fresh<T: Copy>(kept: &Kept<T>, host: &dyn Host, ask: impl FnOnce() -> T) -> T {
    let (now, mut kept) = (host.uptime(), kept.lock());
    kept.take_if(|(_, given_at)| now >= *given_at + KEPT_FOR);
    kept.get_or_insert_with(|| (ask(), now)).0
}

impl ProcessFigures {
    pub fn memory(&self, host: &dyn Host) -> ProcessMemory {
        fresh(&self.memory, host, || host.memory())
    }

    pub fn usage(&self, host: &dyn Host) -> ProcessUsage {
        fresh(&self.usage, host, || host.usage())
    }

    pub fn forget_memory(&self) {
        *self.memory.lock() = None;
    }
}

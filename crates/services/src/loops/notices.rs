//! What other threads leave for a loop to do.

use super::Doorbell;
use crate::sync::Mutex;
use crate::{Peer, Stream, Token};

/// A connection that has been accepted.
pub struct Arrival {
    pub id: u64,
    pub stream: Box<dyn Stream>,
    pub peer: Peer,
}

#[derive(Default)]
pub struct Notices {
    pub arrivals: Vec<Arrival>,
    /// Connections that need a turn.
    pub due: Vec<Token>,
}

#[derive(Default)]
pub struct NoticeQueue {
    pub doorbell: Doorbell,
    notices: Mutex<Notices>,
}

impl NoticeQueue {
    /// Returns true if the loop must be woken.
    pub fn post(&self, add: impl FnOnce(&mut Notices)) -> bool {
        add(&mut self.notices.lock());
        self.doorbell.ring()
    }

    pub fn take(&self) -> Option<Notices> {
        self.doorbell.answer().then(|| std::mem::take(&mut *self.notices.lock()))
    }
}

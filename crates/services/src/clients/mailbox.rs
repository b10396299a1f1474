//! Where other threads leave things for one connection, whose loop can tell without a lock that there are none.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicBool, Mutex};

pub struct Mailbox<M> {
    has_mail: AtomicBool,
    mail: Mutex<M>,
}

impl<M> Mailbox<M> {
    pub fn new(mail: M) -> Self {
        Self { has_mail: AtomicBool::new(false), mail: Mutex::new(mail) }
    }

    /// Calls `notify` afterwards, unless someone has since the last [collection](Self::collect).
    pub fn deliver<T>(&self, fill: impl FnOnce(&mut M) -> T, notify: impl FnOnce()) -> T {
        let mut mail = self.mail.lock();
        let (result, had_mail) = (fill(&mut mail), self.has_mail.load(Relaxed));
        self.has_mail.store(true, Release);
        drop(mail);
        if !had_mail {
            notify();
        }
        result
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Acquire)
    }

    /// `take` must leave nothing that needs the loop's attention.
    pub fn collect<T>(&self, take: impl FnOnce(&mut M) -> T) -> T {
        let mut mail = self.mail.lock();
        self.has_mail.store(false, Relaxed);
        take(&mut mail)
    }

    /// Neither a delivery nor a collection.
    pub fn rearrange(&self, change: impl FnOnce(&mut M)) {
        change(&mut self.mail.lock());
    }
}

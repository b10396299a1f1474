//! Where the effects of commands are written down for replicas.

use std::cell::RefMut;

use replication::{Command, Effects};
use services::{Env, Local};
use store::{Db, UnixMillis};

/// The running loop's effects in one database. No event may be published while one of its commands is open.
#[derive(Clone, Copy)]
pub struct EffectLog<'a> {
    local: &'a Local,
    db: Db,
}

impl<'a> EffectLog<'a> {
    /// `None` while no replica needs one.
    #[inline(always)]
    pub fn open(env: &Env<'a>, db: Db) -> Option<Self> {
        env.services.replicas.is_logging().then_some(Self { local: env.local, db })
    }

    /// Begins an effect, to be given its words.
    #[inline(always)]
    pub fn begin(self) -> Command<RefMut<'a, Effects>> {
        let outbox = self.local.outbox.borrow_mut();
        let rank = outbox.rank;
        Command::new(RefMut::map(outbox, |outbox| &mut outbox.effects), rank, self.db.0)
    }

    #[inline(always)]
    pub fn command(self, name: &str, key: &[u8]) -> Command<RefMut<'a, Effects>> {
        let mut command = self.begin();
        command.word(name).word(key);
        command
    }

    pub fn delete(self, key: &[u8]) {
        self.command("DEL", key);
    }

    pub fn expire_at(self, key: &[u8], time: UnixMillis) {
        self.command("PEXPIREAT", key).integer(time.0);
    }
}

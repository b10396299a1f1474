//! Replies about a command that never change, and are made only once.

use std::sync::{LazyLock, OnceLock};

use resp::{Protocol, Reply};

use super::{Command, commands};

/// In RESP2 and in RESP3.
type Encoded = [OnceLock<Box<[u8]>>; 2];

pub struct Descriptions {
    describe: fn(&mut Reply, &Command),
    by_command: LazyLock<Box<[Encoded]>>,
}

impl Descriptions {
    pub const fn new(describe: fn(&mut Reply, &Command)) -> Self {
        Self { describe, by_command: LazyLock::new(|| commands().iter().map(|_| Encoded::default()).collect()) }
    }

    pub fn write(&self, reply: &mut Reply, command: &Command) {
        let encoded = self.by_command[command.index][usize::from(reply.is_resp3())].get_or_init(|| {
            let mut own = Reply::new(if reply.is_resp3() { Protocol::Resp3 } else { Protocol::Resp2 });
            (self.describe)(&mut own, command);
            own.make_contiguous().into()
        });
        reply.raw(encoded);
    }
}

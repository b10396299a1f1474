//! The target's end of a move: a replica's link, but into a server that goes on serving its own slots.
//!
//! It loads and applies on one thread, so that the loops keep their cores. What arrives is logged for the target's own
//! standbys, and is acknowledged only once they have it.

use std::io::{self, Read};
use std::time::Duration;

use cluster::Move;
use commands::replication::{Follower, Halt};
use services::error::Error;
use services::{Env, Peer};
use settings::Settings;
use store::{Db, Policy};

use super::{Membership, NAP, await_standbys};
use crate::link::{follower_for, runner_for};
use crate::reclaim;
use crate::runner::Runner;

const BETWEEN_ACKS: Duration = Duration::from_secs(1);
/// About the most that one part of a snapshot, or one step of the stream, adds.
const ROOM_AHEAD: usize = 1 << 20;
/// Where nothing can be evicted, one part in this many of `maxmemory` is left to the clients.
const SPARED_SHARE: usize = 32;

pub struct Import<'e> {
    membership: Membership<'e>,
    offer: Move,
    runner: Runner<'e>,
    follower: Follower,
    /// The source has announced the events of its commands.
    muted: Settings,
    acked_at: Option<Duration>,
}

fn lack_of_memory() -> Halt {
    Halt::new("the keys do not fit in maxmemory, and maxmemory-policy lets too few be evicted".into())
}

impl<'e> Membership<'e> {
    /// There must be no keys in the move's slots.
    pub fn import(self, offer: Move) -> Result<Import<'e>, Halt> {
        let runner = runner_for(self.engine);
        let mut follower = follower_for(&runner, Peer::default(), Db(0));
        let mut muted = runner.settings().clone();
        muted.notify_keyspace_events = Default::default();
        follower.keep_to(offer.slots.clone(), self.shared.view().slots().is_empty());
        self.shared.set_arriving(&offer.slots);
        let import = Import { membership: self, offer, runner, follower, muted, acked_at: None };
        if import.could_take(import.offer.bytes as usize) { Ok(import) } else { Err(lack_of_memory()) }
    }

    /// False once the move is over either way, or the keys that have arrived are no longer whole.
    pub fn wants(self, offer: &Move) -> bool {
        self.shared.is_importing()
            && self.shared.view().import().is_some_and(|it| it.id == offer.id)
            && !self.engine.services().replicas.is_replica()
            && !self.engine.replication().is_stopping()
    }
}

impl Import<'_> {
    pub fn is_wanted(&self) -> bool {
        self.membership.wants(&self.offer)
    }

    fn could_take(&self, bytes: usize) -> bool {
        let budget = &self.runner.services().budget;
        budget.limit() == 0
            || self.runner.settings().maxmemory_policy != Policy::NoEviction
            || budget.room() >= (bytes + budget.limit() / SPARED_SHARE) as isize
    }

    /// Waits for the standbys, and evicts the target's own keys as its policy allows.
    pub fn make_way(&mut self) -> Result<(), Halt> {
        await_standbys(self.membership.engine, || self.is_wanted());
        self.runner.tick();
        let mut ahead = ROOM_AHEAD.min(self.runner.services().budget.limit() / 16);
        while self.could_take(0) {
            let outcome = reclaim::make_room(&mut self.runner, ahead, &[]);
            self.runner.release();
            match outcome {
                Err(Error::Deferred(_)) if self.is_wanted() => self.runner.services().host.sleep(NAP),
                Err(Error::OutOfMemory) if ahead > 0 => ahead = 0,
                Err(Error::OutOfMemory) => break,
                _ => return Ok(()),
            }
        }
        Err(lack_of_memory())
    }

    /// Applies a part of the stream that has come inside the snapshot.
    pub fn weave(&mut self, mut stream: &[u8]) -> Result<(), Halt> {
        while !stream.is_empty() && self.is_wanted() {
            self.receive(&mut stream).expect("a slice can be read");
            self.apply()?;
        }
        Ok(())
    }

    /// Reads the stream once.
    pub fn receive(&mut self, source: &mut impl Read) -> io::Result<usize> {
        self.follower.read_from(source)
    }

    /// Applies all that is whole of what has been read, for as long as the import is wanted.
    pub fn apply(&mut self) -> Result<(), Halt> {
        let server = &self.membership.engine.server;
        while self.follower.parse(&server.services.hasher)?.is_some() {
            self.make_way()?;
            while !self.runner.insist_on_everything() && self.is_wanted() {}
            // Under the leases, so that nothing of the source's comes after a command of the new owner's.
            let outcome = (self.is_wanted() && self.runner.holds_everything()).then(|| {
                let (shards, env) = self.runner.leased();
                self.follower.apply(server, shards, Env { settings: &self.muted, ..env })
            });
            self.runner.finish_step();
            self.runner.release();
            let Some(outcome) = outcome else { return Ok(()) };
            outcome?;
        }
        if self.follower.buffered() > server.services.budget.ceiling() { Err(lack_of_memory()) } else { Ok(()) }
    }

    /// Call it after each read, and several times a second. Returns an ACK to send, if one is due. `start` is the offset
    /// at which the snapshot was taken.
    pub fn attend(&mut self, start: u64) -> Option<Vec<u8>> {
        self.runner.tick();
        let is_time = self.acked_at.is_none_or(|at| self.runner.uptime() >= at + BETWEEN_ACKS);
        if !(std::mem::take(&mut self.follower.session.wants_ack) || is_time) {
            return None;
        }
        let (server, services) = (&self.membership.engine.server, self.runner.services());
        let wait_for = |is_done: &dyn Fn() -> bool| {
            while !is_done() && self.is_wanted() {
                services.host.sleep(NAP);
            }
        };
        let ticket = self.runner.env().local.ticket.get();
        wait_for(&|| server.journal.is_out_up_to(ticket) && !services.is_paused());
        let offset = services.replicas.look(|feed| feed.offset_to_await());
        server.replication().request_acks();
        wait_for(&|| services.replicas.have_all(offset));
        self.acked_at = Some(self.runner.uptime());
        let ack = ["REPLCONF", "ACK", &(start + self.follower.applied).to_string()];
        self.is_wanted().then(|| replication::encode(&ack))
    }
}

impl Drop for Import<'_> {
    fn drop(&mut self) {
        self.membership.shared.set_arriving(&Default::default());
        self.runner.services().request_purge();
    }
}

//! A replica's link to its primary, once that has accepted PSYNC. The host reads and writes the socket, on a thread that
//! is no loop.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use commands::replication::{Assignment, Follower, Halt, LinkState};
use keyspace::{Caller, Victims};
use replication::{Introduction, Position, ReplicationId};
use services::clients::Client;
use services::spec::Flags;
use services::stats::Stat;
use services::{Conditions, Peer, ShardId, Token};
use store::Db;

use crate::engine::Engine;
use crate::loader::{announce_load, margin};
use crate::runner::Runner;

const BETWEEN_ACKS: Duration = Duration::from_secs(1);

pub struct Link<'e> {
    engine: &'e Engine,
    assignment: Assignment,
    runner: Runner<'e>,
    follower: Follower,
    /// The data is a part of a snapshot.
    is_loading: bool,
    acked_at: Option<Duration>,
    purge_epoch: u64,
}

impl Engine {
    /// What to tell the primary. `password` is from `masterauth` or its file.
    pub fn introduction(&self, assignment: &Assignment, password: Option<Vec<u8>>) -> Introduction {
        let settings = self.settings();
        let ports = [
            settings.replica_announce_port,
            if settings.tls_replication { settings.tls_port } else { 0 },
            settings.port,
        ];
        Introduction {
            user: settings.masteruser.clone(),
            password,
            host: settings.replica_announce_ip.clone(),
            port: ports.into_iter().find(|&port| port != 0).unwrap_or(settings.tls_port),
            held: self.services().replicas.look(|feed| feed.position()).map(|position| (position.id, position.offset)),
            is_failover: assignment.is_failover,
            slot_move: None,
        }
    }

    /// Drops what a replica has loaded of its file, because the rest cannot be. Its primary has the data.
    pub fn give_up_load(&self) {
        clear(&mut runner_for(self), None);
        end_loading(self);
    }
}

/// Its home is no shard, so it rings every loop whose work it has touched.
pub(crate) fn runner_for(engine: &Engine) -> Runner<'_> {
    Runner::new(engine, no_home(engine))
}

pub(crate) fn no_home(engine: &Engine) -> ShardId {
    ShardId(engine.services().shard_count() as u16)
}

pub(crate) fn follower_for(runner: &Runner, peer: Peer, db: Db) -> Follower {
    let services = runner.services();
    // No loop has a connection under this token, so being woken does nothing.
    let (home, token, local) = (services.loops[0].clone(), Token(usize::MAX - 1), runner.env().local);
    let (id, user) = (services.clients.next_id(), services.access.default_user());
    let client = Arc::new(Client::new(id, home, token, peer, user, runner.uptime(), local.reservation()));
    Follower::new(client, db, local.reservation())
}

fn clear(runner: &mut Runner, assignment: Option<&Assignment>) -> bool {
    let replication = runner.engine.replication();
    while !runner.insist_on_everything() {}
    let is_cleared = replication.clear(assignment, &mut runner.keyspace(Caller::default()));
    runner.release();
    is_cleared
}

fn end_loading(engine: &Engine) {
    engine.services().set_condition(Conditions::LOADING, false);
    engine.services().request_purge();
    engine.replication().wake_link();
}

impl<'e> Link<'e> {
    pub fn new(engine: &'e Engine, assignment: Assignment, peer: Peer) -> Self {
        let (services, runner) = (engine.services(), runner_for(engine));
        engine.replication().note_accepted(&assignment);
        let db = services.replicas.look(|feed| feed.position()).map_or(0, |position| position.db);
        let follower = follower_for(&runner, peer, Db(db));
        Self { engine, assignment, runner, follower, is_loading: false, acked_at: None, purge_epoch: 0 }
    }

    /// False once the server has another primary or none, or is stopping, or CLIENT KILL has named the link.
    pub fn is_wanted(&self) -> bool {
        self.engine.replication().is_current(&self.assignment) && !self.follower.session.client.is_doomed()
    }

    /// The stream goes on where it broke off. Returns whether the link is still wanted.
    pub fn resume(&mut self, id: Option<ReplicationId>) -> bool {
        self.connect(None, id)
    }

    fn connect(&mut self, loaded: Option<Position>, id: Option<ReplicationId>) -> bool {
        drop(self.follower.session.publish_activity());
        self.engine.services().clients.register(&self.follower.session.client, usize::MAX);
        self.engine.replication().note_connected(&self.assignment, loaded, id)
    }

    /// Drops the data, to make way for a snapshot. Returns whether the link is still wanted.
    pub fn begin_load(&mut self, total_bytes: u64) -> bool {
        self.engine.replication().note_link(&self.assignment, |link| link.state = LinkState::Sync);
        self.is_loading = clear(&mut self.runner, Some(&self.assignment));
        if self.is_loading {
            announce_load(self.engine, total_bytes);
        }
        self.is_loading
    }

    /// Whether the old data has gone, or else a limit will see to it that it goes before the new needs its memory.
    pub fn has_made_way(&self) -> bool {
        self.engine.services().budget.limit() > 0
            || !self.engine.server.shards.iter().any(|cell| cell.summary.has_garbage())
    }

    /// Applies a part of the stream that has come inside the snapshot.
    pub fn weave(&mut self, mut stream: &[u8]) -> Result<(), Halt> {
        while !stream.is_empty() && self.is_wanted() {
            self.follower.read_from(&mut stream).expect("a slice can be read");
            self.apply()?;
        }
        Ok(())
    }

    /// The snapshot, which was taken at `offset` with the database `db` selected, is all there. Returns whether the link
    /// is still wanted.
    pub fn end_load(&mut self, id: ReplicationId, offset: u64, db: u16) -> bool {
        let Follower { session, applied, .. } = &mut self.follower;
        if *applied == 0 && usize::from(db) < self.runner.settings().databases {
            session.db = Db(db);
        }
        let position = Position { id, offset: offset + *applied, db: session.db.0 };
        self.runner
            .env()
            .counters
            .add(Stat::ReplicationInputBytes, self.engine.persistence().load.loaded_bytes as usize);
        self.is_loading = !self.connect(Some(position), None);
        self.acked_at = None;
        if !self.is_loading {
            end_loading(self.engine);
        }
        !self.is_loading
    }

    /// Reads the stream once.
    pub fn receive(&mut self, source: &mut impl Read) -> io::Result<usize> {
        let (len, uptime) = (self.follower.read_from(source)?, self.runner.uptime());
        self.runner.env().counters.add(Stat::ReplicationInputBytes, len);
        self.engine.replication().note_link(&self.assignment, |link| link.heard_at = uptime);
        self.follower.session.publish_activity().last_active = uptime;
        Ok(len)
    }

    /// Applies all that is whole of what has been read, for as long as the link is wanted.
    pub fn apply(&mut self) -> Result<(), Halt> {
        let (server, services) = (&self.engine.server, self.engine.services());
        while let Some(flags) = self.follower.parse(&services.hasher)? {
            while !self.runner.insist_on_everything() {
                if !self.is_wanted() {
                    return Ok(());
                }
            }
            let applying = server.replication().begin_applying(&self.assignment);
            let outcome = applying.as_ref().map(|_| self.step(flags));
            drop(applying);
            self.runner.finish_step();
            self.runner.release();
            let Some(outcome) = outcome else { return Ok(()) };
            outcome?;
        }
        if self.follower.buffered() > services.budget.ceiling() { Err(Halt::lack_of_memory()) } else { Ok(()) }
    }

    fn step(&mut self, flags: Flags) -> Result<(), Halt> {
        let (budget, least_room) = (&self.engine.services().budget, -(margin(self.engine) as isize));
        let (shards, env) = self.runner.leased();
        while flags.contains(Flags::DENYOOM) && budget.room() < least_room {
            let mut has_reclaimed = false;
            for shard in shards.iter_mut() {
                has_reclaimed |= shard.reclaim(&env, 4 * budget.grain(), Victims::None);
                shard.settle(budget);
            }
            if !has_reclaimed {
                return Err(Halt::lack_of_memory());
            }
        }
        self.follower.apply(&self.engine.server, shards, env)
    }

    /// Call it after each read, and several times a second. Returns an ACK to send, if one is due.
    pub fn attend(&mut self) -> Option<Vec<u8>> {
        let (services, uptime) = (self.engine.services(), self.runner.uptime());
        // Its place in the order's log would keep all of that from being freed.
        self.runner.tick();
        if std::mem::replace(&mut self.purge_epoch, services.budget.purge_epoch()) != self.purge_epoch {
            services.host.purge();
        }
        let is_time = self.acked_at.is_none_or(|at| uptime >= at + BETWEEN_ACKS);
        if is_time {
            self.acked_at = Some(uptime);
            self.runner.env().counters.sample_rates(uptime);
        }
        let is_due = (std::mem::take(&mut self.follower.session.wants_ack) || is_time) && !self.is_loading;
        // Under another primary the offset would be of another stream.
        let _applying = is_due.then(|| self.engine.replication().begin_applying(&self.assignment))??;
        let offset = services.replicas.look(|feed| feed.offset());
        Some(replication::encode(&["REPLCONF", "ACK", &offset.to_string()]))
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.engine.services().clients.unregister(&self.follower.session.client);
        // A server that stops while it loads saves nothing, and must not take an empty cache for its data.
        if self.is_loading && !self.engine.replication().is_stopping() {
            clear(&mut self.runner, None);
            end_loading(self.engine);
        }
    }
}

//! The loops: all that the server does between a socket's bytes and a command. `docs/architecture.md` is the map.
//!
//! Nothing here opens a socket or reads a clock. A [`Host`] supplies those, so a simulator can drive the same code
//! as the real loops.

mod background;
mod barrier;
mod batch;
mod cluster;
mod connection;
mod connections;
mod direct;
mod dispatch;
mod engine;
mod exchange;
mod feeding;
mod job;
mod joint;
mod lane;
mod link;
mod loader;
mod memory;
mod outbound;
mod reclaim;
mod runner;
mod worker;

pub use cluster::{Export, Import, Membership};
pub use commands::outbound::{Dialer, ExchangeError, Target};
pub use commands::replication::{
    Assignment, Failover, FailoverState, Halt, LinkState, LinkStatus, Replication, Spool, Status, Transfer,
};
pub use commands::report::{ClusterReport, CommandReport, Report, Span};
pub use commands::{Command, commands, decoder};
pub use engine::Engine;
pub use keyspace::ShardReport;
pub use keyspace::snapshots::{LoadProgress, Persistence, Save};
pub use link::Link;
pub use loader::{BLOCKS_PER_SHARD, LoadError, Loader, Part, announce_load};
pub use replication::{ReplicaStatus, ReplicationId};
pub use services::cluster::{Progress, View, announced};
pub use services::stats::Stat;
pub use services::{
    Collation, Flow, Host, Peer, Poller, ProcessMemory, ProcessUsage, Readiness, ShardId, Stream, Token,
};
pub use services::{Moment, Position, REDIS_VERSION, VERSION};
pub use worker::Worker;

//! The handlers, a file to a family, each with its entries of the command table.

mod acl;
mod algebra;
mod bitmaps;
mod bounded_increments;
mod client;
mod cluster;
mod collection;
mod command;
mod config;
mod connection;
mod databases;
mod debug;
mod diagnostics;
mod dump;
mod expiry;
mod functions;
mod geo;
mod hashes;
mod help;
mod hot_keys;
mod hyperloglog;
mod increments;
mod info;
mod keys;
mod lcs;
mod lists;
mod long_double;
mod memory;
mod migrate;
mod pubsub;
mod replication;
mod scan;
mod scripts;
mod server;
mod sets;
mod snapshots;
mod sort;
mod sorted_sets;
mod standalone;
mod streams;
mod string_writes;
mod strings;
mod tracking;
mod transactions;
mod ttl;

pub use dump::decoder;

use crate::table::Command;

pub const FAMILIES: &[&[Command]] = &[
    acl::COMMANDS,
    bitmaps::COMMANDS,
    client::COMMANDS,
    cluster::COMMANDS,
    command::COMMANDS,
    config::COMMANDS,
    connection::COMMANDS,
    databases::COMMANDS,
    debug::COMMANDS,
    diagnostics::COMMANDS,
    dump::COMMANDS,
    expiry::COMMANDS,
    functions::COMMANDS,
    geo::COMMANDS,
    geo::search::COMMANDS,
    hashes::COMMANDS,
    hashes::ttls::COMMANDS,
    hot_keys::COMMANDS,
    hyperloglog::COMMANDS,
    increments::COMMANDS,
    bounded_increments::COMMANDS,
    info::COMMANDS,
    keys::COMMANDS,
    lcs::COMMANDS,
    lists::COMMANDS,
    lists::pop::COMMANDS,
    memory::COMMANDS,
    migrate::COMMANDS,
    pubsub::COMMANDS,
    replication::COMMANDS,
    scripts::COMMANDS,
    server::COMMANDS,
    sets::COMMANDS,
    snapshots::COMMANDS,
    sort::COMMANDS,
    sorted_sets::COMMANDS,
    sorted_sets::combine::COMMANDS,
    sorted_sets::pop::COMMANDS,
    sorted_sets::range::COMMANDS,
    standalone::COMMANDS,
    streams::COMMANDS,
    streams::deletion::COMMANDS,
    streams::groups::COMMANDS,
    streams::idempotency::COMMANDS,
    streams::info::COMMANDS,
    streams::pending::COMMANDS,
    streams::read::COMMANDS,
    streams::release::COMMANDS,
    string_writes::COMMANDS,
    strings::COMMANDS,
    tracking::COMMANDS,
    transactions::COMMANDS,
];

/// What nearly every family needs.
mod prelude {
    pub use super::help::{container, help};
    pub use crate::args::Args;
    pub use crate::context::Context;
    pub use crate::session::Session;
    pub(crate) use crate::table::declare;
    pub use keyspace::Event;
    pub use keyspace::Key;
    pub use services::error::{Error, Result};
}

//! Redis's replication protocol. Nothing here opens a socket or reads a clock, and nothing knows what a command means.
//!
//! On a primary, commands leave [`Effects`], which the [`Feed`] turns into one stream and hands to its replicas. On a
//! replica, a [`Handshake`] asks for that stream, and a [`Payload`] finds the end of the snapshot that may come first.
//!
//! An *offset* is always a count of the stream's bytes. The wire's `PSYNC` names the next byte, which is one more.

mod backlog;
mod effects;
mod feed;
mod handshake;
mod history;
mod payload;
mod replica;

pub use effects::{Command, Effects, STEP_BITS, encode};
pub use feed::{Errand, Feed, Limits, Memory, Next, Piece, Request, Syncs};
pub use handshake::{Answer, Handshake, HandshakeError, Introduction};
pub use history::{History, Position, ReplicationId};
pub use payload::{Framing, Payload};
pub use replica::{Format, ReplicaStatus, Stage, Wishes};

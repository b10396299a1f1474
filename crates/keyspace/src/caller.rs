//! Whom a command runs for.

use resp::Protocol;
use services::clients::ClientId;
use services::tracking::TrackingFlags;
use store::Db;

/// As much of a session as a data command needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    pub client: ClientId,
    pub db: Db,
    pub protocol: Protocol,
    /// Its reads leave no trace for the eviction policy.
    pub no_touch: bool,
    /// Its replies are dropped.
    pub is_muted: bool,
    /// It is this server's primary, which alone says what has expired.
    pub is_primary: bool,
    /// It is a script that has said, with `redis.set_repl`, that replicas are not to get its writes.
    pub skips_replicas: bool,
    pub tracking: TrackingFlags,
}

//! What the copies tell each other. Any message may be lost, repeated or late.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Member, Position, RunId, Stored};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub address: IpAddr,
    pub to: RunId,
    pub message: Message,
}

impl Envelope {
    pub(crate) fn new(to: &Member, message: Message) -> Self {
        Self { address: to.address, to: to.run, message }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    Beat(Beat),
    Report(Report),
    /// The sender is able to take over with the data, so the receiver must not do so without.
    Objection,
    /// The receiver's term, which had this epoch, is over. See [`Orders::dismissible`](crate::Orders::dismissible).
    Dismissal(u32),
}

/// From the primary that its record names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Beat {
    /// By the primary's clock.
    pub(crate) sent: Duration,
    pub(crate) stored: Stored,
    /// Of its data, once it can be followed.
    pub(crate) history: Option<u64>,
    pub(crate) is_serving: bool,
    /// How many standbys on record have more of the stream than the receiver.
    pub(crate) rank: u32,
    /// The receiver is freed of its promises, so that it takes over at once.
    pub(crate) resigns: bool,
}

/// The answer to a beat, or a call for one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub(crate) from: Member,
    /// When the beat was sent that this answers with a promise.
    pub(crate) promise: Option<Duration>,
    pub(crate) position: Option<Position>,
    pub(crate) capacity: Option<u64>,
    pub(crate) is_leaving: bool,
}

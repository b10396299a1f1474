//! What the store holds.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// Names one process. It is drawn at random and published only in the record, so a message that carries it comes from
/// someone who may read that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Only one process at a time has this name.
    pub pod: String,
    pub address: IpAddr,
    pub run: RunId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Counts the changes of primary.
    pub epoch: u32,
    /// Counts the writes.
    pub serial: u64,
    pub primary: Member,
    /// Each has every write that WAIT has confirmed.
    pub standbys: Vec<Member>,
    /// Those whom this write has left the primary without. Whoever does not know of the write yet still relies on their
    /// promises, so until the next one no other pod may take over.
    pub struck: Vec<Member>,
    /// The primary has stopped for good.
    pub is_released: bool,
}

impl Record {
    pub(crate) fn first(primary: &Member) -> Self {
        let primary = primary.clone();
        Self { epoch: 1, serial: 1, primary, standbys: Vec::new(), struck: Vec::new(), is_released: false }
    }

    pub(crate) fn passed_to(&self, heir: &Member) -> Self {
        let struck = vec![self.primary.clone()];
        Self { epoch: self.epoch + 1, serial: self.serial + 1, struck, ..Self::first(heir) }
    }

    pub(crate) fn with_standbys(&self, standbys: Vec<Member>) -> Self {
        let struck = if standbys.is_empty() { self.standbys.clone() } else { Vec::new() };
        Self { serial: self.serial + 1, standbys, struck, ..self.clone() }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> {
        std::iter::once(&self.primary).chain(&self.standbys)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// The store's, which a write must name. There is none while the store holds no record.
    pub version: Option<String>,
    pub record: Record,
}

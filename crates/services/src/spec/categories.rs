//! ACL categories.

use super::Group;

bitflags::bitflags! {
    /// In the order in which Redis lists them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Categories: u32 {
        const KEYSPACE = 1;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const BITMAP = 1 << 8;
        const HYPERLOGLOG = 1 << 9;
        const GEO = 1 << 10;
        const STREAM = 1 << 11;
        const PUBSUB = 1 << 12;
        const ADMIN = 1 << 13;
        const FAST = 1 << 14;
        const SLOW = 1 << 15;
        const BLOCKING = 1 << 16;
        const DANGEROUS = 1 << 17;
        const CONNECTION = 1 << 18;
        const TRANSACTION = 1 << 19;
        const SCRIPTING = 1 << 20;
    }
}

impl Categories {
    /// The category with this name, in any case and without its `@`.
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::all().iter_names().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name)).map(|(_, it)| it)
    }

    /// In lower case, without the `@`.
    pub fn names(self) -> Vec<String> {
        self.iter_names().map(|(name, _)| name.to_lowercase()).collect()
    }

    pub(super) fn of_group(group: Group) -> Self {
        match group {
            Group::Connection => Self::CONNECTION,
            Group::Generic => Self::KEYSPACE,
            Group::String => Self::STRING,
            Group::Bitmap => Self::BITMAP,
            Group::HyperLogLog => Self::HYPERLOGLOG,
            Group::Hash => Self::HASH,
            Group::List => Self::LIST,
            Group::Set => Self::SET,
            Group::SortedSet => Self::SORTEDSET,
            Group::Geo => Self::GEO,
            Group::Stream => Self::STREAM,
            Group::Transactions => Self::TRANSACTION,
            Group::Scripting => Self::SCRIPTING,
            Group::PubSub | Group::Server | Group::Cluster => Self::empty(),
        }
    }
}

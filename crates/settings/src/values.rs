//! The types of the settings that are more than a number, a switch or a text.

use store::Policy;

/// A value chosen from a list of words.
pub trait Named: Copy + PartialEq + 'static {
    /// Where several words mean the same, the first is the one shown.
    const NAMES: &[(&str, Self)];

    fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, value)| *value == self).map_or("", |(name, _)| name)
    }
}

macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $($name:literal)|+),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type { $($variant),+ }

        impl Named for $type {
            const NAMES: &[(&str, Self)] = &[$($(($name, Self::$variant)),+),+];
        }
    };
}

named!(IoBackend { Auto = "auto", Glommio = "glommio", Epoll = "epoll" });
named!(PinShards { Auto = "auto", Yes = "yes", No = "no" });
named!(TlsAuthClients { No = "no", Yes = "yes", Optional = "optional" });
named!(LogFormat { Text = "text" | "legacy" | "default", Json = "json" });
named!(LogLevel { Debug = "debug", Verbose = "verbose", Notice = "notice", Warning = "warning", Nothing = "nothing" });
named!(EndpointType { Ip = "ip", Hostname = "hostname", Unknown = "unknown-endpoint" });
named!(AclPubsubDefault { AllChannels = "allchannels", ResetChannels = "resetchannels" });
named!(
    /// Which connections may use something dangerous.
    Permit { No = "no", Yes = "yes", Local = "local" }
);

impl Permit {
    /// `local` says that the client is on loopback or the Unix socket.
    pub fn allows(self, local: bool) -> bool {
        self == Self::Yes || (self == Self::Local && local)
    }
}

impl Named for Policy {
    const NAMES: &[(&str, Self)] = &[
        ("volatile-lru", Self::VolatileLru),
        ("volatile-lfu", Self::VolatileLfu),
        ("volatile-random", Self::VolatileRandom),
        ("volatile-ttl", Self::VolatileTtl),
        ("volatile-lrm", Self::VolatileLrm),
        ("volatile-adaptive", Self::VolatileAdaptive),
        ("allkeys-lru", Self::AllKeysLru),
        ("allkeys-lfu", Self::AllKeysLfu),
        ("allkeys-random", Self::AllKeysRandom),
        ("allkeys-lrm", Self::AllKeysLrm),
        ("allkeys-adaptive", Self::AllKeysAdaptive),
        ("noeviction", Self::NoEviction),
    ];
}

/// The memory that all clients' buffers may take together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxmemoryClients {
    Off,
    Bytes(usize),
    /// A share of `maxmemory`.
    Percent(u32),
}

impl MaxmemoryClients {
    /// The limit in bytes, if there is one under this `maxmemory`.
    pub fn limit(self, maxmemory: usize) -> Option<usize> {
        match self {
            Self::Off => None,
            Self::Bytes(bytes) => Some(bytes),
            Self::Percent(percent) => (maxmemory > 0).then(|| maxmemory / 100 * percent as usize),
        }
    }
}

/// A client is closed past `hard` bytes of unsent replies, or after `seconds` past `soft`. Zero turns a limit off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub seconds: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

/// Save when `seconds` have passed since the last snapshot and at least `changes` writes were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavePoint {
    pub seconds: u64,
    pub changes: u64,
}

/// Where another server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// A name or an IP address, which is safe to show in INFO and in the log.
    pub fn parse_host(word: &[u8]) -> Option<String> {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-.:%_".contains(byte);
        ((1..256).contains(&word.len()) && word.iter().all(is_plain)).then(|| String::from_utf8_lossy(word).into())
    }

    pub fn is(&self, other: &Self) -> bool {
        self.port == other.port && self.host.eq_ignore_ascii_case(&other.host)
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

/// A `user` directive, left for the access rules to interpret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserLine {
    /// Where it was written, for messages: `redis.conf:12`.
    pub place: String,
    /// The user's name, then the rules.
    pub words: Vec<Vec<u8>>,
}

bitflags::bitflags! {
    /// The keyspace events to publish, and the two kinds of channel that carry them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EventClasses: u32 {
        const KEYSPACE = 1;
        const KEYEVENT = 1 << 1;
        const GENERIC = 1 << 2;
        const STRING = 1 << 3;
        const LIST = 1 << 4;
        const SET = 1 << 5;
        const HASH = 1 << 6;
        const ZSET = 1 << 7;
        const EXPIRED = 1 << 8;
        const EVICTED = 1 << 9;
        const STREAM = 1 << 10;
        const MODULE = 1 << 11;
        const KEY_MISS = 1 << 12;
        const NEW = 1 << 13;
        const OVERWRITTEN = 1 << 14;
        const TYPE_CHANGED = 1 << 15;
    }
}

//! Every setting that has an effect. A field's name is its directive with `_` for `-`.

use std::path::PathBuf;

use store::Policy;

use crate::kinds::*;
use crate::schema::{Setting, Traits, settings};
use crate::values::*;

fn is_address(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:*%_".contains(&byte))
}

fn is_tls_version(word: &str) -> bool {
    ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"].iter().any(|version| version.eq_ignore_ascii_case(word))
}

fn is_shutdown_option(word: &str) -> bool {
    ["default", "save", "nosave", "now", "force"].iter().any(|option| option.eq_ignore_ascii_case(word))
}

settings! {
    "Shards" {
        /// The number of shards, each a thread. 0 follows the cpuset and the CPU quota.
        shards: usize = "0", Integer(0, 1024), [START_ONLY, DERIVED];
        /// How snapshots reach the disk: `glommio` by io_uring, `epoll` without it, `auto` by it if allowed.
        io_backend: IoBackend = "auto", Choice, [START_ONLY];
        /// Pin each shard to a core. `auto` pins only where the cores are the server's alone.
        pin_shards: PinShards = "auto", Choice, [START_ONLY];
        /// The number of databases.
        databases: usize = "16", Integer(1, 1024), [START_ONLY, DERIVED];
    }
    "Network" {
        /// The TCP port. 0 turns plain TCP off.
        port: u16 = "6379", Integer(0, 65535);
        /// The addresses to listen on. `*` and `::*` mean all; one that starts with `-` is skipped if unavailable.
        bind: Vec<String> = "127.0.0.1 -::1", Words("addresses", is_address);
        /// A Unix socket to listen on.
        unixsocket: Option<PathBuf> = "", Text, [START_ONLY];
        /// The Unix socket's permissions. 0 leaves them to the umask.
        unixsocketperm: u32 = "0", Mode, [START_ONLY];
        /// The length of the queue of connections not yet accepted.
        tcp_backlog: u32 = "511", Integer(0, INT_MAX), [START_ONLY];
        /// Seconds of silence before TCP probes a client. 0 turns the probes off.
        tcp_keepalive: u64 = "300", Integer(0, INT_MAX);
    }
    "Clients" {
        /// Seconds after which an idle client is closed. 0 means never.
        timeout: u64 = "0", Integer(0, INT_MAX);
        /// The most clients that may be connected at once. Unset, it is lowered to fit a container's memory.
        maxclients: usize = "10000", Integer(1, u32::MAX as i64), [DERIVED];
        /// The longest argument of a request, and the longest string.
        proto_max_bulk_len: usize = "512mb", Size(MB, 3 * GB);
        /// A client is closed when its requests that have not run yet take more than this.
        client_query_buffer_limit: usize = "1gb", Size(MB, 3 * GB);
        /// Limits on a client's unsent replies, for the classes `normal`, `replica` and `pubsub`. 0 turns one off.
        client_output_buffer_limit: OutputLimits = "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60", BufferLimits;
        /// The largest clients are closed when all together hold more than this size or share of `maxmemory`. 0 means never.
        maxmemory_clients: MaxmemoryClients = "0", SizeOrPercent;
        /// The most keys remembered for client-side caching. 0 means no limit.
        tracking_table_max_keys: usize = "1000000", Integer(0, UNBOUNDED);
        /// Milliseconds that a script may run before other clients get BUSY. 0 means never.
        busy_reply_threshold: u64 = "5000", Integer(0, UNBOUNDED), "lua-time-limit";
        /// The most memory that one script may use. 0 means whatever is free.
        script_memory_limit: usize = "0", Size(0, GB);
    }
    "Access" {
        /// While the default user has no password, serve only loopback and the Unix socket.
        protected_mode: bool = "yes", Switch;
        /// The default user's password.
        requirepass: Option<String> = "", Text, [SECRET];
        /// A file that holds the default user's passwords, one to a line.
        requirepass_file: Option<PathBuf> = "", Text, [PROTECTED];
        /// A file of `user` lines.
        aclfile: Option<PathBuf> = "", Text, [START_ONLY];
        /// The channels that a new user may use.
        acl_pubsub_default: AclPubsubDefault = "resetchannels", Choice;
        /// The number of entries that ACL LOG keeps.
        acllog_max_len: usize = "128", Integer(0, UNBOUNDED);
        /// Who may change protected settings with CONFIG SET.
        enable_protected_configs: Permit = "no", Choice, [START_ONLY];
        /// Who may use DEBUG.
        enable_debug_command: Permit = "no", Choice, [START_ONLY];
    }
    "TLS" {
        /// The port for TLS. 0 turns it off.
        tls_port: u16 = "0", Integer(0, 65535);
        /// The server's certificate chain, in PEM.
        tls_cert_file: Option<PathBuf> = "", Text;
        /// The server's private key, in PEM.
        tls_key_file: Option<PathBuf> = "", Text;
        /// The passphrase of that key, if it is encrypted.
        tls_key_file_pass: Option<String> = "", Text, [SECRET];
        /// The authorities that sign client certificates, and any that complete the server's chain, in PEM.
        tls_ca_cert_file: Option<PathBuf> = "", Text;
        /// A directory of such authorities, under the names that `openssl rehash` gives them.
        tls_ca_cert_dir: Option<PathBuf> = "", Text;
        /// Whether a client must present a certificate.
        tls_auth_clients: TlsAuthClients = "yes", Choice;
        /// Connect to the primary with TLS.
        tls_replication: bool = "no", Switch;
        /// The certificate chain that a replica shows its primary. Empty means `tls-cert-file`.
        tls_client_cert_file: Option<PathBuf> = "", Text;
        /// Its private key.
        tls_client_key_file: Option<PathBuf> = "", Text;
        /// The passphrase of that key, if it is encrypted.
        tls_client_key_file_pass: Option<String> = "", Text, [SECRET];
        /// The TLS versions to accept. Empty means both. Older ones may be named, and are never spoken.
        tls_protocols: Vec<String> = "", Words("TLSv1.2 or TLSv1.3", is_tls_version);
        /// The TLS 1.3 cipher suites to accept, joined by `:`. Empty means all.
        tls_ciphersuites: Option<String> = "", Text;
        /// Choose the cipher by the server's order, not the client's.
        tls_prefer_server_ciphers: bool = "no", Switch;
        /// Let clients resume TLS sessions.
        tls_session_caching: bool = "yes", Switch;
        /// The number of TLS sessions kept for resumption.
        tls_session_cache_size: usize = "20480", Integer(0, INT_MAX);
    }
    "Expiry" {
        /// How often a second each shard runs its background cycle.
        hz: u32 = "10", Clamped(1, 500);
        /// How much of a busy shard's time expiry may take: 25% at 1, and 2 points more with each step.
        active_expire_effort: u32 = "1", Integer(1, 10);
        /// Shorten the TTL of each plain SET, if it is relative and a minute or more, by a random part of this share.
        ttl_jitter_percent: u32 = "0", Integer(0, 99);
        /// The keyspace events to publish.
        notify_keyspace_events: EventClasses = "", Events;
    }
    "Memory" {
        /// The memory limit. 0 means none, or one derived from the container's limit.
        maxmemory: usize = "0", Size(0, UNBOUNDED), [DERIVED];
        /// Which keys to evict at the limit.
        maxmemory_policy: Policy = "noeviction", Choice;
        /// The number of keys compared for each eviction.
        maxmemory_samples: u32 = "5", Integer(1, 64);
        /// The higher, the more accesses it takes to raise a key's LFU counter.
        lfu_log_factor: u32 = "10", Integer(0, INT_MAX);
        /// Minutes without an access that lower a key's LFU counter by one. 0 means never.
        lfu_decay_time: u32 = "1", Integer(0, INT_MAX);
        /// Shrink tables in the background.
        activerehashing: bool = "yes", Switch;
        /// Defragment memory in the background.
        activedefrag: bool = "yes", Switch;
        /// The least waste that starts defragmentation.
        active_defrag_ignore_bytes: usize = "1mb", Size(1, UNBOUNDED);
        /// The percentage of waste that starts defragmentation.
        active_defrag_threshold_lower: u32 = "10", Integer(0, 1000);
        /// The percentage of waste at which defragmentation works hardest.
        active_defrag_threshold_upper: u32 = "100", Integer(0, 1000);
        /// The percentage of a shard's time for defragmentation at the lower threshold.
        active_defrag_cycle_min: u32 = "1", Integer(1, 99);
        /// The percentage of a shard's time for defragmentation at the upper threshold.
        active_defrag_cycle_max: u32 = "25", Integer(1, 99);
    }
    "Encodings" {
        /// The most fields of a packed hash.
        hash_max_listpack_entries: usize = "512", Integer(0, UNBOUNDED), "hash-max-ziplist-entries";
        /// The longest field or value of a hash that OBJECT ENCODING calls `listpack`. It is packed either way.
        hash_max_listpack_value: usize = "64", Size(0, UNBOUNDED), "hash-max-ziplist-value";
        /// The most elements of a list's packed node, or -1 to -5 for 4, 8, 16, 32 or 64 kB.
        list_max_listpack_size: i64 = "-2", Integer(-INT_MAX - 1, INT_MAX), "list-max-ziplist-size";
        /// The most members of a packed set of integers.
        set_max_intset_entries: usize = "512", Integer(0, UNBOUNDED);
        /// The most members of any other packed set.
        set_max_listpack_entries: usize = "128", Integer(0, UNBOUNDED);
        /// The longest member of a set that OBJECT ENCODING calls `listpack`.
        set_max_listpack_value: usize = "64", Size(0, UNBOUNDED);
        /// The most members of a packed sorted set.
        zset_max_listpack_entries: usize = "128", Integer(0, UNBOUNDED), "zset-max-ziplist-entries";
        /// The longest member of a sorted set that OBJECT ENCODING calls `listpack`.
        zset_max_listpack_value: usize = "64", Size(0, UNBOUNDED), "zset-max-ziplist-value";
        /// The largest node of a stream. 0 means no limit.
        stream_node_max_bytes: usize = "4096", Size(0, UNBOUNDED);
        /// The most entries of a stream's node. 0 means no limit.
        stream_node_max_entries: usize = "100", Integer(0, UNBOUNDED);
        /// Seconds for which a stream recognises a repeated `XADD IDMP`, unless XCFGSET has said otherwise.
        stream_idmp_duration: u32 = "100", Integer(1, 86400);
        /// The most messages of each producer that a stream remembers for that.
        stream_idmp_maxsize: u32 = "100", Integer(1, 10000);
        /// The largest HyperLogLog in the sparse format.
        hll_sparse_max_bytes: usize = "3000", Size(0, UNBOUNDED);
    }
    "Snapshots" {
        /// The directory of the snapshot.
        dir: PathBuf = ".", Directory, [PROTECTED];
        /// The snapshot's file name.
        dbfilename: String = "dump.rdb", FileName, [PROTECTED];
        /// Save after so many seconds if so many writes were made, and at shutdown. Empty means never. Unset, it is `3600 1 300 100 60 10000` if a snapshot was loaded.
        save: Vec<SavePoint> = "", Schedule, [DERIVED];
    }
    "Replication" {
        /// The primary to follow. REPLICAOF changes it.
        replicaof: Option<Address> = "", HostAndPort, [START_ONLY], "slaveof";
        /// The user that a replica logs in to its primary as. Empty means the default user.
        masteruser: Option<String> = "", Text, [SECRET], "primaryuser";
        /// That user's password.
        masterauth: Option<String> = "", Text, [SECRET], "primaryauth";
        /// A file whose first line is that password. It is read at each attempt to connect.
        masterauth_file: Option<PathBuf> = "", Text, [PROTECTED];
        /// Refuse writes on a replica.
        replica_read_only: bool = "yes", Switch, "slave-read-only";
        /// Serve reads on a replica while its link is down.
        replica_serve_stale_data: bool = "yes", Switch, "slave-serve-stale-data";
        /// Sentinel promotes the replica with the lowest priority, but never one with 0.
        replica_priority: u32 = "100", Integer(0, INT_MAX), "slave-priority";
        /// Let Sentinel name this replica to clients.
        replica_announced: bool = "yes", Switch;
        /// The host that a replica gives its primary. Empty means the address that it connects from.
        replica_announce_ip: Option<String> = "", Text, "slave-announce-ip";
        /// The port that a replica gives its primary. 0 means the one that it listens on.
        replica_announce_port: u16 = "0", Integer(0, 65535), "slave-announce-port";
        /// How much of the stream is kept for replicas that come back. Unset, it is at most a sixteenth of `maxmemory`.
        repl_backlog_size: usize = "10mb", Size(1, UNBOUNDED), [DERIVED];
        /// Seconds without a replica after which a primary frees its backlog. 0 means never.
        repl_backlog_ttl: u64 = "3600", Integer(0, INT_MAX);
        /// Seconds between a primary's PINGs to its replicas.
        repl_ping_replica_period: u64 = "10", Integer(1, INT_MAX), "repl-ping-slave-period";
        /// Seconds of silence after which either end closes a link.
        repl_timeout: u64 = "60", Integer(1, INT_MAX);
        /// Refuse writes while fewer replicas than this are in touch.
        min_replicas_to_write: usize = "0", Integer(0, INT_MAX), "min-slaves-to-write";
        /// Seconds since its last acknowledgement for which a replica counts as in touch. 0 turns the check off.
        min_replicas_max_lag: u64 = "10", Integer(0, INT_MAX), "min-slaves-max-lag";
    }
    "Failover on Kubernetes" {
        /// The Lease that names this cache's primary. Empty turns failover off. The Helm chart sets this and the next.
        failover_lease: Option<String> = "", Text, [START_ONLY];
        /// The Services that the primary points at itself.
        failover_services: Vec<String> = "", Words("names", is_address), [START_ONLY];
        /// The port on which each copy answers for itself, and takes heartbeats by UDP. The copies also use the next port.
        failover_port: u16 = "6380", Integer(1, 65534), [START_ONLY];
        /// The most seconds after SIGTERM that a primary goes on serving while it has nobody to hand over to.
        failover_timeout: u64 = "60", Integer(0, INT_MAX);
    }
    "Monitoring" {
        /// The port of `/metrics`, `/livez` and `/readyz`, on the addresses that `bind` has at start. 0 turns it off.
        metrics_port: u16 = "0", Integer(0, 65535), [START_ONLY];
        /// Sample keys and traffic, for MEMORY CURVE, MISSES and PREFIXES and for HOTKEYS TOP.
        insight: bool = "yes", Switch;
        /// Key prefixes that get series in the metrics, and always a row in MEMORY PREFIXES.
        metrics_prefixes: Vec<String> = "", Words("prefixes", |_| true);
        /// Microseconds from which a command enters SLOWLOG. -1 turns the log off.
        slowlog_log_slower_than: i64 = "10000", Integer(-1, UNBOUNDED), "commandlog-execution-slower-than";
        /// The number of entries that SLOWLOG keeps.
        slowlog_max_len: usize = "128", Integer(0, UNBOUNDED), "commandlog-slow-execution-max-len";
        /// Milliseconds from which LATENCY records an event. 0 turns it off.
        latency_monitor_threshold: u64 = "0", Integer(0, UNBOUNDED);
        /// Keep a latency histogram for each command.
        latency_tracking: bool = "yes", Switch;
        /// The percentiles that INFO latencystats shows.
        latency_tracking_info_percentiles: Vec<f64> = "50 99 99.9", Percentiles;
    }
    "Cluster" {
        /// Speak Redis Cluster's protocol. There is then one database, and without `cluster-map` this server has all slots.
        cluster_enabled: bool = "no", Switch, [START_ONLY];
        /// Where the servers of a cluster keep its map: the name of a ConfigMap, or the absolute path of a directory.
        cluster_map: Option<String> = "", Text, [START_ONLY];
        /// Which of that cluster's caches this server is, from 0.
        cluster_cache: u16 = "0", Integer(0, 999), [START_ONLY];
        /// The IP address that clients and other nodes are given.
        cluster_announce_ip: Option<String> = "", Host;
        /// The host name that they are given.
        cluster_announce_hostname: Option<String> = "", Host;
        /// Which of the two clients should use. With `unknown-endpoint` they keep to the host that they have asked.
        cluster_preferred_endpoint_type: EndpointType = "ip", Choice;
        /// The port that they are given. 0 means the one listened on.
        cluster_announce_port: u16 = "0", Integer(0, 65535);
        /// The same for TLS.
        cluster_announce_tls_port: u16 = "0", Integer(0, 65535);
        /// Give them the TLS port, though there is a plain one too. MIGRATE then connects with TLS.
        tls_cluster: bool = "no", Switch;
    }
    "Process" {
        /// The least important messages to log.
        loglevel: LogLevel = "notice", Choice;
        /// The file to log to. Empty means the terminal.
        logfile: Option<PathBuf> = "", Text, [START_ONLY];
        /// The format of log lines.
        log_format: LogFormat = "text", Choice, [START_ONLY];
        /// Go into the background, except as a container's first process or a systemd unit of `Type=notify`.
        daemonize: bool = "no", Switch, [START_ONLY];
        /// A file that holds the process id while the server runs.
        pidfile: Option<PathBuf> = "", Text, [START_ONLY];
        /// The locale in whose order SORT with ALPHA replies and scripts compare strings. Empty means that of `LC_ALL`, `LC_COLLATE` or `LANG`.
        locale_collate: Option<String> = "", Text;
        /// The most seconds that shutdown waits for replies to be sent, and for replicas to catch up.
        shutdown_timeout: u64 = "10", Integer(0, INT_MAX);
        /// Whether SIGTERM saves a snapshot. By `default` it does if there is a schedule. `now` and `force` change nothing.
        shutdown_on_sigterm: Vec<String> = "default", Words("default, save, nosave, now or force", is_shutdown_option);
        /// The same for SIGINT.
        shutdown_on_sigint: Vec<String> = "default", Words("default, save, nosave, now or force", is_shutdown_option);
    }
}

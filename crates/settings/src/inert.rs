//! Directives of Redis 6 to 8 and Valkey that have no effect here, so that their files and tools still work.

use std::sync::LazyLock;

use crate::kinds::{Kind, Parsed, Size, Switch, UNBOUNDED};

/// Directives that are refused with any value.
pub(crate) const REFUSED: [(&str, &str); 3] = [
    ("rename-command", "commands cannot be renamed; the error gives the `user` line that denies them"),
    ("loadmodule", "there are no modules"),
    ("sentinel", "there is no Sentinel mode"),
];

/// Directives that promise something unless they have this value, and why the promise would not be kept.
const PROMISES: [(&str, &str, &str); 6] = [
    ("appendonly", "no", "there is no append-only file; `save` gives snapshots"),
    ("gopher-enabled", "no", "there is no Gopher server"),
    ("import-mode", "no", "there is no import mode"),
    ("rdma-port", "0", "there is no RDMA transport"),
    ("tls-auth-clients-user", "off", "certificates do not log users in"),
    ("unixsocketgroup", "", "the socket's group cannot be chosen; set it on the directory"),
];

const ON: &str = "aof-load-truncated aof-rewrite-incremental-fsync aof-use-rdb-preamble \
    cluster-allow-pubsubshard-when-down cluster-allow-replica-migration cluster-require-full-coverage \
    crash-log-enabled crash-memcheck-enabled disable-thp dynamic-hz jemalloc-bg-thread lua-replicate-commands \
    rdb-save-incremental-fsync rdbchecksum rdbcompression repl-diskless-sync replica-ignore-maxmemory set-proc-title \
    slave-ignore-maxmemory stop-writes-on-bgsave-error";

const OFF: &str = "always-show-logo aof-timestamp-enabled cluster-allow-reads-when-down cluster-replica-no-failover \
    cluster-slave-no-failover dual-channel-replication-enabled extended-redis-compatibility \
    hide-user-data-from-log io-threads-do-reads key-memory-histograms lazyfree-lazy-eviction lazyfree-lazy-expire \
    lazyfree-lazy-server-del lazyfree-lazy-user-del lazyfree-lazy-user-flush mptcp no-appendfsync-on-rewrite \
    rdb-del-sync-files repl-disable-tcp-nodelay repl-mptcp replica-ignore-disk-write-errors replica-lazy-flush \
    slave-lazy-flush syslog-enabled vset-force-single-threaded-execution";

const NUMBERS: &str = "active-defrag-cycle-us=500 active-defrag-max-scan-fields=1000 \
    aof-load-corrupt-tail-max-size=0 array-slice-size=4096 array-sparse-kmax=10 array-sparse-kmin=5 \
    auto-aof-rewrite-min-size=67108864 auto-aof-rewrite-percentage=100 cluster-announce-bus-port=0 \
    cluster-announce-client-port=0 cluster-announce-client-tls-port=0 \
    cluster-blacklist-ttl=60 cluster-compatibility-sample-ratio=0 cluster-databases=1 \
    cluster-link-sendbuf-limit=0 cluster-manual-failover-timeout=5000 cluster-migration-barrier=1 \
    cluster-node-timeout=15000 cluster-port=0 cluster-replica-validity-factor=10 cluster-slave-validity-factor=10 \
    cluster-slot-migration-handoff-max-lag-bytes=1048576 cluster-slot-migration-log-max-len=1000 \
    cluster-slot-migration-write-pause-timeout=10000 commandlog-large-reply-max-len=128 \
    commandlog-large-request-max-len=128 commandlog-reply-larger-than=1048576 commandlog-request-larger-than=1048576 \
    events-per-io-thread=2 io-threads=1 list-compress-depth=0 list-max-ziplist-entries=512 list-max-ziplist-value=64 \
    lookahead=16 max-new-connections-per-cycle=10 max-new-tls-connections-per-cycle=1 maxmemory-eviction-tenacity=10 \
    prefetch-batch-max-size=16 rdma-completion-vector=-1 rdma-rx-size=1048576 repl-diskless-sync-delay=5 \
    repl-diskless-sync-max-replicas=0 replica-full-sync-buffer-limit=0 slot-migration-max-failover-repl-bytes=0 \
    slowlog-entry-max-argc=32 slowlog-entry-max-string-len=128 socket-mark-id=0 \
    tls-auto-reload-interval=0 tls-session-cache-timeout=300";

const TEXTS: &str = "aof-rewrite-cpulist aof_rewrite_cpulist appenddirname=appendonlydir \
    appendfilename=appendonly.aof appendfsync=everysec availability-zone bgsave-cpulist bgsave_cpulist \
    bind-source-addr bio-cpulist bio_cpulist cluster-announce-client-ipv4 cluster-announce-client-ipv6 \
    cluster-announce-human-nodename cluster-config-file=nodes.conf cluster-config-save-behavior=sync \
    cluster-slot-stats-enabled=no \
    enable-module-command=no hash-seed ignore-warnings log-timestamp-format=legacy oom-score-adj=no \
    oom-score-adj-values proc-title-template propagation-error-behavior=ignore rdb-version-check=strict rdma-bind \
    repl-diskless-load=disabled sanitize-dump-payload=no server-cpulist server_cpulist supervised=no \
    syslog-facility=local0 syslog-ident=redis tls-ciphers tls-dh-params-file";

pub(crate) struct Inert {
    pub name: &'static str,
    pub default: &'static str,
    /// Why any value but the default is refused.
    pub refusal: Option<&'static str>,
    /// Checks a value and gives it the form in which CONFIG GET shows it.
    pub normalize: fn(&str) -> Parsed<String>,
}

fn switch(text: &str) -> Parsed<String> {
    Switch.parse(text).map(|on| Switch.show(&on))
}

fn number(text: &str) -> Parsed<String> {
    if text == "-1" { Ok(text.into()) } else { Size(0, UNBOUNDED).parse(text).map(|number| number.to_string()) }
}

pub(crate) static INERT: LazyLock<Vec<Inert>> = LazyLock::new(|| {
    let listed = |list: &'static str, default, normalize: fn(&str) -> Parsed<String>| {
        list.split_ascii_whitespace().map(move |word| {
            let (name, default) = word.split_once('=').unwrap_or((word, default));
            Inert { name, default, refusal: None, normalize }
        })
    };
    let promises = PROMISES.map(|(name, default, why)| Inert {
        name,
        default,
        refusal: Some(why),
        normalize: |text| Ok(text.to_lowercase()),
    });
    let mut all: Vec<_> = (listed(ON, "yes", switch).chain(listed(OFF, "no", switch)))
        .chain(listed(NUMBERS, "", number))
        .chain(listed(TEXTS, "", |text| Ok(text.into())))
        .chain(promises)
        .collect();
    all.sort_by_key(|inert| inert.name);
    all
});

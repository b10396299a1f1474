# Generated from crates/settings/src. To update: UPDATE_DOCS=1 cargo test -p ebbcache-settings
acl-pubsub-default: {pattern: "allchannels|resetchannels", hint: "it takes allchannels, resetchannels"}
aclfile: {pattern: ".*", hint: "it takes path"}
acllog-max-len: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
active-defrag-cycle-max: {pattern: "[-+]?[0-9]+", hint: "it takes 1 to 99"}
active-defrag-cycle-min: {pattern: "[-+]?[0-9]+", hint: "it takes 1 to 99"}
active-defrag-cycle-us: {pattern: ".*", hint: ""}
active-defrag-ignore-bytes: {pattern: "[0-9]+[kmg]?b?", hint: "it takes size"}
active-defrag-max-scan-fields: {pattern: ".*", hint: ""}
active-defrag-threshold-lower: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 1000"}
active-defrag-threshold-upper: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 1000"}
active-expire-effort: {pattern: "[-+]?[0-9]+", hint: "it takes 1 to 10"}
activedefrag: {pattern: "yes|no", hint: "it takes yes, no"}
activerehashing: {pattern: "yes|no", hint: "it takes yes, no"}
always-show-logo: {pattern: ".*", hint: ""}
aof-load-corrupt-tail-max-size: {pattern: ".*", hint: ""}
aof-load-truncated: {pattern: ".*", hint: ""}
aof-rewrite-cpulist: {pattern: ".*", hint: ""}
aof-rewrite-incremental-fsync: {pattern: ".*", hint: ""}
aof-timestamp-enabled: {pattern: ".*", hint: ""}
aof-use-rdb-preamble: {pattern: ".*", hint: ""}
aof_rewrite_cpulist: {pattern: ".*", hint: ""}
appenddirname: {pattern: ".*", hint: ""}
appendfilename: {pattern: ".*", hint: ""}
appendfsync: {pattern: ".*", hint: ""}
appendonly: {pattern: "no", hint: "there is no append-only file; `save` gives snapshots"}
array-slice-size: {pattern: ".*", hint: ""}
array-sparse-kmax: {pattern: ".*", hint: ""}
array-sparse-kmin: {pattern: ".*", hint: ""}
auto-aof-rewrite-min-size: {pattern: ".*", hint: ""}
auto-aof-rewrite-percentage: {pattern: ".*", hint: ""}
availability-zone: {pattern: ".*", hint: ""}
bgsave-cpulist: {pattern: ".*", hint: ""}
bgsave_cpulist: {pattern: ".*", hint: ""}
bind-source-addr: {pattern: ".*", hint: ""}
bind: {pattern: ".*", hint: "it takes addresses"}
bio-cpulist: {pattern: ".*", hint: ""}
bio_cpulist: {pattern: ".*", hint: ""}
busy-reply-threshold: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
client-output-buffer-limit: {pattern: ".*", hint: "it takes class, hard size, soft size, seconds"}
client-query-buffer-limit: {pattern: "[0-9]+[kmg]?b?", hint: "it takes 1mb to 3gb"}
cluster-allow-pubsubshard-when-down: {pattern: ".*", hint: ""}
cluster-allow-reads-when-down: {pattern: ".*", hint: ""}
cluster-allow-replica-migration: {pattern: ".*", hint: ""}
cluster-announce-bus-port: {pattern: ".*", hint: ""}
cluster-announce-client-ipv4: {pattern: ".*", hint: ""}
cluster-announce-client-ipv6: {pattern: ".*", hint: ""}
cluster-announce-client-port: {pattern: ".*", hint: ""}
cluster-announce-client-tls-port: {pattern: ".*", hint: ""}
cluster-announce-hostname: {pattern: ".*", hint: "it takes host"}
cluster-announce-human-nodename: {pattern: ".*", hint: ""}
cluster-announce-ip: {pattern: ".*", hint: "it takes host"}
cluster-announce-port: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 65535"}
cluster-announce-tls-port: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 65535"}
cluster-blacklist-ttl: {pattern: ".*", hint: ""}
cluster-cache: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 999"}
cluster-compatibility-sample-ratio: {pattern: ".*", hint: ""}
cluster-config-file: {pattern: ".*", hint: ""}
cluster-config-save-behavior: {pattern: ".*", hint: ""}
cluster-databases: {pattern: ".*", hint: ""}
cluster-enabled: {pattern: "yes|no", hint: "it takes yes, no"}
cluster-link-sendbuf-limit: {pattern: ".*", hint: ""}
cluster-manual-failover-timeout: {pattern: ".*", hint: ""}
cluster-map: {pattern: ".*", hint: "it takes text"}
cluster-migration-barrier: {pattern: ".*", hint: ""}
cluster-node-timeout: {pattern: ".*", hint: ""}
cluster-port: {pattern: ".*", hint: ""}
cluster-preferred-endpoint-type: {pattern: "ip|hostname|unknown-endpoint", hint: "it takes ip, hostname, unknown-endpoint"}
cluster-replica-no-failover: {pattern: ".*", hint: ""}
cluster-replica-validity-factor: {pattern: ".*", hint: ""}
cluster-require-full-coverage: {pattern: ".*", hint: ""}
cluster-slave-no-failover: {pattern: ".*", hint: ""}
cluster-slave-validity-factor: {pattern: ".*", hint: ""}
cluster-slot-migration-handoff-max-lag-bytes: {pattern: ".*", hint: ""}
cluster-slot-migration-log-max-len: {pattern: ".*", hint: ""}
cluster-slot-migration-write-pause-timeout: {pattern: ".*", hint: ""}
cluster-slot-stats-enabled: {pattern: ".*", hint: ""}
commandlog-execution-slower-than: {pattern: "[-+]?[0-9]+", hint: "it takes -1 or more"}
commandlog-large-reply-max-len: {pattern: ".*", hint: ""}
commandlog-large-request-max-len: {pattern: ".*", hint: ""}
commandlog-reply-larger-than: {pattern: ".*", hint: ""}
commandlog-request-larger-than: {pattern: ".*", hint: ""}
commandlog-slow-execution-max-len: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
crash-log-enabled: {pattern: ".*", hint: ""}
crash-memcheck-enabled: {pattern: ".*", hint: ""}
daemonize: {pattern: "yes|no", hint: "it takes yes, no"}
databases: {pattern: "[-+]?[0-9]+", hint: "it takes 1 to 1024"}
dbfilename: {pattern: ".*", hint: "it takes file name"}
dir: {pattern: ".*", hint: "it takes directory"}
disable-thp: {pattern: ".*", hint: ""}
dual-channel-replication-enabled: {pattern: ".*", hint: ""}
dynamic-hz: {pattern: ".*", hint: ""}
enable-debug-command: {pattern: "no|yes|local", hint: "it takes no, yes, local"}
enable-module-command: {pattern: ".*", hint: ""}
enable-protected-configs: {pattern: "no|yes|local", hint: "it takes no, yes, local"}
events-per-io-thread: {pattern: ".*", hint: ""}
extended-redis-compatibility: {pattern: ".*", hint: ""}
failover-lease: {pattern: ".*", hint: "it takes text"}
failover-port: {pattern: "[-+]?[0-9]+", hint: "it takes 1 to 65534"}
failover-services: {pattern: ".*", hint: "it takes names"}
failover-timeout: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
gopher-enabled: {pattern: "no", hint: "there is no Gopher server"}
hash-max-listpack-entries: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
hash-max-listpack-value: {pattern: "[0-9]+[kmg]?b?", hint: "it takes size"}
hash-max-ziplist-entries: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
hash-max-ziplist-value: {pattern: "[0-9]+[kmg]?b?", hint: "it takes size"}
hash-seed: {pattern: ".*", hint: ""}
hide-user-data-from-log: {pattern: ".*", hint: ""}
hll-sparse-max-bytes: {pattern: "[0-9]+[kmg]?b?", hint: "it takes size"}
hz: {pattern: ".*", hint: "it takes 1 to 500"}
ignore-warnings: {pattern: ".*", hint: ""}
import-mode: {pattern: "no", hint: "there is no import mode"}
include: {pattern: ".*", hint: ""}
insight: {pattern: "yes|no", hint: "it takes yes, no"}
io-backend: {pattern: "auto|glommio|epoll", hint: "it takes auto, glommio, epoll"}
io-threads-do-reads: {pattern: ".*", hint: ""}
io-threads: {pattern: ".*", hint: ""}
jemalloc-bg-thread: {pattern: ".*", hint: ""}
key-memory-histograms: {pattern: ".*", hint: ""}
latency-monitor-threshold: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
latency-tracking-info-percentiles: {pattern: ".*", hint: "it takes numbers from 0 to 100"}
latency-tracking: {pattern: "yes|no", hint: "it takes yes, no"}
lazyfree-lazy-eviction: {pattern: ".*", hint: ""}
lazyfree-lazy-expire: {pattern: ".*", hint: ""}
lazyfree-lazy-server-del: {pattern: ".*", hint: ""}
lazyfree-lazy-user-del: {pattern: ".*", hint: ""}
lazyfree-lazy-user-flush: {pattern: ".*", hint: ""}
lfu-decay-time: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
lfu-log-factor: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
list-compress-depth: {pattern: ".*", hint: ""}
list-max-listpack-size: {pattern: "[-+]?[0-9]+", hint: "it takes integer"}
list-max-ziplist-entries: {pattern: ".*", hint: ""}
list-max-ziplist-size: {pattern: "[-+]?[0-9]+", hint: "it takes integer"}
list-max-ziplist-value: {pattern: ".*", hint: ""}
loadmodule: {pattern: "$never", hint: "there are no modules"}
locale-collate: {pattern: ".*", hint: "it takes text"}
log-format: {pattern: "text|legacy|default|json", hint: "it takes text, json"}
log-timestamp-format: {pattern: ".*", hint: ""}
logfile: {pattern: ".*", hint: "it takes path"}
loglevel: {pattern: "debug|verbose|notice|warning|nothing", hint: "it takes debug, verbose, notice, warning, nothing"}
lookahead: {pattern: ".*", hint: ""}
lua-replicate-commands: {pattern: ".*", hint: ""}
lua-time-limit: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
masterauth-file: {pattern: ".*", hint: "it takes path"}
masterauth: {pattern: ".*", hint: "it takes text"}
masteruser: {pattern: ".*", hint: "it takes text"}
max-new-connections-per-cycle: {pattern: ".*", hint: ""}
max-new-tls-connections-per-cycle: {pattern: ".*", hint: ""}
maxclients: {pattern: "[-+]?[0-9]+", hint: "it takes 1 or more"}
maxmemory-clients: {pattern: ".*", hint: "it takes size or percentage"}
maxmemory-eviction-tenacity: {pattern: ".*", hint: ""}
maxmemory-policy: {pattern: "volatile-lru|volatile-lfu|volatile-random|volatile-ttl|volatile-lrm|volatile-adaptive|allkeys-lru|allkeys-lfu|allkeys-random|allkeys-lrm|allkeys-adaptive|noeviction", hint: "it takes volatile-lru, volatile-lfu, volatile-random, volatile-ttl, volatile-lrm, volatile-adaptive, allkeys-lru, allkeys-lfu, allkeys-random, allkeys-lrm, allkeys-adaptive, noeviction"}
maxmemory-samples: {pattern: "[-+]?[0-9]+", hint: "it takes 1 to 64"}
maxmemory: {pattern: "[0-9]+[kmg]?b?", hint: "it takes size"}
metrics-port: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 65535"}
metrics-prefixes: {pattern: ".*", hint: "it takes prefixes"}
min-replicas-max-lag: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
min-replicas-to-write: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
min-slaves-max-lag: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
min-slaves-to-write: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
mptcp: {pattern: ".*", hint: ""}
no-appendfsync-on-rewrite: {pattern: ".*", hint: ""}
notify-keyspace-events: {pattern: ".*", hint: "it takes letters of `KEAg$lshzxetdmnoc`"}
oom-score-adj-values: {pattern: ".*", hint: ""}
oom-score-adj: {pattern: ".*", hint: ""}
pidfile: {pattern: ".*", hint: "it takes path"}
pin-shards: {pattern: "auto|yes|no", hint: "it takes auto, yes, no"}
port: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 65535"}
prefetch-batch-max-size: {pattern: ".*", hint: ""}
primaryauth: {pattern: ".*", hint: "it takes text"}
primaryuser: {pattern: ".*", hint: "it takes text"}
proc-title-template: {pattern: ".*", hint: ""}
propagation-error-behavior: {pattern: ".*", hint: ""}
protected-mode: {pattern: "yes|no", hint: "it takes yes, no"}
proto-max-bulk-len: {pattern: "[0-9]+[kmg]?b?", hint: "it takes 1mb to 3gb"}
rdb-del-sync-files: {pattern: ".*", hint: ""}
rdb-save-incremental-fsync: {pattern: ".*", hint: ""}
rdb-version-check: {pattern: ".*", hint: ""}
rdbchecksum: {pattern: ".*", hint: ""}
rdbcompression: {pattern: ".*", hint: ""}
rdma-bind: {pattern: ".*", hint: ""}
rdma-completion-vector: {pattern: ".*", hint: ""}
rdma-port: {pattern: "0", hint: "there is no RDMA transport"}
rdma-rx-size: {pattern: ".*", hint: ""}
rename-command: {pattern: "$never", hint: "commands cannot be renamed; the error gives the `user` line that denies them"}
repl-backlog-size: {pattern: "[0-9]+[kmg]?b?", hint: "it takes size"}
repl-backlog-ttl: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
repl-disable-tcp-nodelay: {pattern: ".*", hint: ""}
repl-diskless-load: {pattern: ".*", hint: ""}
repl-diskless-sync-delay: {pattern: ".*", hint: ""}
repl-diskless-sync-max-replicas: {pattern: ".*", hint: ""}
repl-diskless-sync: {pattern: ".*", hint: ""}
repl-mptcp: {pattern: ".*", hint: ""}
repl-ping-replica-period: {pattern: "[-+]?[0-9]+", hint: "it takes 1 or more"}
repl-ping-slave-period: {pattern: "[-+]?[0-9]+", hint: "it takes 1 or more"}
repl-timeout: {pattern: "[-+]?[0-9]+", hint: "it takes 1 or more"}
replica-announce-ip: {pattern: ".*", hint: "it takes text"}
replica-announce-port: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 65535"}
replica-announced: {pattern: "yes|no", hint: "it takes yes, no"}
replica-full-sync-buffer-limit: {pattern: ".*", hint: ""}
replica-ignore-disk-write-errors: {pattern: ".*", hint: ""}
replica-ignore-maxmemory: {pattern: ".*", hint: ""}
replica-lazy-flush: {pattern: ".*", hint: ""}
replica-priority: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
replica-read-only: {pattern: "yes|no", hint: "it takes yes, no"}
replica-serve-stale-data: {pattern: "yes|no", hint: "it takes yes, no"}
replicaof: {pattern: ".*", hint: "it takes host and port"}
requirepass-file: {pattern: ".*", hint: "it takes path"}
requirepass: {pattern: ".*", hint: "it takes text"}
sanitize-dump-payload: {pattern: ".*", hint: ""}
save: {pattern: ".*", hint: "it takes pairs of seconds and changes"}
script-memory-limit: {pattern: "[0-9]+[kmg]?b?", hint: "it takes 0 to 1gb"}
sentinel: {pattern: "$never", hint: "there is no Sentinel mode"}
server-cpulist: {pattern: ".*", hint: ""}
server_cpulist: {pattern: ".*", hint: ""}
set-max-intset-entries: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
set-max-listpack-entries: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
set-max-listpack-value: {pattern: "[0-9]+[kmg]?b?", hint: "it takes size"}
set-proc-title: {pattern: ".*", hint: ""}
shards: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 1024"}
shutdown-on-sigint: {pattern: ".*", hint: "it takes default, save, nosave, now or force"}
shutdown-on-sigterm: {pattern: ".*", hint: "it takes default, save, nosave, now or force"}
shutdown-timeout: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
slave-announce-ip: {pattern: ".*", hint: "it takes text"}
slave-announce-port: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 65535"}
slave-ignore-maxmemory: {pattern: ".*", hint: ""}
slave-lazy-flush: {pattern: ".*", hint: ""}
slave-priority: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
slave-read-only: {pattern: "yes|no", hint: "it takes yes, no"}
slave-serve-stale-data: {pattern: "yes|no", hint: "it takes yes, no"}
slaveof: {pattern: ".*", hint: "it takes host and port"}
slot-migration-max-failover-repl-bytes: {pattern: ".*", hint: ""}
slowlog-entry-max-argc: {pattern: ".*", hint: ""}
slowlog-entry-max-string-len: {pattern: ".*", hint: ""}
slowlog-log-slower-than: {pattern: "[-+]?[0-9]+", hint: "it takes -1 or more"}
slowlog-max-len: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
socket-mark-id: {pattern: ".*", hint: ""}
stop-writes-on-bgsave-error: {pattern: ".*", hint: ""}
stream-idmp-duration: {pattern: "[-+]?[0-9]+", hint: "it takes 1 to 86400"}
stream-idmp-maxsize: {pattern: "[-+]?[0-9]+", hint: "it takes 1 to 10000"}
stream-node-max-bytes: {pattern: "[0-9]+[kmg]?b?", hint: "it takes size"}
stream-node-max-entries: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
supervised: {pattern: ".*", hint: ""}
syslog-enabled: {pattern: ".*", hint: ""}
syslog-facility: {pattern: ".*", hint: ""}
syslog-ident: {pattern: ".*", hint: ""}
tcp-backlog: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
tcp-keepalive: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
timeout: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
tls-auth-clients-user: {pattern: "off", hint: "certificates do not log users in"}
tls-auth-clients: {pattern: "no|yes|optional", hint: "it takes no, yes, optional"}
tls-auto-reload-interval: {pattern: ".*", hint: ""}
tls-ca-cert-dir: {pattern: ".*", hint: "it takes path"}
tls-ca-cert-file: {pattern: ".*", hint: "it takes path"}
tls-cert-file: {pattern: ".*", hint: "it takes path"}
tls-ciphers: {pattern: ".*", hint: ""}
tls-ciphersuites: {pattern: ".*", hint: "it takes text"}
tls-client-cert-file: {pattern: ".*", hint: "it takes path"}
tls-client-key-file-pass: {pattern: ".*", hint: "it takes text"}
tls-client-key-file: {pattern: ".*", hint: "it takes path"}
tls-cluster: {pattern: "yes|no", hint: "it takes yes, no"}
tls-dh-params-file: {pattern: ".*", hint: ""}
tls-key-file-pass: {pattern: ".*", hint: "it takes text"}
tls-key-file: {pattern: ".*", hint: "it takes path"}
tls-port: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 65535"}
tls-prefer-server-ciphers: {pattern: "yes|no", hint: "it takes yes, no"}
tls-protocols: {pattern: ".*", hint: "it takes TLSv1.2 or TLSv1.3"}
tls-replication: {pattern: "yes|no", hint: "it takes yes, no"}
tls-session-cache-size: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
tls-session-cache-timeout: {pattern: ".*", hint: ""}
tls-session-caching: {pattern: "yes|no", hint: "it takes yes, no"}
tracking-table-max-keys: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
ttl-jitter-percent: {pattern: "[-+]?[0-9]+", hint: "it takes 0 to 99"}
unixsocket: {pattern: ".*", hint: "it takes path"}
unixsocketgroup: {pattern: "", hint: "the socket's group cannot be chosen; set it on the directory"}
unixsocketperm: {pattern: ".*", hint: "it takes octal mode"}
user: {pattern: ".*", hint: ""}
vset-force-single-threaded-execution: {pattern: ".*", hint: ""}
zset-max-listpack-entries: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
zset-max-listpack-value: {pattern: "[0-9]+[kmg]?b?", hint: "it takes size"}
zset-max-ziplist-entries: {pattern: "[-+]?[0-9]+", hint: "it takes 0 or more"}
zset-max-ziplist-value: {pattern: "[0-9]+[kmg]?b?", hint: "it takes size"}

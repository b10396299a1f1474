groups:
  - name: ebbcache
    rules:
      - alert: EbbcacheDown
        expr: up{job="ebbcache"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
      # A pod that is gone is not scraped at all. The chart puts in the number of pods that it should have.
      - alert: EbbcacheDown
        expr: (count(up{job="ebbcache"}) or vector(0)) < 1
        for: 2m
        labels: {severity: critical, job: ebbcache}
        annotations:
          summary: "Pods of {{ $labels.job }} are missing; there are {{ $value }}"
      - alert: EbbcacheNotReady
        expr: ebbcache_ready{job="ebbcache"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs but refuses clients; /readyz says why"
      - alert: EbbcacheNoPrimary
        expr: max by (job, cache) (ebbcache_failover_serving{job="ebbcache"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No copy of {{ $labels.cache }} serves; their logs say why"
      - alert: EbbcacheNoStandby
        expr: max by (job, cache) (ebbcache_failover_standbys{job="ebbcache"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cache }} has no standby in sync, so it would not survive a crash"
      - alert: EbbcacheFailingOverOften
        expr: max by (job, cache) (changes(ebbcache_failover_epoch{job="ebbcache"}[30m])) > 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cache }} has changed its primary {{ $value }} times in half an hour"
      - alert: EbbcacheReplicaLinkDown
        expr: ebbcache_replication_link_up{job="ebbcache"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not follow its primary; INFO replication says why"
      # A replica acknowledges once a second, so it is behind if it lacks more than the last few seconds of the stream.
      - alert: EbbcacheReplicaLagging
        expr: >-
          ebbcache_replication_lag_seconds{job="ebbcache"} > 5
          or ebbcache_replication_lag_bytes{job="ebbcache"}
          > on (job, instance) group_left () 5 * deriv(ebbcache_replication_offset_bytes{job="ebbcache"}[1m]) + 2^20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.replica }} is more than five seconds behind {{ $labels.instance }}"
      - alert: EbbcacheSlotsNotMoving
        expr: >-
          min by (job) (ebbcache_cluster_slots_to_move{job="ebbcache"}) > 0
          and max by (job) (changes(ebbcache_cluster_slots_to_move{job="ebbcache"}[5m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} slots of {{ $labels.job }} have yet to move, and none does; CLUSTER INFO says why"
      # A full cache is normal, unless nothing can be evicted.
      - alert: EbbcacheMemoryFull
        expr: >-
          ebbcache_memory_used_bytes{job="ebbcache"} / (ebbcache_memory_max_bytes{job="ebbcache"} > 0) > 0.9
          and on (job, instance) ebbcache_info{job="ebbcache", maxmemory_policy="noeviction"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of maxmemory, and will refuse writes"
      # The program's code is resident too, and is not part of maxmemory.
      - alert: EbbcacheMemoryOverLimit
        expr: >-
          ebbcache_memory_rss_bytes{job="ebbcache"}
          > (ebbcache_memory_max_bytes{job="ebbcache"} > 0) * 1.15 + 32 * 2^20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanize1024 }}B, well over maxmemory"
      - alert: EbbcacheEvictingFast
        expr: >-
          sum by (job, instance) (increase(ebbcache_evicted_keys_total{job="ebbcache"}[5m]))
          / sum by (job, instance) (ebbcache_keys{job="ebbcache"}) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} evicts more keys in five minutes than it holds; it needs more memory"
      - alert: EbbcacheHitRatioLow
        expr: >-
          sum by (job, instance) (rate(ebbcache_keyspace_hits_total{job="ebbcache"}[5m]))
          / (sum by (job, instance) (rate(ebbcache_keyspace_hits_total{job="ebbcache"}[5m])
          + rate(ebbcache_keyspace_misses_total{job="ebbcache"}[5m])) > 10) < 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the reads on {{ $labels.instance }} find their key"
      - alert: EbbcacheExpiryLagging
        expr: max by (job, instance) (ebbcache_expiry_lag_seconds{job="ebbcache"}) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} removes keys {{ $value | humanizeDuration }} late; raise active-expire-effort or the CPU limit"
      - alert: EbbcacheShardSkew
        expr: >-
          (max by (job, instance) (rate(ebbcache_shard_commands_total{job="ebbcache"}[5m])) > 100)
          / avg by (job, instance) (rate(ebbcache_shard_commands_total{job="ebbcache"}[5m])) > 1.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One shard of {{ $labels.instance }} has {{ $value | humanize }} times the mean load; look for a hot key"
      - alert: EbbcacheDroppingClients
        expr: >-
          sum by (job, instance) (increase(ebbcache_clients_closed_total{job="ebbcache"}[5m]))
          + on (job, instance) increase(ebbcache_connections_rejected_total{job="ebbcache"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses connections, or closes them for their buffers"
      - alert: EbbcacheSnapshotFailing
        expr: ebbcache_snapshot_last_failed{job="ebbcache"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot save; INFO persistence says why"

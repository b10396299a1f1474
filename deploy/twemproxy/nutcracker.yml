# Generated from the chart by deploy/generate.
ebbcache:
  listen: 0.0.0.0:6379
  redis: true
  distribution: ketama
  hash: murmur
  hash_tag: "{}"
  timeout: 1000
  auto_eject_hosts: false
  server_failure_limit: 2
  server_retry_timeout: 10000
  # The name after each address fixes its place on the ring.
  servers:
    - ebbcache-0:6379:1 cache-0
    - ebbcache-1:6379:1 cache-1
    - ebbcache-2:6379:1 cache-2

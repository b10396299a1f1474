"""Usage: counter.py CLIENT HOST PASSWORD

A counting client of a cluster, with its library's defaults. test_cluster.py describes what it prints.
"""

import itertools
import sys
import time

name, host, password = sys.argv[1:]
if name == "glide":
    import glide_sync as glide

    # Its 250 ms would measure the machine's load.
    options = {"credentials": glide.ServerCredentials(password), "request_timeout": 10_000}
    addresses = [glide.NodeAddress(host, 6379)]
    client = glide.GlideClusterClient.create(glide.GlideClusterClientConfiguration(addresses, **options))
else:
    import redis

    client = redis.RedisCluster(host, 6379, password=password)

for turn in itertools.count(1):
    for index in range(50):
        count = client.incr(f"{name}:{index}")
        assert count == turn, (index, count, turn)
        time.sleep(0.005)
    print(turn, flush=True)

"""A cluster on a real kubelet.

A counting client increments keys of many slots in turn, prints the number of each round that it has finished, and
ends at the first error or wrong count. So one that still runs has had no failed command, and has lost no write.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import redis
from node import NO_RETRY, NODE, frozen
from support import DEPLOY, background, certificate, eventually, long, run

HERE = Path(__file__).parent
# crates/ebbcache/tests/apps/run builds it.
RUST_COUNTER = DEPLOY.parent / "target/apps/rust/debug/examples/counter"
COUNTERS = (
    {name: [sys.executable, HERE / "counter.py", name] for name in ["redis-py", "glide"]}
    | {name: ["node", HERE / "counter.cjs", name] for name in ["ioredis", "node-redis", "bullmq"]}
    | ({"redis-rs": [RUST_COUNTER]} if RUST_COUNTER.exists() else {})
)
KEYS = [f"key:{number}" for number in range(5000)]


def cluster_map(release):
    return json.loads(release.get("configmap", "cache-ebbcache-cluster")["data"].get("map", "{}"))


def primary(release, cache):
    member = cluster_map(release)["caches"][str(cache)]["primary"]
    return redis.Redis(member["ip"], member["port"], **release.credentials() | NO_RETRY)


def settle(release, caches, standbys=0):
    def is_even():
        found = cluster_map(release).get("caches", {}).values()
        ranges = [[[*map(int, word.split("-"))] for word in it["slots"].split()] for it in found]
        counts = [sum(ends[-1] - ends[0] + 1 for ends in own) for own in ranges]
        is_whole = all(len(it.get("standbys", [])) == standbys for it in found)
        return len(counts) == caches and is_whole and all(abs(count - 16384 / caches) < 1 for count in counts)

    eventually(is_even, 120, pause=0.3)
    release.settle()


def connect(release, **options):
    release.client()
    return redis.RedisCluster(release.address(), 6379, **release.credentials() | options)


def fill(client):
    pipeline = client.pipeline()
    for key in KEYS:
        pipeline.set(key, key)
    assert all(pipeline.execute())


def assert_whole(client):
    pipeline = client.pipeline()
    for key in KEYS:
        pipeline.get(key)
    assert pipeline.execute() == [key.encode() for key in KEYS]


@contextlib.contextmanager
def counting(release, directory):
    """Gives a function that waits for two more rounds of each client."""
    with contextlib.ExitStack() as stack:
        login, outputs = [release.address(), release.password()], {}
        for name, command in COUNTERS.items():
            file = stack.enter_context((directory / name).open("w"))
            outputs[name] = stack.enter_context(background(*command, *login, stdout=file, stderr=subprocess.STDOUT))

        def rounds(name):
            text = (directory / name).read_text()
            assert outputs[name].poll() is None, f"{name}: {text[-2000:]}"
            return len(re.findall(r"(?m)^\d+$", text))

        def await_rounds():
            before = {name: rounds(name) for name in outputs}
            eventually(lambda: all(rounds(name) > count + 1 for name, count in before.items()))

        await_rounds()
        yield await_rounds


def test_it_grows_and_shrinks_under_every_client(release, tmp_path):
    release.deploy({"cluster": {"enabled": True}, "replicas": 2})
    first_pods = {pod.listing["metadata"]["uid"] for pod in release.pods()}
    client = connect(release)
    fill(client)
    client.function_load("#!lua name=lib\nredis.register_function('hello', function() return 'hello' end)")
    with counting(release, tmp_path) as await_rounds:
        for caches in [4, 3]:
            release.deploy({"replicas": caches})
            settle(release, caches)
            await_rounds()
    assert_whole(client := connect(release))
    assert first_pods < {pod.listing["metadata"]["uid"] for pod in release.pods()}
    assert primary(release, 2).fcall("hello", 0) == b"hello"

    subscriber = primary(release, 2).pubsub(ignore_subscribe_messages=True)
    subscriber.subscribe("news")
    subscriber.get_message(timeout=10)
    primary(release, 0).publish("news", "hello")
    assert eventually(lambda: subscriber.get_message(timeout=1))["data"] == b"hello"

    environment, address = os.environ | {"REDISCLI_AUTH": release.password()}, release.address()
    assert run("redis-cli", "-c", "-h", address, "get", KEYS[0], env=environment) == KEYS[0] + "\n"
    assert "All 16384 slots covered" in run("redis-cli", "--cluster", "check", f"{address}:6379", env=environment)
    if shutil.which("memtier_benchmark"):
        load = ["--cluster-mode", "--threads=1", "--clients=2", "--requests=2000", "--ratio=1:0", "--hide-histogram"]
        before = client.dbsize(target_nodes=client.PRIMARIES)
        run("memtier_benchmark", "--server", address, "--authenticate", release.password(), *load)
        assert client.dbsize(target_nodes=client.PRIMARIES) > before + 1000
    assert "cannot watch" not in release.logs()
    release.helm("test", "cache")
    assert_no_upgrade_loses_keys(release)


def assert_no_upgrade_loses_keys(release):
    pods = {pod.listing["metadata"]["uid"] for pod in release.pods()}
    pipeline = connect(release).pipeline()
    for number in range(2400):
        pipeline.set(f"large:{number}", "x" * 8000)
    assert all(pipeline.execute())
    primary(release, 0).config_set("maxmemory-policy", "noeviction", "maxmemory", "16mb")
    with pytest.raises(AssertionError, match="keeps its 3 caches .* cache 0 would get about"):
        release.deploy({"replicas": 1})
    with pytest.raises(AssertionError, match="first lower replicas to 1"):
        release.deploy({"cluster": {"enabled": False}})
    release.deploy({"cluster": {"enabled": True}, "replicas": 3}, "--no-hooks")
    settle(release, 3)
    assert pods == {pod.listing["metadata"]["uid"] for pod in release.pods()}
    assert_whole(connect(release))


@long
def test_a_cache_that_is_down_is_not_removed_and_a_rollback_empties_it(release):
    release.deploy({"cluster": {"enabled": True}, "replicas": 2, "config": {"maxmemory-policy": "noeviction"}})
    fill(connect(release))
    release.deploy({"replicas": 3})
    settle(release, 3)
    (last,) = [pod for pod in release.pods() if pod.name == "cache-ebbcache-c2-0"]
    with frozen(last.pid), pytest.raises(AssertionError, match=f"keeps its 3 caches .* {last.name} .* is down"):
        release.deploy({"replicas": 2})
    assert_whole(connect(release))

    release.helm("rollback", "cache", 1)
    assert not cluster_map(release)["caches"].get("2", {}).get("slots")
    settle(release, 2)
    assert_whole(connect(release))


def resolve_by_cluster_dns(monkeypatch):
    """As a pod's resolver would."""
    usual = socket.getaddrinfo

    def resolve(host, *arguments):
        if host.endswith(".svc"):
            answer = run("busybox", "nslookup", "-type=a", f"{host}.cluster.local", NODE)
            host = re.findall(r"Address: ([\d.]+)", answer)[-1]
        return usual(host, *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)


def test_with_standbys_and_tls_either_end_of_a_move_may_die(release, tmp_path, monkeypatch):
    release.add_secret("tls", certificate(tmp_path, "cache-ebbcache"))
    release.use_tls(tmp_path)
    resolve_by_cluster_dns(monkeypatch)
    release.deploy({"cluster": {"enabled": True}, "standbys": 1, "tls": {"existingSecret": "tls"}})
    settle(release, 1, standbys=1)
    fill(connect(release))

    def kill_in_mid_move(cache):
        def has_copy():
            with contextlib.suppress(KeyError, redis.RedisError):
                info = primary(release, 1).info()
                return info["cluster_slots_importing"] and info["db0"]["keys"]

        eventually(has_copy)
        eventually(lambda: cluster_map(release)["caches"][str(cache)].get("standbys"))
        name = cluster_map(release)["caches"][str(cache)]["primary"]["name"]
        next(pod for pod in release.pods() if pod.name == name).kill()
        eventually(lambda: cluster_map(release)["caches"][str(cache)]["primary"]["name"] != name)

    # A source whose writes are paused sends its keys, but does not hand over. Its standby has no such pause.
    assert primary(release, 0).wait(1, 10_000) == 1
    primary(release, 0).client_pause(600_000, all=False)
    release.deploy({"replicas": 2})
    kill_in_mid_move(1)
    kill_in_mid_move(0)
    settle(release, 2, standbys=1)
    assert_whole(client := connect(release, load_balancing_strategy=redis.cluster.LoadBalancingStrategy.ROUND_ROBIN))
    assert all(node.host.endswith(f"cache-ebbcache-metrics.{release.namespace}.svc") for node in client.get_nodes())

    standby = cluster_map(release)["caches"]["0"]["standbys"][0]
    with redis.Redis(standby["ip"], standby["port"], single_connection_client=True, **release.credentials()) as direct:
        commands = [["GET", "b"], ["READONLY"], ["GET", "b"], ["SET", "b", 1], ["READWRITE"], ["GET", "b"]]
        assert [is_redirected(direct, command) for command in commands] == [True, False, False, True, False, True]

    release.deploy({"replicas": 1})
    settle(release, 1, standbys=1)
    assert_whole(connect(release))


def is_redirected(client, command):
    try:
        client.execute_command(*command)
    except redis.exceptions.MovedError:
        return True
    return False

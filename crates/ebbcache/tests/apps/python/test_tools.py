"""redis-cli and redis-benchmark."""

import csv
import subprocess

import pytest
from server import CERTIFICATE, PORT, TLS_PORT


def run(tool, *arguments, port=PORT, stdin=None):
    command = [tool, "-h", "127.0.0.1", "-p", str(port), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120, check=True)
    assert done.stderr == ""
    return done.stdout


@pytest.fixture
def keys(client):
    small = {f"key{n}": n for n in range(500)}
    client.mset(small | {"large": "x" * 10_000})
    client.rpush("list", *range(100))
    client.hset("hash", "field", "value")
    client.sadd("set", "member")
    client.zadd("ranks", {"member": 1})
    client.xadd("stream", {"field": "value"})
    return {*small, "large", "list", "hash", "set", "ranks", "stream"}


def test_scan(keys):
    assert set(run("redis-cli", "--scan").split()) == keys


@pytest.mark.parametrize("option", ["--bigkeys", "--memkeys"])
def test_largest_keys(keys, option):
    report = " ".join(run("redis-cli", option).split())
    assert f"Sampled {len(keys)} keys" in report
    for kind, key in [("string", "large"), ("list", "list"), ("zset", "ranks"), ("stream", "stream")]:
        assert f'Biggest {kind} found "{key}"' in report


@pytest.mark.parametrize("chosen", ["allkeys-lfu", "allkeys-adaptive"])
def test_hotkeys(client, chosen):
    policy = client.config_get("maxmemory-policy")["maxmemory-policy"]
    client.config_set("maxmemory-policy", chosen)
    try:
        client.mset({"hot": 1, "cold": 1})
        run("redis-cli", "-r", "500", "get", "hot")
        summary = run("redis-cli", "--hotkeys").split("summary")[1]
        assert summary.index('"hot"') < summary.index('"cold"')
    finally:
        client.config_set("maxmemory-policy", policy)


def test_stat(keys):
    # It never ends, and writes its lines at once only to a terminal.
    command = ["stdbuf", "-oL", "redis-cli", "-h", "127.0.0.1", "-p", str(PORT), "--stat"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as stat:
        _, _, figures = (stat.stdout.readline() for _ in range(3))
        stat.terminate()
    assert int(figures.split()[0]) == len(keys)


def test_pipe(client):
    commands = "".join(f"SET key{n} {n}\r\n" for n in range(20_000))
    assert "errors: 0, replies: 20000" in run("redis-cli", "--pipe", stdin=commands)
    assert client.dbsize() == 20_000


def test_tls():
    assert run("redis-cli", "--tls", "--cacert", CERTIFICATE, "ping", port=TLS_PORT) == "PONG\n"


def test_every_benchmark():
    rows = csv.DictReader(run("redis-benchmark", "-n", "2000", "-r", "1000", "--csv").splitlines())
    finished = {row["test"].split()[0] for row in rows if float(row["rps"]) > 0}
    assert finished >= {"PING_INLINE", "SET", "LPOP", "SPOP", "HSET", "ZPOPMIN", "LRANGE_600", "MSET", "XADD"}

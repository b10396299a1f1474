"""Three servers behind nutcracker, started by the command of the chart's proxy pod."""

import contextlib
import os
import re

import pytest
import redis
from node import NO_RETRY
from support import (
    BINARY,
    DEPLOY,
    background,
    eventually,
    find,
    is_listening,
    pipelined,
    pod_of,
    render,
    run,
    server,
    write_files,
)

PASSWORD = "it's: #secret"
PORTS = [7000, 7001, 7002]
# twemproxy knows neither HELLO nor CLIENT SETINFO.
PLAIN = {"protocol": 2, "driver_info": None, **NO_RETRY}


@pytest.fixture
def caches(request, tmp_path):
    objects = render({"replicas": len(PORTS), "proxy": {"enabled": True} | getattr(request, "param", {})})
    config = find(objects, "ConfigMap", "proxy")["data"]["nutcracker.yml"]
    for ordinal, port in enumerate(PORTS):
        service = find(objects, "Service", f"-{ordinal}$")["metadata"]["name"]
        config = config.replace(f"{service}:6379", f"127.0.0.1:{port}")
    write_files(tmp_path / "config", {"nutcracker.yml": config})
    write_files(tmp_path / "secret", {"password": PASSWORD + "\n"})
    (tmp_path / "run").mkdir()
    (container,) = pod_of(find(objects, "Deployment"))["spec"]["containers"]
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(server(port, "--requirepass", PASSWORD)) for port in PORTS]
        stack.enter_context(background(*container["command"], cwd=tmp_path, env={"PATH": "/usr/sbin:/usr/bin"}))
        eventually(lambda: is_listening(6379))
        yield servers


def connect(port=6379):
    return redis.Redis("127.0.0.1", port, password=PASSWORD, decode_responses=True, **PLAIN)


def test_by_default_the_keys_of_a_lost_server_do_not_move(caches):
    assert all(pipelined(connect(), [("SET", key, key) for key in range(100)]))
    key = connect(PORTS[1]).randomkey()
    caches[1].kill()
    caches[1].wait()
    for _ in range(5):
        with pytest.raises(redis.ResponseError):
            connect().set(key, "elsewhere")


@pytest.mark.parametrize("caches", [{"autoEject": True}], indirect=True)
def test_losing_a_server_loses_only_its_keys(caches):
    proxy, keys = connect(), [f"user:{number}" for number in range(6000)]
    assert all(pipelined(proxy, [("SET", key, key) for key in keys]))
    shares = [set(connect(port).keys()) for port in PORTS]
    assert sum(map(len, shares)) == len(keys)
    assert all(0.25 < len(share) / len(keys) < 0.42 for share in shares)

    caches[1].kill()
    caches[1].wait()
    eventually(lambda: pipelined(proxy, [("GET", min(shares[1]))]) == [None])
    assert proxy.mget(keys) == [None if key in shares[1] else key for key in keys]
    assert all(pipelined(proxy, [("SET", key, key) for key in shares[1]]))
    assert proxy.mget(keys) == keys


def test_the_proxy_asks_for_the_password(caches):
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", **PLAIN).get("key")
    assert run(BINARY, "ping", env=os.environ | {"EBBCACHE_PASSWORD": PASSWORD}) == "PONG\n"


def test_the_default_settings_of_redis_py_do_not_pass(caches):
    with pytest.raises(redis.ConnectionError):
        redis.Redis("127.0.0.1", password=PASSWORD, **NO_RETRY).ping()


def passes(command):
    """twemproxy closes the connection at a command that it does not know, or whose number of arguments is wrong."""
    for count in range(6):
        connection = redis.Connection("127.0.0.1", password=PASSWORD, socket_timeout=5, **PLAIN)
        with contextlib.suppress(redis.ConnectionError):
            connection.send_command(command, *["1"] * count)
            with contextlib.suppress(redis.ResponseError):
                connection.read_response()
            return True
    return False


def test_the_manual_names_the_commands_that_pass(caches):
    rows = re.findall(
        r"^\| (Pass|Close the connection) \|(.*)", (DEPLOY.parent / "docs/kubernetes.md").read_text(), re.M
    )
    assert len(rows) == 2
    for outcome, text in rows:
        commands = re.findall(r"`([A-Z]+)`", text)
        assert [command for command in commands if passes(command) != (outcome == "Pass")] == []


def test_nutcracker_accepts_the_shipped_file():
    run("/usr/sbin/nutcracker", "--test-conf", "--output=", "--conf-file", DEPLOY / "twemproxy/nutcracker.yml")

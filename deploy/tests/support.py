"""Processes, rendering and load, for all the tests."""

import contextlib
import json
import os
import re
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import redis
import yaml

DEPLOY = Path(__file__).resolve().parent.parent
CHART = DEPLOY / "helm/ebbcache"
BINARY = os.environ["EBBCACHE"]
long = pytest.mark.skipif("LONG" not in os.environ, reason="it takes long")


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@contextlib.contextmanager
def background(*command, **options):
    process = subprocess.Popen([str(word) for word in command], **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def eventually(probe, seconds=60, pause=0.1):
    """Returns the first true result."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(pause)
    return result


def assert_becomes(probe, expected):
    found = []
    try:
        eventually(lambda: found.append(probe()) or found[-1] == expected)
    except AssertionError:
        raise AssertionError(f"{found[-1:]} has not become {expected}") from None


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def http_status(port, path, host="127.0.0.1"):
    try:
        return urllib.request.urlopen(f"http://{host}:{port}{path}", timeout=5).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


@contextlib.contextmanager
def server(port, *arguments):
    with background(BINARY, "--port", port, *arguments) as process:
        eventually(lambda: is_listening(port))
        yield process


def template(values, *arguments, release="cache"):
    return run("helm", "template", release, CHART, "--values=-", *arguments, input=json.dumps(values))


def render(values, *arguments, **options):
    return [it for it in yaml.safe_load_all(template(values, *arguments, **options)) if it]


def merged(values, changes):
    """As Helm does it."""
    if not (isinstance(values, dict) and isinstance(changes, dict)):
        return changes
    return values | {key: merged(values.get(key), change) for key, change in changes.items()}


def find(objects, kind, name=""):
    (found,) = [it for it in objects if it["kind"] == kind and re.search(name, it["metadata"]["name"])]
    return found


def pod_of(workload):
    return workload["spec"].get("template", workload)


def pipelined(client: redis.Redis, commands):
    pipeline = client.pipeline(transaction=False)
    for command in commands:
        pipeline.execute_command(*command)
    return pipeline.execute(raise_on_error=False)


def fill(client, size, prefix="filler"):
    """Writes about that many bytes."""
    for turn in range(size >> 20):
        assert all(
            it is True for it in pipelined(client, [("SET", f"{prefix}:{turn}:{n}", "x" * 8000) for n in range(131)])
        )


def write_files(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


def certificate(directory, name):
    """A self-signed one, as the keys of a TLS Secret."""
    run(
        *"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt".split(),
        *["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name},IP:127.0.0.1"],
        *["-addext", "basicConstraints=critical,CA:FALSE"],
        cwd=directory,
    )
    chain = (directory / "tls.crt").read_text()
    return {"tls.crt": chain, "ca.crt": chain, "tls.key": (directory / "tls.key").read_text()}

"""Builds deploy/Dockerfile with buildah, and runs the chart's pods in the image."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import redis
from support import (
    BINARY,
    DEPLOY,
    background,
    certificate,
    eventually,
    find,
    http_status,
    pipelined,
    pod_of,
    render,
    run,
    write_files,
)

PASSWORD = "it's a password"
SECRETS = {"cache-ebbcache-password": {"password": PASSWORD}}
PROFILES = {"RuntimeDefault": "/usr/share/containers/seccomp.json", "Localhost": DEPLOY / "seccomp/ebbcache.json"}
# These stand in for the toolchain: the rest of the Dockerfile runs as it is.
TOOLS = dict.fromkeys(["rustc", "rustup", "llvm-profdata"], "#!/bin/sh\n") | {
    "cargo": '#!/bin/sh\nfor root; do :; done\n'
    '[ "$1" != install ] || install -D /prebuilt/ebbcache "$root/bin/ebbcache"\n'
}


@pytest.fixture(scope="module", autouse=True)
def image(tmp_path_factory):
    home = tmp_path_factory.mktemp("image")
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{home}/graph"\nrunroot = "{home}/run"\n'
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv(
            "CONTAINERS_STORAGE_CONF", str(write_files(home, {"storage.conf": storage}) / "storage.conf")
        )
        environment.setenv("BUILDAH_ISOLATION", "chroot")
        # The base of the build stage is empty, and borrows this machine's /usr.
        base = run("buildah", "from", "scratch").strip()
        root = Path(run("buildah", "mount", base).strip())
        for name in ["bin", "lib", "lib64"]:
            (root / name).symlink_to(f"usr/{name}")
        for tool in write_files(root / "prebuilt", TOOLS).iterdir():
            tool.chmod(0o755)
        run("strip", "-o", root / "prebuilt/ebbcache", BINARY)
        run("buildah", "config", "--env=PATH=/prebuilt:/usr/bin", base)
        run("buildah", "commit", "--rm", base, "base")
        run(
            *"buildah build --format=docker --pull-never --volume=/usr:/usr:ro --tag=ebbcache".split(),
            *["--build-arg=BUILD_IMAGE=localhost/base", "--file", DEPLOY / "Dockerfile"],
            *["--ignorefile", DEPLOY / "Dockerfile.dockerignore", DEPLOY.parent],
        )
        yield json.loads(run("buildah", "inspect", "--type=image", "ebbcache"))["Docker"]["config"]
    shutil.rmtree(home)


def in_image(profile, *options):
    """The start of a command that runs in a new container."""
    container = run("buildah", "from", "--pull-never", f"--security-opt=seccomp={PROFILES[profile]}", "ebbcache")
    return ["buildah", "run", "--no-hosts", "--cap-drop=ALL", *options, container.strip(), "--"]


class Node:
    """Does the kubelet's part for the rendered objects: volumes, environment, user and seccomp."""

    def __init__(self, home, values, secrets):
        self.home, self.objects, self.secrets = home, render(values), secrets
        self.cache = pod_of(find(self.objects, "StatefulSet"))["spec"]
        names = " ".join(it["metadata"]["name"] for it in self.objects if it["kind"] == "Service")
        write_files(home, {"hosts": f"127.0.0.1 {names}\n"})

    def files(self, volume):
        if "configMap" in volume:
            return find(self.objects, "ConfigMap", volume["configMap"]["name"] + "$")["data"]
        secret = self.secrets[volume["secret"]["secretName"]]
        return {it["path"]: secret[it["key"]] for it in volume["secret"].get("items", [])} or secret

    def mount(self, pod, mount):
        volume = next((it for it in pod["volumes"] if it["name"] == mount["name"]), None)
        directory = write_files(self.home / mount["name"], self.files(volume) if volume else {})
        os.chown(directory, 0, pod["securityContext"]["fsGroup"])
        directory.chmod(0o2775)
        for file in directory.iterdir() if volume else []:
            os.chown(file, 0, pod["securityContext"]["fsGroup"])
            file.chmod(volume.get("secret", {}).get("defaultMode", 0o644))
        return f"--volume={directory}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"

    def command(self, pod, container):
        security = pod["securityContext"] | container["securityContext"]
        options = [
            f"--user={security['runAsUser']}:{security['runAsGroup']}",
            f"--volume={self.home}/hosts:/etc/hosts:ro",
        ]
        options += [self.mount(pod, mount) for mount in container.get("volumeMounts", [])]
        for variable in container.get("env", []):
            source = variable["valueFrom"]["secretKeyRef"]
            options.append(f"--env={variable['name']}={self.secrets[source['name']][source['key']]}")
        return in_image(security["seccompProfile"]["type"], *options) + container["command"]

    def probe(self, kind):
        (container,) = self.cache["containers"]
        get = container[f"{kind}Probe"]["httpGet"]
        (port,) = [it["containerPort"] for it in container["ports"] if it["name"] == get["port"]]
        return http_status(port, get["path"])

    def helm_test(self):
        pod = find(self.objects, "Pod")["spec"]
        for container in pod["initContainers"] + pod["containers"]:
            assert run(*self.command(pod, container)) == "PONG\n"

    @contextlib.contextmanager
    def serving(self, **credentials):
        with background(*self.command(self.cache, self.cache["containers"][0])) as container:
            for kind in ["startup", "liveness", "readiness"]:
                eventually(lambda kind=kind: self.probe(kind) == 200 or container.poll() is not None)
            with stopping(container, redis.Redis("127.0.0.1", **credentials)) as client:
                yield client


@contextlib.contextmanager
def stopping(container, client):
    """Checks the server's confinement first, and in the end that SIGTERM stops it cleanly."""
    pid = client.info()["process_id"]
    try:
        status = dict(re.findall(r"(\w+):\s+(\w+)", Path(f"/proc/{pid}/status").read_text()))
        assert (status["Uid"], int(status["CapEff"], 16), status["Seccomp"]) == ("65532", 0, "2")
        yield client
    finally:
        os.kill(pid, signal.SIGTERM)
        exit_status = container.wait(30)
    assert exit_status == 0


@pytest.mark.parametrize("backend", ["epoll", "glommio"])
def test_the_pod_takes_load_and_comes_back_warm(tmp_path, backend):
    values = {"persistence": {"enabled": True}, "ioUring": {"enabled": backend == "glommio"}}
    node, keys = Node(tmp_path, values, SECRETS), range(20_000)
    with node.serving(password=PASSWORD) as client:
        assert client.info()["io_backend"] == backend
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1").get("key")
        node.helm_test()
        assert all(pipelined(client, [("SET", key, f"value {key}", "EX", 600) for key in keys]))
        client.hset("large", mapping={key: key for key in keys})
        assert client.eval("return redis.call('HLEN', 'large')", 0) == len(keys)
        assert client.save()
        client.set("last", "write")
    with node.serving(password=PASSWORD) as client:
        assert client.mget(keys) == [f"value {key}".encode() for key in keys]
        assert (client.get("last"), client.hlen("large")) == (b"write", len(keys))


def test_readiness_fails_while_clients_are_refused(tmp_path):
    node = Node(tmp_path, {"auth": {"enabled": False}, "config": {"maxclients": 1}}, {})
    with node.serving():
        assert (node.probe("readiness"), node.probe("liveness")) == (503, 200)


def test_tls_and_users_come_from_secrets(tmp_path):
    secrets = SECRETS | {
        "tls": certificate(tmp_path, "cache-ebbcache"),
        "acl": {"users.acl": "user app on >pw ~* +get"},
    }
    values = {
        "tls": {"existingSecret": "tls", "authClients": True},
        "acl": {"existingSecret": "acl"},
        "ioUring": {"enabled": True},
    }
    crt, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    tls = {"ssl": True, "ssl_ca_certs": crt, "ssl_certfile": crt, "ssl_keyfile": key}
    node = Node(tmp_path, values, secrets)
    with node.serving(password=PASSWORD, **tls) as client:
        node.helm_test()
        assert client.info("everything") and client.execute_command("MEMORY PURGE")
        app = redis.Redis("127.0.0.1", username="app", password="pw", **tls)
        assert app.get("key") is None
        with pytest.raises(redis.exceptions.NoPermissionError):
            app.set("key", "value")
        with pytest.raises((redis.ConnectionError, redis.InvalidResponse)):
            redis.Redis("127.0.0.1", password=PASSWORD).ping()


def test_the_image_alone_passes_its_health_check(image):
    health_check = in_image("RuntimeDefault") + image["Healthcheck"]["Test"][1:]
    assert subprocess.run(health_check).returncode == 1
    with background(*in_image("RuntimeDefault"), *image["Entrypoint"]) as container:
        eventually(lambda: http_status(9121, "/readyz") == 200)
        with stopping(container, redis.Redis("127.0.0.1")) as client:
            assert run(*health_check) == "PONG\n"
            assert client.save()

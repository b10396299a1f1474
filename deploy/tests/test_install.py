"""The chart and the image on a real kubelet, without standbys."""

import json
import re
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest
import redis
from node import FILES, NO_RETRY, Release, manifest
from support import DEPLOY, certificate, eventually, fill, find, http_status, pipelined, pod_of, render, run, template

ON = {"enabled": True}
EVERYTHING = {
    "replicas": 2,
    "standbys": 2,
    "resources": {"limits": {"cpu": 4, "memory": "8Gi"}},
    "auth": {"existingSecret": "mine", "key": "redis-password"},
    "acl": {"existingSecret": "users", "standbyUser": "standby"},
    "tls": {"existingSecret": "tls", "authClients": True},
    "persistence": {"enabled": True, "size": "20Gi", "storageClass": "fast"},
    "nodeSelector": {"pool": "caches"},
    "tolerations": [{"key": "caches", "operator": "Exists"}],
    "imagePullSecrets": [{"name": "pull"}],
    "podLabels": {"team": "web"},
    "service": {"type": "LoadBalancer"},
    **dict.fromkeys(["ioUring", "dashboard", "benchmark"], ON),
}
RENDERED = {
    "everything": EVERYTHING,
    "proxied": {"replicas": 3, "proxy": ON, "benchmark": ON},
    "the-longest-name-that-helm-takes-for-a-release-is-53c": {"replicas": 11, "standbys": 1},
}


def assert_no_service_balances_caches(release):
    pods = [pod.listing["metadata"]["labels"] for pod in release.pods()]
    for service in [it["spec"] for it in release.list("services") if it["spec"]["clusterIP"] != "None"]:
        assert sum(service["selector"].items() <= labels.items() for labels in pods) == 1


def test_the_defaults_install_serve_upgrade_and_uninstall(release):
    assert "redis-cli" in release.helm("install", "cache", DEPLOY / "helm/ebbcache")
    release.settle()
    (pod,), password = release.pods(), release.password()
    status = dict(re.findall(r"(\w+):\s+(\w+)", Path(f"/proc/{pod.pid}/status").read_text()))
    assert (status["Uid"], int(status["CapEff"], 16), status["Seccomp"]) == ("65532", 0, "2")
    assert (pod.listing["status"]["qosClass"], len(password)) == ("Guaranteed", 48)
    assert release.client().info()["maxmemory"] >> 20 == 393
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(release.address(), **NO_RETRY).get("key")
    release.helm("test", "cache")

    release.deploy({"replicas": 2})
    assert_no_service_balances_caches(release)
    assert release.password() == password

    release.helm("uninstall", "cache")
    kinds = "statefulsets,pods,services,pdb,networkpolicies,roles,rolebindings"
    eventually(lambda: not release.list(kinds))


@pytest.mark.parametrize("name", RENDERED)
def test_the_api_server_admits_what_cannot_run_here(release, name):
    release.kubectl("create", "--dry-run=server", "--filename=-", input=template(RENDERED[name], release=name))
    for workload in render(RENDERED[name], release=name):
        if workload["kind"] in ["Deployment", "Job", "Pod"]:
            spec = pod_of(workload)["spec"] | {"serviceAccountName": "default"}
            release.create(manifest("Pod", "trial", spec=spec), "--dry-run=server")


def test_the_namespaces_do_refuse_a_pod_that_is_not_restricted(release):
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        release.kubectl("run", "plain", "--image=ebbcache")


def test_plain_manifests_draw_one_password_for_each_namespace(release):
    def apply(release):
        release.kubectl("delete", "jobs", "--all")
        release.kubectl("apply", "--kustomize", DEPLOY / "kustomize")
        release.kubectl("wait", "--for=condition=Complete", "job/ebbcache-password", "--timeout=60s")
        return release.kubectl("logs", "job/ebbcache-password"), release.password()

    (first, password), (second, password_after) = apply(release), apply(release)
    assert "Created" in first and "stays" in second and password == password_after
    account = f"--as=system:serviceaccount:{release.namespace}:ebbcache-password"
    rights = release.kubectl("auth", "can-i", "--list", account).splitlines()
    assert [line.split()[-1] for line in rights if line.startswith("secrets")] == ["[create]"]
    release.kubectl("scale", "statefulset/ebbcache", "--replicas=2")
    eventually(lambda: len(release.pods()) == 2)
    assert_no_service_balances_caches(release)
    release.remove()

    other = Release("plain")
    assert apply(other)[1] != password
    other.remove()


def test_a_pod_with_a_claim_of_its_own_comes_back_warm(release):
    """With the shipped seccomp profile, and all that operators add."""
    release.add_volumes(1)
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    release.create(manifest("PersistentVolumeClaim", "mine", spec=claim | {"storageClassName": release.namespace}))
    confined = find(render({}), "Pod")["spec"]["containers"][0]["securityContext"]
    sidecar = {"name": "sidecar", "image": "ebbcache:0.1.0", "securityContext": confined}
    values = {
        "persistence": {"enabled": True, "existingClaim": "mine"},
        "ioUring": ON,
        "service": {"type": "NodePort", "annotations": {"note": "yes"}},
        "commonLabels": {"team": "web"},
        "serviceAccount": {"create": True, "annotations": {"role": "cache"}},
        "updateStrategy": {"type": "OnDelete"},
        "extraEnv": [{"name": "EXTRA", "value": "1"}],
        "extraVolumes": [{"name": "extra", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
        "extraContainers": [sidecar | {"command": ["ebbcache", "--port", "7000"]}],
    }
    release.deploy(values)
    (pod,), client, keys = release.pods(), release.client(), range(20_000)
    assert b"EXTRA=1" in Path(f"/proc/{pod.pid}/environ").read_bytes()
    assert Path(f"/proc/{pod.pid}/root/extra").is_dir()
    assert pod.listing["spec"]["serviceAccountName"] == "cache-ebbcache"
    assert len(pod.listing["status"]["containerStatuses"]) == 2
    service = release.get("service", "cache-ebbcache")
    assert service["metadata"]["annotations"]["note"] == "yes"
    assert redis.Redis("10.240.0.1", service["spec"]["ports"][0]["nodePort"], **release.credentials()).ping()

    assert client.info()["io_backend"] == "glommio"
    assert all(pipelined(client, [("SET", key, f"value {key}", "EX", 600) for key in keys]))
    client.hset("large", mapping={key: key for key in keys})
    assert client.eval("return redis.call('HLEN', 'large')", 0) == len(keys)
    assert client.save()
    client.set("last", "write")
    release.kubectl("delete", "pod", pod.name)
    release.settle()
    client = release.client()
    assert client.mget(keys) == [f"value {key}".encode() for key in keys]
    assert (client.get("last"), client.hlen("large")) == (b"write", len(keys))


def test_tls_and_users_come_from_secrets(release, tmp_path):
    release.add_secret("tls", certificate(tmp_path, "cache-ebbcache"))
    release.add_secret("acl", {"users.acl": "user app on >pw ~* +get"})
    release.add_secret("mine", {"password": "it's a password"})
    values = {
        "auth": {"existingSecret": "mine"},
        "tls": {"existingSecret": "tls", "authClients": True},
        "acl": {"existingSecret": "acl"},
        "ioUring": ON,
    }
    release.deploy(values)
    release.use_tls(tmp_path)
    client = release.client()
    release.helm("test", "cache")
    assert client.info("everything") and client.execute_command("MEMORY PURGE")
    app = release.pods()[0].client(username="app", password="pw")
    assert app.get("key") is None
    with pytest.raises(redis.exceptions.NoPermissionError):
        app.set("key", "value")
    with pytest.raises((redis.ConnectionError, redis.InvalidResponse)):
        redis.Redis(release.address(), password="it's a password", **NO_RETRY).ping()


def test_an_in_place_resize_of_a_full_cache_ends_in_no_kill(release):
    release.deploy({"auth": {"enabled": False}, "config": {"maxmemory": "90mb", "maxclients": 3}})
    (pod,) = release.pods()
    with release.client() as client:
        fill(client, 100 << 20)
    crowd = []

    def is_full():
        crowd.append(socket.create_connection((pod.address, 6379)))
        return http_status(9121, "/readyz", pod.address) == 503

    eventually(is_full)
    assert http_status(9121, "/livez", pod.address) == 200
    for connection in crowd:
        connection.close()

    resources = dict.fromkeys(["limits", "requests"], {"memory": "64Mi"})
    patch = {"spec": {"containers": [{"name": "ebbcache", "resources": resources}]}}
    release.kubectl("patch", "pod", pod.name, "--subresource=resize", "--patch", json.dumps(patch))
    eventually(lambda: (it := release.pods()[0].status)["restartCount"] == 1 and it["ready"])
    client = release.client()
    fill(client, 100 << 20)
    assert client.info()["maxmemory"] >> 20 == 35
    status = release.pods()[0].status
    assert (status["restartCount"], status["lastState"]["terminated"]["exitCode"]) == (1, 0)


def test_the_image_alone_passes_its_health_check():
    with tarfile.open(FILES / "ebbcache.tar") as image:
        name = json.load(image.extractfile("manifest.json"))[0]["Config"]
        check = json.load(image.extractfile(name))["config"]["Healthcheck"]["Test"][1:]
    container = {"name": "cache", "image": "ebbcache:0.1.0", "readinessProbe": {"exec": {"command": check}}}
    container["readinessProbe"]["periodSeconds"] = 1
    run(
        "kubectl",
        "create",
        "--filename=-",
        input=json.dumps(manifest("Pod", "alone", spec={"containers": [container]})),
    )
    run("kubectl", "wait", "--for=condition=Ready", "pod/alone", "--timeout=60s")
    assert subprocess.run(["kubectl", "exec", "alone", "--", *check, "--port=1"], capture_output=True).returncode == 1
    run("kubectl", "delete", "pod", "alone", "--wait=false")

"""The cluster that `one-node` runs: releases in it, and faults for their pods."""

import base64
import contextlib
import functools
import json
import os
import signal
import ssl
import tempfile
import urllib.request
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from support import CHART, eventually, merged, run

NODE = "10.240.0.1"
FILES = Path(os.environ["NODE_FILES"])
# The node has few cores to share out.
SMALL = {
    "resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": 1, "memory": "128Mi"}},
    "probes": {"readiness": {"periodSeconds": 1}},
}
NO_RETRY = {"retry": Retry(NoBackoff(), 0)}


def manifest(kind, name, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields


@functools.cache
def trust():
    return ssl.create_default_context(cafile=FILES / "ca")


def is_ready(pod):
    conditions = {it["type"]: it["status"] for it in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def api_server_down():
    return frozen(int((FILES / "kube-apiserver.pid").read_text()))


class Pod:
    """A cache's pod, as it was when it was listed."""

    def __init__(self, release, listing):
        self.release, self.listing = release, listing
        self.name, self.address = listing["metadata"]["name"], listing["status"].get("podIP")

    @property
    def status(self):
        return next(it for it in self.listing["status"]["containerStatuses"] if it["name"] == "ebbcache")

    @property
    def pid(self):
        container = self.status["containerID"].removeprefix("containerd://")
        return int(Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io", container, "init.pid").read_text())

    def client(self, port=6379, **options):
        return redis.Redis(self.address, port, **self.release.credentials() | options)

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    @contextlib.contextmanager
    def cut_off(self, but="", rejects=False):
        """From everyone, or from all but its "clients" or its "peers". Clients have the node's address.

        With `rejects` the packets that come are answered as if nothing listened, and else dropped.
        """
        served = "{ 6379, 6380, 9121 }"
        spared = {
            "": ("", ""),
            "clients": (f"ip saddr {NODE} tcp dport {served} accept;", f"ip daddr {NODE} tcp sport {served} accept;"),
            "peers": ("ip saddr 10.240.0.0/24 accept;", "ip daddr 10.240.0.0/24 accept;"),
        }[but]
        answer = "meta l4proto tcp reject with tcp reset; reject;" if rejects else ""
        answers = "tcp flags rst accept; ip protocol icmp accept;" if rejects else ""
        rules = f"""table ip cut {{
            chain in {{ type filter hook input priority 0; policy drop; {spared[0]} {answer} }}
            chain out {{ type filter hook output priority 0; policy drop; {spared[1]} {answers} }}
        }}"""
        with open(f"/proc/{self.pid}/ns/net") as network:
            nft = ["nsenter", f"--net=/proc/{os.getpid()}/fd/{network.fileno()}", "nft"]
            run(*nft, "--file=-", input=rules)
            try:
                yield
            finally:
                run(*nft, "delete table ip cut")


class Release:
    """One named `cache`, in a namespace of its own that enforces Pod Security `restricted`."""

    def __init__(self, namespace, name="cache"):
        self.namespace, self.name, self.values = namespace, name, {}
        # For redis-py, besides the password.
        self.login = {}
        self._password = None
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ["enforce", "warn"]}
        self.create(manifest("Namespace", namespace, metadata={"name": namespace, "labels": labels}))
        eventually(lambda: self.read("serviceaccounts")["items"])

    def kubectl(self, *arguments, **options):
        return run("kubectl", "--namespace", self.namespace, "--warnings-as-errors", *arguments, **options)

    def helm(self, *arguments, **options):
        return run("helm", "--namespace", self.namespace, *arguments, **options)

    def create(self, manifest, *arguments):
        return self.kubectl("create", "--filename=-", *arguments, input=json.dumps(manifest))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", "--output=json", *arguments))

    def list(self, *arguments):
        return self.get(*arguments)["items"]

    def read(self, path, group="api/v1"):
        """For what is polled, since each kubectl takes a tenth of a second of the node's CPU."""
        url = f"https://{NODE}:6443/{group}/namespaces/{self.namespace}/{path}"
        request = urllib.request.Request(url, headers={"Authorization": "Bearer admin"})
        with urllib.request.urlopen(request, timeout=60, context=trust()) as answer:
            return json.load(answer)

    def add_secret(self, name, files):
        self.create(manifest("Secret", name, stringData=files))

    def add_volumes(self, count):
        """The claims of this release's namespace take them."""
        affinity = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        for number in range(count):
            spec = {
                "capacity": {"storage": "4Gi"},
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.namespace,
                "local": {"path": tempfile.mkdtemp(dir=FILES)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [affinity]}},
            }
            self.create(manifest("PersistentVolume", f"{self.namespace}-{number}", spec=spec))
        return {"persistence": {"enabled": True, "storageClass": self.namespace}}

    def deploy(self, values, *arguments, chart=CHART):
        """Installs or upgrades, with these values on top of the last ones, and waits for the rollout."""
        self.values = merged(self.values or SMALL, values)
        notes = self.helm(
            "upgrade", "--install", self.name, chart, "--values=-", *arguments, input=json.dumps(self.values)
        )
        self.settle()
        return notes

    def settle(self):
        """Waits until every cache's pods are up to date and ready, and there are no others."""

        def is_settled():
            sets, pods = self.read("statefulsets", "apis/apps/v1")["items"], [pod.listing for pod in self.pods()]
            revisions = {it["status"].get("updateRevision") for it in sets}
            return (
                all(it["status"].get("observedGeneration") == it["metadata"]["generation"] for it in sets)
                and len(pods) == sum(it["spec"]["replicas"] for it in sets)
                and all(
                    is_ready(it) and it["metadata"]["labels"]["controller-revision-hash"] in revisions for it in pods
                )
            )

        eventually(is_settled, 120, pause=0.3)

    def pods(self, component="cache"):
        return [
            Pod(self, it) for it in self.read(f"pods?labelSelector=app.kubernetes.io/component={component}")["items"]
        ]

    def password(self):
        secrets = self.read("secrets?fieldSelector=type=Opaque")["items"]
        found = [base64.b64decode(it["data"]["password"]).decode() for it in secrets if "password" in it["data"]]
        return found[0] if found else None

    def credentials(self):
        self._password = self._password or self.password()
        return {"password": self._password} | self.login

    def use_tls(self, directory):
        """With the certificate that `certificate` has left there."""
        crt, key = directory / "tls.crt", directory / "tls.key"
        files = {"ssl_ca_certs": crt, "ssl_certfile": crt, "ssl_keyfile": key}
        self.login |= {"ssl": True, "ssl_check_hostname": False, **files}

    def address(self, service="cache-ebbcache"):
        return self.read(f"services/{service}")["spec"]["clusterIP"]

    def client(self, service="cache-ebbcache", **options):
        """It has answered once, since a Service follows its pods a moment late."""
        client = redis.Redis(self.address(service), **self.credentials() | options)

        def answers():
            with contextlib.suppress(redis.ConnectionError, redis.TimeoutError):
                return client.ping()

        eventually(answers)
        return client

    def logs(self):
        """Of every container that the namespace has had and the node still knows."""
        files = sorted(Path("/var/log/pods").glob(f"{self.namespace}_*/*/*.log"))
        lines = [(line, file.parent.parent.name.split("_")[1]) for file in files for line in file.open()]
        return "".join(f"{pod} {line.split(' ', 3)[3]}" for line, pod in sorted(lines)[-100:])

    def remove(self):
        self.kubectl("delete", "statefulsets,deployments,jobs,roles", "--all", "--wait=false")
        self.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")

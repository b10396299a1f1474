"""What needs no cluster."""

import hashlib
import tarfile
from pathlib import Path

import pytest
from support import BINARY, CHART, DEPLOY, find, pod_of, render, run, template


def test_the_chart_passes_lint_and_what_derives_from_it_is_current():
    run("helm", "lint", "--strict", CHART)
    run(DEPLOY / "generate", "--check")


def test_the_chart_and_the_binary_have_one_version():
    image = pod_of(find(render({}), "StatefulSet"))["spec"]["containers"][0]["image"]
    assert image == "ebbcache:" + run(BINARY, "--version").split()[1]


def test_rendering_repeats_and_holds_no_secret():
    assert template({}) == template({})
    assert "Secret" not in [it["kind"] for it in render({})]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replica": 3}, "replica"),
        ({"replicas": 0}, "replicas"),
        ({"resources": {"limits": {"memory": None}}}, "memory"),
        ({"resources": {"limits": {"memory": "512m"}}}, "at least 64Mi"),
        ({"config": {"requirepass": "in plain sight"}}, "requirepass"),
        ({"config": {"hz": "10\nport 1"}}, "hz"),
        ({"config": {"maxmemory-polcy": "allkeys-lru"}}, "maxmemory-polcy is no directive"),
        ({"config": {"maxmemory-policy": "allkeys-lur"}}, "allkeys-lru"),
        ({"config": {"appendonly": True}}, "no append-only file"),
        ({"config": {"rename-command": ["FLUSHALL ''"]}}, "cannot be renamed"),
        ({"config": {"maxmemory": "400Mi"}}, "it takes size"),
        ({"config": {"maxmemory": "513MB"}}, "above resources.limits.memory"),
        ({"config": {"maxmemory": 10**9}}, "above resources.limits.memory"),
        ({"persistence": {"enabled": True, "size": "512Mi"}}, "at least 788Mi"),
        ({"persistence": {"enabled": True, "existingClaim": "one"}, "standbys": 1}, "one volume"),
        ({"proxy": {"enabled": True}, "tls": {"existingSecret": "tls"}}, "no TLS"),
        ({"cluster": {"enabled": True}, "proxy": {"enabled": True}}, "needs no proxy"),
        ({"cluster": {"enabled": True, "slots": ["0-16383"]}, "replicas": 2}, "one entry for each"),
        ({"cluster": {"enabled": True, "slots": ["0-9, 11-16383", 9]}, "replicas": 2}, "does not at 9"),
        ({"cluster": {"enabled": True, "slots": ["0-16000"]}}, "does not at 16001"),
        ({"tls": {"authClients": True}}, "needs tls.existingSecret"),
    ],
)
def test_bad_values_are_refused(values, complaint):
    with pytest.raises(AssertionError, match=f"(?s)Error:.*{complaint}"):
        template(values)


def test_directives_keep_their_values():
    config = {"maxmemory": 400_000_000, "activedefrag": False, "notify-keyspace-events": "", "user": ["a on", "b off"]}
    config |= {"appendonly": False, "maxmemory-policy": "ALLKEYS-LRU", "lua-time-limit": 5, "hz": None}
    lines = find(render({"config": config}), "ConfigMap")["data"]["ebbcache.conf"].splitlines()
    assert {"maxmemory 400000000", "activedefrag no", 'notify-keyspace-events ""', "user a on", "user b off"} < {*lines}


def test_common_labels_reach_everything_but_selectors():
    values = dict.fromkeys(["proxy", "benchmark", "serviceMonitor", "alerts", "dashboard"], {"enabled": True})
    for it in render(values | {"standbys": 1, "commonLabels": {"team": "web", "app.kubernetes.io/name": "other"}}):
        for labeled in [it, it.get("spec", {}).get("template", it)]:
            assert (
                labeled["metadata"]["labels"].items() >= {"team": "web", "app.kubernetes.io/name": "ebbcache"}.items()
            )
        assert "team" not in str(it.get("spec", {}).get("selector"))


def test_each_cache_spreads_and_guards_its_own_copies_and_has_rights_only_by_name():
    objects = render({"replicas": 3, "standbys": 2})
    pods = [it["spec"]["template"] for it in objects if it["kind"] == "StatefulSet"]

    def selected(selector):
        return [pod for pod in pods if selector["matchLabels"].items() <= pod["metadata"]["labels"].items()]

    budgets = [it["spec"]["selector"] for it in objects if it["kind"] == "PodDisruptionBudget"]
    assert len(pods) == len(budgets) == 3
    for pod in pods:
        assert [selected(it["labelSelector"]) for it in pod["spec"]["topologySpreadConstraints"]] == [[pod]] * 2
        assert [selected(it) for it in budgets].count([pod]) == 1
    assert all(rule["resourceNames"] for rule in find(objects, "Role", "ebbcache$")["rules"])


def test_the_network_policy_lets_the_copies_reach_each_other_and_nobody_else_send_heartbeats():
    objects = render({"standbys": 1, "networkPolicy": {"clients": [], "scrapers": []}})
    labels = pod_of(find(objects, "StatefulSet"))["metadata"]["labels"]
    peers = {
        (port["port"], port.get("protocol", "TCP")): [peer["podSelector"]["matchLabels"] for peer in rule["from"]]
        for rule in find(objects, "NetworkPolicy")["spec"]["ingress"]
        for port in rule["ports"]
    }
    assert peers.keys() == {(6379, "TCP"), (6380, "TCP"), (6380, "UDP"), (6381, "TCP"), (6381, "UDP")}
    assert all(selector.items() <= labels.items() for (selector,) in peers.values())
    for port in [(6380, "UDP"), (6381, "TCP"), (6381, "UDP")]:
        assert peers[port][0]["app.kubernetes.io/component"] == "cache"


@pytest.mark.parametrize(("memory", "given", "seconds"), [("512Mi", None, 408), ("32Gi", None, 7172), ("1Gi", 0, 0)])
def test_the_last_good_copy_waits_as_long_as_a_new_one_needs(memory, given, seconds):
    values = {"standbys": 1, "resources": {"limits": {"memory": memory}}, "config": {"failover-timeout": given}}
    pod = pod_of(find(render(values), "StatefulSet"))["spec"]
    assert f"--failover-timeout={seconds}" in pod["containers"][0]["args"]
    assert pod["terminationGracePeriodSeconds"] == seconds + 30


@pytest.mark.parametrize(("cpu", "memory", "seconds"), [(4, "8Gi", 460), ("100m", "64Mi", 64), (0.5, 10**9, 130)])
def test_the_grace_period_follows_the_resources(cpu, memory, seconds):
    values = {"persistence": {"enabled": True, "size": "16Gi"}, "resources": {"limits": {"cpu": cpu, "memory": memory}}}
    assert pod_of(find(render(values), "StatefulSet"))["spec"]["terminationGracePeriodSeconds"] == seconds


def test_compose_accepts_the_file_and_its_mounts_exist():
    paths = run("docker-compose", "--file", DEPLOY / "compose/compose.yaml", "config")
    mounts = [line.split()[-1] for line in paths.splitlines() if "source: /" in line]
    assert mounts and all(Path(path).is_file() for path in mounts)


def test_the_release_archive_runs(tmp_path):
    archive = Path(run(DEPLOY / "release-archive", BINARY, tmp_path).strip())
    assert Path(f"{archive}.sha256").read_text().split()[0] == hashlib.sha256(archive.read_bytes()).hexdigest()
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path)
    unpacked = tmp_path / archive.name.removesuffix(".tar.gz")
    assert all((unpacked / name).is_file() for name in ["LICENSE", "README.md", "config/ebbcache.conf"])
    assert run(unpacked / "ebbcache", "--version") == run(BINARY, "--version")

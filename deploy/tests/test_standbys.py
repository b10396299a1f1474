"""Standbys on a real kubelet, under writing clients.

Pauses are printed (`-s`) and not asserted, since they depend on the machine's load. EVENTS=n adds that many at random,
and SEED=n repeats their order.
"""

import collections
import contextlib
import os
import random
import signal
import statistics
import subprocess
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from node import NO_RETRY, Release, api_server_down, frozen, manifest
from support import DEPLOY, certificate, eventually, fill, http_status, long, pipelined, run, template
from writers import assert_unharmed, ioredis, never_two_primaries, redis_py, writing

RELEASED = "4ebe298"
KEYS = range(20_000)


def holder(release, cache="cache-ebbcache-0"):
    return release.read(f"leases/{cache}", "apis/coordination.k8s.io/v1")["spec"]["holderIdentity"]


def roles(release):
    """The primary and a standby, once all copies are in sync."""

    def find():
        pods, name = release.pods(), holder(release)
        pods.sort(key=lambda pod: pod.name != name)
        with contextlib.suppress(redis.RedisError):
            is_ready = all(pod.address and http_status(9121, "/readyz", pod.address) == 200 for pod in pods)
            return is_ready and pods[0].client(6380, **NO_RETRY).role()[0] == b"master" and pods[:2]

    release.settle()
    return eventually(find)


def warm_up(release):
    assert all(pipelined(release.client(), [("SET", key, key) for key in KEYS]))


def assert_warm(client):
    assert client.mget(KEYS) == [str(key).encode() for key in KEYS]


def roll_out(release, *_):
    release.deploy({"podAnnotations": {"turn": str(random.random())}})


def drain(release, primary, _):
    """A drain evicts the node's pods, as far as their budget allows."""

    def evict(pod):
        path = f"/api/v1/namespaces/{release.namespace}/pods/{pod.name}/eviction"
        release.create(manifest("Eviction", pod.name, "policy/v1"), f"--raw={path}")

    others = [pod for pod in release.pods() if pod.name != primary.name]
    eventually(
        lambda: release.read("poddisruptionbudgets/cache-ebbcache-cache", "apis/policy/v1")["status"][
            "disruptionsAllowed"
        ]
    )
    evict(primary)
    with pytest.raises(AssertionError, match="disruption budget"):
        evict(others[0])


def delete_primary(release, primary, _):
    release.kubectl("delete", "pod", primary.name)


def delete_standby(release, _, standby):
    release.kubectl("delete", "pod", standby.name)


def delete_all(release, *_):
    release.kubectl("delete", "pods", "--selector=app.kubernetes.io/component=cache")


def restarting(index, number):
    """The signal must end the process: SIGKILL by itself, and SIGSTOP through the primary that takes its place."""

    def event(release, *pods):
        pod = pods[index]
        os.kill(pod.pid, number)
        restarts = {pod.name: pod.status["restartCount"] + 1}

        def has_restarted():
            return any(restarts.get(it.name) == it.status["restartCount"] for it in release.pods())

        # The liveness probe would take longer.
        eventually(has_restarted, 75, pause=0.5)

    return event


def lasting(index, fault, seconds=3):
    def event(_, *pods):
        with fault(pods[index]):
            time.sleep(seconds)

    return event


def isolating(**how):
    """Until a second after the standby has taken over."""

    def event(release, primary, _):
        with primary.cut_off(**how):
            eventually(lambda: holder(release) != primary.name)
            time.sleep(1)

    return event


# These lose nothing.
GENTLE = {
    "rollout": roll_out,
    "drain": drain,
    "primary deleted": delete_primary,
    "standby deleted": delete_standby,
    "all deleted": delete_all,
    "standby killed": restarting(1, signal.SIGKILL),
    "standby frozen": lasting(1, lambda pod: frozen(pod.pid)),
    "standby cut off": lasting(1, lambda pod: pod.cut_off()),
    "API server down": lasting(0, lambda _: api_server_down(), seconds=11),
}
CRASHES = {
    "primary killed": restarting(0, signal.SIGKILL),
    "primary frozen": restarting(0, signal.SIGSTOP),
    "primary cut off": isolating(),
    "primary cut off but for its clients": isolating(but="clients"),
    "primary rejects all but its clients": isolating(but="clients", rejects=True),
}


def undergo(release, name):
    """Returns each client's longest pause, and its counts of failed commands and of lost writes."""
    roles(release)
    with never_two_primaries(release), writing(release) as histories:
        # The start of the clients may have held up a standby for long enough to be struck.
        primary, standby = roles(release)
        (GENTLE | CRASHES)[name](release, primary, standby)
        successor, _ = roles(release)
    with release.client() as client:
        assert_warm(client)
        lost = {writer: history.assert_only_a_tail_is_lost(client) for writer, history in histories.items()}
    pauses = {writer: round(history.longest_pause(), 2) for writer, history in histories.items()}
    failures = [failure for history in histories.values() for failure in history.failures]
    print(f"\n{name}: longest pauses {pauses}, lost {lost}, failed {failures}")
    assert histories["impatient"].confirmed
    if name in CRASHES:
        assert successor.name != primary.name
    else:
        assert not failures and not any(lost.values())
    return {writer: (pauses[writer], len(history.failures), lost[writer]) for writer, history in histories.items()}


@pytest.fixture(scope="module")
def cache():
    release = Release("pair")
    release.add_secret("mine", {"password": "secret"})
    release.deploy({"standbys": 1, "auth": {"existingSecret": "mine"}})
    warm_up(release)
    yield release
    release.remove()


@pytest.mark.parametrize("name", GENTLE | CRASHES)
def test_the_cache_stays_warm_through(cache, name):
    undergo(cache, name)


@pytest.mark.skipif("EVENTS" not in os.environ, reason="it takes long")
def test_random_events(cache):
    outcomes, problems = collections.defaultdict(list), []
    seed = int(os.environ.get("SEED", random.getrandbits(32)))
    print(f"\nSEED={seed}")
    for name in random.Random(seed).choices([*GENTLE | CRASHES], k=int(os.environ["EVENTS"])):
        try:
            for writer, outcome in undergo(cache, name).items():
                outcomes[name, writer].append(outcome)
        except (AssertionError, OSError, redis.RedisError):
            problems.append(name)
            print(f"\n{name}: {traceback.format_exc()}{cache.logs()}")
            warm_up(cache)
    for (name, writer), all in sorted(outcomes.items()):
        pauses, failed, lost = zip(*all, strict=True)
        print(
            f"{name}, {writer}: {len(all)} times, {sum(failed)} failed, {sum(lost)} lost,",
            f"median pause {statistics.median_high(pauses)} s, longest {max(pauses)} s",
        )
    assert not problems


@long
def test_clients_with_the_timeouts_of_the_manual_leave_a_primary_that_stays_cut_off(cache):
    primary, _ = roles(cache)
    clients = {
        "redis-py with timeouts": redis_py(cache.client(socket_timeout=0.5, socket_connect_timeout=0.25)),
        "ioredis with timeouts": ioredis(cache.address(), cache.password(), socketTimeout=1000, connectTimeout=250),
    }
    with writing(cache, **clients) as histories, primary.cut_off():
        time.sleep(1)
        counts = {name: len(histories[name].acknowledged) for name in [*clients, "redis-py"]}
        eventually(lambda: all(len(histories[name].acknowledged) > count + 200 for name, count in counts.items()))
    print({name: round(history.longest_pause(), 2) for name, history in histories.items()})
    assert not any(histories[name].failures for name in clients)


def test_a_primary_that_thaws_answers_nothing_and_closes_its_clients(cache):
    primary, _ = roles(cache)
    cache.client().set("key", "old")
    connections = [primary.client(port, **NO_RETRY).connection_pool.get_connection() for port in [6379, 6380] * 2]
    # Its dismissal does not reach it.
    with primary.cut_off(but="clients"), frozen(primary.pid):
        eventually(lambda: holder(cache) != primary.name)
        cache.client(socket_timeout=0.3).set("key", "new")
        for connection, command in zip(connections, [["GET", "key"]] * 2 + [["SET", "key", "stale"]] * 2, strict=True):
            connection.send_command(*command)
    for connection in connections:
        with pytest.raises(redis.ConnectionError):
            connection.read_response()
    assert cache.client().get("key") == b"new"


def test_a_handover_that_cannot_finish_is_given_up(cache):
    primary, standby = roles(cache)
    with writing(cache) as histories:
        with standby.cut_off(but="peers"):
            os.kill(primary.pid, signal.SIGTERM)
            time.sleep(1)
            count = len(histories["redis-py"].acknowledged)
            eventually(lambda: len(histories["redis-py"].acknowledged) > count + 20)
        eventually(lambda: holder(cache) != primary.name)
        roles(cache)
    assert_unharmed(histories, cache.client())


def test_all_copies_answer_reads_and_show_their_role(cache):
    primary, standby = roles(cache)
    address, login = cache.address("cache-ebbcache-read"), cache.credentials()
    seen = set()
    eventually(lambda: seen.add(redis.Redis(address, **login).role()[0]) or seen == {b"master", b"slave"})
    assert_warm(standby.client(6380))
    assert standby.client().role()[0] == b"master"

    def shows(pod, serves):
        series = run("busybox", "wget", "-qO-", f"http://{pod.address}:9121/metrics").splitlines()
        figures = {"serving": serves, "standbys": 1}
        return all(
            f'ebbcache_failover_{name}{{cache="cache-ebbcache-0"}} {it}' in series for name, it in figures.items()
        )

    eventually(lambda: shows(primary, 1) and shows(standby, 0))


def test_rendering_again_leaves_the_service_with_the_primary(cache):
    if roles(cache)[0].name.endswith("-0"):
        undergo(cache, "primary deleted")
    cache.deploy({"service": {"annotations": {"new": "yes"}}})
    services = template(cache.values, "--show-only=templates/services.yaml")
    cache.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", input=services)
    assert [*cache.get("service", "cache-ebbcache")["spec"]["selector"].values()] == ["cache-ebbcache-1"]


@long
def test_a_release_of_the_old_chart_turns_standbys_on_warm_and_off_again(release, tmp_path):
    old = subprocess.run(["git", "-C", DEPLOY, "archive", RELEASED, "helm"], capture_output=True)
    if old.returncode:
        pytest.skip("the checkout has no history")
    subprocess.run(["tar", "-xC", tmp_path], input=old.stdout, check=True)
    # As its Job would, whose image is not here.
    release.add_secret("cache-ebbcache-password", {"password": "kept"})
    release.deploy(release.add_volumes(2), "--no-hooks", chart=tmp_path / "helm/ebbcache")
    warm_up(release)
    address = release.address()
    release.deploy({}, "--reuse-values")
    assert_warm(release.client())

    with writing(release) as histories:
        release.deploy({"standbys": 1}, "--reuse-values")
        assert roles(release)[0].name == "cache-ebbcache-1"
    # The first pod cannot relay yet, so a client may run out of retries before the Service has moved.
    assert not any(history.lost(release.client()) for history in histories.values())
    assert (release.address(), release.password()) == (address, "kept")

    release.deploy({"standbys": 0})
    assert_warm(release.client())
    eventually(lambda: not release.list("leases"))


@long
def test_a_full_cache_grows_and_shrinks_to_64_mib_with_its_hottest_keys(release):
    def resize(memory, cpu):
        limits = {"memory": memory, "cpu": cpu}
        release.deploy({"standbys": 1, "auth": {"enabled": False}, "resources": {"limits": limits}})
        return release.client()

    client = resize("96Mi", 1)
    fill(client, 70 << 20)
    count = client.dbsize()
    assert (client := resize("128Mi", 2)).dbsize() >= 0.95 * count
    fill(client, 30 << 20, "more")
    hot = [f"hot:{number}" for number in range(500)]
    assert all(pipelined(client, [("SET", key, "x" * 8000) for key in hot]))
    for _ in range(5):
        pipelined(client, [("GETRANGE", key, 0, 0) for key in hot])
    assert (client := resize("64Mi", 1)).exists(*hot) == len(hot)

    # Far more than the limit, while a new standby copies it.
    _, standby = roles(release)
    release.kubectl("delete", "pod", standby.name, "--wait=false")
    for turn in range(4):
        fill(client, 64 << 20, f"flood:{turn}")
    roles(release)

    def write_large(number):
        client.set(f"large:{number}", "x" * (100_000 * (1 + number % 10)))
        client.get(f"large:{number - 20}")

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(write_large, range(1000)))
    roles(release)
    assert [pod.status["restartCount"] for pod in release.pods()] == [0, 0]


@long
def test_two_caches_with_tls_and_users_fail_over_each_by_itself(release, tmp_path):
    release.add_secret("tls", certificate(tmp_path, "cache-ebbcache"))
    users = "user default on ~* &* +@all -psync\nuser standby on >secret +psync +replconf +ping"
    release.add_secret("acl", {"users.acl": users, "standby-password": "secret"})
    release.use_tls(tmp_path)
    values = {
        "replicas": 2,
        "standbys": 1,
        "tls": {"existingSecret": "tls", "authClients": True},
        "acl": {"existingSecret": "acl", "standbyUser": "standby"},
        "ioUring": {"enabled": True},
    }
    release.deploy(values)
    with writing(release, "cache-ebbcache-1") as histories:
        first, second = (holder(release, f"cache-ebbcache-{n}") for n in range(2))
        release.kubectl("delete", "pod", second)
    (heir,) = {"cache-ebbcache-c1-0", "cache-ebbcache-c1-1"} - {second}
    assert [holder(release, f"cache-ebbcache-{n}") for n in range(2)] == [first, heir]
    assert_unharmed(histories, release.client("cache-ebbcache-1"))
    assert release.client("cache-ebbcache-0").dbsize() == 0

    release.helm("uninstall", "cache")
    eventually(lambda: not release.list("pods,leases"), 25)

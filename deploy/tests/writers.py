"""Clients that write through an event, and the checks on what they were told.

Each sets one bit after another in a key of its own, so a retry changes nothing and a hole is a lost write.
"""

import contextlib
import itertools
import json
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import redis
from node import NO_RETRY
from redis.backoff import ConstantBackoff
from redis.retry import Retry
from support import eventually

PAUSE = 0.01
KEYS = (f"writer:{number}" for number in itertools.count())


@dataclass
class History:
    key: str = field(default_factory=lambda: next(KEYS))
    # By bit: when it was acknowledged.
    acknowledged: dict[int, float] = field(default_factory=dict)
    confirmed: set[int] = field(default_factory=set)
    failures: list[str] = field(default_factory=list)

    def longest_pause(self):
        return max(later - earlier for earlier, later in itertools.pairwise(self.acknowledged.values()))

    def lost(self, client):
        bits = (client.get(self.key) or b"").ljust(max(self.acknowledged) // 8 + 1, b"\0")
        return [bit for bit in self.acknowledged if not bits[bit // 8] & 0x80 >> bit % 8]

    def assert_only_a_tail_is_lost(self, client):
        """The last writes of the old primary, of which WAIT confirmed none. Returns how many."""
        lost, order = self.lost(client), list(self.acknowledged)
        assert not self.confirmed & {*lost}
        if lost:
            assert order[order.index(lost[0]) :][: len(lost)] == lost
            # A standby may lag by 2 s, and its promise lasts for 1 s. The last answer may be read much later.
            assert all(self.acknowledged[bit] - self.acknowledged[lost[0]] < 3 for bit in lost[:-1])
        return len(lost)


def assert_unharmed(histories, client):
    for name, history in histories.items():
        assert (history.failures, history.lost(client)) == ([], []), name


@contextlib.contextmanager
def repeating(step):
    stop = threading.Event()

    def repeat():
        for turn in itertools.count():
            step(turn)
            if stop.wait(PAUSE):
                return

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def redis_py(client, waits=False):
    history = History()

    def write(bit):
        try:
            if waits:
                _, replicas = client.pipeline(transaction=False).setbit(history.key, bit, 1).wait(1, 100).execute()
                history.confirmed.update([bit] if replicas else [])
            else:
                client.setbit(history.key, bit, 1)
            history.acknowledged[bit] = time.monotonic()
        except redis.RedisError as error:
            history.failures.append(repr(error))

    with client, repeating(write):
        yield history


@contextlib.contextmanager
def ioredis(host, password, **options):
    history = History()
    command = ["node", Path(__file__).with_name("writer.cjs"), host, password or "", history.key, json.dumps(options)]

    def read(lines):
        for bit, seconds, failure in map(json.loads, lines):
            if failure:
                history.failures.append(failure)
            else:
                history.acknowledged[bit] = seconds

    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        thread = threading.Thread(target=read, args=[process.stdout])
        thread.start()
        try:
            yield history
        finally:
            process.kill()
            thread.join()


@contextlib.contextmanager
def never_two_primaries(release):
    """Writes to every pod directly. Once one process has taken a write, no earlier one may take another."""
    taken = []

    def probe(client):
        def write(_):
            began = time.monotonic()
            with contextlib.suppress(redis.RedisError):
                info, _ = client.pipeline(transaction=False).info("server").set("probe", 1).execute()
                taken.append((began, time.monotonic(), info["run_id"]))
            time.sleep(2 * PAUSE)

        return repeating(write)

    with contextlib.ExitStack() as stack:
        for pod in release.pods():
            stack.enter_context(probe(pod.client(6380, socket_timeout=1, socket_connect_timeout=0.3, **NO_RETRY)))
        yield
    runs = {run: [(began, ended) for began, ended, other in taken if other == run] for _, _, run in taken}
    for one, other in itertools.combinations(runs.values(), 2):
        assert one[-1][0] < other[0][1] or other[-1][0] < one[0][1], "two primaries"


@contextlib.contextmanager
def writing(release, service="cache-ebbcache", **others):
    """Gives the histories by name. All write before the block begins, and again after it.

    A default client waits long or for ever for a server that is cut off. `impatient` does not.
    """
    address, login = release.address(service), release.credentials()
    timeouts = {"socket_timeout": 0.3, "socket_connect_timeout": 0.3, "retry": Retry(ConstantBackoff(0.02), 1000)}
    writers = {
        "redis-py": redis_py(release.client(service)),
        "impatient": redis_py(redis.Redis(address, **login, **timeouts), waits=True),
    } | ({} if "ssl" in login else {"ioredis": ioredis(address, login["password"])})
    with contextlib.ExitStack() as stack:
        histories = {name: stack.enter_context(writer) for name, writer in (writers | others).items()}

        def await_writes():
            counts = [(it, len(it.acknowledged)) for it in histories.values()]
            eventually(lambda: all(len(it.acknowledged) > count + 5 for it, count in counts))

        await_writes()
        yield histories
        await_writes()

"""Three real Sentinels manage a group of servers, under writers that ask them where the primary is."""

import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from server import eventually

OURS = os.environ["SERVER_BINARY"]
# The first of each group begins as its primary, and the priorities have the role go round from there. Valkey cannot
# follow Redis 8, so they are in two groups.
GROUPS = {
    "redis": [("redis-server", "replica-priority 2"), (OURS, "replica-priority 1"), (OURS, "shards 1")],
    "valkey": [(OURS, "shards 3"), (OURS, "replica-priority 1"), ("valkey-server", "replica-priority 2")],
}
IMPATIENT = {"socket_timeout": 1, "retry": Retry(NoBackoff(), 0)}


class Process:
    """A server or a Sentinel, with a configuration file that it may rewrite."""

    def __init__(self, stack, directory, binary, lines):
        # Bound, but not listening: nobody else is given the port while its server is away.
        reservation = stack.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        self.port = reservation.getsockname()[1]
        self.binary, self.directory = binary, directory / str(self.port)
        self.directory.mkdir()
        (self.directory / "own.conf").write_text("\n".join([f"port {self.port}", "bind 127.0.0.1", *lines, ""]))
        self.client = redis.Redis("127.0.0.1", self.port, **IMPATIENT)
        self.start()
        stack.callback(lambda: self.stop(signal.SIGKILL))

    def start(self):
        with open(self.directory / "log", "a") as log:
            self.process = subprocess.Popen([self.binary, "./own.conf"], cwd=self.directory, stdout=log, stderr=log)
        eventually(self.info)

    def stop(self, how):
        self.process.send_signal(how)
        self.process.wait()

    def info(self):
        with suppress(redis.RedisError):
            return self.client.info()
        return {}


class Group:
    def __init__(self, stack, directory, name):
        self.name, self.servers = name, []
        for binary, line in GROUPS[name]:
            follows = [f"replicaof 127.0.0.1 {primary.port}" for primary in self.servers[:1]]
            self.servers.append(
                Process(stack, directory, binary, ["save 3600 1", "repl-diskless-sync-delay 0", line, *follows])
            )
        # Each count that a writer was given, with the number of replicas that had it.
        self.writes = {"redis-py": [], "ioredis": []}
        eventually(lambda: self.all_follow(self.servers[0]))

    def all_follow(self, primary):
        links = [server.info() for server in self.servers if server is not primary]
        return all((link.get("master_port"), link.get("master_link_status")) == (primary.port, "up") for link in links)

    def start_writers(self, stack, sentinels):
        self.sentinel = redis.Sentinel([("127.0.0.1", it.port) for it in sentinels], sentinel_kwargs=IMPATIENT)
        script = Path(__file__).parent.parent / "node/sentinel-writer.mjs"
        words = ["node", script, self.name, *(str(it.port) for it in sentinels)]
        node, is_over = subprocess.Popen(words, stdout=subprocess.PIPE), threading.Event()
        stack.callback(lambda: (node.kill(), node.wait(), is_over.set()))

        def write():
            client = self.sentinel.master_for(self.name, **IMPATIENT)
            while not is_over.wait(0.02):
                with suppress(redis.RedisError):
                    pipeline = client.pipeline(transaction=False)
                    self.writes["redis-py"].append(pipeline.incr("redis-py").wait(2, 50).execute())

        def read():
            for line in node.stdout:
                self.writes["ioredis"].append([int(word) for word in line.split()])

        for work in [write, read]:
            threading.Thread(target=work, daemon=True).start()

    def primary(self):
        with suppress(redis.RedisError):
            port = self.sentinel.discover_master(self.name)[1]
            return next(server for server in self.servers if server.port == port)

    def counts(self, writer, replicas):
        return [count for count, held_by in list(self.writes[writer]) if held_by >= replicas]

    def await_writes(self, replicas):
        wanted = {writer: len(self.counts(writer, replicas)) + 3 for writer in self.writes}
        eventually(lambda: all(len(self.counts(writer, replicas)) >= wanted[writer] for writer in wanted), 60)

    def lose_primary(self, lose, bring_back):
        old = eventually(self.primary)
        lose(old)
        eventually(lambda: self.primary() not in (old, None), 60)
        self.await_writes(replicas=0)
        bring_back(old)
        self.await_writes(replicas=2)

    def go_through_everything(self):
        self.await_writes(replicas=2)
        self.lose_primary(lambda it: it.stop(signal.SIGKILL), Process.start)
        self.lose_primary(
            lambda it: it.process.send_signal(signal.SIGSTOP), lambda it: it.process.send_signal(signal.SIGCONT)
        )
        primary = eventually(self.primary)
        primary.stop(signal.SIGTERM)
        primary.start()
        self.await_writes(replicas=2)
        # Sentinel may promote either replica, so only what both had is safe. A count that went back would come twice.
        for counts in (self.counts(writer, replicas=2) for writer in self.writes):
            assert counts == sorted(set(counts))


def test_writers_outlast_a_killed_a_frozen_and_a_restarted_primary(tmp_path):
    with ExitStack() as stack:
        groups, lines = [Group(stack, tmp_path, name) for name in GROUPS], []
        for group in groups:
            lines.append(f"sentinel monitor {group.name} 127.0.0.1 {group.servers[0].port} 2")
            lines += [
                f"sentinel {name} {group.name} {millis}"
                for name, millis in [("down-after-milliseconds", 1500), ("failover-timeout", 4000)]
            ]
        sentinels = [Process(stack, tmp_path, f"{make}-sentinel", lines) for make in ["redis", "valkey", "redis"]]

        def know_everyone():
            known = [state for sentinel in sentinels for state in sentinel.client.sentinel_masters().values()]
            return all((state["num-slaves"], state["num-other-sentinels"]) == (2, 2) for state in known)

        eventually(know_everyone)
        for group in groups:
            group.start_writers(stack, sentinels)
        with ThreadPoolExecutor() as threads:
            list(threads.map(Group.go_through_everything, groups))

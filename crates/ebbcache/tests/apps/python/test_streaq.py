"""streaq keeps its logic in a library of functions."""

from datetime import timedelta

import anyio
from server import URL
from streaq import Worker

worker = Worker(redis_url=URL, priorities=["low", "high"], handle_signals=False)


@worker.task
async def square(number):
    return number * number


@worker.task
async def fail():
    raise ValueError("as planned")


async def enqueue_and_collect():
    async with worker:
        plain = [await square.enqueue(n).start(priority=["low", "high"][n % 2]) for n in range(20)]
        dependent = await square.enqueue(-1).start(after=[task.id for task in plain])
        delayed = await square.enqueue(-2).start(delay=timedelta(seconds=1))
        chained = await square.enqueue(3).then(square)
        failing = await fail.enqueue().start(delay=timedelta(seconds=1))
        orphan = await square.enqueue(0).start(after=failing.id)
        return [await task.result(timeout=60) for task in [*plain, dependent, delayed, chained, failing, orphan]]


def test_workers_run_plain_dependent_delayed_chained_and_failing_tasks(client, start_worker):
    for _ in range(2):
        start_worker("streaq", "run", "test_streaq:worker")
    *succeeded, failed, orphaned = anyio.run(enqueue_and_collect)

    assert [outcome.result for outcome in succeeded] == [n * n for n in range(20)] + [1, 4, 81]
    assert str(failed.exception) == "as planned"
    assert not orphaned.success
    assert client.info("commandstats")["cmdstat_fcall"]["failed_calls"] == 0

"""The threads that every program shares."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache

MAX_THREADS = 256


def core_count() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MAX_THREADS)


@cache
def _executor(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="hfusion")


def run_tasks(count: int, task: Callable[[int], None], threads: int) -> None:
    """Runs `task(0)` to `task(count - 1)`. None is still running when this returns or raises."""
    if min(threads, count) <= 1:
        for number in range(count):
            task(number)
        return

    numbers = itertools.count()
    stopped = False

    def work() -> None:
        nonlocal stopped
        try:
            while not stopped and (number := next(numbers)) < count:
                task(number)
        except BaseException:
            stopped = True
            raise

    helpers: list[Future[None]] = []
    try:
        # No thread starts once the interpreter is shutting down; the caller then does it all.
        with suppress(RuntimeError):
            for _ in range(min(threads, count) - 1):
                helpers.append(_executor(os.getpid()).submit(work))
        work()
    finally:
        stopped = True
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def share(count: int, parts: int, number: int) -> range:
    """Part `number` of `range(count)`, cut into `parts` that differ by at most one."""
    return range(count * number // parts, count * (number + 1) // parts)

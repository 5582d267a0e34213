"""Clocks and printing for the benchmarks."""

import gc
import os
import resource
import subprocess
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

import psutil


def cpu_seconds():
    """Ours, that of finished children and, on Linux, that of every descendant that is still running.

    A worker's runtime is a grandchild: the child only supervises it.
    """
    finished = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = time.process_time() + finished.ru_utime + finished.ru_stime
    pending = _children(os.getpid())
    while pending:
        process = pending.pop()
        pending += _children(process)
        threads = Path(f"/proc/{process}/task").glob("*/schedstat")
        seconds += sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9
    return seconds


def _children(process):
    lists = Path(f"/proc/{process}/task").glob("*/children")
    return [child for listed in lists for child in listed.read_text().split()]


def best_times(rounds, *works, brief=False):
    """The least CPU time of each, taking turns.

    `brief` is for work of about a millisecond in this process alone. Looking for workers would take about
    as long, and collecting garbage would empty the processor's caches.
    """
    clock, best = time.process_time if brief else cpu_seconds, [float("inf")] * len(works)
    for _ in range(rounds):
        for position, work in enumerate(works):
            if not brief:
                gc.collect()
            start = clock()
            work()
            best[position] = min(best[position], clock() - start)
    return best


def report(what, ours, theirs, goal, unit="ms"):
    """Takes seconds or, for the unit "MB", bytes."""
    factor = {"ms": 1e3, "MB": 1e-6}[unit]
    amounts = " ÷ ".join(f"{amount * factor:8.2f} {unit}" for amount in (ours, theirs))
    print(f"{what:52} {amounts} = {ours / theirs:5.2f} (goal {goal})")


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def peak_resident_bytes(command):
    """The most that a command and its workers hold together, looked at every few milliseconds."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.003)
    assert process.returncode == 0, command
    return peak

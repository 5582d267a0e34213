"""Where parallel jobs run: local processes, a Dask cluster, or any executor of the caller's."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext
from numbers import Integral
from typing import Any, TypeVar

from offloadlab.base.errors import InputError, SetupError, WorkerError
from offloadlab.workers.timeouts import connect_timeout

Key = TypeVar("Key")
Job = Callable[[], Any]
Outcomes = Generator[tuple[Key, Any], None, None]

_WAIT_FOR_WORKER_SECONDS = 60


def outcomes(jobs: Mapping[Key, Job], executor: Executor | None, scheduler: str | None) -> Outcomes[Key]:
    if scheduler:
        return on_cluster(scheduler, jobs)
    return on_executor(executor, jobs) if executor else on_local_processes(jobs)


def chosen(
    processes: int | None, executor: Executor | None, scheduler: str | None
) -> AbstractContextManager[Executor | None]:
    """The executor that the caller has asked for in one of these ways, if any."""
    if (processes is not None) + (executor is not None) + bool(scheduler) > 1:
        raise InputError("Give only one of processes, executor and scheduler.")
    if processes is not None and not (isinstance(processes, Integral) and processes >= 1):
        raise InputError(f"processes is a whole number of at least 1, not {processes!r}.")
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor takes a concurrent.futures executor, not {executor!r}.")
    if scheduler:
        return _cluster(scheduler)
    return _pool(processes) if processes and processes > 1 else nullcontext(executor)


def on_executor(executor: Executor, jobs: Mapping[Key, Job], cancels: bool = True) -> Outcomes[Key]:
    """Each job's result as it finishes, or the exception that stood in its way."""
    futures = {executor.submit(job): key for key, job in jobs.items()}
    try:
        for future in as_completed(futures):
            yield futures[future], future.exception() or future.result()
    finally:
        for future in futures if cancels else ():
            future.cancel()


def on_local_processes(jobs: Mapping[Key, Job]) -> Outcomes[Key]:
    """One process that dies breaks the whole pool. The jobs that were running then run again, alone."""
    from loky import cpu_count

    waiting = dict(jobs)
    while waiting:
        processes = min(cpu_count(), len(waiting))
        with _pool(processes) as pool:
            # The pool's own end stops the jobs. It complains of any that were cancelled before.
            for key, outcome in on_executor(pool, dict(waiting), cancels=False):
                if not isinstance(outcome, BrokenExecutor):
                    del waiting[key]
                    yield key, outcome
        # Jobs start in order, so the one that died is among the first that are left.
        for key in list(waiting)[:processes]:
            with _pool(1) as pool:
                for _, outcome in on_executor(pool, {key: waiting.pop(key)}):
                    died = WorkerError(
                        "Its process died, also when it ran alone: it crashed, or ran out of memory."
                    )
                    yield key, died if isinstance(outcome, BrokenExecutor) else outcome


@contextmanager
def _pool(processes: int) -> Iterator[Executor]:
    # Unlike the standard pool, loky's needs no __main__ guard and can carry a target made in a cell.
    from loky import ProcessPoolExecutor

    threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")
    pool = ProcessPoolExecutor(max(processes, 1), initializer=_end_with, initargs=(os.getpid(),), env=threads)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def on_cluster(address: str, jobs: Mapping[Key, Job]) -> Outcomes[Key]:
    with _cluster(address) as executor:
        yield from on_executor(executor, jobs)


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    """Dask gives the jobs of a worker that dies to the others."""
    try:
        from distributed import Client
    except ImportError:
        raise SetupError('A scheduler needs Dask: run `pip install "dask[distributed]"`.') from None
    patience = connect_timeout()
    try:
        client = Client(address, timeout=patience.seconds, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WorkerError(f"No Dask scheduler answered at {address} within {patience}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WAIT_FOR_WORKER_SECONDS)
        except TimeoutError:
            raise WorkerError(
                f"The scheduler at {address} had no worker for {_WAIT_FOR_WORKER_SECONDS} s."
            ) from None
        yield client.get_executor(pure=False)

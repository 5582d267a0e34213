"""Running a program on a `tracker` device: beside a Dask worker that advertises the device's key.

The key is held for one request at a time, so that two notebooks, or two runtimes of one notebook,
can share a single board without waiting for each other to finish.
"""

import asyncio
import contextlib
import io
import random
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from offloadlab.base.errors import Error, SetupError, WorkerError
from offloadlab.base.words import listing
from offloadlab.workers.child import wire
from offloadlab.workers.device import Device
from offloadlab.workers.process import Process, legible
from offloadlab.workers.program import BOOTSTRAP, Program
from offloadlab.workers.timeouts import Timeout, call_timeout, connect_timeout

try:
    import distributed
except ImportError:
    raise SetupError("A tracker device needs Dask. Run `pip install 'dask[distributed]'`.") from None

_DASK_PORT = 8786
_POLL_SECONDS = 0.5


class Tracked:
    """A `Channel` through a Dask scheduler.

    The process lives as long as Dask keeps the result of the task that started it. Dask drops that
    result when its client disconnects, so a client that is killed leaves nothing running.
    """

    def __init__(self, program: Program, device: Device) -> None:
        self._name, self._key = device.label(program.name), device.device_key
        self._to_connect, to_start = connect_timeout(), call_timeout()
        self._client = self._connect(device)
        try:
            with self._plain_errors():
                self._address = self._choose_worker()
                arguments = (self._name, program.interpreter, program.first_line(), to_start)
                self._lease = self._submit(_start, *arguments)
                self._token = self._result(self._lease, to_start)
        except BaseException:
            self.close()
            raise

    def exchange(self, request: dict[str, Any], timeout: Timeout) -> dict[str, Any]:
        with self._plain_errors():
            reply = self._submit(_relay, self._token, _pack(request), timeout)
            return _unpack(self._result(reply, timeout))

    def alive(self) -> bool:
        return self._client.status == "running" and self._lease.status == "finished"

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._client.close(timeout=2)

    def disown(self) -> None:
        # The client's event loop did not survive the fork, so closing it would wait in vain.
        self._client.status = "closed"

    def _connect(self, device: Device) -> Any:
        host = f"[{device.host}]" if ":" in device.host else device.host
        address = f"tcp://{host}:{device.port or _DASK_PORT}"
        try:
            # In a thread, because a notebook's own event loop is running in this one.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, _shake_hands(address, self._to_connect.seconds)).result()
            return distributed.Client(address, timeout=self._to_connect.seconds, set_as_default=False)
        except Exception as error:
            raise WorkerError(
                f"Cannot reach {self._name}: no Dask scheduler answered within {self._to_connect}."
            ) from error

    def _workers(self) -> dict[str, Any]:
        ask = self._client.scheduler.identity
        return self._client.sync(ask, n_workers=-1, callback_timeout=self._to_connect.seconds)["workers"]

    def _choose_worker(self) -> str:
        resources = {address: worker["resources"] for address, worker in self._workers().items()}
        matching = [address for address, offered in resources.items() if offered.get(self._key, 0) >= 1]
        if not matching:
            keys = sorted({repr(key) for offered in resources.values() for key in offered})
            raise WorkerError(
                f"Cannot reach {self._name}: no Dask worker advertises that key "
                f"(known: {listing(keys) or 'none'}). "
                f"Start one on the device with `dask worker ADDRESS --resources {self._key}=1`."
            )
        return random.SystemRandom().choice(matching)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # A model has to travel somehow.
            key = f"offloadlab-{uuid.uuid4().hex}"
            return self._client.submit(
                function, *arguments, key=key, workers=[self._address], resources={self._key: 1}
            )

    def _result(self, future: Any, timeout: Timeout) -> Any:
        # The Dask worker enforces the time limit itself; the margin lets its fuller message arrive first.
        deadline = time.monotonic() + timeout.seconds + self._to_connect.seconds
        while time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                return future.result(_POLL_SECONDS)
            if self._address not in self._workers():
                raise WorkerError(f"{self._name} was lost: its Dask worker left the cluster.")
        raise WorkerError(f"{self._name} stayed busy beyond {timeout}.")

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:
            raise WorkerError(
                f"{self._name} failed in Dask: {legible(str(error)) or type(error).__name__}. "
                "The scheduler must be running, and it and its workers need offloadlab installed."
            ) from error


async def _shake_hands(address: str, seconds: float) -> None:
    """Dask's own time limit does not cover a server that accepts the connection and then says nothing."""
    connection = await asyncio.wait_for(distributed.comm.connect(address, timeout=seconds), seconds)
    await connection.close()


def _pack(message: dict[str, Any]) -> bytes:
    return b"".join(wire.encode(message))


def _unpack(packed: bytes) -> dict[str, Any]:
    return wire.decode(io.BytesIO(packed).readinto)


# The rest runs in the Dask worker.

_processes: dict[str, tuple[Process, threading.Lock]] = {}


def _start(name: str, interpreter: Callable[[], str], first_line: bytes, timeout: Timeout) -> str:
    host, token = distributed.get_worker(), uuid.uuid4().hex
    lease = host.get_current_task()

    def released() -> bool:
        task = host.state.tasks.get(lease)
        return task is None or task.state not in ("executing", "memory") or host.status.name == "closed"

    def close_when_released() -> None:
        while not released():
            time.sleep(_POLL_SECONDS)
        with _processes.pop(token)[1]:
            process.close()

    process = Process(name, [interpreter(), "-c", BOOTSTRAP], cancelled=released)
    process.greet(first_line, timeout)
    _processes[token] = (process, threading.Lock())
    threading.Thread(target=close_when_released, daemon=True).start()
    return token


def _relay(token: str, request: bytes, timeout: Timeout) -> bytes:
    process, in_use = _processes[token]
    with in_use:
        return _pack(process.exchange(_unpack(request), timeout))

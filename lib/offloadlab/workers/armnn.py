"""The Arm Compute Library in a worker, driven through Arm NN's TFLite parser."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from offloadlab.base.errors import SetupError, WorkerError
from offloadlab.workers import acl_setup
from offloadlab.workers.device import Device
from offloadlab.workers.program import CHILD, Program
from offloadlab.workers.worker import Handle, Worker, worker

PROGRAM = Program(
    "Arm NN",
    CHILD / "armnn.py",
    "pyarmnn",
    "Run `offloadlab setup acl` there, or install Debian's python3-pyarmnn and its CpuAcc backend.",
    acl_setup.interpreter,
    (".cache/offloadlab/acl/python", "python3", "/usr/bin/python3"),
)


@dataclass(frozen=True)
class Library:
    armnn: str
    acl: str | None
    emulated: bool

    def __str__(self) -> str:
        where = "emulated by qemu" if self.emulated else "native"
        return f"{self.acl or 'unknown release'} (Arm NN {self.armnn}, NEON, {where})"


class Network:
    """A loaded .tflite file. Inputs and outputs are in the file's order; outputs come back flat."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._handle.call("run", arrays=list(arrays))


def library(device: Device | None = None) -> Library:
    """What `device` has. A `SetupError` if that is nothing."""
    return Library(**worker(PROGRAM, device).call("describe"))


def load(model_bytes: bytes, device: Device | None = None) -> Network:
    return Network(worker(PROGRAM, device).create("Network", content=model_bytes))


def check(model_bytes: bytes, device: Device | None = None) -> None:
    """Raise a `RefusalError` unless the library takes every operator."""
    worker(PROGRAM, device).call("check", content=model_bytes)


def kernels(model_bytes: bytes, arrays: Sequence[np.ndarray], device: Device | None = None) -> list[str]:
    """The names of the NEON kernels that one run executes, from Arm NN's profiler."""
    return worker(PROGRAM, device).call("kernels", content=model_bytes, arrays=list(arrays))


def set_up(report: acl_setup.Report) -> None:
    def check_copy(launcher: Path) -> None:
        trial = Worker(replace(PROGRAM, interpreter=lambda: str(launcher)), Device())
        try:
            report(f"Arm Compute Library {Library(**trial.call('describe'))}")
        except WorkerError as error:
            raise SetupError(f"The unpacked library does not run. {error}") from error
        finally:
            trial.stop()

    acl_setup.install(report, check_copy)

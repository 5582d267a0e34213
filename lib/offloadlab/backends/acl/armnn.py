"""The Arm Compute Library in a worker, driven through Arm NN."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from offloadlab.backends.acl import installation
from offloadlab.base.errors import SetupError, WorkerError
from offloadlab.workers.device import Device
from offloadlab.workers.program import Program
from offloadlab.workers.worker import Handle, RefusalError, Worker, worker

PROGRAM = Program(
    "Arm NN",
    Path(__file__).with_name("armnn_child.py"),
    "pyarmnn",
    "Run `offloadlab setup acl` there, or install Debian's python3-pyarmnn and its CpuAcc backend.",
    installation.interpreter,
    (".cache/offloadlab/acl/python", "python3", "/usr/bin/python3"),
)

_POSITIONS = re.compile(
    r"Failed to parse operator #\d+ within subgraph #\d+ error: "
    r"| (subgraph|operator|opcode_index):\d+| opcode:\S*| for tensor: t\d+| at function \S+ \[.*?\]"
)


@dataclass(frozen=True)
class Library:
    armnn: str
    acl: str | None
    emulated: bool

    def __str__(self) -> str:
        where = "emulated by qemu" if self.emulated else "native"
        return f"{self.acl or 'unknown release'} (Arm NN {self.armnn}, NEON, {where})"


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str
    scale: float = 1.0
    zero_point: int = 0
    data: np.ndarray | None = None


@dataclass(frozen=True)
class Layer:
    """One Arm NN layer, named and described as in Arm NN's own interface."""

    kind: str
    """Such as "Pooling2d"."""
    inputs: Sequence[Tensor]
    output: Tensor
    options: dict[str, Any] = field(default_factory=dict)
    """The descriptor's members without their "m_". Text names an enumerator, and a tuple is a shape."""
    constants: Sequence[Tensor] = ()
    """Weights, then a bias."""
    activation: dict[str, Any] | None = None
    """The options of an activation that follows."""


class Network:
    """Something loaded. Inputs and outputs keep their order; outputs come back flat."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._handle.call("run", arrays=[np.asarray(array) for array in arrays])


def library(device: Device | None = None) -> Library:
    """What `device` has. A `SetupError` if that is nothing."""
    try:
        return Library(**worker(PROGRAM, device).call("describe"))
    except WorkerError as error:
        if Device.resolve(device).connection_type != "local":
            raise
        raise WorkerError(f"{error}\n`offloadlab setup acl` replaces a damaged copy.") from error


def load(model_bytes: bytes, device: Device | None = None) -> Network:
    """A .tflite file. A `RefusalError` unless the library takes every operator."""
    return Network(worker(PROGRAM, device).create("Model", content=model_bytes))


def load_layer(layer: Layer, device: Device | None = None) -> Network:
    return Network(worker(PROGRAM, device).create("Layer", **asdict(layer)))


def reason(error: RefusalError) -> str:
    """The library's own words, less its places in its source and in a file that the user never sees."""
    text = error.reason
    if validation := re.search(r"\(reason: (?:in \S+ \S+:\d+: )?(.+?)\), falling back", text):
        text = validation[1]
    return _POSITIONS.sub("", text).replace("supported. /", "supported:").rstrip(" .")


def kernels(model_bytes: bytes, arrays: Sequence[np.ndarray], device: Device | None = None) -> list[str]:
    """The names of the NEON kernels that one run executes, from Arm NN's profiler."""
    return worker(PROGRAM, device).call("kernels", content=model_bytes, arrays=list(arrays))


def set_up(report: installation.Report) -> None:
    def check_copy(launcher: Path) -> None:
        trial = Worker(replace(PROGRAM, interpreter=lambda: str(launcher)), Device())
        try:
            report(f"Arm Compute Library {Library(**trial.call('describe'))}")
        except WorkerError as error:
            raise SetupError(f"The unpacked library does not run. {error}") from error
        finally:
            trial.stop()

    installation.install(report, check_copy)
    report(f"Ready in {installation.home()}. The targets acl and armnn run on it.")

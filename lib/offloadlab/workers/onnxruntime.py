"""ONNX Runtime in a worker, with any execution provider that is installed."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from offloadlab.workers.device import Device
from offloadlab.workers.program import CHILD, Program
from offloadlab.workers.worker import Handle, worker

PROGRAM = Program(
    "ONNX Runtime", CHILD / "onnxruntime.py", "onnxruntime", "Run `pip install onnxruntime` there."
)

CPU = "CPUExecutionProvider"
QUANT_PRECISION = "session.x64quantprecision"
"""With "0", x86 processors without VNNI add 8-bit products in pairs that saturate at 16 bits.

The optimiser is what applies "1", so it is never switched off.
"""
_PRECISE = MappingProxyType({QUANT_PRECISION: "1"})


class Session:
    """A loaded .onnx file. Inputs and outputs are in the file's order."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._handle.call("run", arrays=[np.asarray(array) for array in arrays])


def load(
    model_bytes: bytes,
    provider: str = CPU,
    config: Mapping[str, str] = _PRECISE,
    device: Device | None = None,
) -> Session:
    arguments = {"content": model_bytes, "provider": provider, "config": dict(config)}
    return Session(worker(PROGRAM, device).create("Session", **arguments))


def assignment(model_bytes: bytes, provider: str, config: Mapping[str, str]) -> list[tuple[str, list[str]]]:
    """Each piece that the optimised model is cut into: its provider, and the names of its nodes."""
    pieces = worker(PROGRAM).call("assignment", content=model_bytes, provider=provider, config=dict(config))
    return [(owner, names) for owner, names in pieces]


def providers(device: Device | None = None) -> list[str]:
    return worker(PROGRAM, device).call("providers")


def version(device: Device | None = None) -> str:
    return worker(PROGRAM, device).call("version")

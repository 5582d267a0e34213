"""ONNX Runtime in a worker, with any execution provider that is installed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from offloadlab.workers.device import Device
from offloadlab.workers.process import legible
from offloadlab.workers.program import CHILD, Program
from offloadlab.workers.worker import Handle, RefusalError, Worker, worker

PROGRAM = Program(
    "ONNX Runtime", CHILD / "onnxruntime.py", "onnxruntime", "Run `pip install onnxruntime` there."
)

CPU = "CPUExecutionProvider"
QUANT_PRECISION = "session.x64quantprecision"
"""With "0", x86 processors without VNNI add 8-bit products in pairs that saturate at 16 bits.

The optimiser is what applies "1", so it is never switched off.
"""
_PRECISE = MappingProxyType({QUANT_PRECISION: "1"})

Pieces = Sequence[tuple[str, Sequence[str]]]
"""Each piece that the optimised model is cut into: its provider, and the names of its nodes."""


class Provider(NamedTuple):
    name: str = CPU
    options: tuple[tuple[str, str], ...] = ()

    @property
    def arguments(self) -> dict[str, Any]:
        return {"provider": self.name, "options": dict(self.options)}


ON_CPU = Provider()


class Plugin(NamedTuple):
    version: str
    hardware: str
    """The kind that it runs on: CPU, GPU or NPU."""


class Assignment(NamedTuple):
    pieces: Pieces
    log: Sequence[str]
    """A plugin's warnings."""
    files: Mapping[str, str]


class NoSessionError(RefusalError):
    """ONNX Runtime does not load the model. `log` has a plugin's warnings until then."""

    log: Sequence[str] = ()


@dataclass(frozen=True)
class _ProgramFor(Program):
    provider: Provider = ON_CPU


def _worker(provider: Provider, device: Device | None = None) -> Worker:
    """Each set of options has a process of its own, because a provider may keep some of them for good.

    Qualcomm's computes for whichever chip an earlier session has named.
    """
    return worker(PROGRAM if provider == ON_CPU else _ProgramFor(**vars(PROGRAM), provider=provider), device)


class Session:
    """A loaded .onnx file. Inputs and outputs are in the file's order."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._handle.call("run", arrays=[np.asarray(array) for array in arrays])

    def pieces(self) -> Pieces:
        """Only a plugin's session knows them."""
        return self._handle.call("pieces")


def load(
    model_bytes: bytes,
    provider: Provider = ON_CPU,
    config: Mapping[str, str] = _PRECISE,
    device: Device | None = None,
) -> Session:
    arguments = {"content": model_bytes, "config": dict(config), **provider.arguments}
    return Session(_worker(provider, device).create("Session", **arguments))


def assignment(
    model_bytes: bytes, provider: Provider, config: Mapping[str, str], report: Mapping[str, str]
) -> Assignment:
    """`report` has further options, for this session only. Files that they put in "{folder}" come back."""
    arguments = {"content": model_bytes, "config": dict(config), "report": dict(report)}
    found = _worker(provider).call("assignment", **arguments, **provider.arguments)
    if "error" in found:
        reason = legible(found["error"])
        error = NoSessionError(f"{PROGRAM.name} failed: {reason.rstrip('.')}.", reason)
        error.log = found["log"]
        raise error
    return Assignment(**found)


def providers(wanted: Provider, device: Device | None = None) -> tuple[list[str], list[str]]:
    """Their names, with the plugins unless `wanted` is built in; and why any plugin does not load."""
    found = _worker(wanted, device).call("providers", wanted=wanted.name)
    return found["names"], found["broken"]


def plugin(provider: Provider, device: Device | None = None) -> Plugin | None:
    """None for a provider that is built in."""
    found = _worker(provider, device).call("plugin", **provider.arguments)
    return found and Plugin(**found)


def version(device: Device | None = None, provider: Provider = ON_CPU) -> str:
    return _worker(provider, device).call("version")

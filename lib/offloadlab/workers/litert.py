"""LiteRT in a worker: its reference kernels, its optimized kernels, or XNNPACK."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from offloadlab.workers.device import Device
from offloadlab.workers.program import CHILD, Program
from offloadlab.workers.worker import Handle, worker

Kernels = Literal["reference", "optimized", "xnnpack"]

PROGRAM = Program("LiteRT", CHILD / "litert.py", "ai_edge_litert", "Run `pip install ai-edge-litert` there.")


class Model:
    """A loaded .tflite file. Inputs and outputs are in the file's order."""

    def __init__(self, handle: Handle, keep_tensors: bool) -> None:
        self._handle = handle
        self._call = partial(handle.call, keep_tensors=keep_tensors)

    def keeping_tensors(self) -> "Model":
        """As if it were loaded with `keep_tensors`, but with no second copy of the file."""
        return Model(self._handle, keep_tensors=True)

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._run(arrays, None)

    def tensors(self, arrays: Sequence[np.ndarray], tensor_indices: Sequence[int]) -> list[np.ndarray]:
        """Run, then read these tensors. Intermediate ones are only meaningful with `keep_tensors`."""
        return self._run(arrays, list(tensor_indices))

    def delegated(self) -> list[list[int]]:
        """For each region that XNNPACK made, the indices of its operators. No index appears twice.

        With `keep_tensors`, LiteRT makes a region of every operator.
        """
        return _regions(self._call("operators"))

    def _run(self, arrays: Sequence[np.ndarray], tensors: list[int] | None) -> list[np.ndarray]:
        return self._call("run", arrays=[np.asarray(array) for array in arrays], tensors=tensors)


def load(
    model_bytes: bytes,
    kernels: Kernels = "reference",
    keep_tensors: bool = False,
    device: Device | None = None,
) -> Model:
    arguments = {"content": model_bytes, "kernels": kernels, "keep_tensors": keep_tensors}
    return Model(worker(PROGRAM, device).create("Model", **arguments), keep_tensors)


def version(device: Device | None = None) -> str:
    return worker(PROGRAM, device).call("version")


def _regions(operators: list[dict[str, Any]]) -> list[list[int]]:
    """Walk back from each delegate's outputs to its inputs.

    An operator that unpacks weights can lie on the way back from several; it counts for the first.
    """
    delegates = [operator for operator in operators if operator["name"] == "DELEGATE"]
    producers = {t: op for op in operators if op["name"] != "DELEGATE" for t in op["outputs"]}
    taken: set[int] = set()
    regions = []
    for delegate in delegates:
        region, boundary, pending = [], set(delegate["inputs"]), list(delegate["outputs"])
        while pending:
            tensor = pending.pop()
            producer = producers.get(tensor)
            if tensor not in boundary and producer is not None and producer["index"] not in taken:
                taken.add(producer["index"])
                region.append(producer["index"])
                pending += producer["inputs"]
        if region:
            regions.append(sorted(region))
    return regions

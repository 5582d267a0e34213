"""TFLite Micro in a worker. Its kernels end their process on an assertion that fails."""

import importlib.util
from collections.abc import Callable, Sequence

import numpy as np

from offloadlab.base.errors import WorkerError
from offloadlab.workers.program import CHILD, Program
from offloadlab.workers.worker import RefusalError, worker

PROGRAM = Program("TFLite Micro", CHILD / "micro.py", "tflite_micro", "Run `pip install tflite-micro`.")


def is_installed() -> bool:
    return importlib.util.find_spec(PROGRAM.module) is not None


def load(
    content: bytes, outputs: int, arena_bytes: int
) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    """What runs a .tflite file with that many outputs, each time from its initial state."""
    model = worker(PROGRAM).create("Model", content=content, outputs=outputs, arena_bytes=arena_bytes)
    return lambda arrays: model.call("run", arrays=[np.asarray(array) for array in arrays])


def arena_used(content: bytes, arena_bytes: int) -> int:
    """How much of an arena of that size the file takes, once its tensors are allocated."""
    return int(worker(PROGRAM).call("arena_used", content=content, arena_bytes=arena_bytes))


def complaint(error: WorkerError) -> str:
    """What it printed first. Its exceptions say only that something failed."""
    summary, *printed = (line.strip() for line in str(error).splitlines())
    if printed:
        return printed[0].rstrip(".")
    return (error.reason if isinstance(error, RefusalError) else summary).rstrip(".")

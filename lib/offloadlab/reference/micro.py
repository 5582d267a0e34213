"""Single operators on TFLite Micro: those on a microcontroller's host, and those that only it has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offloadlab.base.cache import cached
from offloadlab.base.errors import WorkerError
from offloadlab.formats.labels import DETECTOR
from offloadlab.ir import Array, Graph, Node, Origin
from offloadlab.ops.registry import Kernel

RUNTIME = "tflite-micro"
NAME = "TFLite Micro"

_SPARE_BYTES = 1 << 20
_SCRATCH_FACTOR = 16
"""Some kernels sum into 64 bits, or keep a copy of their weights. Pages that none touches cost nothing."""


@dataclass(frozen=True)
class Refused:
    reason: str
    """In TFLite Micro's words."""


def is_its_own(node: Node) -> bool:
    """Whether it is one of the custom operators for audio, which LiteRT lacks."""
    return str(node.attrs.get("custom_code", "")).startswith("Signal")


@cached
def kernel_for(node: Node) -> Kernel | Refused:
    """Raises ModelError if TFLite cannot express the node."""
    from offloadlab.formats import tflite
    from offloadlab.workers import micro
    from offloadlab.workers.worker import RefusalError

    inputs = node.varying
    content = tflite.write(Graph(inputs, node.outputs, (node,), Origin("tflite"))).data
    arena = _SPARE_BYTES + _SCRATCH_FACTOR * sum(x.type.nbytes for x in (*node.operands, *node.outputs))
    places = [node.inputs.index(value) for value in inputs]

    def kernel(*arrays: Array) -> list[Array]:
        try:
            results = run([arrays[place] for place in places])
        except WorkerError as error:
            if isinstance(error, RefusalError):
                raise RefusalError(f"{NAME} fails on {node}: {micro.complaint(error)}.") from None
            raise
        results = [array.reshape(value.shape) for value, array in zip(node.outputs, results, strict=True)]
        return _without_leftovers(results) if node.label == DETECTOR else results

    # Most kernels look at their dtypes only when they run. Zeros suit an index, and ones a divisor.
    for filling in (0, 1):
        try:
            run = micro.load(content, len(node.outputs), arena)
            run([np.full(value.shape, filling, value.dtype) for value in inputs])
        except WorkerError as error:
            if isinstance(error.__context__, TimeoutError):
                raise
            refused = Refused(micro.complaint(error))
        else:
            return kernel
    return refused


def _without_leftovers(results: Sequence[Array]) -> list[Array]:
    """Past the number of detections, the tables hold whatever was in memory."""
    *tables, number = (array.copy() for array in results)
    for table in tables:
        table[:, int(number[0]) :] = 0
    return [*tables, number]

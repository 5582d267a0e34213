"""ONNX operators that have no NumPy kernel run on ONNX Runtime, one at a time."""

from collections.abc import Callable, Sequence

from offloadlab.base.errors import UnsupportedError
from offloadlab.formats import onnx
from offloadlab.ir import Array, Graph
from offloadlab.workers import onnxruntime


def load(graph: Graph) -> Callable[[Sequence[Array]], list[Array]]:
    for value in (*graph.inputs, *graph.outputs):
        if not onnx.is_ordinary(value.dtype):
            raise UnsupportedError(f"its {value.dtype} tensors cannot be handed over.")
    session = onnxruntime.load(onnx.for_runtime(graph))

    def run(arrays: Sequence[Array]) -> list[Array]:
        results = session.run(arrays)
        for value, array in zip(graph.outputs, results, strict=True):
            if array.shape != value.shape and not onnx.is_unsized(value):
                raise UnsupportedError(
                    f"The result of {graph.producer[value]} has shape {array.shape}, but {value.shape} was "
                    "expected. Declare the right shape in the model's value_info."
                )
        return results

    return run

"""A whole graph on the runtime of its format, with that runtime's plainest kernels."""

from collections.abc import Callable, Sequence

from offloadlab import formats
from offloadlab.ir import Array, Graph

Runner = Callable[[Sequence[Array]], list[Array]]


def _on_litert(graph: Graph) -> Runner:
    from offloadlab.formats import tflite
    from offloadlab.workers import litert

    return litert.load(tflite.write(graph).data, kernels="reference").run


def on_onnxruntime(graph: Graph) -> Runner:
    from offloadlab.reference import onnxruntime

    return onnxruntime.load(graph)


_RUNTIMES: dict[str, dict[str, Callable[[Graph], Runner]]] = {
    "litert": {"LiteRT's reference kernels": _on_litert},
    "onnxruntime": {"ONNX Runtime": on_onnxruntime},
}


def own_runtime(graph: Graph) -> dict[str, Callable[[Graph], Runner]]:
    """By its name, what loads graphs of this one's format. Empty for a graph that was built.

    What it loads keeps the model's state from one run to the next.
    """
    return _RUNTIMES.get(formats.of(graph).runtime, {})

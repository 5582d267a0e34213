"""A whole graph on the runtime of its format, with that runtime's plainest kernels."""

from collections.abc import Callable, Sequence

from offloadlab import formats
from offloadlab.ir import Array, Graph, Node
from offloadlab.ops import Trait, has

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


def overwritten_tensors(graph: Graph) -> int:
    """At how many places the graph's own runtime could overwrite a tensor that is still needed.

    LiteRT lets a reshape share its operand's buffer, and an elementwise operator work in place. Before it
    does, it counts the readers of the first and the last tensor in that buffer, but of none between them.
    """
    if formats.of(graph).runtime != "litert":
        return 0

    def shares_buffer(node: Node | None) -> bool:
        return node is not None and (node.op in ("reshape", "softmax") or _computes_in_place(node))

    def is_overwritten(reshape: Node) -> bool:
        reader = graph.only_reader(reshape.output)
        return is_overwritten(reader) if reader and reader.op == "reshape" else shares_buffer(reader)

    return sum(
        is_overwritten(node)
        for node in graph.nodes
        if node.op == "reshape"
        and len(graph.consumers[node.input(0)]) + (node.input(0) in graph.outputs) > 1
        and shares_buffer(graph.producer.get(node.input(0)))
    )


def _computes_in_place(node: Node) -> bool:
    return has(node, Trait.ELEMENTWISE) and not has(node, Trait.CONVERTS)

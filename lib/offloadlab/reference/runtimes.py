"""Finds what runs a node: our NumPy kernel, or else the runtime of the file it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from offloadlab import formats
from offloadlab.base.cache import cached
from offloadlab.base.errors import ModelError, UnsupportedError, WorkerError
from offloadlab.ir import CALL, OPAQUE, Array, Graph, Node, Origin, missing_weights
from offloadlab.ir.control import control_of
from offloadlab.ops import registry
from offloadlab.ops.arithmetic import Arithmetic, named
from offloadlab.reference import micro
from offloadlab.reference.own_runtime import Runner, on_onnxruntime

SECOND_OPINION = "onnx.reference"
"""What judges an operator that the engine and the reference would both run on ONNX Runtime."""

_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")


@dataclass(frozen=True)
class Absent:
    """Stands in for a kernel that cannot be had."""

    reason: str


@cached
def numpy_kernel(node: Node, arithmetic: Arithmetic) -> registry.Kernel | Absent:
    try:
        return registry.prepare(node, arithmetic)
    except UnsupportedError as error:
        return Absent(str(error))


def _on_litert(graph: Graph, data: bytes, subject: str) -> Runner:
    from offloadlab.workers import litert, worker

    # In a process of its own, so that a kernel which spoils its memory cannot take an engine with it.
    own = worker.worker(replace(litert.PROGRAM, name="LiteRT's reference interpreter"))
    create = partial(own.create, "Model", content=data, kernels="reference", keep_tensors=False)
    try:
        model = litert.Model(create(), keep_tensors=False)
    except WorkerError as error:
        if isinstance(error, worker.RefusalError):
            raise
        # It may have died of an earlier model, and a failure to load would stand for good.
        model = litert.Model(create(), keep_tensors=False)

    def run(arrays: Sequence[Array]) -> list[Array]:
        try:
            results = list(zip(graph.outputs, model.run(arrays), strict=True))
        except WorkerError as error:
            own.stop()
            raise type(error)(f"The reference runs {subject} on LiteRT, and that failed. {error}") from None
        for value, array in results:
            if array.size != value.type.size:
                raise UnsupportedError(
                    f"A result of {subject} has shape {array.shape}, where the file says {value.shape}. "
                    "Shapes that depend on the data are not supported."
                )
        return [array.reshape(value.shape) for value, array in results]

    return run


def _load_litert(graph: Graph) -> Runner:
    from offloadlab.formats import tflite

    return _on_litert(graph, tflite.write(graph).data, str(graph.nodes[0]))


_LOADERS = {"litert": _load_litert, "onnxruntime": on_onnxruntime}


def _format_of(node: Node) -> formats.Format:
    return formats.named(node.source.format if node.source else "built")


def needs_whole_model(node: Node) -> bool:
    """Whether the node cannot run alone: it reads or gives variable handles or strings, or has no output."""
    passed = (value for value in (*node.operands, *node.outputs) if not value.is_constant)
    return (node.op == OPAQUE and not node.outputs) or any(value.dtype == "object" for value in passed)


def has_body(node: Node) -> bool:
    """Whether the node runs other graphs that could not be read, so that only its runtime knows them."""
    names_subgraph = any("subgraph" in key.lower() for key in node.attrs)
    return node.op == OPAQUE and not control_of(node) and (names_subgraph or node.label in _CONTROL_FLOW)


def loaded_whole(graph: Graph) -> Runner:
    """A TFLite file on LiteRT, which keeps its tables and resource variables from one run to the next."""
    return _on_litert(graph, graph.origin.data or b"", "the model")


def whole_model(graph: Graph) -> tuple[Node, registry.Kernel]:
    """That file as one operator, loaded anew for each run so that it starts from its initial state."""

    def kernel(*arrays: Array) -> list[Array]:
        return loaded_whole(graph)(arrays)

    return Node(OPAQUE, graph.inputs, graph.outputs), kernel


@cached
def fallback_kernel(node: Node) -> registry.Kernel | Absent:
    """The node alone, loaded in its file's own runtime."""
    if micro.is_its_own(node):
        return _on_micro(node)
    format = _format_of(node)
    if format.runtime not in _LOADERS:
        return Absent("")
    if needs_whole_model(node):
        return Absent("It works on state or on data that is not numbers, so it cannot run alone.")
    inputs = node.varying
    try:
        run = _LOADERS[format.runtime](Graph(inputs, node.outputs, (node,), Origin(format.name)))
    except (WorkerError, ModelError, UnsupportedError) as error:
        return Absent(f"Nor does {format.runtime} run it: {error}")
    places = [node.inputs.index(value) for value in inputs]
    return lambda *arrays: run([arrays[place] for place in places])


def _on_micro(node: Node) -> registry.Kernel | Absent:
    from offloadlab.workers.micro import is_installed

    if not is_installed():
        return Absent(f"Only {micro.NAME} has it, and the package tflite-micro is not installed.")
    kernel = micro.kernel_for(node)
    return (
        Absent(f"Nor does {micro.NAME} run it: {kernel.reason}.")
        if isinstance(kernel, micro.Refused)
        else kernel
    )


@cached
def second_opinion_kernel(node: Node) -> registry.Kernel | Absent:
    """For a node that falls back on a runtime: a kernel that is independent of that runtime."""
    if runtime_of(node) != "onnxruntime" or has_body(node):
        return Absent("")
    from offloadlab.reference import onnx_evaluator

    try:
        return onnx_evaluator.load(node)
    except UnsupportedError as error:
        return Absent(f"{SECOND_OPINION} {error}")


def why_no_second_opinion(node: Node) -> str | None:
    """None if there is one. Empty if there is nothing particular to say."""
    kernel = second_opinion_kernel(node)
    return kernel.reason if isinstance(kernel, Absent) else None


def runtime_of(node: Node) -> str | None:
    """Such as "numpy" or "litert"; None if nobody runs the node, or its weights are missing."""
    if missing_weights(node.operands):
        return None
    if node.is_folded or control_of(node):
        return "numpy"
    if node.op == CALL:
        inner = {runtime_of(member) for member in node.attrs["graph"].nodes}
        return None if None in inner else next(iter(inner - {"numpy"}), "numpy")
    format = _format_of(node)
    if not isinstance(numpy_kernel(node, named(format.arithmetic)), Absent):
        return "numpy"
    if isinstance(fallback_kernel(node), Absent):
        return None
    return micro.RUNTIME if micro.is_its_own(node) else format.runtime

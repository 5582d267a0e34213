"""XNNPACK, LiteRT's CPU delegate. Placement is LiteRT's own; it gives no reasons."""

from collections.abc import Sequence

from offloadlab import formats, reference
from offloadlab.backends.xnnpack.engine import XnnpackEngine, as_file, delegated, executable, loaded
from offloadlab.ir import Graph, Node
from offloadlab.ops.variables import is_variable_operator
from offloadlab.partitioning import Group, Placement, Refusal, Toolchain, WholeModel
from offloadlab.reference import micro

_NOT_LITERT = (None, micro.RUNTIME)
_NO_KERNEL = Refusal(
    "LiteRT has no kernel for this operator, so XNNPACK is never offered it", "operator", kind="operator"
)
_NOT_ASKED = Refusal(
    "it works on variables or strings, so XNNPACK was not asked about it", "operator", kind="operator"
)


class Xnnpack(Toolchain):
    name = "xnnpack"
    toolchain = "XNNPACK"
    engine = XnnpackEngine()
    accepts = (formats.TFLITE,)
    other_formats = (
        "Use the target onnxruntime, or convert the model with ol.convert or `offloadlab convert`."
    )
    groups_qdq = False

    def __init__(self, notes: tuple[str, ...] = ()) -> None:
        self._notes = notes

    def place(self, graph: Graph) -> Placement:
        stuck = {node for node in graph.nodes if node.source and reference.runtime_of(node) in _NOT_LITERT}
        # What is written of a part has plain copies in their place, which XNNPACK might take.
        stuck |= set(filter(is_variable_operator, graph.nodes))
        if stuck:
            # LiteRT would refuse the whole file, so it is asked about the rest.
            rest = graph.part(node for node in graph.nodes if node not in stuck)
            regions = _ask(rest)
            refusals = {
                node.index: (
                    _NOT_ASKED
                    if reference.needs_whole_model(node) or is_variable_operator(node)
                    else _NO_KERNEL,
                )
                for node in stuck
                if node.index is not None
            }
            return Placement(_groups(regions), refusals, are_regions=False, notes=self._notes)
        regions = _ask(graph.step)
        offloaded = set().union(*regions)
        whole = WholeModel(
            lambda device, _arithmetic, _fallback: executable(graph.step, offloaded, device),
            host_kernels="LiteRT's optimized kernels",
        )
        return Placement(_groups(regions), notes=self._notes, whole=whole)


def _ask(graph: Graph) -> list[set[Node]]:
    if not graph.running:
        return []
    written = as_file(graph)
    return delegated(written, loaded(graph, None)) if written.operators else []


def _groups(regions: Sequence[set[Node]]) -> list[Group]:
    return [Group([node.index for node in nodes if node.index is not None]) for nodes in regions]

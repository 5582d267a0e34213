"""XNNPACK, through LiteRT's delegate in a worker."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from offloadlab.base.cache import cached
from offloadlab.base.errors import TargetError
from offloadlab.base.words import listing
from offloadlab.formats import tflite
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.partitioning import Engine, EngineInfo, Executable, Region
from offloadlab.workers import litert
from offloadlab.workers.device import Device


class XnnpackEngine(Engine):
    uses_device = True

    def info(self, device: Device | None = None) -> EngineInfo:
        return EngineInfo(
            Device.resolve(device).label("XNNPACK in LiteRT"), litert.version(device), "library"
        )

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        return executable(region.graph, set(region.nodes), device)


def observable(graph: Graph) -> Graph:
    """With unread results among the outputs. XNNPACK computes them, but leaves no sign of that."""
    unread = graph.unread
    return (
        replace(graph, outputs=(*graph.outputs, *unread), origin=graph.origin.derived()) if unread else graph
    )


@cached
def as_file(graph: Graph) -> tflite.Written:
    return tflite.write(observable(graph))


@cached
def loaded(graph: Graph, device: Device | None) -> litert.Model:
    """The model that is asked for its placement is also the one that runs."""
    return litert.load(as_file(graph).data, "xnnpack", device=device)


def delegated(written: tflite.Written, model: litert.Model) -> list[set[Node]]:
    """The graph's nodes in each of XNNPACK's regions. One written as several operators needs them all."""
    regions = model.delegated()
    taken = {place for region in regions for place in region}
    left = {node for place, nodes in enumerate(written.operators) if place not in taken for node in nodes}
    return [
        {node for place in region for node in written.operators[place] if not node.is_folded} - left
        for region in regions
    ]


def executable(graph: Graph, offloaded: set[Node], device: Device | None) -> Executable:
    """Raises unless XNNPACK takes `offloaded`, since LiteRT would quietly run the rest itself."""
    written, plain = as_file(graph), loaded(graph, device)

    def checked(model: litert.Model) -> litert.Model:
        if refused := offloaded.difference(*delegated(written, model)):
            nodes = listing(sorted(refused, key=graph.position.__getitem__), most=4)
            raise TargetError(f"XNNPACK does not take {nodes} here, and gives no reason.")
        return model

    shown = [value for value in graph.producer if value in written.tensors and not value.is_constant]
    checked(plain)
    tracer = cache(lambda: checked(plain.keeping_tensors()))

    def trace(inputs: Sequence[Array]) -> dict[Value, Array]:
        arrays = tracer().tensors(inputs, [written.tensors[value] for value in shown])
        return dict(zip(shown, arrays, strict=True))

    return Executable(lambda inputs: plain.run(inputs)[: len(graph.outputs)], trace)

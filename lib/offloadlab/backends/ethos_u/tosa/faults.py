"""What Vela is known to get wrong in TOSA graphs. Each fault has a smallest graph in the tests."""

from collections.abc import Callable, Iterator, Mapping, Set
from typing import NamedTuple

import numpy as np

from offloadlab.backends.ethos_u.configurations import is_u85
from offloadlab.backends.ethos_u.tosa.stream import RawStream
from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node


class Fault(NamedTuple):
    labels: tuple[str, ...]
    """Operators of which each reads the one before."""
    effect: str
    applies: Callable[[Node], bool] = lambda first: True


def _narrows(node: Node) -> bool:
    return np.dtype(node.output.dtype).itemsize < np.dtype(node.input(0).dtype).itemsize


_PADDED_TABLE = ("TRANSPOSE", "TABLE", "PAD")
_PADDED_TABLE_REMEDY = (
    "In PyTorch that is an activation such as SiLU before a padded pool. Export with ExecuTorch 1.6 or later"
)
# All are those of the U55 and the U65.
FAULTS = (
    Fault(
        _PADDED_TABLE,
        f"the table's results are written with the strides of the unpadded tensor. {_PADDED_TABLE_REMEDY}",
    ),
    Fault(
        ("RESCALE", "PAD"),
        "a result that is scaled down from 32 bits is written to the wrong place in the padded tensor. "
        "Leave the padding to the convolution or pool that follows",
        lambda rescale: rescale.input(0).dtype == "int32",
    ),
    Fault(
        ("SLICE", "RESCALE"),
        "a slice that is scaled up to 32 bits is read with the shape of the whole tensor. Take the slice "
        "after the elementwise operator, and not before it",
    ),
    Fault(("CAST",), "a cast to fewer bits saturates, where TOSA keeps the low bits. Clamp first", _narrows),
)
_WRAPPING = ("MUL", "LOGICAL_LEFT_SHIFT")


def chains(graph: Graph, *labels: str) -> Iterator[tuple[Node, ...]]:
    """Operators of these types, of which each reads the one before. Reshapes between them do not count."""
    for last in graph.nodes:
        found = [last]
        while len(found) < len(labels) and found[0].label == labels[-len(found)]:
            before = graph.producer.get(found[0].input(0))
            while before and before.op == "reshape":
                before = graph.producer.get(before.input(0))
            if before is None:
                break
            found.insert(0, before)
        if tuple(node.label for node in found) == labels:
            yield tuple(found)


def explanations(wrong: Set[Node], graph: Graph, accelerator: str) -> Iterator[str]:
    """A sentence for each known fault whose pattern is among the operators that went wrong."""
    if is_u85(accelerator):
        return
    for fault in FAULTS:
        fitting = (c for c in chains(graph, *fault.labels) if set(c) <= wrong and fault.applies(c[0]))
        if nodes := next(fitting, None):
            yield f"This fits a known fault of Vela 5.2.0, at {listing(nodes)}: {fault.effect}."
    if len(wrong) == 1 and (node := next(iter(wrong))).label in _WRAPPING and node.input(0).dtype == "int32":
        yield (
            f"TOSA keeps the low 32 bits of {node}, and the simulator saturates there. What an {accelerator} "
            "itself does has not been confirmed, so keep the result within 32 bits."
        )


def broken_command(node: Node, finding: str, graph: Graph, shown: Mapping[Node, Node] | None = None) -> str:
    """For an operator of the graph whose command has no meaning."""
    subject = f"{shown[node] if shown else node}{f' in {node.name}' * bool(node.name)}"
    said = f"For {subject}, Vela makes a command that cannot run. {finding}"
    if any(node in chain for chain in chains(graph, *_PADDED_TABLE)):
        said += f" Vela 5.2.0 is known to get {', '.join(_PADDED_TABLE)} wrong. {_PADDED_TABLE_REMEDY}."
    return said


def lost_output(graph: Graph | None, stream: RawStream, shown: Mapping[Node, Node] | None = None) -> str:
    """Sentences, with a space before them, if the stream lacks an output in the way that Vela loses one.

    Without the graph it is only a guess. `shown` gives the nodes to name in place of the graph's.
    """
    fault = (
        "Vela 5.1.0 and 5.2.0 drop an output that a TRANSPOSE gives and another TRANSPOSE reads, as a skip "
        "connection around a host operator makes it. Get that host operator into the delegate."
    )
    if graph is None:
        return f" {fault}"
    pairs = chains(graph, "TRANSPOSE", "TRANSPOSE")
    lost = [shown[first] if shown else first for first, _ in pairs if first.output in graph.outputs]
    if not lost or len(stream.outputs) >= len(graph.outputs):
        return ""
    return f" The result of {listing(dict.fromkeys(lost))} is lost. {fault}"

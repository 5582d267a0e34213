"""Patterns of operators for which Vela emits a stream that computes something else, or none at all.

patterns   what a fault is, and how its pattern is found in a graph
known      the faults themselves. `python docs/make_faults.py` writes the manual's tables from them
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from offloadlab.backends.ethos_u.faults.known import FAULTS, VELA_VERSION
from offloadlab.backends.ethos_u.faults.patterns import Match, OnHost
from offloadlab.backends.ethos_u.source_file import SourceFile
from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node

__all__ = ["FAULTS", "VELA_VERSION", "Match", "causes_of", "explanation", "matches"]


def matches(graph: Graph, accelerator: str, on_host: OnHost = frozenset()) -> Iterator[Match]:
    """Where a graph that was read from a TFLite file has the pattern of a fault. Not every match fails.

    `on_host` holds the operators that Vela leaves there. They take part only where a pattern asks for one.
    """
    for fault in FAULTS:
        if accelerator.startswith(fault.npus.prefixes):
            yield from fault.matches(graph, on_host)


def causes_of(error: str, source: SourceFile, accelerator: str, on_host: OnHost) -> list[str]:
    """An explanation of each fault that gives such an error, and whose pattern the file has."""
    fitting = defaultdict(list)
    for match in matches(source.serialized, accelerator, on_host):
        if match.fault.symptom and match.fault.symptom in error:
            fitting[match.fault.name].append((match, [source.nodes_of(node)[0] for node in match.nodes]))
    return [explanation(*zip(*found, strict=True)) for found in fitting.values()]


def explanation(found: Sequence[Match], nodes: Sequence[Sequence[Node]]) -> str:
    """Sentences for the matches of one fault. `nodes` are what the user calls each match's operators."""
    fault, indices = found[0].fault, sorted({node.index or 0 for named in nodes for node in named})
    where = f"operator{'s' * (len(indices) > 1)} {listing(indices, most=12)}"
    pattern, effect = fault.pattern.replace("`", ""), fault.effect.replace("`", "")
    if fault.outcome == "reference":
        return f"At {where}, it may be the reference that errs. For {pattern}, {effect}."
    avoidable = ",".join(dict.fromkeys(match.avoidable.label for match in found))
    return (
        f"This fits a known fault of Vela {VELA_VERSION} ({fault.name}), at {where}. "
        f"For {pattern}, {effect}. "
        f"The option ignore_ops={avoidable} avoids it, by leaving such operators on the host. "
        "ol.fix looks for a form of them that is compiled right."
    )

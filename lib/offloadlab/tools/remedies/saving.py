"""A rewrite counts only if the model's file can hold it, operator for operator."""

import warnings
from dataclasses import replace

from offloadlab import formats
from offloadlab.base.errors import Error
from offloadlab.ir import Graph, Node, Source, missing_weights


def has_a_file(graph: Graph) -> bool:
    """False for a graph that was built, or that was loaded without its weights."""
    return formats.of(graph) in formats.FORMATS.values() and not missing_weights(graph.constants)


def written(graph: Graph) -> tuple[bytes, list[str]]:
    """The graph's file, and what saving it would warn of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return formats.of(graph).write(graph), [str(warning.message) for warning in caught]


def saved_nodes(graph: Graph) -> dict[Node, Node] | None:
    """For each operator that runs, what it is once the graph is saved and loaded again.

    None if the format has to spell one of them otherwise, since the file would then be placed otherwise.
    """
    try:
        loaded = formats.load(written(graph)[0])
    except Error:
        return None
    ours, theirs = graph.running, loaded.running
    return dict(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else None


def as_saved(graph: Graph) -> Graph | None:
    """The graph with each operator under the name that its format has for it. None if it cannot be saved."""
    if not has_a_file(graph):
        return graph
    saved = saved_nodes(graph)
    if saved is None:
        return None
    format = formats.of(graph).name
    nodes = (
        replace(node, source=Source(format, saved[node].label))
        if node in saved and node.label != saved[node].label
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))

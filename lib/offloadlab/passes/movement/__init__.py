"""Data movement: reshapes, transposes, gathers, slices, splits, packs, and the chains that they make."""

from collections.abc import Iterator

from offloadlab.ir import Graph
from offloadlab.passes.edits import Edit, exhaustively
from offloadlab.passes.movement.chains import Chain, chains, is_no_resize, merged_transposes, simpler_chains

__all__ = ["Chain", "chains", "fold_into_weights", "is_no_resize", "merged_transposes", "simplify_movement"]


def simplify_movement(graph: Graph) -> Graph:
    """The graph with each chain as nothing, a reshape, a slice or one transpose, where that is less work."""
    return exhaustively(graph, simpler_chains, merged_transposes)


def fold_into_weights(graph: Graph) -> Graph:
    """The graph without the reorderings that the next layer's weights can take in at no cost.

    The usual one is the transpose between a channels-last convolution and a dense layer that was trained on
    channels-first data. Floats are summed in another order afterwards.
    """
    return exhaustively(graph, _free_folds)


def _free_folds(graph: Graph) -> Iterator[Edit]:
    for chain in chains(graph):
        reorders = all(wanted.indices.size == wanted.source.type.size for wanted in chain.results.values())
        if reorders and (edit := chain.in_weights()):
            yield edit

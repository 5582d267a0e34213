"""Loads a model so that it fits the user's samples, where its file leaves sizes open."""

from collections.abc import Mapping, Sequence

from offloadlab import formats
from offloadlab.base.errors import InputError, ModelError
from offloadlab.base.files import PathLike
from offloadlab.datasets import Dataset, open_shapes
from offloadlab.formats.declared import declared_inputs
from offloadlab.ir import Graph


def load_for(
    model: PathLike, dataset: Dataset | None, shapes: Mapping[str, Sequence[int]] | None, weights: bool
) -> Graph:
    """An open axis is as in `shapes`, else 1 if the samples fit that, else as in the first sample."""
    if dataset is None:
        return formats.load(model, shapes=shapes, weights=weights)
    try:
        graph = formats.load(model, shapes=shapes, weights=weights)
    except (InputError, ModelError):
        # A window may not fit into an image of 1×1.
        if not (found := _further_shapes(model, dataset, shapes)):
            raise
        return formats.load(model, shapes=found, weights=weights)
    if open_shapes.fits(dataset, graph) or not (found := _further_shapes(model, dataset, shapes)):
        return graph
    return formats.load(model, shapes=found, weights=weights)


def _further_shapes(
    model: PathLike, dataset: Dataset, shapes: Mapping[str, Sequence[int]] | None
) -> dict[str, Sequence[int]]:
    """`shapes` with those of the dataset. Empty if it adds none."""
    found = open_shapes.shapes_in(dataset, declared_inputs(model))
    return {**found, **(shapes or {})} if found.keys() - (shapes or {}).keys() else {}

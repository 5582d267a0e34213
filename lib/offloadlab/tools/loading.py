"""Loads a model so that it fits the user's samples, where its file leaves sizes open."""

from collections.abc import Mapping, Sequence
from functools import partial

from offloadlab import formats
from offloadlab.base.errors import InputError, ModelError
from offloadlab.base.files import PathLike
from offloadlab.datasets import Dataset, open_shapes
from offloadlab.datasets.dataset import by_tensor_names
from offloadlab.formats.declared import declared_inputs
from offloadlab.ir import Graph


def load_for(
    model: PathLike,
    dataset: Dataset | None,
    shapes: Mapping[str, Sequence[int]] | None,
    weights: bool,
    state: Mapping[str, str] | None = None,
    signature: str | None = None,
) -> Graph:
    """An open axis is as in `shapes`, else 1 if the samples fit that, else as in the first sample."""
    load = partial(formats.load, model, weights=weights, state=state, signature=signature)
    if dataset is None:
        return load(shapes=shapes)
    try:
        graph = load(shapes=shapes)
    except (InputError, ModelError):
        # A window may not fit into an image of 1×1.
        if not (found := _further_shapes(model, dataset, shapes, state, signature)):
            raise
        return load(shapes=found)
    dataset = by_tensor_names(dataset, graph, "inputs")
    if open_shapes.fits(dataset, graph) or not (
        found := _further_shapes(model, dataset, shapes, state, signature)
    ):
        return graph
    return load(shapes=found)


def _further_shapes(
    model: PathLike,
    dataset: Dataset,
    shapes: Mapping[str, Sequence[int]] | None,
    state: Mapping[str, str] | None,
    signature: str | None,
) -> dict[str, Sequence[int]]:
    """`shapes` with those of the dataset. Empty if it adds none."""
    declared = declared_inputs(model, signature)
    # The data need not give the inputs that are state.
    required = {name: shape for name, shape in declared.items() if name not in (state or ())}
    found = open_shapes.shapes_in(dataset, declared) or open_shapes.shapes_in(dataset, required)
    return {**found, **(shapes or {})} if found.keys() - (shapes or {}).keys() else {}

"""The sizes that a dataset gives to the axes which a model's file leaves open."""

from collections.abc import Iterator
from itertools import chain

from offloadlab.base.errors import InputError
from offloadlab.datasets import images
from offloadlab.datasets.dataset import Dataset
from offloadlab.datasets.sources import Source
from offloadlab.datasets.stacked_arrays import Key
from offloadlab.formats.format import DeclaredShapes
from offloadlab.ir import Graph

Shape = tuple[int, ...]


def fits(dataset: Dataset, graph: Graph) -> bool:
    """Whether the first sample has the shapes of the graph's inputs. An image fits any that is not 1×1."""
    if dataset._source.holds_images:
        return all(sum(size > 1 for size in value.shape) > 1 for value in graph.inputs)
    try:
        next(iter(dataset.samples(graph)))
    except InputError:
        return False
    return True


def shapes_in(dataset: Dataset, declared: DeclaredShapes) -> dict[str, Shape]:
    """For the inputs with an open axis, by name. Empty if the first sample cannot fit them."""
    for reading in chain(
        _readings(dataset._source, declared, dataset._layout), _as_frames(dataset, declared)
    ):
        found = {
            name: _fitted(reading.get(name, reading.get(place)), wanted)
            for place, (name, wanted) in enumerate(declared.items())
            if wanted is None or None in wanted
        }
        if None not in found.values():
            return {name: shape for name, shape in found.items() if shape is not None}
    return {}


def _as_frames(dataset: Dataset, declared: DeclaredShapes) -> Iterator[dict[Key, Shape]]:
    """In a sequence, some arrays may serve all frames. Those have no more axes than their input."""
    if dataset.sequence:
        ranks: dict[Key, int] = {
            k: len(shape or ()) for at, (name, shape) in enumerate(declared.items()) for k in (at, name)
        }
        stacks = dataset._source.stacked.items()
        yield {key: stack.shape[len(stack.shape) > ranks.get(key, 0) :] for key, stack in stacks}


def _readings(source: Source, declared: DeclaredShapes, layout: str | None) -> Iterator[dict[Key, Shape]]:
    """The shapes that one sample may have, the likeliest first."""
    if source.stacked:
        whole = {key: stack.shape for key, stack in source.stacked.items()}
        if (
            all(whole.values())
            and len({shape[0] for shape in whole.values()}) == 1
            and all(declared.values())
        ):
            yield {key: shape[1:] for key, shape in whole.items()}
        yield whole
    elif source.records:
        yield {key: array.shape for key, array in next(source.records()).items()}
    elif (
        source.holds_images and len(declared) == 1 and len(wanted := next(iter(declared.values())) or ()) == 4
    ):
        width, height = images.size_of(source.folder / source.files[0])
        if layout != "NCHW" and wanted[3] is not None:
            yield {0: (1, wanted[1] or height, wanted[2] or width, wanted[3])}
        elif wanted[1] is not None:
            yield {0: (1, wanted[1], wanted[2] or height, wanted[3] or width)}


def _fitted(shape: Shape | None, wanted: tuple[int | None, ...] | None) -> Shape | None:
    """The sample's shape as the input would have it. A sample may lack the batch axis."""
    if shape is None or wanted is None:
        return shape
    shape = (1, *shape) if len(shape) == len(wanted) - 1 else shape
    fits = len(shape) == len(wanted) and all(size in (None, n) for size, n in zip(wanted, shape, strict=True))
    return shape if fits else None

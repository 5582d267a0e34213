"""Conversion as the commands do it: with the user's samples, and checked against the source."""

import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import PurePath
from typing import Any

import numpy as np

from offloadlab import formats
from offloadlab.base.errors import Error, InputError, TargetError, UnsupportedError
from offloadlab.base.files import PathLike
from offloadlab.base.words import count
from offloadlab.comparison.accuracy import in_real_units
from offloadlab.comparison.fidelity.fidelity import Fidelity
from offloadlab.comparison.fidelity.measure import compare_with_original
from offloadlab.comparison.fidelity.twin import as_given, is_quantized
from offloadlab.datasets import Dataset
from offloadlab.datasets.inputs import of_own_arrays, random_dataset
from offloadlab.datasets.sources import Record, Source
from offloadlab.ir import Array, Graph
from offloadlab.ops import Trait, has
from offloadlab.partitioning import BaseTarget, Plan
from offloadlab.passes.conversion import SOURCES, convert
from offloadlab.reference.own_runtime import own_runtime

_MOST_CHECKED = 4
"""How many samples a conversion is checked on. A wrong operator shows on the first."""


def for_converted(dataset: Dataset, source: Graph, converted: Graph) -> Dataset:
    """Samples for the source, as the converted model takes them. Any others stay as they are.

    Shapes alone cannot always tell the two layouts apart, and raw files have no shape or type at all.
    """
    if dataset.holds_images or converted is source:
        return dataset
    try:
        samples = dataset.samples(source)
        next(samples.with_originals())
    except InputError:
        return dataset
    given = [place for place, value in enumerate(source.inputs) if samples.gives(value)]
    moved = [value.name in converted.origin.channels_moved for value in source.inputs]

    def records() -> Iterator[Record]:
        for arrays, _ in samples.with_originals():
            arranged = (np.moveaxis(arrays[p], 1, -1) if moved[p] else arrays[p] for p in given)
            keys = given if len(given) == len(arrays) else (source.inputs[place].name for place in given)
            yield dict(zip(keys, arranged, strict=True))

    return dataset.reread(Source(samples.source, len(samples), records, is_arranged=True), samples)


def checked(converted: Graph, source: Graph, dataset: Dataset | None) -> Fidelity:
    """On the first few samples, which are for the converted model. A wrong operator is an error."""
    few = None
    with warnings.catch_warnings():
        # The caller goes on to use the same samples, and hears of their faults then.
        warnings.simplefilter("ignore")
        if dataset is not None:
            few = of_own_arrays(islice(dataset.samples(converted), _MOST_CHECKED), dataset.sequence)
        result = compare_with_original(converted, source, few, None)
    if wrong := [layer.diagnosis for layer in result.culprits if layer.fault == "differs"]:
        raise UnsupportedError(f"The conversion went wrong, so its result is not used. {' '.join(wrong[:3])}")
    return result


def summary(result: Fidelity) -> str:
    """How far the converted model is from its source."""
    largest = {result.graph.outputs[place]: stats.largest for place, stats in result.outputs.items()}
    steps = [error / max(y.quant.scales) for y, error in largest.items() if y.quant]
    reach = (
        count(round(max(steps)), "step")
        if len(steps) == len(largest) > 0
        else f"{max(largest.values(), default=0):.3g}"
    )
    head = "No operator differs from the original's" if result.passed else result.headline.rstrip(".")
    relation = f"are within {reach} of" if any(largest.values()) else "equal"
    return f"{head}; on {count(result.samples, 'sample')}, the outputs {relation} the original's."


def on_both_runtimes(converted: Graph, source: Graph, dataset: Dataset | None) -> str:
    """Runs each model on its format's own runtime, on one sample. The converted one must not fail."""
    samples = (dataset or random_dataset(converted, 1)).samples(converted)
    stored, moved = next(iter(samples)), converted.origin.channels_moved
    ((name, load),) = own_runtime(converted).items()
    found = load(converted)(stored)
    real = (in_real_units(value, array) for value, array in zip(converted.inputs, stored, strict=True))
    arrays: list[Array] = [
        np.ascontiguousarray(as_given(value, np.moveaxis(x, -1, 1) if value.name in moved else x))
        for value, x in zip(source.inputs, real, strict=True)
    ]
    ((theirs, load),) = own_runtime(source).items()
    try:
        wanted = load(source)(arrays)
    except Error as failure:
        return f"The file runs on {name}. The original does not run on {theirs}: {failure}"
    sides = zip(converted.outputs, found, source.outputs, wanted, strict=True)
    pairs = [
        (in_real_units(y, a).astype(np.float64).ravel(), in_real_units(z, b).ravel()) for y, a, z, b in sides
    ]
    error, reach = (
        max(float(np.abs(x).max(initial=0)) for x in each)
        for each in ([a - b for a, b in pairs], [b for _, b in pairs])
    )
    return (
        f"On the first sample, the file on {name} is within {error:.3g} of the original on {theirs}, whose "
        f"outputs reach {reach:.3g}."
    )


def needs_conversion(graph: Graph, target: BaseTarget) -> bool:
    format, accepted = formats.of(graph), target.accepts or ()
    return format in SOURCES and format not in accepted and formats.TFLITE in accepted


def converted_for_check(source: Graph, dataset: Dataset | None) -> tuple[Graph, Dataset | None]:
    """The converted model, whose notes say so, and the samples for it."""
    graph = convert(source, formats.TFLITE.name)
    samples = dataset and for_converted(dataset, source, graph)
    first, *others = graph.origin.notes
    notes = (f"{first} {summary(checked(graph, source, samples))}", *others)
    # The result is about the user's file, which baselines know by its hash.
    return replace(graph, origin=replace(graph.origin, sha256=source.origin.sha256, notes=notes)), samples


def check_is_usable(
    plan: Plan,
    model: PathLike,
    inputs: PathLike | None,
    shapes: Mapping[str, Sequence[int]],
    reading: Mapping[str, Any],
) -> None:
    """A float model of which the target takes no layer needs quantizing, and that needs the user's data."""
    graph, offloaded = plan.graph, {node.index for region in plan.regions for node in region.graph.nodes}
    layers = [node for node in graph.nodes if has(node, Trait.COMPUTE_HEAVY)] or graph.nodes
    if any(map(is_quantized, graph.producer)) or not offloaded.isdisjoint(node.index for node in layers):
        return
    flags = [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()]
    for name in ("limit", "resize", "channels", "mean", "std"):
        flags += [f"--{name}={','.join(map(str, np.ravel(reading[name])))}"] if name in reading else []
    out = f"{PurePath(model).stem}_int8.tflite"
    words = [
        "offloadlab",
        "convert",
        str(model),
        "--out",
        out,
        "--calibrate",
        str(inputs or "SAMPLES"),
        *flags,
    ]
    data = (
        "" if inputs else "\n\nSAMPLES is an .npy or .npz file, or a folder, of a hundred or so real inputs."
    )
    raise TargetError(
        f"{graph.origin.name} is a float model, and {plan.targets[0].name} takes none of its layers in "
        f"floats. This converts and quantizes it, for you to check:\n\n  {shlex.join(words)}{data}"
    )

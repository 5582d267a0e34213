"""How well two sets of outputs agree for the model's task: by the caller's function, by pixel, or by box."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Protocol

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.base.words import count
from offloadlab.comparison.indices import chooser_of
from offloadlab.formats.labels import DETECTOR
from offloadlab.ir import Array, Graph, Value

Metric = Callable[[list[Array], list[Array]], float | Mapping[str, float] | None]
"""From one sample's expected and actual outputs, in real units, to a score for which more is better."""

_LEAST_SCORE = 0.5
_LEAST_OVERLAP = 0.5
"""Both are the thresholds that PASCAL VOC made customary."""
_IMAGE_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Score:
    name: str
    value: float | None
    """None if no sample gave it anything to measure."""
    sentence: str


class Tally(Protocol):
    """Takes in one sample after another. The outputs are all the model's, in real units."""

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None: ...

    def scores(self) -> Iterator[Score]: ...


def check_metric(metric: object) -> None:
    if metric is not None and not callable(metric):
        raise InputError(f"metric takes a function of the expected and the actual outputs, not {metric!r}.")


def numbers_of(metric: Metric, expected: Sequence[Array], actual: Sequence[Array]) -> dict[str, float]:
    """What the metric gives for one sample, by name. It gets copies, which it may change."""
    found = metric([np.array(y) for y in expected], [np.array(y) for y in actual])
    name = getattr(metric, "__name__", "metric").replace("<lambda>", "metric")
    named = found if isinstance(found, Mapping) else {name: found}
    for key, number in named.items():
        is_scalar = isinstance(number, np.ndarray | np.bool_) and np.size(number) == 1
        if not (number is None or is_scalar or isinstance(number, Real)):
            raise InputError(f"The metric must give one number for {key!r}, not {type(number).__name__}.")
    return {str(key): float(np.asarray(x).item()) for key, x in named.items() if x is not None}


class OwnMetric:
    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._totals: dict[str, float] = defaultdict(float)
        self._samples: Counter[str] = Counter()

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        for name, number in numbers_of(self._metric, expected, actual).items():
            self._totals[name] += number
            self._samples[name] += 1

    def scores(self) -> Iterator[Score]:
        if not self._samples:
            yield Score("metric", None, "The metric gave no number for any sample.")
        for name, samples in self._samples.items():
            mean = self._totals[name] / samples
            yield Score(name, mean, f"The mean of {name!r} over {count(samples, 'sample')} is {mean:.4g}.")


class ClassMap:
    """An output with a class for each pixel or, along `axis`, a score for each class."""

    def __init__(self, place: int, axis: int | None) -> None:
        self._place, self._axis = place, axis
        self._both: Counter[float] = Counter()
        self._expected: Counter[float] = Counter()
        self._actual: Counter[float] = Counter()

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        wanted, found = (self._classes(side[self._place]) for side in (expected, actual))
        for tally, classes in ((self._expected, wanted), (self._actual, found)):
            tally.update(_counted(classes))
        self._both.update(_counted(wanted[wanted == found]))

    def _classes(self, output: Array) -> Array:
        return output if self._axis is None else output.argmax(self._axis)

    def scores(self) -> Iterator[Score]:
        if not self._expected:
            return
        share = self._both.total() / self._expected.total()
        either = self._expected + self._actual
        overlap = float(np.mean([self._both[c] / (n - self._both[c]) for c, n in either.items()]))
        reading = "" if self._axis is None else f", read as class scores along axis {self._axis},"
        yield Score(
            "pixel_agreement",
            share,
            f"In output {self._place}{reading} the two sides give {share:.2%} of the pixels the same class.",
        )
        classes = "the one class that appears" if len(either) == 1 else f"{len(either)} classes that appear"
        yield Score("mean_iou", overlap, f"Their mean IoU is {overlap:.3f}, over {classes}.")


def _counted(classes: Array) -> dict[float, int]:
    found, times = np.unique(classes, return_counts=True)
    return dict(zip(found.tolist(), times.tolist(), strict=True))


class Detections:
    """The four results of detection post-processing: boxes, their classes, their scores, and how many."""

    def __init__(self, places: Sequence[int]) -> None:
        self._places = places
        self._expected = self._actual = self._matched = 0

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        (boxes, classes), (other_boxes, other_classes) = map(self._confident, (expected, actual))
        overlaps = np.nan_to_num(_overlaps(boxes, other_boxes)) * (classes[:, None] == other_classes)
        self._expected += len(boxes)
        self._actual += len(other_boxes)
        while overlaps.max(initial=0) >= _LEAST_OVERLAP:
            row, column = np.unravel_index(overlaps.argmax(), overlaps.shape)
            overlaps[row] = overlaps[:, column] = 0
            self._matched += 1

    def _confident(self, outputs: Sequence[Array]) -> tuple[Array, Array]:
        boxes, classes, scores, found = (outputs[place] for place in self._places)
        kept = (scores.ravel() >= _LEAST_SCORE) & (np.arange(scores.size) < found.ravel()[0])
        return boxes.reshape(-1, 4)[kept], classes.ravel()[kept]

    def scores(self) -> Iterator[Score]:
        if not self._expected + self._actual:
            yield Score("box_agreement", None, f"Neither side found a box with a score of {_LEAST_SCORE}.")
            return
        share = 2 * self._matched / (self._expected + self._actual)
        yield Score(
            "box_agreement",
            share,
            f"The boxes agree to {share:.1%}: of {self._expected:,} expected and {self._actual:,} found with "
            f"a score of {_LEAST_SCORE} or more, {self._matched:,} pair up by class and an IoU of "
            f"{_LEAST_OVERLAP} or more.",
        )


def _overlaps(boxes: Array, others: Array) -> Array:
    """The intersection over union of every pair. A box is its two least and its two greatest coordinates."""
    first, second = boxes[:, None].astype(np.float64), others[None].astype(np.float64)
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared = sides.clip(0).prod(-1)
    union = sum((box[..., 2:] - box[..., :2]).clip(0).prod(-1) for box in (first, second)) - shared
    # Two equal boxes without area are still the same box.
    return np.where((first == second).all(-1), 1, shared / np.maximum(union, np.finfo(float).tiny))


def built_in(graph: Graph) -> Tally | None:
    """For a model that ends in detection post-processing, or gives exactly one class map."""
    for node in graph.nodes:
        if node.label == DETECTOR and len(node.outputs) == 4 and set(node.outputs) <= set(graph.outputs):
            return Detections([graph.outputs.index(value) for value in node.outputs])
    outputs = list(enumerate(graph.outputs))
    maps = [ClassMap(place, None) for place, y in outputs if y.type.size > 1 and chooser_of(y, graph)] or [
        ClassMap(place, axis) for place, y in outputs if (axis := _class_axis(y, graph))
    ]
    return maps[0] if len(maps) == 1 else None


def _class_axis(output: Value, graph: Graph) -> int | None:
    """The channel axis of an output that has the height and width of an input, and is no image itself."""
    for source in graph.inputs:
        for axis, plane in ((3, slice(1, 3)), (1, slice(2, 4))):
            if output.type.rank == source.type.rank == 4 and output.shape[plane] == source.shape[plane]:
                is_image = source.shape[axis] in _IMAGE_CHANNELS and min(source.shape[plane]) > 1
                if is_image and output.shape[axis] not in _IMAGE_CHANNELS:
                    return axis
    return None


def figure_to_gate(scores: Sequence[Score], agreement: float | None) -> float | None:
    """What `min_agreement` bounds: the first metric or, with none, the agreement on the sample's class."""
    return scores[0].value if scores else agreement


def shortfall(scores: Sequence[Score], agreement: float | None, least: float | None) -> str | None:
    """The end of a sentence, if `min_agreement` is missed. A figure that is NaN misses it."""
    figure = figure_to_gate(scores, agreement)
    if least is None or figure is None or figure >= least:
        return None
    if scores:
        return f"{scores[0].name} is {figure:.4g}, where min_agreement asks for {least:.6g}."
    return (
        f"the two sides name the same class on {100 * figure:.4g}% of the samples, where "
        f"min_agreement asks for {100 * least:.6g}%."
    )

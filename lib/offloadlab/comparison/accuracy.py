"""How often each side of a comparison names the right class, and where the two disagree."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError
from offloadlab.base.words import count, listing
from offloadlab.comparison import metrics
from offloadlab.comparison.indices import chooser_of
from offloadlab.comparison.metrics import Metric, Score
from offloadlab.comparison.significance import SIGNIFICANCE, sign_test
from offloadlab.datasets import Samples
from offloadlab.ir import Array, Graph, Value

MOST_FLIPS = 1000
"""Flipped samples beyond this many are counted but not listed, so that memory stays bounded."""

_LEAVE_OUT = "To compare without labels, pass labels='none'."


@public
@dataclass(frozen=True, slots=True)
class Flip:
    """A sample to which the two sides give different classes.

    Attributes:
        sample: Its position in the dataset.
        file: Its file's name, if it has a file of its own.
        label: Its true class.
        expected: The class that the reference or float model gives. None if the scores hold NaN.
        actual: The class that the other side gives. None if the scores hold NaN.
    """

    sample: int
    file: str | None
    label: int
    expected: int | None
    actual: int | None


@public
@dataclass(frozen=True)
class Accuracy(Displayable):
    """Top-1 accuracy on both sides of a comparison, as shares from 0 to 1.

    Attributes:
        expected: The accuracy of the reference, or of the float original.
        actual: The accuracy of the accelerator, the recorded outputs or the quantized model.
        agreement: The share of samples to which both sides give the same class.
        flipped: The samples to which they do not, up to 1,000.
        samples: How many samples were scored.
    """

    sides: tuple[str, str]
    """What the expected and the actual side are called."""
    labels: str
    """Where the labels came from."""
    classes: tuple[str, ...] = ()
    samples: int = 0
    expected_correct: int = 0
    actual_correct: int = 0
    agreed: int = 0
    lost: int = 0
    """Samples that the expected side gets right and the actual side wrong."""
    one_above: int = 0
    """Samples on which the expected side names the class after the label's."""
    flipped: tuple[Flip, ...] = ()

    @property
    def expected(self) -> float:
        return self.expected_correct / self.samples

    @property
    def actual(self) -> float:
        return self.actual_correct / self.samples

    @property
    def agreement(self) -> float:
        return self.agreed / self.samples

    @property
    def gained(self) -> int:
        """Samples that only the actual side gets right."""
        return self.lost + self.actual_correct - self.expected_correct

    @property
    def p_value(self) -> float:
        """The chance of losing so many, if either side were as likely to be the right one."""
        return sign_test(self.lost, self.gained)

    @property
    def is_worse(self) -> bool:
        return self.p_value < SIGNIFICANCE

    def sentences(self) -> Iterator[str]:
        yield (
            f"Top-1 accuracy is {self._share(self.actual_correct)} for {self.sides[1]} and "
            f"{self._share(self.expected_correct)} for {self.sides[0]}, with labels from {self.labels}."
        )
        if flips := self.samples - self.agreed:
            first = listing(flip.file or flip.sample for flip in self.flipped[:5])
            yield (
                f"The two agree on {self._share(self.agreed)}; {count(flips, 'sample')} flipped"
                f"{': ' if flips <= 5 else ', the first being '}{first}."
            )
        else:
            yield "The two name the same class on every sample."
        if 2 * self.one_above > self.samples > 2 * self.expected_correct and self.one_above > 2:
            yield "The model mostly names the class after the label. Is its class 0 a background class?"

    def _share(self, samples: int) -> str:
        return f"{samples / self.samples:.1%} ({samples:,} of {self.samples:,})"

    def to_dict(self) -> dict[str, Any]:
        return {
            "labels": self.labels,
            "samples": self.samples,
            "expected": self.expected,
            "actual": self.actual,
            "agreement": self.agreement,
            "flips": self.samples - self.agreed,
            "lost": self.lost,
            "gained": self.gained,
            "p_value": self.p_value,
            "flipped": [asdict(flip) for flip in self.flipped],
        }


def check_min_agreement(share: float | None, graph: Graph, metric: Metric | None = None) -> None:
    metrics.check_metric(metric)
    if share is None:
        return
    is_number = isinstance(share, int | float | np.number) and not isinstance(share, bool)
    if metric and is_number and np.isfinite(share):
        return
    if not (is_number and 0 <= share <= 1):
        raise InputError(f"min_agreement is a share from 0 to 1, such as 0.99 for 99%; not {share!r}.")
    if _classifying_output(graph) is None and metrics.built_in(graph) is None:
        raise InputError(
            f"min_agreement needs a class map, detection post-processing, or {_no_classifier(graph)} "
            "Give your own metric=, or bound the outputs with atol and rtol instead."
        )


class Scorer:
    """Counts as the samples go by. Without labels its result is None, and it counts only agreement."""

    def __init__(
        self, graph: Graph, samples: Samples, sides: tuple[str, str], metric: Metric | None = None
    ) -> None:
        self._samples, self._labels = samples, samples.labels
        self.result: Accuracy | None = None
        self._scored = self._agreed = 0
        self._output = _classifying_output(graph)
        self._place = graph.outputs.index(self._output) if self._output else None
        self._outputs = graph.outputs
        own = metrics.OwnMetric(metric) if metric else None
        self._tallies = [tally for tally in (own, None if self._output else metrics.built_in(graph)) if tally]
        if self._labels:
            if self._output is None:
                raise InputError(f"Labels need {_no_classifier(graph)} {_LEAVE_OUT}")
            if not _is_class_number(self._output):
                _check_labels(samples, self._output, max(self._output.type.size, 2))
            self._empty = Accuracy(sides, self._labels.source, self._labels.classes)

    @property
    def agreement(self) -> float | None:
        """The share of samples to which both sides give the same class, if the model gives classes."""
        return self._agreed / self._scored if self._scored else None

    @property
    def scores(self) -> tuple[Score, ...]:
        """The caller's metric first, then those that are built in."""
        return tuple(score for tally in self._tallies for score in tally.scores())

    def add(self, sample: int, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        """Both sides' outputs, as the graph stores them or as real numbers. An empty one was not computed."""
        if self._tallies and all(y.size == v.type.size for y, v in zip(actual, self._outputs, strict=True)):
            real = [list(map(in_real_units, self._outputs, side)) for side in (expected, actual)]
            for tally in self._tallies:
                tally.add(*real)
        if self._output is None or self._place is None or actual[self._place].size != self._output.type.size:
            return
        wanted, found = (_named_class(side[self._place], self._output) for side in (expected, actual))
        self._scored += 1
        self._agreed += wanted == found
        if not self._labels:
            return
        label, so_far = int(self._labels.numbers[sample]), self.result or self._empty
        listed = wanted != found and len(so_far.flipped) < MOST_FLIPS
        flips = (Flip(sample, self._samples.name(sample), label, wanted, found),) if listed else ()
        self.result = replace(
            so_far,
            samples=so_far.samples + 1,
            expected_correct=so_far.expected_correct + (wanted == label),
            actual_correct=so_far.actual_correct + (found == label),
            agreed=so_far.agreed + (wanted == found),
            lost=so_far.lost + (wanted == label != found),
            one_above=so_far.one_above + (wanted == label + 1),
            flipped=so_far.flipped + flips,
        )


def in_real_units(value: Value, data: Array) -> Array:
    return value.type.real(data) if value.quant and data.dtype.kind != "f" else data


def _is_class_number(value: Value) -> bool:
    return value.type.size == 1 and value.type.is_integer and value.quant is None


def _is_probability(graph: Graph, value: Value) -> bool:
    node = graph.producer.get(value)
    while node and node.op in ("quantize", "dequantize", "requantize", "reshape"):
        node = graph.producer.get(node.input(0))
    return value.type.size == 1 and node is not None and node.op == "sigmoid"


def _classifying_output(graph: Graph) -> Value | None:
    """None unless there is exactly one."""
    state = {kept.after for kept in graph.state}
    outputs = dict.fromkeys([y for y in graph.outputs if y not in state] or graph.outputs)
    scores = [
        v for v in outputs if v.type.size > 1 and v.type.size == max(v.shape) and not chooser_of(v, graph)
    ]
    softmaxes = [v for v in scores if v in graph.producer and graph.producer[v].op == "softmax"]
    single = [v for v in outputs if _is_class_number(v) or _is_probability(graph, v)]
    found = softmaxes or scores or single
    return found[0] if len(found) == 1 else None


def _no_classifier(graph: Graph) -> str:
    return (
        "exactly one output that classifies a sample: a vector of scores, a class number or one sigmoid. "
        f"The model gives {listing(map(repr, dict.fromkeys(graph.outputs)), most=4)}."
    )


def _check_labels(samples: Samples, output: Value, classes: int) -> None:
    assert samples.labels is not None
    labels, has = samples.labels, f"output {output.name!r} has {classes:,} classes"
    if labels.alphabetical and len(labels.classes) != classes:
        raise InputError(
            f"The samples are in {count(len(labels.classes), 'folder')}, but {has}, so the folders cannot be "
            f"numbered alphabetically. Give classes=, the model's class names in order. {_LEAVE_OUT}"
        )
    if labels.classes and len(labels.classes) != classes:
        raise InputError(f"classes has {count(len(labels.classes), 'name')}, but {has}. Name every class.")
    if (beyond := np.flatnonzero(labels.numbers >= classes)).size:
        sample = int(beyond[0])
        raise InputError(
            f"Sample {samples.name(sample) or sample} has label {labels.numbers[sample]} in {labels.source}, "
            f"but {has}, 0 to {classes - 1}. Labels count from 0."
        )


def _named_class(data: Array, output: Value) -> int | None:
    """Of equal scores the first wins, as in ARG_MAX."""
    if _is_class_number(output):
        return int(data.item())
    real = data if data.dtype.kind == "f" else output.type.real(data)
    if np.isnan(real).any():
        return None
    return int(real.item() > 0.5) if real.size == 1 else int(real.argmax())

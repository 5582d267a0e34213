"""How often each side of a comparison names the right class, and where the two disagree."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError
from offloadlab.base.words import count, listing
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
            "flipped": [asdict(flip) for flip in self.flipped],
        }


class Scorer:
    """Counts as the samples go by. Without labels it does nothing, and its result is None."""

    def __init__(self, graph: Graph, samples: Samples, sides: tuple[str, str]) -> None:
        self._samples, self._labels = samples, samples.labels
        self.result: Accuracy | None = None
        if self._labels:
            self._place, classes = _classifying_output(graph)
            self._output = graph.outputs[self._place]
            self.result = Accuracy(sides, self._labels.source, self._labels.classes)
            if classes is not None:
                _check_labels(samples, self._output, classes)

    def add(self, sample: int, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        """Both sides' outputs, as the graph stores them or as real numbers."""
        if not self._labels or not (so_far := self.result):
            return
        label = int(self._labels.numbers[sample])
        wanted, found = (_named_class(side[self._place], self._output) for side in (expected, actual))
        listed = wanted != found and len(so_far.flipped) < MOST_FLIPS
        flips = (Flip(sample, self._samples.name(sample), label, wanted, found),) if listed else ()
        self.result = replace(
            so_far,
            samples=so_far.samples + 1,
            expected_correct=so_far.expected_correct + (wanted == label),
            actual_correct=so_far.actual_correct + (found == label),
            agreed=so_far.agreed + (wanted == found),
            one_above=so_far.one_above + (wanted == label + 1),
            flipped=so_far.flipped + flips,
        )


def _is_class_number(value: Value) -> bool:
    return value.type.size == 1 and value.type.is_integer and value.quant is None


def _is_probability(graph: Graph, value: Value) -> bool:
    node = graph.producer.get(value)
    while node and node.op in ("quantize", "dequantize", "requantize", "reshape"):
        node = graph.producer.get(node.input(0))
    return value.type.size == 1 and node is not None and node.op == "sigmoid"


def _classifying_output(graph: Graph) -> tuple[int, int | None]:
    """Its position, and the number of classes if that shows."""
    outputs = {value: place for place, value in enumerate(graph.outputs)}
    scores = [v for v in outputs if v.type.size > 1 and v.type.size == max(v.shape)]
    softmaxes = [v for v in scores if v in graph.producer and graph.producer[v].op == "softmax"]
    single = [v for v in outputs if _is_class_number(v) or _is_probability(graph, v)]
    found = softmaxes or scores or single
    if len(found) != 1:
        raise InputError(
            "Labels need exactly one output that classifies a sample: a vector of scores, a class number or "
            f"one sigmoid. The model gives {listing(map(repr, outputs), most=4)}. {_LEAVE_OUT}"
        )
    (value,) = found
    return outputs[value], None if _is_class_number(value) else max(value.type.size, 2)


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

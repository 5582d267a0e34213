"""What quantization costs, tensor by tensor, and which scales are to blame."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.files import PathLike
from offloadlab.base.words import count, listing
from offloadlab.comparison.accuracy import Accuracy
from offloadlab.comparison.fidelity.matching import Match
from offloadlab.comparison.metrics import Score, figure_to_gate, shortfall
from offloadlab.comparison.result_writer import FORMAT, json_number, save
from offloadlab.comparison.stats import ErrorStats
from offloadlab.ir import Graph, Node, Value
from offloadlab.ops.quantization import real_range
from offloadlab.passes.quantization import spec
from offloadlab.passes.quantization.scales import Range

if TYPE_CHECKING:
    import pandas

Fault = Literal["too narrow", "too wide", "weights", "outliers"]

# A well-scaled 8-bit tensor has about 35 dB, and each lost bit costs 6.
POOR_DB = 20
_CLIPPED_DB = 25
_WIDE_DB = 30
_FEW_STEPS = 40


@public
@dataclass(frozen=True)
class Layer:
    """One tensor of the quantized model, against its float counterpart. Errors are in real units.

    Attributes:
        index: The index of the operator that computes it, or None for an input.
        op: That operator's type, or "input".
        name: The tensor's name.
        original: The tensor of the float model that it was matched with.
        float_range: The lowest and highest value that the float tensor reached, widened to include 0.
            What the next operator discards, such as the far tails of a sigmoid's input, is left out.
        own_db: The SQNR from this layer's weights and scale alone, in decibels. Infinite for no error.
        clipped_share: The share of the float values that lie outside the quantized range.
        inherits_from: The operand whose scale it has to keep, as after a reshape; otherwise None.
        fault: "too narrow", "too wide", "weights" or "outliers" if it is badly quantized; otherwise None.
        diagnosis: That finding and its remedy, in words.
    """

    value: Value
    node: Node | None
    """What computes it; None for an input."""
    match: Match = field(repr=False)
    accumulated: ErrorStats = field(repr=False)
    """In the quantized model's real run."""
    own: ErrorStats = field(repr=False)
    """From this layer's weights and scale alone, on the float model's exact inputs."""
    span: Range = field(repr=False)
    """What the float tensor reached."""
    clipped: int = field(repr=False)
    clipping_noise: float = field(repr=False)
    rounding_noise: float = field(repr=False)
    """Both are sums of squares, for the exact float tensor stored at this scale."""
    inherits_from: Value | None = field(repr=False)
    joined_by: Node | None = field(repr=False)
    """The operator that gives it one scale with other tensors."""

    def __add__(self, other: Layer) -> Layer:
        return replace(
            self,
            accumulated=self.accumulated + other.accumulated,
            own=self.own + other.own,
            span=self.span | other.span,
            clipped=self.clipped + other.clipped,
            clipping_noise=self.clipping_noise + other.clipping_noise,
            rounding_noise=self.rounding_noise + other.rounding_noise,
        )

    @property
    def index(self) -> int | None:
        return self.node.index if self.node else None

    @property
    def op(self) -> str:
        return self.node.label if self.node else "input"

    @property
    def name(self) -> str:
        return self.value.name or self.match.original.name

    @property
    def original(self) -> Value:
        return self.match.original

    @property
    def float_range(self) -> tuple[float, float]:
        return self.span.low, self.span.high

    @property
    def own_db(self) -> float:
        return math.inf if self.own.sqnr_db is None else self.own.sqnr_db

    @property
    def steps_used(self) -> float:
        """How many steps of its scale the float tensor spans."""
        assert self.value.quant is not None
        return (self.span.high - self.span.low) / max(self.value.quant.scales)

    @property
    def clipped_share(self) -> float:
        return self.clipped / max(self.own.count, 1)

    @property
    def fault(self) -> Fault | None:
        if self.node and self.value.quant == spec.prescribed_scale(self.node):
            return None
        if self.own.square_sum > 2 * (self.clipping_noise + self.rounding_noise):
            return "weights" if self.own_db < POOR_DB else None
        if self.clipping_noise > self.rounding_noise:
            return "too narrow" if self.own_db < _CLIPPED_DB else None
        if self.steps_used < _FEW_STEPS:
            return "too wide" if self.own_db < (POOR_DB if self.inherits_from else _WIDE_DB) else None
        return "outliers" if self.own_db < POOR_DB else None

    def __str__(self) -> str:
        place = f"operator {self.index} ({self.op})" if self.node else "input"
        return f"{place} {self.name!r}" if self.name else place

    @property
    def diagnosis(self) -> str:
        low, high = real_range(self.value.type)
        holds = f"it holds {low:.3g} to {high:.3g}"
        reaches = f"the float values run from {self.span.low:.3g} to {self.span.high:.3g}"
        shared = f"It shares that scale with the other inputs of {self.joined_by}"
        cause = shared if self.joined_by else "Look for outliers in the calibration data"
        reason = {
            "too narrow": f"its scale is too narrow: {holds}, but {reaches}, and "
            f"{100 * self.clipped_share:.2g}% of them clip. Calibrate on more varied data",
            "too wide": f"its scale is too wide: {holds}, but {reaches}, which is "
            f"{count(math.ceil(self.steps_used), 'step')}. {cause}",
            "weights": "its weights or bias are far from the original's. Check their scales",
            "outliers": f"its scale fits the range, but {reaches} and most lie near 0. Give it a "
            "narrower range, or 16 bits",
            None: "its scale fits the data",
        }[self.fault]
        return f"At {self}, SQNR {self.own_db:.1f} dB, {reason}."


@public
@dataclass(frozen=True, eq=False, repr=False)
class Fidelity(Displayable):
    """A quantized model against its float original. `ol.compare` makes one when given `original=`.

    Attributes:
        passed: Whether layers were compared, none is badly quantized, and `min_agreement` is met.
        answer: The outcome and the findings that explain it, in a few sentences.
        layers: Each quantized tensor that was matched with a float one.
        culprits: The badly quantized layers, worst first, without those that only inherit such a scale.
        accuracy: Top-1 accuracy of both models, or None if the inputs had no labels.
        metrics: The means of `metric=`, and the built-in agreement of class maps or boxes, by name.
        unmatched: The quantized model's tensors that have no certain float counterpart.
        graph: The quantized model.
        original: The float model.
        samples: How many samples ran.

    Methods:
        save: Write the result as a JSON file.
        to_dict: The same content as plain values.
        to_frame: The layers as a DataFrame.
    """

    graph: Graph
    original: Graph
    arithmetic: str
    source: str
    samples: int
    layers: tuple[Layer, ...]
    outputs: Mapping[int, ErrorStats]
    """By position, for the outputs that were matched."""
    unmatched: tuple[Value, ...]
    unmatched_original: tuple[Value, ...]
    accuracy: Accuracy | None
    notes: tuple[str, ...]
    scores: tuple[Score, ...] = ()
    agreement: float | None = None
    min_agreement: float | None = None

    @property
    def metrics(self) -> Mapping[str, float | None]:
        return {score.name: score.value for score in self.scores}

    @property
    def missed_limit(self) -> str | None:
        """As the end of a sentence."""
        if self.min_agreement is not None and figure_to_gate(self.scores, self.agreement) is None:
            return "the samples gave min_agreement nothing to measure."
        return shortfall(self.scores, self.agreement, self.min_agreement)

    @cached_property
    def culprits(self) -> tuple[Layer, ...]:
        found, affected = [], set()
        for layer in self.layers:
            if layer.inherits_from in affected:
                affected.add(layer.value)
            elif layer.fault:
                found.append(layer)
                affected.add(layer.value)
        return tuple(sorted(found, key=lambda layer: layer.own_db))

    @property
    def passed(self) -> bool:
        return not self.culprits and not self.missed_limit and any(layer.node for layer in self.layers)

    @property
    def headline(self) -> str:
        if self.culprits:
            more = f", and {count(len(self.culprits) - 1, 'other')}" if len(self.culprits) > 1 else ""
            return f"Badly quantized: {self.culprits[0]}{more}."
        if self.missed_limit:
            return f"No layer is badly quantized, but {self.missed_limit}"
        if not self.passed:
            return "No layer could be matched with the original's, so none was checked."
        return f"None of the {count(len(self.layers), 'matched tensor')} is badly quantized."

    @property
    def evidence(self) -> str:
        return f"Both models ran on the reference, the quantized one with {self.arithmetic} arithmetic."

    def findings(self) -> Iterator[str]:
        yield from (layer.diagnosis for layer in self.culprits[:5])
        if not self.scores and any(layer.fault == "too narrow" for layer in self.culprits):
            yield "If your application discards what is clipped, as a threshold does, judge by its metric=."
        if self.culprits and self.missed_limit:
            yield f"Also, {self.missed_limit}"
        yield from (score.sentence for score in self.scores)
        chosen = [layer for layer in self.layers if layer.own_db < math.inf]
        if chosen and not self.culprits:
            weakest = min(chosen, key=lambda layer: layer.own_db)
            yield f"The most noise is added at {weakest}: SQNR {weakest.own_db:.1f} dB."
        for place, stats in list(self.outputs.items())[:8]:
            ratio = "" if stats.sqnr_db is None else f", SQNR {stats.sqnr_db:.1f} dB"
            name = self.graph.outputs[place].name or place
            yield f"Output {name!r} differs from the float one by up to {stats.largest:.3g}{ratio}."
        if self.accuracy:
            yield from self.accuracy.sentences()
        yield f"Compared in real units on {count(self.samples, 'sample')}, {self.source}."
        others = "float model, where converters fuse some away"
        for values, side in ((self.unmatched, "quantized model"), (self.unmatched_original, others)):
            if values:
                names = listing((repr(value.name or value.type.brief) for value in values), most=3)
                yield f"No certain match for {count(len(values), 'tensor')} of the {side}: {names}."
        yield from self.notes

    @property
    def answer(self) -> str:
        return "\n".join([self.headline, *self.findings()])

    def _rows(self) -> Iterator[dict[str, Any]]:
        blamed = {layer.value for layer in self.culprits}
        for layer in self.layers:
            low, high = real_range(layer.value.type)
            yield {
                "index": layer.index,
                "op": layer.op,
                "name": layer.name,
                "original": layer.match.original.name,
                "matched_by": layer.match.by,
                "fault": layer.fault if layer.value in blamed else None,
                "own_sqnr_db": json_number(layer.own.sqnr_db),
                "own_error": json_number(layer.own.largest),
                **{f"accumulated_{key}": number for key, number in _numbers(layer.accumulated).items()},
                "holds": [low, high],
                "reaches": [layer.span.low, layer.span.high],
                "steps_used": layer.steps_used,
                "clipped": layer.clipped_share,
            }

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON values.

        Returns:
            What `save` writes: the outcome, and the figures of each layer and output.
        """

        def model(graph: Graph) -> dict[str, Any]:
            return {"name": graph.origin.name or None, "sha256": graph.origin.sha256}

        return {
            "format": FORMAT,
            "model": model(self.graph),
            "original": model(self.original),
            "inputs": {"source": self.source, "samples": self.samples},
            "arithmetic": self.arithmetic,
            "passed": self.passed,
            "answer": self.answer.split("\n"),
            "culprits": [layer.index for layer in self.culprits],
            "accuracy": self.accuracy and self.accuracy.to_dict(),
            "agreement": self.agreement,
            "metrics": {name: json_number(value) for name, value in self.metrics.items()},
            "min_agreement": json_number(self.min_agreement),
            "layers": list(self._rows()),
            "outputs": [{"name": self.graph.outputs[p].name, **_numbers(s)} for p, s in self.outputs.items()],
            "unmatched": [value.name for value in self.unmatched],
            "unmatched_original": [value.name for value in self.unmatched_original],
        }

    def save(self, path: PathLike) -> None:
        """Write `to_dict()` as a JSON file.

        Args:
            path: The file to write. Missing folders are created.
        """
        save(self.to_dict(), path)

    def to_frame(self) -> pandas.DataFrame:
        """The layer table, for sorting and filtering.

        Returns:
            One row per matched tensor, with its ranges, SQNR and fault.
        """
        import pandas

        frame = pandas.DataFrame(self._rows())
        return frame.astype({"index": "Int64"}) if self.layers else frame

    def __str__(self) -> str:
        return self.answer

    def __repr__(self) -> str:
        return f"<float against quantized: {self.headline}>"


def _numbers(stats: ErrorStats) -> dict[str, float | None]:
    numbers = {"error": stats.largest, "mean_error": stats.mean, "bias": stats.bias}
    numbers_or_none = {**numbers, "sqnr_db": stats.sqnr_db, "cosine": stats.cosine}
    return {key: json_number(number) for key, number in numbers_or_none.items()}

"""What conversion or quantization costs, tensor by tensor, and which operators or scales are to blame."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.files import PathLike
from offloadlab.base.words import count, listing
from offloadlab.comparison.accuracy import Accuracy
from offloadlab.comparison.fidelity.layer import POOR_DB, Layer
from offloadlab.comparison.fidelity.twin import is_quantized
from offloadlab.comparison.metrics import Score, figure_to_gate, shortfall
from offloadlab.comparison.result_writer import FORMAT, json_number, save
from offloadlab.comparison.stats import ErrorStats
from offloadlab.ir import Graph, Value

if TYPE_CHECKING:
    import pandas


@public
@dataclass(frozen=True, eq=False, repr=False)
class Fidelity(Displayable):
    """A converted or quantized model against its original. `ol.compare` makes one, given `original=`.

    Attributes:
        passed: Whether layers were compared, none is at fault, and `min_agreement` is met.
        answer: The outcome and the findings that explain it, in a few sentences.
        layers: Each tensor that was matched with one of the original, and judged.
        culprits: The layers at fault, worst first, without those that only inherit a bad scale.
        accuracy: Top-1 accuracy of both models, or None if the inputs had no labels.
        metrics: The means of `metric=`, and the built-in agreement of class maps or boxes, by name.
        unmatched: The model's tensors that have no certain counterpart.
        graph: The converted or quantized model.
        original: The model that it was made from.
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

    @cached_property
    def was_quantized(self) -> bool:
        """Whether this is a quantized model against a float one."""
        return any(map(is_quantized, self.graph.producer)) and not any(
            map(is_quantized, self.original.producer)
        )

    @property
    def _is_covered(self) -> bool:
        """A conversion is right only if all its outputs are. A scale can be judged by itself."""
        ends = [place for place, y in enumerate(self.graph.outputs) if not y.is_constant]
        is_whole = self.was_quantized or (
            len(self.outputs) == len(ends) >= sum(not y.is_constant for y in self.original.outputs)
        )
        return is_whole and any(layer.node for layer in self.layers)

    @property
    def passed(self) -> bool:
        return not self.culprits and not self.missed_limit and self._is_covered

    @property
    def headline(self) -> str:
        bad = "is badly quantized" if self.was_quantized else "differs from the original's"
        if self.culprits:
            more = f", and {count(len(self.culprits) - 1, 'other')}" if len(self.culprits) > 1 else ""
            is_wrong = self.culprits[0].fault == "differs"
            return f"{'Not as in the original' if is_wrong else 'Badly quantized'}: {self.culprits[0]}{more}."
        if self.missed_limit:
            return f"No layer {bad}, but {self.missed_limit}"
        if not any(layer.node for layer in self.layers):
            return "No layer could be matched with the original's, so none was checked."
        if not self.passed:
            return "The outputs of the two models could not all be matched, so not all was checked."
        return f"None of the {count(len(self.layers), 'matched tensor')} {bad}."

    @property
    def evidence(self) -> str:
        if not any(map(is_quantized, self.graph.producer)):
            return "Both models ran on the reference."
        which = "quantized" if self.was_quantized else "converted"
        return f"Both models ran on the reference, the {which} one with {self.arithmetic} arithmetic."

    def errors_found(self) -> Iterator[str]:
        """The findings on layers and outputs."""
        yield from (layer.diagnosis for layer in self.culprits[:5])
        if not self.scores and any(layer.fault == "too narrow" for layer in self.culprits):
            yield "If your application discards what is clipped, as a threshold does, judge by its metric=."
        if self.culprits and self.missed_limit:
            yield f"Also, {self.missed_limit}"
        yield from (score.sentence for score in self.scores)
        chosen = [layer for layer in self.layers if layer.own_db < math.inf]
        if chosen and not self.culprits and self.was_quantized:
            weakest = min(chosen, key=lambda layer: layer.own_db)
            yield f"The most noise is added at {weakest}: SQNR {weakest.own_db:.1f} dB."
            yield from self._magnified()
        for place, stats in list(self.outputs.items())[:8]:
            ratio = "" if stats.sqnr_db is None else f", SQNR {stats.sqnr_db:.1f} dB"
            name = self.graph.outputs[place].name or place
            theirs, quant = (
                "float one" if self.was_quantized else "original's",
                self.graph.outputs[place].quant,
            )
            in_steps = quant and not self.was_quantized and math.isfinite(stats.largest)
            steps = (
                f" ({count(round(stats.largest / max(quant.scales)), 'step')})" if quant and in_steps else ""
            )
            yield f"Output {name!r} differs from the {theirs} by up to {stats.largest:.3g}{steps}{ratio}."

    def _magnified(self) -> Iterator[str]:
        """Sound scales can still add up to poor outputs."""

        def is_poor(stats: ErrorStats) -> bool:
            return stats.sqnr_db is not None and stats.sqnr_db < POOR_DB

        first = next((layer for layer in self.layers if is_poor(layer.accumulated)), None)
        if first and any(map(is_poor, self.outputs.values())):
            yield (
                f"The outputs are noisy all the same, so judge the model by its task. In the real run, SQNR "
                f"first falls below {POOR_DB} dB at {first}."
            )

    def findings(self) -> Iterator[str]:
        yield from self.errors_found()
        if self.accuracy:
            yield from self.accuracy.sentences()
        yield f"Compared in real units on {count(self.samples, 'sample')}, {self.source}."
        mine, theirs = ("quantized model", "float model") if self.was_quantized else ("model", "original")
        others = f"{theirs}, where converters fuse some away"
        for values, side in ((self.unmatched, mine), (self.unmatched_original, others)):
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
            yield {
                "index": layer.index,
                "op": layer.op,
                "name": layer.name,
                "original": layer.match.original.name,
                "original_operators": [node.index for node in layer.stretch.original_nodes],
                "matched_by": layer.match.by,
                "fault": layer.fault if layer.value in blamed else None,
                "own_sqnr_db": json_number(layer.own.sqnr_db),
                "own_error": json_number(layer.own.largest),
                **{f"accumulated_{key}": number for key, number in _numbers(layer.accumulated).items()},
                "holds": layer.holds and list(layer.holds),
                "reaches": [layer.span.low, layer.span.high],
                "steps_used": layer.holds and layer.steps_used,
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
        what = "float against quantized" if self.was_quantized else "against the original"
        return f"<{what}: {self.headline}>"


def _numbers(stats: ErrorStats) -> dict[str, float | None]:
    numbers = {"error": stats.largest, "mean_error": stats.mean, "bias": stats.bias}
    numbers_or_none = {**numbers, "sqnr_db": stats.sqnr_db, "cosine": stats.cosine}
    return {key: json_number(number) for key, number in numbers_or_none.items()}

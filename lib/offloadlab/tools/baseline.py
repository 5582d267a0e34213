"""What got worse since an earlier result."""

from __future__ import annotations

import difflib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.errors import InputError
from offloadlab.base.files import PathLike
from offloadlab.base.words import count, listing
from offloadlab.comparison.measurements import PASSING
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.result_reader import read_result
from offloadlab.comparison.significance import SIGNIFICANCE, fisher_test
from offloadlab.datasets.inputs import FIRST_GENERATED
from offloadlab.partitioning.executable import EVIDENCE
from offloadlab.partitioning.partitioner import PINNED

Record = Mapping[str, Any]

DEFAULT_MARGIN = 0.05
_COVERAGE = ("compared", "not_exercised", "not_compared")
"""From the best to the worst."""
_COSTS = {
    "NPU cycles": ("npu_cycles",),
    "NPU milliseconds": ("npu_ms",),
    "SRAM bytes": ("ram_bytes", "sram_bytes"),
    "Flash bytes": ("file_bytes", "flash_bytes"),
}
"""Each by the first field that both results have. The toolchain's own figures serve older baselines."""
# From the most to the least certain sign that two rows are the same operator.
_UNIQUE_KEYS: tuple[tuple[str, ...], ...] = (("op", "name", "result"), ("op", "name"))
_SEQUENCE_KEYS = (("op", "result"), ("op",))


@public
@dataclass(frozen=True, repr=False)
class Changes(Displayable):
    """How a result differs from its baseline. `ol.regressions` makes one.

    Attributes:
        passed: Whether there is no regression.
        worse: The regressions, a sentence each.
        other: Other changes worth knowing, a sentence each.
        margin: The growth that was allowed, as a share.
    """

    worse: tuple[str, ...]
    other: tuple[str, ...]
    margin: float

    @property
    def passed(self) -> bool:
        return not self.worse

    @property
    def headline(self) -> str:
        found = count(len(self.worse), "regression") if self.worse else "No regression"
        return (
            f"{found} against the baseline (margin {self.margin * 100:g}%; for errors, one tolerance more)."
        )

    def __str__(self) -> str:
        lines = [*(f"  worse: {line}" for line in self.worse), *(f"  note: {line}" for line in self.other)]
        return "\n".join([self.headline, *lines])

    def __repr__(self) -> str:
        return f"<changes: {self.headline}>"


def regressions(
    result: Comparison | Record | PathLike,
    baseline: Comparison | Record | PathLike,
    margin: float = DEFAULT_MARGIN,
) -> Changes:
    """Find what got worse since an earlier result: verdict, placement, coverage, errors, accuracy or cost.

    Args:
        result: The new result: a Comparison, its `to_dict()`, or a result file.
        baseline: The earlier result, in any of those forms.
        margin: The share by which cycles and memory may grow. An error may grow by that share plus its
            tolerance (one step, for integers), since kernels round differently on different processors.
            Accuracy and agreement may fall by that share, unless the fall is statistically significant.
            So may a metric.

    Returns:
        The regressions, and other changes.

    Example:
        >>> graph = ol.load(ol.examples.model())
        >>> before = ol.compare(ol.partition(graph, "xnnpack"))
        >>> after = ol.compare(ol.partition(graph, "xnnpack", host=[0]))
        >>> ol.regressions(after, before).worse[0]
        'Operator 0 (CONV_2D) is back on the host: pinned to the host with host=.'
    """
    check_margin(margin)
    new, old = _as_record(result), _as_record(baseline)
    pairs = _paired(old["operators"], new["operators"])
    errors = _ErrorGrowth(
        margin, first_only=_is_generated(old) and _is_generated(new) and _samples(old) != _samples(new)
    )
    worse = [
        *_verdict(old, new),
        *(line for before, after in pairs for line in _operator(before, after, errors)),
        *_coverage(pairs),
        *(() if _has_other_reference(pairs) else _outputs(old, new, errors)),
        *(line for line, is_worse in _falls(old, new, margin) if is_worse),
        *_cost(old, new, margin),
    ]
    slight = (line for line, is_worse in _falls(old, new, margin) if not is_worse)
    return Changes(tuple(worse), (*slight, *_other(old, new, pairs)), margin)


def check_margin(margin: float) -> None:
    if not (isinstance(margin, int | float) and 0 <= margin < math.inf):
        raise InputError(f"The margin is a share, 0 or more, such as 0.05 for 5%; not {margin!r}.")


def _as_record(result: Comparison | Record | PathLike) -> Record:
    return result.to_dict() if isinstance(result, Comparison) else read_result(result)


def _paired(old: Sequence[Record], new: Sequence[Record]) -> list[tuple[Record, Record]]:
    """Rows that are the same operator. Indices play no part, since any export may renumber them."""
    partner: dict[int, int] = {}

    def unpaired(keys: tuple[str, ...]) -> list[dict[int, tuple[Any, ...]]]:
        sides = ((old, set(partner.values())), (new, set(partner)))
        return [
            {
                place: tuple(row.get(key) for key in keys)
                for place, row in enumerate(rows)
                if place not in done
            }
            for rows, done in sides
        ]

    for keys in _UNIQUE_KEYS:
        before, after = (_unique(side) for side in unpaired(keys))
        partner |= {place: before[key] for key, place in after.items() if key in before and key[1]}
    for keys in _SEQUENCE_KEYS:
        left, right = unpaired(keys)
        places_left, places_right = list(left), list(right)
        for i, j in _aligned(list(left.values()), list(right.values())):
            partner[places_right[j]] = places_left[i]
    return [(old[partner[place]], new[place]) for place in sorted(partner)]


def _unique(keys: Mapping[int, tuple[Any, ...]]) -> dict[tuple[Any, ...], int]:
    times = Counter(keys.values())
    return {key: place for place, key in keys.items() if times[key] == 1}


def _aligned(a: Sequence[Any], b: Sequence[Any]) -> list[tuple[int, int]]:
    if a == b:
        return [(place, place) for place in range(len(a))]
    blocks = difflib.SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
    return [(block.a + step, block.b + step) for block in blocks for step in range(block.size)]


def _is_only_stricter(old: Record, new: Record) -> bool:
    """Whether the same model fails only by what the baseline's version did not look at.

    A result without coverage had one generated sample, and passed whatever it could not compare.
    """
    is_same = old["model"].get("sha256") == new["model"].get("sha256") is not None
    ran_alike = is_same and _samples(new) and _weakest_evidence(new) == _weakest_evidence(old)
    if "coverage" in old or "coverage" not in new or not ran_alike:
        return False
    if new["verdict"] != "mismatch":
        return bool(new["verdict"] == "unchecked")
    earlier = {row["index"]: row["local_error"] for row in old["operators"]}
    culprits = [row for row in new["operators"] if row["index"] in new.get("culprits", ())]

    def is_no_worse(row: Record) -> bool:
        before = earlier.get(row["index"])
        now = row["local"].get("first_sample_error") if _is_generated(new) else row["local_error"]
        return before is None or (now is not None and now <= before)

    if culprits:
        return all(map(is_no_worse, culprits))
    return (
        bool(new.get("accuracy"))
        and _shares(new) == _shares(old)
        and new["accuracy"]["p_value"] < SIGNIFICANCE
    )


def _has_other_reference(pairs: Sequence[tuple[Record, Record]]) -> bool:
    """Whether the reference has gained a kernel for an operator that it ran on the engine's own runtime."""
    return any(
        old.get("opaque") and new.get("opaque") is False and old["op"] == new["op"] for old, new in pairs
    )


def _is_generated(result: Record) -> bool:
    return str(result["inputs"]["source"]).startswith(FIRST_GENERATED)


def _samples(result: Record) -> int | None:
    samples: int | None = result["inputs"].get("samples")
    return samples


def _verdict(old: Record, new: Record) -> Iterator[str]:
    if old["verdict"] in PASSING and new["verdict"] not in PASSING and not _is_only_stricter(old, new):
        yield f"The verdict went from {old['verdict']} to {new['verdict']}."
    if len(new["regions"]) > len(old["regions"]) > 0 and not _was_compiled_by_region(old, new):
        yield f"There are {len(new['regions'])} regions, up from {len(old['regions'])}."
    before, after = _weakest_evidence(old), _weakest_evidence(new)
    if before and after and EVIDENCE.index(after) < EVIDENCE.index(before) and _targets(old) == _targets(new):
        yield f"The evidence fell from {before} to {after}."


def evidence_shortfall(result: Record, required: str | None) -> str | None:
    """Why a result's evidence is weaker than required, if it is."""
    if required is not None and required not in EVIDENCE:
        raise InputError(f"The evidence to require is {listing(EVIDENCE[1:], 'or')}, not {required!r}.")
    found = _weakest_evidence(result)
    if required and found and EVIDENCE.index(found) < EVIDENCE.index(required):
        return f"evidence of kind {required} is required, and this run's is {found}."
    return None


def _weakest_evidence(result: Record) -> str | None:
    found = {region["engine"]["evidence"] for region in result["regions"]}
    return next((evidence for evidence in EVIDENCE if evidence in found), None)


def _targets(result: Record) -> list[str]:
    return sorted({region["target"] for region in result["regions"]})


@dataclass(frozen=True)
class _ErrorGrowth:
    margin: float
    first_only: bool
    """Whether to go by the first sample. Generated ones are added as needed, and raise the maximum."""

    def between(self, old: float | None, before: Record, new: float | None, after: Record) -> str | None:
        """Each error comes with its statistics. Says how the error has grown, if by too much."""
        if self.first_only:
            old, new = before.get("first_sample_error", old), after.get("first_sample_error", new)
        if old is None or new is None:
            return None
        slack = after.get("tolerance") or 0
        unit = " steps" if after.get("unit") == "steps" else ""
        return f"{new:.3g}{unit}, up from {old:.3g}" if new > old * (1 + self.margin) + slack else None


def _operator(old: Record, new: Record, growth: _ErrorGrowth) -> Iterator[str]:
    earlier = f", was {old['index']}" if old["index"] != new["index"] else ""
    name = f"Operator {new['index']} ({new['op']}{earlier})"
    before, after = old.get("local") or {}, new.get("local") or {}
    if old["placement"] == "accelerator" and new["placement"] == "host":
        yield f"{name} is back on the host: {'; '.join(new['reasons'])}."
    elif grown := growth.between(old["local_error"], before, new["local_error"], after):
        yield f"{name} has a larger local error: {grown}."


def _coverage(pairs: Sequence[tuple[Record, Record]]) -> Iterator[str]:
    for place, status in enumerate(_COVERAGE):
        lost = [
            f"{new['index']} ({new['op']})"
            for old, new in pairs
            if new.get("coverage") == status and old.get("coverage") in _COVERAGE[:place]
        ]
        if lost:
            subject = f"Operators {listing(lost, most=8)} are" if len(lost) > 1 else f"Operator {lost[0]} is"
            yield f"{subject} no longer {status.removeprefix('not_')}."


def _outputs(old: Record, new: Record, growth: _ErrorGrowth) -> Iterator[str]:
    names = [output["name"] for output in new["outputs"]]
    by_name = {output["name"]: output for output in old["outputs"]}
    reordered = len(by_name) == len(names) and by_name.keys() == set(names)
    earlier = [by_name[name] for name in names] if reordered else old["outputs"]
    for place, (before, after) in enumerate(zip(earlier, new["outputs"], strict=False)):
        if grown := growth.between(before["error"], before, after["error"], after):
            yield f"Output {place} has a larger error: {grown}."


def _falls(old: Record, new: Record, margin: float) -> Iterator[tuple[str, bool]]:
    """Each share or metric that has fallen, as a sentence, and whether that is a regression."""
    samples = _samples(old), _samples(new)
    # On noise a model is undecided between classes, and which one wins says nothing.
    if not all(samples) or _is_generated(old) or _is_generated(new):
        return
    for name, before, after in zip(("Top-1 accuracy", "Agreement"), _shares(old), _shares(new), strict=True):
        if before is not None and after is not None and after < before:
            then, now = (samples[0] or 0), (samples[1] or 0)
            hits = round(before * then), round(after * now)
            # One sample that lies on the border between two classes can flip on another processor.
            is_large = then == now and after < before * (1 - margin) and hits[0] - hits[1] > 1
            is_significant = fisher_test(hits[1], now, hits[0], then) < SIGNIFICANCE
            yield f"{name} fell from {before:.1%} to {after:.1%}.", is_large or is_significant
    for name, before in old.get("metrics", {}).items():
        after = new.get("metrics", {}).get(name, before)
        if before is not None and after is None:
            yield f"The metric {name} was {before:.4g}, and is no longer a number.", True
        elif before is not None and after < before:
            is_large = after < before - margin * abs(before)
            yield f"The metric {name} fell from {before:.4g} to {after:.4g}.", is_large


def _shares(result: Record) -> tuple[float | None, float | None]:
    accuracy = result.get("accuracy") or {}
    return accuracy.get("actual"), result.get("agreement", accuracy.get("agreement"))


def _cost(old: Record, new: Record, margin: float) -> Iterator[str]:
    grown = {}
    for name, keys in () if _was_compiled_by_region(old, new) else _COSTS.items():
        for before, after in _known_costs(old, new, keys)[:1]:
            if after > before * (1 + margin):
                share = f" (+{after / before - 1:.1%})" if before else ""
                grown[name] = f"{name} went from {round(before, 4):,} to {round(after, 4):,}{share}."
    # Time says something of its own only where the clock has changed.
    yield from (
        line for name, line in grown.items() if name != "NPU milliseconds" or "NPU cycles" not in grown
    )


def _known_costs(old: Record, new: Record, keys: Sequence[str]) -> list[tuple[float, float]]:
    pairs = ((old["cost"].get(key), new["cost"].get(key)) for key in keys)
    return [pair for pair in pairs if None not in pair]


def _was_compiled_by_region(old: Record, new: Record) -> bool:
    """Whether the same pinned plan is now one file, where the baseline's version added up its regions."""

    def plan(result: Record) -> object:
        targets = [(target["name"], target["options"]) for target in result.get("targets", ())]
        return result["model"].get("sha256"), targets, [row["placement"] for row in result["operators"]]

    is_pinned = any(PINNED.message in row["reasons"] for row in old["operators"])
    is_whole = new["cost"].get("ram_bytes") is not None
    return is_pinned and is_whole and "ram_bytes" not in old["cost"] and plan(old) == plan(new)


def _other(old: Record, new: Record, pairs: Sequence[tuple[Record, Record]]) -> Iterator[str]:
    if old["model"].get("sha256") != new["model"].get("sha256"):
        yield "The model file has changed."
    if (signature := old["model"].get("signature")) and signature != new["model"].get("signature"):
        yield f"The baseline was made for the signature {signature!r}."
    if _targets(old) != _targets(new) and old["regions"] and new["regions"]:
        yield f"The baseline was made on {', '.join(_targets(old))}."
    if old["passed"] and _is_only_stricter(old, new):
        yield f"The verdict is now {new['verdict']}, by checks that the baseline's version did not make."
    if _has_other_reference(pairs):
        yield "The reference has gained kernels since, so the outputs' errors were not compared."
    if old.get("accuracy") and not new.get("accuracy"):
        yield "The baseline has an accuracy and this result has none, so that was not compared."
    if absent := [name for name in old.get("metrics", ()) if name not in new.get("metrics", ())]:
        yield f"The baseline has {listing(absent)} and this result has not, so that was not compared."
    same_inputs = old["inputs"] == new["inputs"] or (_is_generated(old) and _is_generated(new))
    if not same_inputs or old["arithmetic"] != new["arithmetic"]:
        yield f"The baseline used inputs {old['inputs']['source']} and {old['arithmetic']} arithmetic."
    known = {id(after) for _, after in pairs}
    for row in new["operators"]:
        if id(row) not in known and row["placement"] == "host":
            yield f"Operator {row['index']} ({row['op']}) is new, and on the host."
    if moved := sum(a["placement"] == "host" and b["placement"] == "accelerator" for a, b in pairs):
        yield f"{count(moved, 'operator')} moved from the host to the accelerator."
    if _was_compiled_by_region(old, new):
        yield "The baseline's version compiled a pinned plan region by region, so costs were not compared."
    for name, keys in _COSTS.items():
        if _known_costs(old, old, keys) and not _known_costs(old, new, keys):
            yield f"{name} are unknown now, so they were not compared."

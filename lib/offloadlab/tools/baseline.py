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
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.result_reader import read_result
from offloadlab.partitioning.executable import EVIDENCE

Record = Mapping[str, Any]

DEFAULT_MARGIN = 0.05
_COSTS = {"npu_cycles": "NPU cycles", "sram_bytes": "SRAM bytes", "flash_bytes": "Flash bytes"}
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
    """Find what got worse since an earlier result: the verdict, placement, errors, cycles or memory.

    Args:
        result: The new result: a Comparison, its `to_dict()`, or a result file.
        baseline: The earlier result, in any of those forms.
        margin: The share by which cycles and memory may grow. An error may grow by that share plus its
            tolerance (one step, for integers), since kernels round differently on different processors.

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
    worse = [
        *_verdict(old, new),
        *(line for before, after in pairs for line in _operator(before, after, margin)),
        *_outputs(old, new, margin),
        *_cost(old, new, margin),
    ]
    return Changes(tuple(worse), tuple(_other(old, new, pairs)), margin)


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


def _verdict(old: Record, new: Record) -> Iterator[str]:
    if old["passed"] and not new["passed"]:
        yield f"The verdict went from {old['verdict']} to {new['verdict']}."
    if len(new["regions"]) > len(old["regions"]) > 0:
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


def _operator(old: Record, new: Record, margin: float) -> Iterator[str]:
    earlier = f", was {old['index']}" if old["index"] != new["index"] else ""
    name = f"Operator {new['index']} ({new['op']}{earlier})"
    if old["placement"] == "accelerator" and new["placement"] == "host":
        yield f"{name} is back on the host: {'; '.join(new['reasons'])}."
    elif grown := _grown(old["local_error"], new["local_error"], new.get("local") or {}, margin):
        yield f"{name} has a larger local error: {grown}."


def _outputs(old: Record, new: Record, margin: float) -> Iterator[str]:
    names = [output["name"] for output in new["outputs"]]
    by_name = {output["name"]: output for output in old["outputs"]}
    reordered = len(by_name) == len(names) and by_name.keys() == set(names)
    earlier = [by_name[name] for name in names] if reordered else old["outputs"]
    for place, (before, after) in enumerate(zip(earlier, new["outputs"], strict=False)):
        if grown := _grown(before["error"], after["error"], after, margin):
            yield f"Output {place} has a larger error: {grown}."


def _grown(old: float | None, new: float | None, details: Record, margin: float) -> str | None:
    if old is None or new is None:
        return None
    slack = details.get("tolerance") or 0
    unit = " steps" if details.get("unit") == "steps" else ""
    return f"{new:.3g}{unit}, up from {old:.3g}" if new > old * (1 + margin) + slack else None


def _cost(old: Record, new: Record, margin: float) -> Iterator[str]:
    for key, name in _COSTS.items():
        before, after = old["cost"].get(key), new["cost"].get(key)
        if before is not None and after is not None and after > before * (1 + margin):
            share = f" (+{after / before - 1:.1%})" if before else ""
            yield f"{name} went from {before:,} to {after:,}{share}."


def _other(old: Record, new: Record, pairs: Sequence[tuple[Record, Record]]) -> Iterator[str]:
    if old["model"].get("sha256") != new["model"].get("sha256"):
        yield "The model file has changed."
    if _targets(old) != _targets(new) and old["regions"] and new["regions"]:
        yield f"The baseline was made on {', '.join(_targets(old))}."
    if old["inputs"] != new["inputs"] or old["arithmetic"] != new["arithmetic"]:
        yield f"The baseline used inputs {old['inputs']['source']} and {old['arithmetic']} arithmetic."
    known = {id(after) for _, after in pairs}
    for row in new["operators"]:
        if id(row) not in known and row["placement"] == "host":
            yield f"Operator {row['index']} ({row['op']}) is new, and on the host."
    if moved := sum(a["placement"] == "host" and b["placement"] == "accelerator" for a, b in pairs):
        yield f"{count(moved, 'operator')} moved from the host to the accelerator."
    for key, name in _COSTS.items():
        if old["cost"].get(key) is not None and new["cost"].get(key) is None:
            yield f"{name} are unknown now, so they were not compared."

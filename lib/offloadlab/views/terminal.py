"""Results as plain text for a terminal or a CI log."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from offloadlab import formats
from offloadlab.base.words import count, index_ranges, one_line
from offloadlab.comparison.budget import cost_phrases
from offloadlab.views import coverage, processor

Record = Mapping[str, Any]

_WIDTH = 110
_LONGEST_REASON_IN_ROW = 30
_ROWS_ON_SCREEN = 30


def table(header: Sequence[str], rows: Sequence[Sequence[object]], right: Sequence[str] = ()) -> str:
    """Columns named in `right` are aligned to the right. Those that are empty throughout are left out."""
    cells = [[one_line(cell) for cell in row] for row in (header, *rows)]
    used = [place for place in range(len(header)) if any(row[place] for row in cells[1:])]
    widths = {place: max(len(row[place]) for row in cells) for place in used}
    pad = {place: str.rjust if header[place] in right else str.ljust for place in used}
    return "\n".join("  ".join(pad[p](row[p], widths[p]) for p in used).rstrip() for row in cells)


def facts_of(result: Record) -> list[str]:
    """What was compared, what ran, and what it costs."""
    model = result["model"]
    facts = [f"Coverage: {covered}"] if (covered := coverage.summary(result["coverage"])) else []
    signature = f", signature {model['signature']}" if model.get("signature") else ""
    facts.append(f"Model: {model['name'] or 'unnamed'}{signature}, SHA-256 {model['sha256'] or 'unknown'}")
    for target in result["targets"]:
        engine, options = target["engine"], "".join(f", {k}={v}" for k, v in target["options"].items())
        facts.append(f"Target: {target['name']}{options}")
        name = f"{engine['name']} {engine['version']}".rstrip()
        facts.append(f"Engine: {name} (evidence: {engine['evidence']})")
        facts += [engine["note"]] if engine["note"] else []
    return [*facts, f"Processor: {processor.description()}", *_cost(result)]


def result_text(result: Record) -> str:
    """The answer, what ran, the host's reasons and the operator table of a result's `to_dict()`."""
    reasons = _long_reasons(result)
    blocks = [
        wrapped(result["answer"]),
        wrapped(facts_of(result)),
        _reason_list(reasons),
        _next_step(result),
        _operators(result, list(reasons)),
    ]
    # After a long table, the answer has left the screen.
    blocks += [wrapped(result["answer"][:1])] if len(result["operators"]) > _ROWS_ON_SCREEN else []
    return "\n\n".join(filter(None, blocks))


def wrapped(sentences: Iterable[str]) -> str:
    """Names and paths stay whole, however long."""
    wrapper = textwrap.TextWrapper(
        _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(one_line(sentence)) for sentence in sentences)


def _long_reasons(result: Record) -> dict[str, list[Record]]:
    """The reasons that do not fit in a row, each with its operators. The commonest comes first."""
    refused: dict[str, list[Record]] = {}
    for row in result["operators"]:
        for reason in dict.fromkeys(row["reasons"]):
            if len(reason) > _LONGEST_REASON_IN_ROW:
                refused.setdefault(reason, []).append(row)
    return dict(sorted(refused.items(), key=lambda pair: -len(pair[1])))


def _reason_list(reasons: Mapping[str, Sequence[Record]]) -> str:
    lines = [
        f"[{number}] {reason.removesuffix('.')}. At {index_ranges(row['index'] for row in rows)}."
        for number, (reason, rows) in enumerate(reasons.items(), 1)
    ]
    return wrapped(["Why operators stay on the host:", *lines]) if lines else ""


def _next_step(result: Record) -> str:
    """Where host operators split a model that can still be rewritten."""
    format = formats.FORMATS.get(result["model"]["format"])
    is_split = len(result["regions"]) > 1 and any(row["placement"] == "host" for row in result["operators"])
    if not is_split or format is None or format.is_lowered or not result["inputs"]["samples"]:
        return ""
    return wrapped(
        ["To have the host operators rewritten where that helps, run `offloadlab fix` on the model."]
    )


def _cost(result: Record) -> list[str]:
    cost = result["cost"]
    if not result["regions"]:
        return []
    on_host = any(row["placement"] == "host" for row in result["operators"])
    estimates = list(cost_phrases(cost, on_host, lambda size: count(size, "byte")))
    parts = [*estimates, f"{count(cost['boundary_bytes'], 'byte')} across region boundaries"]
    unknown = "; the host operators' time is unknown" if on_host and cost["npu_cycles"] is not None else ""
    return [f"Cost{' (estimated)' * bool(estimates)}: {', '.join(parts)}{unknown}"]


def _operators(result: Record, listed: Sequence[str]) -> str:
    timed = result["cost"]["npu_cycles"] is not None
    # An exporter can fill a branch with hundreds of constants, among which the rest would be lost.
    folded = {row["index"] for row in result["operators"] if row["subgraph"] and row["placement"] == "folded"}
    hidden = folded if len(folded) > _ROWS_ON_SCREEN else set()
    # In other formats a name is a tensor's, and can be longer than the screen is wide.
    format = formats.FORMATS.get(result["model"]["format"])
    has_modules = format is not None and format.is_lowered
    numbers = ("local error", "accumulated", "cycles")
    header = ("index", "op", "name", "original", "subgraph", "runs", *numbers, "notes")
    rows = [
        (
            row["index"],
            row["op"],
            row["name"] if has_modules else "",
            row["original"] or "",
            row["subgraph"] or "",
            row["placement"] if row["region"] is None else f"region {row['region']}",
            _error(row["local_error"], row["local"]),
            _error(row["accumulated_error"], row["accumulated"]),
            _cycles(row) if timed else "",
            "; ".join(_notes(row, timed, row["index"] in result["culprits"], listed)),
        )
        for row in result["operators"]
        if row["index"] not in hidden
    ]
    rest = f"\nNot listed: {len(hidden):,} operators of subgraphs that are folded into constants."
    return table(header, rows, right=("index", *numbers)) + rest * bool(hidden)


def _error(error: float | None, details: Record | None) -> str:
    if error is None:
        # Integers have no NaN or Inf, but a result can be unpredictable, or of another size.
        return ("undefined" if details["unit"] == "steps" else "NaN/Inf") if details else ""
    return f"{error:,}" if isinstance(error, int) else f"{error:.2e}"


def _cycles(row: Record) -> str:
    if row["cycles"] is None:
        return "" if row["placement"] == "folded" else "unknown"
    return f"{row['cycles']:,}"


def _notes(row: Record, timed: bool, culprit: bool, listed: Sequence[str]) -> list[str]:
    """The reasons that are `listed` above the table are given by their numbers."""
    notes = ["BEYOND TOLERANCE"] if culprit else []
    notes += [coverage.GAPS[row["coverage"]]] if row["coverage"] in coverage.GAPS else []
    notes += ["biased"] if row["biased"] else []
    numbers = sorted({listed.index(reason) + 1 for reason in row["reasons"] if reason in listed})
    notes += ["see " + " ".join(f"[{number}]" for number in numbers)] if numbers else []
    notes += [reason for reason in row["reasons"] if reason not in listed]
    notes += [f"{row['macs']:,} MACs"] if timed and row["placement"] == "host" and row["macs"] else []
    return notes + ([f"opaque, runs on {row['runs_on'] or 'no runtime here'}"] if row["opaque"] else [])

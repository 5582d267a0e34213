"""A comparison as strict JSON values. The same run gives the same file, apart from `timing`."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from offloadlab import ops
from offloadlab.base.files import PathLike, write_atomically
from offloadlab.base.version import __version__
from offloadlab.comparison import answer, drift
from offloadlab.comparison.budget import Limit, cost_record
from offloadlab.comparison.measurements import Measurements, OperatorResult, OutputResult
from offloadlab.comparison.stats import ErrorStats
from offloadlab.ir.control import is_unknown
from offloadlab.partitioning import Region
from offloadlab.partitioning.hosts import HostSupport

if TYPE_CHECKING:
    import pandas

FORMAT = 1


def to_dict(result: Measurements) -> dict[str, Any]:
    plan, origin = result.plan, result.plan.graph.origin
    return {
        "format": FORMAT,
        "offloadlab": __version__,
        "model": {
            "name": origin.name or None,
            "format": origin.format,
            "sha256": origin.sha256,
            "signature": origin.signature,
        },
        "targets": [
            {"name": target.name, "options": dict(target.settings), "engine": asdict(engine)}
            for target, engine in result.engines.items()
        ],
        "inputs": {
            "source": result.source,
            "samples": result.samples,
            "sequence": bool(result.frames),
            "notes": list(result.notes),
        },
        "arithmetic": result.arithmetic,
        "atol": json_number(result.atol),
        "rtol": json_number(result.rtol),
        "allow_unchecked": result.allow_unchecked,
        "min_agreement": json_number(result.min_agreement),
        "passed": result.passed,
        "verdict": result.verdict,
        "answer": answer.text(result).split("\n"),
        "culprits": [operator.index for operator in result.culprits],
        "coverage": {status: list(indices) for status, indices in asdict(result.coverage).items()},
        "agreement": result.agreement,
        "metrics": {name: json_number(value) for name, value in result.metrics.items()},
        "accuracy": result.accuracy and result.accuracy.to_dict(),
        "recorded": result.recording and result.recording.to_dict(),
        "host_runtime": plan.host_support and _host_runtime(plan.host_support),
        "regions": [_region(region, result) for region in plan.regions],
        "operators": [_operator(operator) for operator in result.operators],
        "outputs": [_output(output) for output in result.outputs],
        "drift": _drift(result.frames) if result.frames else None,
        "cost": cost_record(plan, result.budget),
        "budget": result.budget and asdict(result.budget) | {"limits": list(map(_limit, result.limits))},
        "timing": {"compare_seconds": result.seconds},
    }


def save(record: Mapping[str, Any], path: PathLike) -> None:
    write_atomically(path, json.dumps(record, indent=1, allow_nan=False) + "\n")


def to_frame(result: Measurements) -> pandas.DataFrame:
    import pandas

    rows = []
    for operator in map(_operator, result.operators):
        details = {
            f"{kind}_{key}": value
            for kind in ("local", "accumulated")
            for key, value in (operator.pop(kind) or {}).items()
        }
        rows.append(operator | {"reasons": "; ".join(operator["reasons"])} | details)
    frame = pandas.DataFrame(rows)
    return frame.astype(dict.fromkeys(("region", "cycles", "macs"), "Int64")) if rows else frame


def _drift(frames: Sequence[drift.Frame]) -> dict[str, Any]:
    def series(rows: Iterable[Sequence[ErrorStats | None]]) -> list[list[float | None]]:
        return [
            [stats and json_number(stats.largest) for stats in column] for column in zip(*rows, strict=True)
        ]

    return {
        "first_fault": drift.first_fault(frames),
        "outputs": series(frame.outputs for frame in frames),
        "state": series(frame.state for frame in frames),
    }


def _host_runtime(support: HostSupport) -> dict[str, Any]:
    return {
        "name": support.host.name,
        "tried": not support.untried,
        "cannot_run": [{"index": node.index, "reason": reason} for node, reason in support.refused.items()],
    }


def _limit(limit: Limit) -> dict[str, Any]:
    figures = {"allowed": limit.allowed, "needed": limit.needed, "margin": limit.margin}
    return {"name": limit.name, **figures, "met": limit.is_met}


def _region(region: Region, result: Measurements) -> dict[str, Any]:
    return {
        "index": region.index,
        "target": region.target.name,
        "engine": asdict(result.engines[region.target]),
        "operators": [node.index for node in region.nodes],
        "input_bytes": sum(value.type.nbytes for value in region.inputs),
        "output_bytes": sum(value.type.nbytes for value in region.outputs),
    }


def _operator(operator: OperatorResult) -> dict[str, Any]:
    node = operator.row.node
    return {
        "index": operator.index,
        "op": operator.op,
        "name": operator.name,
        "original": node.original,
        "subgraph": operator.subgraph,
        "placement": operator.placement,
        "region": operator.region,
        "reasons": [str(reason) for reason in operator.reasons],
        "local_error": json_number(operator.local_error),
        "accumulated_error": json_number(operator.accumulated_error),
        "biased": operator.biased,
        "coverage": operator.coverage,
        "why_not_compared": operator.why_not_compared,
        "cycles": operator.cycles,
        "macs": None if node.is_folded else ops.macs(node),
        "result": ", ".join(value.type.brief for value in node.outputs),
        "runs_on": operator.runs_on,
        "opaque": is_unknown(node),
        "fused_with": list(operator.fused_with),
        "local": operator.local and _stats(operator.local) | _against_tolerance(operator.local),
        "accumulated": operator.accumulated and _stats(operator.accumulated),
    }


def _output(output: OutputResult) -> dict[str, Any]:
    return {
        "name": output.name,
        "type": output.value.type.brief,
        "error": json_number(output.error),
        **(_stats(output.stats) if output.stats else {}),
        "tolerance": output.stats and json_number(output.stats.tolerance),
        "misses": output.misses,
        "trace_gap": output.trace_gap and json_number(output.trace_gap.largest),
        "noise_allowance": output.noise_allowance or None,
    }


def _stats(stats: ErrorStats) -> dict[str, Any]:
    return {
        "unit": "steps" if stats.integer else "absolute",
        "mean_error": json_number(stats.mean),
        "bias": json_number(stats.bias),
        "sqnr_db": json_number(stats.sqnr_db),
        "cosine": json_number(stats.cosine),
        "saturation": json_number(stats.saturation),
        "passing_atol": json_number(stats.largest),
        "first_sample_error": json_number(stats.first),
        "non_finite": stats.non_finite,
        "non_finite_mismatches": stats.non_finite_mismatches,
    }


def _against_tolerance(stats: ErrorStats) -> dict[str, Any]:
    return {"tolerance": json_number(stats.tolerance), "passed": stats.within_tolerance}


def json_number(value: float | None) -> float | None:
    """JSON has no NaN or Inf. `non_finite_mismatches` tells such a null from an unmeasured one."""
    if value is None or not math.isfinite(value):
        return None
    return value if isinstance(value, int) else float(value)

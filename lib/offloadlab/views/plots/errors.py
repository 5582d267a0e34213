"""Plots of the error in a comparison."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from offloadlab.base.errors import InputError
from offloadlab.base.words import count
from offloadlab.comparison.fidelity.fidelity import Fidelity
from offloadlab.comparison.measurements import OperatorResult
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import ErrorStats, difference
from offloadlab.ir import Array
from offloadlab.ops.kernel_steps import MASK_MAGNITUDE
from offloadlab.views import style
from offloadlab.views.captions import coverage_of, evidence
from offloadlab.views.coverage import GAPS
from offloadlab.views.plots import chart
from offloadlab.views.plots.fidelity import noise_along_graph

_MOST_POINTS = 4000
_WIDEST_EXACT = 10
_FAR_BEYOND = 1e300


def histogram(result: Comparison, ax: Axes | None = None, *, operator: int | None = None) -> Axes:
    """Plot how often each size of error occurs: that which operators add, and that in the model's outputs.

    Args:
        result: What `ol.compare` returned.
        ax: The axes to draw on. By default, those of a new figure.
        operator: An operator's index, to plot its local and accumulated error instead.

    Returns:
        The axes.
    """
    _expect_result(result, "histogram")
    if operator is None:
        title = "How large the errors are"
        probes = {op.probe: op.local for op in result.operators}
        found = {
            "added by operators": list(probes.values()),
            "in the outputs": [o.stats for o in result.outputs],
        }
    else:
        chosen = _operator(result, operator)
        title = f"Errors of operator {chosen.index} ({chosen.op})"
        found = {"local": [chosen.local], "accumulated": [chosen.accumulated]}
    ax = chart.axes_or_new(ax, chart.SQUARE)
    measured = [stats for group in found.values() for stats in group if stats]
    if not measured:
        return chart.nothing(ax, title, evidence(result), _why_nothing(result))
    # Steps and float units cannot share an axis. The kind with a fault wins, else that with most errors.
    faulty = [stats for op in result.culprits if (stats := op.local) and operator is None]
    erring = [stats for stats in measured if stats.largest]
    integer = Counter(stats.integer for stats in faulty or erring or measured).most_common(1)[0][0]
    groups = {name: [s for s in group if s and s.integer is integer] for name, group in found.items()}
    series = {name: counts for name, group in groups.items() if (counts := _pooled(group))}
    # Only local errors are held to a limit. A recording has none, and there the outputs are.
    held = list(groups.values())[1 if result.recording else 0]
    # Of several limits, the one to draw is one that is exceeded, or else one that all keep to.
    exceeded = [stats.tolerance for stats in held if not stats.within_tolerance]
    limit = min(exceeded) if exceeded else max((stats.tolerance for stats in held), default=None)
    label = _signed_bars(ax, series, limit) if integer else _magnitude_bars(ax, series, limit is not None)
    ax.set_yscale("log")
    # As plain numbers, which also spares loading the typesetter for exponents.
    ax.yaxis.set_major_formatter("{x:,.10g}")
    ax.yaxis.set_minor_formatter(ticker.NullFormatter())
    ax.set_ylim(0.5, 3 * max([3, *(sum(counts.values()) for counts in series.values())]))
    ax.grid(axis="y", color=style.RULE, linewidth=0.6)
    remarks = [f"{evidence(result)}\nOver {count(result.samples, 'sample')}."]
    if other := sum(stats.integer is not integer for stats in measured):
        remarks.append(f"Not shown: {count(other, 'float tensor' if integer else 'integer tensor')}.")
    if odd := sum(stats.non_finite_mismatches for stats in measured):
        remarks.append(f"Not shown: {count(odd, 'value')} with NaN or Inf on one side.")
    return chart.finish(ax, title, " ".join(remarks), label, "values")


def _pooled(group: Sequence[ErrorStats]) -> Counter[float]:
    """How often each error occurs: in steps or, for floats, as a multiple of its own tensor's tolerance."""
    counts: Counter[float] = Counter()
    for stats in group:
        counts.update(stats.histogram if stats.integer else _in_tolerances(stats))
        # The statistics count these as 0, which would pass them off as exact.
        counts[0] -= stats.non_finite_mismatches
    return +counts


def _in_tolerances(stats: ErrorStats) -> Counter[float]:
    """Errors were rounded as they were counted, and each sample had its own tolerance.

    So the largest are put where the verdict has them, and none beyond.
    """
    largest = max(map(abs, stats.histogram), default=0)
    worst = min(stats.excess, _FAR_BEYOND)
    counts: Counter[float] = Counter()
    for error, times in stats.histogram.items():
        share = min(abs(error) / (stats.tolerance or 1), worst)
        is_worst = error and abs(error) == largest and not stats.non_finite_mismatches
        counts[worst if is_worst else share] += times
    return counts


def _limit_lines(ax: Axes, places: Sequence[float]) -> None:
    ax.vlines(places, 0, 1, style.FAULT, "--", label="limit", lw=0.9, transform=ax.get_xaxis_transform())


def _side_by_side(ax: Axes, series: Mapping[str, Mapping[float, int]]) -> None:
    width = 0.84 / max(len(series), 1)
    for place, (name, counts) in enumerate(series.items()):
        colour = style.ACCELERATOR if name in ("local", "added by operators") else style.INK
        shift = (place - (len(series) - 1) / 2) * width
        x = [at + shift for at in counts]
        ax.bar(x, list(counts.values()), width, color=colour, edgecolor=colour, linewidth=0.4, label=name)


def _signed_bars(ax: Axes, series: Mapping[str, Counter[float]], limit: float | None) -> str:
    """A bar for each step or, where those would be slivers, for each power of two."""
    limit = limit if limit is None or math.isfinite(limit) else None
    reach = int(max([2, limit or 0, *(abs(error) for counts in series.values() for error in counts)]))
    if limit is not None:
        edge = (int(limit) if reach <= _WIDEST_EXACT else int(limit).bit_length()) + 0.5
        _limit_lines(ax, [-edge, edge])
    if reach <= _WIDEST_EXACT:
        _side_by_side(ax, series)
        ax.set_xlim(-reach - 0.7, reach + 0.7)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(11, integer=True, symmetric=True, steps=[1, 2, 5, 10]))
        return "accelerator − reference, in steps"
    _side_by_side(ax, _binned(series, lambda error: math.copysign(int(error).bit_length(), error)))
    bits = reach.bit_length()
    shown = range(1, bits + 1, 1 + bits // 5)
    sizes = [f"{2 ** (bit - 1)}" if bit <= 10 else f"$2^{{{bit - 1}}}$" for bit in shown]
    ax.set_xticks([0, *shown, *(-bit for bit in shown)], ["0", *sizes, *(f"−{size}" for size in sizes)])
    ax.set_xlim(-bits - 0.7, bits + 0.7)
    return "accelerator − reference, in steps (1, 2–3, 4–7, …)"


def _binned(
    series: Mapping[str, Counter[float]], bin_of: Callable[[float], float]
) -> dict[str, Counter[float]]:
    binned: dict[str, Counter[float]] = {name: Counter() for name in series}
    for name, counts in series.items():
        for error, times in counts.items():
            binned[name][bin_of(error)] += times
    return binned


def _magnitude_bars(ax: Axes, series: Mapping[str, Counter[float]], limited: bool) -> str:
    """A bar for each power of ten, and one apart for no error at all. The limit is at 1."""
    powers = {e: math.ceil(math.log10(e)) - 1 for counts in series.values() for e in counts if e}
    highest = max([0, *powers.values()])
    lowest = max(min([-2, *powers.values()]), min(highest - 11, -2))
    gap = 1 + (highest - lowest) // 6
    _side_by_side(ax, _binned(series, lambda e: max(powers[e], lowest) + 0.5 if e else lowest - gap - 0.5))
    shown = [power for power in range(lowest, highest + 2) if power % gap == 0]
    ax.set_xticks([lowest - gap - 0.5, *shown], ["0", *(f"$10^{{{p}}}$" if p else "1" for p in shown)])
    ax.set_xlim(lowest - gap - 1.3, highest + 1.3)
    if limited:
        _limit_lines(ax, [0])
    return "|accelerator − reference| ÷ tolerance"


def scatter(
    result: Comparison, ax: Axes | None = None, *, output: int | None = None, operator: int | None = None
) -> Axes:
    """Plot the accelerator's values against the reference's, for the sample with the worst error.

    Args:
        result: What `ol.compare` returned.
        ax: The axes to draw on. By default, those of a new figure.
        output: The position of the output to plot. By default, the one that is furthest off.
        operator: An operator's index, to plot its result against the reference's for the same inputs.

    Returns:
        The axes.
    """
    _expect_result(result, "scatter")
    limit = math.inf  # Outputs have no tolerance of their own: error builds up on the way to them.
    if operator is not None:
        chosen = _operator(result, operator)
        limit = chosen.local.tolerance if chosen.local and chosen.beyond_tolerance else limit
        title, pair = f"Operator {chosen.index} ({chosen.op}) alone", _operator_values(result, chosen)
    else:
        place = _output(result, output)
        title = f"Output {place}" if len(result.outputs) > 1 else "The output"
        title += ", value by value"
        pair = (result.example.actual[place], result.example.expected[place]) if result.example else None
    ax = chart.axes_or_new(ax, chart.SQUARE)
    if pair is None:
        return chart.nothing(ax, title, evidence(result), _why_nothing(result))
    actual, expected = (np.ravel(side) for side in pair)
    # A mask would squeeze all other values into one dot.
    plain = (np.abs(np.stack([actual, expected], dtype=np.float64)) < MASK_MAGNITUDE).all(axis=0)
    if not plain.any():
        return chart.nothing(ax, title, evidence(result), "No value is finite on both sides.")
    points = _thinned(actual[plain], expected[plain])
    dot = float(np.clip(400 / math.sqrt(len(points) + 1), 5, 30))
    x, y = points.T
    wrong = np.abs(y - x) > limit
    for kept, colour, marker, label in (
        (~wrong, style.ACCELERATOR, "o", None),
        (wrong, style.FAULT, "X", "beyond tolerance"),
    ):
        if kept.any():
            ax.scatter(x[kept], y[kept], dot, colour, marker=marker, lw=0, rasterized=True, label=label)
    ends = [points.min(), points.max()]
    ends = ends if ends[0] < ends[1] else [ends[0] - 1, ends[0] + 1]
    ax.plot(ends, ends, "--", color=style.INK, linewidth=0.7, label="equal")
    ax.grid(color=style.RULE, linewidth=0.6)
    remarks = f"{evidence(result)}\n{count(actual.size, 'value')}"
    remarks += f" of sample {result.example.sample}." if result.example and result.samples > 1 else "."
    if odd := actual.size - int(plain.sum()):
        remarks += f" Not shown: {odd:,} NaN, Inf or beyond 1e30."
    unit = "" if actual.dtype.kind == "f" else ", as stored"
    return chart.finish(ax, title, remarks, f"reference{unit}", f"accelerator{unit}")


def _operator_values(result: Comparison, operator: OperatorResult) -> tuple[Array, Array] | None:
    if operator.probe is None or operator.local is None or result.tensors is None:
        return None
    return result.tensors.traced[operator.probe.graph.outputs[0]], result.tensors.alone(operator.probe)[0]


def _thinned(actual: Array, expected: Array) -> Array:
    """Distinct (reference, accelerator) points: the worst ones, and an even share of the rest."""
    if actual.size > _MOST_POINTS:
        worst = np.argpartition(np.abs(difference(actual, expected)), -_MOST_POINTS // 4)[
            -_MOST_POINTS // 4 :
        ]
        spread = np.argsort(expected)[np.linspace(0, actual.size - 1, _MOST_POINTS * 3 // 4).astype(int)]
        kept = np.concatenate([worst, spread])
        actual, expected = actual[kept], expected[kept]
    return np.unique(np.stack([expected, actual], axis=1).astype(np.float64), axis=0)


def layers(result: Comparison | Fidelity, ax: Axes | None = None) -> Axes:
    """Plot, along the graph, the largest error that each operator adds and the largest accumulated error.

    Args:
        result: What `ol.compare` returned. A comparison with `original=` is plotted as SQNR.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> result = ol.compare(ol.partition(ol.load(ol.examples.model()), "xnnpack"))
        >>> ol.plot.layers(result).get_xlabel()
        'operator index'
    """
    if isinstance(result, Fidelity):
        return noise_along_graph(result, ax)
    _expect_result(result, "layers")
    ax, title = chart.axes_or_new(ax), "Error along the graph"
    measured = [op for op in result.operators if op.accumulated]
    if not measured:
        return chart.nothing(ax, title, evidence(result), _why_nothing(result))
    seen = [stats for op in measured for stats in (op.local, op.accumulated) if stats]
    in_steps = any(s.integer for s in seen) and all(s.integer or not s.largest for s in seen)

    def height(stats: ErrorStats) -> float:
        if in_steps:
            return stats.largest
        # An index must be exact. Dividing by its tolerance of 0 would make any error look like an Inf.
        return 1 + stats.largest if stats.largest and not stats.tolerance else stats.excess

    local = {op.index: height(op.local) for op in measured if op.local}
    built_up = {op.index: height(op.accumulated) for op in measured if op.accumulated}
    limits = {
        op.index: op.local.tolerance if in_steps and op.local.integer else 1 for op in measured if op.local
    }
    finite = [h for h in (*local.values(), *built_up.values(), *limits.values()) if math.isfinite(h)]
    top = max([1, *finite]) * (1 if all(map(math.isfinite, built_up.values())) else 2)
    culprits = sorted(result.culprits, key=lambda op: -local[op.index])
    faulty = {op.index: min(local[op.index], top) for op in culprits}
    sound = {index: error for index, error in local.items() if index not in faulty}

    chart.along_operators(ax, result.plan, "on the host")
    chart.bars(ax, list(sound), list(sound.values()), style.ACCELERATOR, "local")
    chart.bars(ax, list(faulty), list(faulty.values()), style.FAULT, "local, too large")
    ax.plot(
        list(faulty), list(faulty.values()), "X", color=style.FAULT, markeredgecolor="white", ms=9, zorder=5
    )
    heights = [error if math.isfinite(error) else math.nan for error in built_up.values()]
    marker = "o" if len(measured) <= 80 else None
    ax.plot(
        list(built_up),
        heights,
        color=style.INK,
        lw=1.1,
        marker=marker,
        ms=3,
        label="accumulated",
        clip_on=False,
    )
    if broken := [index for index, error in built_up.items() if math.isinf(error)]:
        ax.plot(broken, [top] * len(broken), "^", color=style.FAULT, ms=5, label="NaN or Inf")
    if limits:
        edges = [index + side for index in limits for side in (-0.5, 0.5)]
        levels = np.repeat(list(limits.values()), 2)
        ax.step(edges, levels, "--", where="post", color=style.FAULT, lw=0.9, label="local limit")
    _mark_gaps(ax, result)
    _error_axis(ax, top, finite, in_steps)
    chart.point_out(ax, ((op.index, faulty[op.index], _culprit_label(op)) for op in culprits), style.FAULT)
    if not any(local.values()) and not any(built_up.values()):
        title += (
            ": none, where it was compared" if result.coverage.not_compared else ": none, at any operator"
        )
    unit = "largest error, in steps" if in_steps else "largest error ÷ tolerance"
    covered = f"\nCoverage: {words}." if (words := coverage_of(result)) else ""
    return chart.finish(ax, title, evidence(result) + covered, "operator index", unit)


def _mark_gaps(ax: Axes, result: Comparison) -> None:
    """On the axis, where no bar would pass for no error."""
    for status, marker in (("not_exercised", "o"), ("not_compared", "s")):
        if indices := getattr(result.coverage, status):
            look: dict[str, Any] = {
                "color": style.PATH,
                "mfc": "white",
                "ms": 6,
                "zorder": 4,
                "clip_on": False,
            }
            ax.plot(indices, [0] * len(indices), marker, label=GAPS[status], **look)


def _culprit_label(operator: OperatorResult) -> str:
    """An infinite error has a bar of arbitrary height, so its label says what it is."""
    infinite = math.isinf(operator.local_error or 0)
    return f"{operator.index} {operator.op}" + (": NaN or Inf" if infinite else "")


def _error_axis(ax: Axes, top: float, heights: Sequence[float], in_steps: bool) -> None:
    """Logarithmic where a linear axis would hide the local errors, with room for an exact 0."""
    if in_steps and top <= 12:
        ax.set_ylim(0, max(2, top * 1.2))
        ax.yaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
        return
    smallest = 1 if in_steps else 10 ** math.floor(math.log10(max(1e-3, min([0.1, *filter(None, heights)]))))
    ax.set_yscale("symlog", linthresh=smallest, linscale=0.5)
    ax.set_ylim(0, min(top, 1e300) * 2.5)
    if top / smallest <= 300:
        ticks = [smallest * 10**power * digit for power in range(3) for digit in (1, 2, 5)]
        ax.set_yticks([0, *(tick for tick in ticks if tick <= top * 2.5)])
    elif top > 1e6:
        highest = int(math.log10(min(top, 1e300)))
        ax.set_yticks([10.0**power for power in range(0, highest + 1, 1 + highest // 6)])
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_locator(ticker.NullLocator())


def _why_nothing(result: Comparison) -> str:
    if result.recording:
        return "Recorded outputs show nothing inside the model."
    if not result.plan.regions:
        return "Nothing goes to the accelerator, so there is nothing to compare."
    return result.obstacle or "Not compared: a constant, or both sides use the same runtime."


def _expect_result(result: object, function: str) -> None:
    if isinstance(result, Fidelity):
        raise InputError("A comparison with original= has one plot, ol.plot.layers.")
    if not isinstance(result, Comparison):
        raise InputError(f"ol.plot.{function} takes a result (from ol.compare), not {type(result).__name__}.")


def _operator(result: Comparison, index: int) -> OperatorResult:
    for operator in result.operators:
        if operator.index == index:
            return operator
    raise InputError(
        f"There is no operator {index!r}: the model has {count(len(result.operators), 'operator')}."
    )


def _output(result: Comparison, place: int | None) -> int:
    outputs = result.outputs
    if place is None:
        return max(range(len(outputs)), key=lambda at: stats.excess if (stats := outputs[at].stats) else 0)
    if place not in range(len(outputs)):
        raise InputError(f"There is no output {place!r}: the model has {count(len(outputs), 'output')}.")
    return place

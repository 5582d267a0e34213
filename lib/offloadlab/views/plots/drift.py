"""The plot of error over the frames of a sequence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from offloadlab.base.errors import InputError
from offloadlab.base.words import count
from offloadlab.comparison.drift import first_fault
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import ErrorStats
from offloadlab.ir import Array
from offloadlab.views import style
from offloadlab.views.captions import evidence
from offloadlab.views.plots import chart

_TITLE = "Error over time"
_MOST_DOTTED = 100
_HIGHEST_LINEAR = 255
"""In steps. Above it, the errors of 16-bit tensors would flatten those of 8-bit ones."""


def drift(result: Comparison, ax: Axes | None = None) -> Axes:
    """Plot how far the accelerator's outputs and state are from the reference's, frame by frame.

    Frames in which some operator adds error beyond its tolerance are marked.

    Args:
        result: What `ol.compare` returned for a sequence.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    if not isinstance(result, Comparison):
        raise InputError(f"ol.plot.drift takes the result of ol.compare, not {type(result).__name__}.")
    ax, frames = chart.axes_or_new(ax), result.frames
    measured = [stats for frame in frames for stats in (*frame.outputs, *frame.state) if stats]
    if not measured:
        why = "The samples were not a sequence. Compare on ol.Dataset(frames, sequence=True)."
        return chart.nothing(ax, _TITLE, evidence(result), why if result.samples else "Nothing was run.")
    # Steps and float units cannot share an axis, so the worst tensor chooses.
    integer = max(measured, key=lambda stats: stats.excess).integer
    top = 0.0
    for label, errors, look in _lines(result, integer):
        ax.plot(errors, label=label, marker="." if len(frames) <= _MOST_DOTTED else "", clip_on=False, **look)
        top = max(top, errors.max(initial=0, where=np.isfinite(errors)))
    if faulty := [(number - 0.5, 1.0) for number, frame in enumerate(frames) if frame.has_fault]:
        look = {
            "color": style.tint(style.FAULT, 0.16),
            "label": "an operator is beyond tolerance",
            "zorder": 0,
        }
        ax.broken_barh(faulty, (0, 1), transform=ax.get_xaxis_transform(), **look)
    if is_wide := integer and top > _HIGHEST_LINEAR:
        ax.set_yscale("symlog", linthresh=1, linscale=0.4)
    else:
        ax.yaxis.set_major_locator(ticker.MaxNLocator(6, integer=integer))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set(xlim=(-0.5, len(frames) - 0.5), ylim=(0, (2 if is_wide else 1.1) * top or 1))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(axis="y", color=style.RULE, linewidth=0.6)
    remarks = [
        f"{evidence(result)}\nOver {count(len(frames), 'frame')}.",
        *_remarks(result, measured, integer),
    ]
    return chart.finish(ax, _TITLE, " ".join(remarks), "frame", "largest error" + " (steps)" * integer)


def _lines(result: Comparison, integer: bool) -> Iterator[tuple[str, Array, dict[str, Any]]]:
    """Each dtype of state has a line of its own, since their steps differ in size."""

    def largest(rows: Sequence[Sequence[ErrorStats | None]]) -> Array:
        found = ([stats.largest for stats in row if stats and stats.integer is integer] for row in rows)
        return np.array([max(errors, default=np.nan) for errors in found], float)

    frames, state = result.frames, result.plan.graph.state
    # An output that is fed back belongs to the state's line, which would otherwise hide this one.
    outputs = result.plan.graph.outputs
    fed_back = {kept.after for kept in state} if frames[0].state else set()
    results = [place for place, value in enumerate(outputs) if value not in fed_back]
    errors = largest([[frame.outputs[place] for place in results] for frame in frames])
    lines = [("outputs", errors, style.ACCELERATOR, "-")]
    dtypes = list(dict.fromkeys(kept.after.dtype for kept in state)) if frames[0].state else []
    for number, dtype in enumerate(dtypes):
        places = [place for place, kept in enumerate(state) if kept.after.dtype == dtype]
        errors = largest([[frame.state[place] for place in places] for frame in frames])
        label = f"{dtype} state" if len(dtypes) > 1 else "state"
        lines.append((label, errors, (style.PATH, style.GOOD)[number % 2], ("--", ":")[number % 2]))
    for label, errors, colour, dashes in lines:
        if not np.isnan(errors).all():
            yield label, errors, {"color": colour, "linestyle": dashes, "linewidth": 1.3}


def _remarks(result: Comparison, measured: Sequence[ErrorStats], integer: bool) -> Iterator[str]:
    if (first := first_fault(result.frames)) is not None:
        yield f"The fault first shows in frame {first:,}."
    elif not any(stats.largest for stats in measured):
        yield "The two sides are identical in every frame."
    if any(stats.integer is not integer for stats in measured):
        yield f"Not shown: the {'float' if integer else 'integer'} tensors."
    if any(stats.non_finite_mismatches for stats in measured):
        yield "A line has a gap where one side is NaN or Inf."

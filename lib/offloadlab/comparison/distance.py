"""Outputs that end far from the reference's, although no operator is at fault."""

import math
from collections.abc import Iterator

from offloadlab.comparison.indices import is_index
from offloadlab.comparison.measurements import Measurements, OutputResult
from offloadlab.comparison.stats import amount

_FAR = 0.05
"""From this share of an output's largest magnitude on, a difference is named beside the verdict."""


def share(output: OutputResult) -> float:
    """Its largest error, as a share of the largest magnitude that the reference gives it; 1 at most."""
    error = output.error or 0
    return error / output.peak if error < output.peak else float(error > 0)


def far_outputs(result: Measurements) -> list[OutputResult]:
    """The furthest first. There are none if the caller has said with `atol` or `rtol` what is too far."""
    if result.verdict != "rounding" or result.is_bounded or result.recording:
        return []
    numbers = (y for y in result.outputs if not y.is_close and not is_index(y.value, result.plan.graph))
    return sorted((y for y in numbers if share(y) >= _FAR), key=share, reverse=True)


def phrase(output: OutputResult) -> str:
    reach = "its whole size or more" if share(output) == 1 else f"up to {share(output):.0%} of its size"
    return f"rounding builds up until an output is off by {reach}"


def sentences(name: str, output: OutputResult, others: int) -> Iterator[str]:
    assert output.stats is not None, "it was found to be far"
    integer, mean = output.stats.integer, output.stats.mean
    if math.isinf(output.stats.largest):
        yield f"{name} is NaN or Inf on one side only."
    else:
        yield (
            f"{name} differs by up to {amount(output.stats.largest, integer)} ({mean:.2g} on average), where "
            f"its values reach {amount(output.peak, integer)}."
            + f" {others:,} more {'is' if others == 1 else 'are'} off by over {_FAR:.0%}."
            * bool(others)
        )
    yield (
        "The model enlarges rounding, so this pass speaks for each operator, and not for the outputs. Judge "
        "those on real inputs, with labels, --min-agreement or --atol."
    )

"""The explorer: a model's graph, its operator table and each operator's errors, in one widget."""

from __future__ import annotations

from offloadlab.base.files import PathLike
from offloadlab.comparison.result import Comparison
from offloadlab.datasets import Arrays, Dataset
from offloadlab.ir import Graph
from offloadlab.partitioning import BaseTarget, Plan
from offloadlab.views.widgets.explorer.experiment import experiment_of
from offloadlab.views.widgets.explorer.explorer import Explorer


def explore(
    subject: Comparison | Plan | Graph | PathLike | bytes | None = None,
    inputs: Arrays | Dataset | PathLike | None = None,
    *,
    target: str | BaseTarget | None = None,
) -> Explorer:
    """Open a widget with a model's graph, its operator table and each operator's errors.

    Args:
        subject: A result, a plan, a graph, or a model's path or bytes. By default, the bundled model.
        inputs: The samples, as for `ol.compare`. By default a result's own, or else generated ones.
        target: A target or its name. By default the subject's own, or else one that suits the model.

    Returns:
        The widget, which displays itself in a notebook.

    Example:
        >>> explorer = ol.explore(target="xnnpack")
        >>> explorer.set(host=[3])
        >>> explorer.result.plan.host
        (3,)
    """
    return Explorer(experiment_of(subject, inputs, target))

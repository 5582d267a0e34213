"""The explorer: a model's graph, its operator table and each operator's errors, in one widget."""

from typing import Any

from offloadlab.base.files import PathLike
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Graph
from offloadlab.partitioning import BaseTarget, Plan
from offloadlab.views.widgets.explorer.experiment import experiment_of
from offloadlab.views.widgets.explorer.explorer import Explorer


def explore(
    subject: Comparison | Plan | Graph | PathLike | bytes | None = None,
    inputs: Any = None,
    *,
    target: str | BaseTarget | None = None,
) -> Explorer:
    """A widget for a result, a plan, a graph or a model file; without any, for the bundled model.

    `inputs` is as for `ol.compare`. A result brings its own, and other models get random ones.
    `target` replaces that of a result or a plan, and otherwise defaults to one that suits the model.
    """
    return Explorer(experiment_of(subject, inputs, target))

"""Models that a backend's compiler has already compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offloadlab.ir import Graph
from offloadlab.partitioning.interfaces import BaseTarget
from offloadlab.partitioning.plan import Plan


@dataclass(frozen=True)
class CompiledFiles:
    """What a backend can do with a model that its compiler has written."""

    name: str
    """The compiler's, as a reader would name it."""
    recognises: Callable[[Graph], bool]
    target_of: Callable[[Graph], str]
    """The name of the target that the model was compiled for."""
    prepare: Callable[[Graph, str | None, bool], Any]
    """Takes the reference's arithmetic and fallback too, and gives something with a `run` method."""
    plan_of: Callable[[Graph, BaseTarget], Plan] | None = None
    """The placement that the model has on the target that it was compiled for. Sets `Plan.no_reference`."""

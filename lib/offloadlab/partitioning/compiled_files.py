"""Models that a backend's compiler has already compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offloadlab.ir import Graph
from offloadlab.partitioning.plan import Plan


@dataclass(frozen=True)
class CompiledFiles:
    """What a backend can do with a model that its compiler has written."""

    name: str
    """The compiler's, as a reader would name it."""
    recognises: Callable[[Graph], bool]
    target_of: Callable[[Graph], str | None]
    """The name of the target that the model was compiled for. None if it has code for none of ours."""
    prepare: Callable[[Graph, str | None, bool], Any]
    """Takes the reference's arithmetic and fallback too, and gives something with a `run` method."""
    plan_of: Callable[[Graph, Any], Plan] | None = None
    """The placement that the model has on that target, or on None. May set `Plan.no_reference`."""
    options: tuple[str, ...] = ()
    """The options of that target that still mean something."""
    with_sources: Callable[[Graph, Any], Graph] | None = None
    """Takes the paths of the graphs that its parts were compiled from, and puts those in their place."""

"""What rule targets and toolchain targets have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Literal

from offloadlab.ir import Graph, Node
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.engine import Engine, WholeModel
from offloadlab.units import Unit

Merge = Literal["none", "connected", "fewest"]


@dataclass(frozen=True)
class Tolerance:
    """The error that one unit may add."""

    steps: int = 1
    """For integers."""
    relative: float = 1e-4
    """For floats: this share of the reference's largest magnitude, plus `absolute`."""
    absolute: float = 1e-6


@dataclass(frozen=True, eq=False)
class Block:
    """Units that run together, with whatever the toolchain already compiled for exactly them."""

    units: tuple[Unit, ...]
    artifact: Any = None


@dataclass(frozen=True)
class Claim:
    """A target's answer: what it takes, and why not the rest."""

    units: Sequence[Unit]
    refusals: Mapping[Node, Sequence[Refusal]]
    """For the nodes left out or, in a forced claim, those that should have been."""
    regions: Sequence[Block] | None = None
    """The toolchain's own regions. Without them, the units are merged by the target's policy."""
    notes: tuple[str, ...] = ()
    whole: WholeModel | None = None


class BaseTarget(ABC):
    name: str
    engine: Engine
    merge: Merge = "fewest"
    arithmetic: str | None = None
    """The reference arithmetic that this target should be held to, if not the model's own."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The options that shape its answers, as plain JSON values for reports and result files."""
        return {}

    @abstractmethod
    def claim(self, graph: Graph, units: Sequence[Unit], taken: Set[Node], force: bool) -> Claim:
        """`units` are the graph's base units. `taken` nodes are pinned, or belong to an earlier target."""

    @abstractmethod
    def accepted_because(self, unit: Unit) -> str:
        """Why the unit is on this target, for its row in the table."""

    def tolerance_of(self, unit: Unit) -> Tolerance:
        return Tolerance()

    def __repr__(self) -> str:
        return f"<target {self.name}{''.join(f', {key}={value!r}' for key, value in self.settings.items())}>"

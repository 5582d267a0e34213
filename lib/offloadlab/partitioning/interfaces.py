"""The interfaces of targets and engines, and regions. They refer to one another, so they share a module."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from offloadlab.base.cache import Caching
from offloadlab.base.words import count
from offloadlab.formats import Format
from offloadlab.ir import Graph, Node, Value
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.executable import Cost, EngineInfo, Executable, WholeModel
from offloadlab.partitioning.graph_json import to_json
from offloadlab.partitioning.packing import Packing, packing_of
from offloadlab.units import Unit

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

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
class ClaimedRegion:
    """Units that run together, with whatever the toolchain already compiled for exactly them."""

    units: tuple[Unit, ...]
    artifact: Any = None


@dataclass(frozen=True)
class Claim:
    """A target's answer on a graph: the units that it supports, and why it refuses the others."""

    units: Sequence[Unit]
    refusals: Mapping[Node, Sequence[Refusal]]
    """For the nodes left out or, in a forced claim, those that should have been."""
    regions: Sequence[ClaimedRegion] | None = None
    """The toolchain's own regions. Without them, the units are merged by the target's policy."""
    notes: tuple[str, ...] = ()
    whole: WholeModel | None = None


class BaseTarget(ABC):
    name: str
    engine: Engine
    merge: Merge = "fewest"
    arithmetic: str | None = None
    """The reference arithmetic that this target should be held to, if not the model's own."""
    accepts: tuple[Format, ...] | None = None
    """The formats whose files it takes, besides graphs that were built. None means all."""
    other_formats: str = ""
    """What to do with a model of any other format, as a sentence."""
    groups_qdq: bool = True
    """Whether it takes dequantize → operator → quantize for one quantized operator, and not for three."""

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


class Engine(ABC):
    uses_device = False
    """Whether regions run in a worker, which a Device can place on another machine."""

    @abstractmethod
    def info(self, device: Device | None = None) -> EngineInfo:
        """What will really run. Raises SetupError if nothing can."""

    @abstractmethod
    def compile(self, region: Region, device: Device | None = None) -> Executable:
        """Raises TargetError if the accelerator does not take all of the region."""

    def cost(self, regions: Sequence[Region]) -> Cost:
        """For all of a plan's regions on this engine together."""
        return Cost()

    def shares_runtime(self, node: Node, runtime: str) -> bool:
        """Whether this engine runs `node` on the very runtime that the reference uses for it.

        Comparing the two would then prove nothing, and the operator's errors are null.
        """
        return False


@dataclass(frozen=True, eq=False, repr=False)
class Region(Caching):
    """Units that run on an accelerator in one call."""

    index: int
    target: BaseTarget
    units: tuple[Unit, ...]
    exports: tuple[Value, ...]
    """The values that the rest of the model reads, each once."""
    model: Graph
    artifact: Any = None
    """What the toolchain compiled for exactly this region, if it did."""
    refusals: tuple[Refusal, ...] = ()
    """Why a forced region cannot be compiled."""
    packing: Packing | None = None

    @property
    def name(self) -> str:
        return f"{self.target.name}_{self.index}"

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Its operators as the model has them, without the constant-folded ones."""
        return tuple(dict.fromkeys(node for unit in self.units for node in unit.nodes))

    @cached_property
    def graph(self) -> Graph:
        """The region as the host calls it, unfused as in the model."""
        return self.packing.graph if self.packing else self.model.part(self.nodes, self.exports)

    @cached_property
    def fused(self) -> Graph:
        """The same inputs and outputs, computed by the units' fused views."""
        nodes = tuple(node for unit in self.units for node in unit.fused)
        body = self.unpacked().graph
        return Graph(body.inputs, body.outputs, nodes, body.origin)

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.graph.inputs

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.graph.outputs

    @property
    def boundary_bytes(self) -> int:
        """What crosses between host and accelerator in one call, both ways."""
        return sum(value.type.nbytes for value in (*self.inputs, *self.outputs))

    def packed(self) -> Region:
        return self if self.packing else replace(self, packing=packing_of(self.graph, self.name))

    def unpacked(self) -> Region:
        return replace(self, packing=None) if self.packing else self

    def only(self, unit: Unit) -> Region:
        """One of its units as a region of its own."""
        return Region(self.index, self.target, (unit,), unit.outputs, self.model)

    def to_json(self) -> str:
        """The fused operators as a JSON list, with names left out, for a backend's codegen tests."""
        return to_json(self.fused)

    def __repr__(self) -> str:
        return f"<region {self.index} on {self.target.name}: {count(len(self.nodes), 'operator')}>"

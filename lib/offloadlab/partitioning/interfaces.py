"""The interfaces of targets and engines, and regions. They refer to one another, so they share a module."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from offloadlab.base.cache import Caching
from offloadlab.base.docstrings import public
from offloadlab.base.errors import TargetError
from offloadlab.base.words import count, listing
from offloadlab.formats import Format
from offloadlab.ir import Graph, Node, Value
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.executable import Cost, EngineInfo, Executable, WholeModel
from offloadlab.partitioning.graph_json import to_json
from offloadlab.partitioning.hosts import HostRuntime
from offloadlab.partitioning.packing import Packing, packing_of
from offloadlab.units import Unit

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

Merge = Literal["none", "connected", "fewest"]

LAST_BITS = {"float32": 2.0**-23, "tf32": 2.0**-10, "float16": 2.0**-10, "bfloat16": 2.0**-7}
"""For each precision, the spacing of its numbers just above 1."""


@public
@dataclass(frozen=True)
class Tolerance:
    """The error that one operator, or one fused group of them, may add.

    Args:
        steps: For integers, the limit in quantization steps.
        relative: For floats, the limit as a share of the reference's largest magnitude in the tensor. Huge
            values, such as those of a mask, count only for themselves.
        absolute: For floats, an amount that is added to that limit.
        precision: What the accelerator rounds floats to, whatever the model's dtype: "float32", "tf32",
            "float16" or "bfloat16". The error that such rounding can cause is allowed.
    """

    steps: int = 1
    relative: float = 1e-4
    absolute: float = 1e-6
    precision: str = "float32"

    def __post_init__(self) -> None:
        if self.precision not in LAST_BITS:
            raise TargetError(
                f"precision must be {listing(map(repr, LAST_BITS), 'or')}, not {self.precision!r}."
            )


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
    alerts: tuple[str, ...] = ()
    """See `Plan.alerts`."""
    bodies: Mapping[Graph, Claim] = field(default_factory=dict)
    """For the subgraphs that were compiled together with the graph. The target is asked about any other."""


@public
class BaseTarget(ABC):
    """An accelerator: what it supports, and what runs its regions. `ol.target` and `ol.Target` make one.

    Attributes:
        name: Its name in tables and messages.
        settings: Its options, as plain JSON values.
    """

    name: str
    engine: Engine
    merge: Merge = "fewest"
    arithmetic: str | None = None
    """The reference arithmetic that this target should be held to, if not the model's own."""
    accepts: tuple[Format, ...] | None = None
    """The formats whose files it takes, besides graphs that were built. None means all."""
    other_formats: str = ""
    """What to do with a model of any other format, as a sentence."""
    host_runtime: HostRuntime | None = None
    """What runs the other operators on the real device, if that is known. Else the reference does."""
    groups_qdq: bool = True
    """Whether it takes dequantize → operator → quantize for one quantized operator, and not for three."""

    @property
    def settings(self) -> Mapping[str, Any]:
        return {}

    def for_model(self, graph: Graph) -> BaseTarget:
        """The target that places this graph: itself, unless the graph's format takes another route."""
        return self

    @abstractmethod
    def claim(self, graph: Graph, units: Sequence[Unit], taken: Set[Node], force: bool) -> Claim:
        """`units` are the graph's base units. `taken` nodes are pinned, or belong to an earlier target."""

    @abstractmethod
    def accepted_because(self, unit: Unit) -> str:
        """Why the unit is on this target, for its row in the table."""

    def tolerance_of(self, unit: Unit) -> Tolerance:
        return Tolerance()

    def known_faults(self, wrong: Set[Node], graph: Graph, on_host: Set[Node]) -> Sequence[str]:
        """Sentences for the answer, where a mismatch fits known faults of this target's toolchain.

        `wrong` are the operators of `graph` whose error is beyond tolerance, and `on_host` those left there.
        """
        return ()

    def fault_names(self, graph: Graph, verdict: str) -> Sequence[str]:
        """The known faults that fit a model which is as small as can be, and ends in that verdict."""
        return ()

    def __repr__(self) -> str:
        return f"<target {self.name}{''.join(f', {key}={value!r}' for key, value in self.settings.items())}>"


class Engine(ABC):
    uses_device = False
    """Whether regions run in a worker, which a Device can place on another machine."""
    only_watches = False
    """Whether a trace is the plain run, watched. A runtime that shows inner values often runs other code."""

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


@public
@dataclass(frozen=True, eq=False, repr=False)
class Region(Caching):
    """A subgraph that runs on an accelerator in one call.

    Attributes:
        index: Its position among the plan's regions.
        target: The accelerator that runs it.
        graph: The region as a graph of its own, with the operators as the model has them.
        nodes: Its operators, without the constant-folded ones.
        inputs: The values that the host passes in.
        outputs: The values that the host gets back.
        boundary_bytes: The size of its inputs and outputs together.
        artifact: What the toolchain compiled for it, or None. A command stream prints as a disassembly.

    Methods:
        to_json: Its fused operators as JSON.
    """

    index: int
    target: BaseTarget
    units: tuple[Unit, ...]
    exports: tuple[Value, ...]
    """The values that the rest of the model reads, each once."""
    model: Graph
    artifact: Any = None
    refusals: tuple[Refusal, ...] = ()
    """Why a forced region cannot be compiled."""
    packing: Packing | None = None

    @property
    def name(self) -> str:
        return f"{self.target.name}_{self.index}"

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(node for unit in self.units for node in unit.nodes))

    @cached_property
    def graph(self) -> Graph:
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
        # Hidden state that a region reads or gives directly stays where it is, and does not cross.
        resident = {value for state in self.model.hidden_state for value in (state.before, state.after)}
        return sum(value.type.nbytes for value in (*self.inputs, *self.outputs) if value not in resident)

    def packed(self) -> Region:
        return self if self.packing else replace(self, packing=packing_of(self.graph, self.name))

    def unpacked(self) -> Region:
        return replace(self, packing=None) if self.packing else self

    def only(self, unit: Unit) -> Region:
        """One of its units as a region of its own."""
        return Region(self.index, self.target, (unit,), unit.outputs, self.model)

    def part(self, units: Sequence[Unit]) -> Region:
        """Some of its units as a region of their own, which gives what they do not read themselves."""
        read = {value for unit in units for value in unit.inputs} - set(self.exports)
        exports = tuple(value for unit in units for value in unit.outputs if value not in read)
        return Region(self.index, self.target, tuple(units), exports, self.model)

    def to_json(self) -> str:
        """The fused operators in a form like that of TVM's JSON runtime, for a backend's codegen tests.

        Returns:
            A JSON list of inputs, constants and kernels, without the tensors' names.
        """
        return to_json(self.fused)

    def __repr__(self) -> str:
        return f"<region {self.index} on {self.target.name}: {count(len(self.nodes), 'operator')}>"

"""A plan: where each operator of a graph runs, and why."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeVar

from offloadlab import reference
from offloadlab.base.cache import Caching
from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.words import count, listing
from offloadlab.ir import CALL, Array, Graph, Node, Value
from offloadlab.ir.control import all_by_index
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.deployment import Deployment
from offloadlab.partitioning.executable import Cost, WholeModel
from offloadlab.partitioning.hosts import HostRuntime, HostSupport
from offloadlab.partitioning.interfaces import LAST_BITS, BaseTarget, Region, Tolerance
from offloadlab.partitioning.packing import packed_call
from offloadlab.partitioning.splits import Split, split_of
from offloadlab.units import Unit

Amount = TypeVar("Amount", int, float)


@public
@dataclass(frozen=True, slots=True)
class Row:
    """One operator in a plan.

    Attributes:
        index: Its position in the user's file. The operators of subgraphs count on from the main graph's.
        op: Its type as the file names it, such as "CONV_2D".
        name: Its name, or else that of its result.
        placement: Where it runs: "accelerator", "host", or "folded" into a constant at load.
        region: The index of its region, or None.
        reasons: Why it is not on the accelerator, or not on one of higher priority.
        accepted: Why it is on the accelerator, or None.
        node: The operator in the graph.
        subgraph: The name of the loop's or branch's subgraph that it is in, or None in the main graph.
    """

    index: int
    op: str
    name: str
    placement: Literal["accelerator", "host", "folded"]
    region: int | None
    reasons: tuple[Refusal, ...]
    accepted: str | None = field(repr=False)
    node: Node = field(repr=False)
    subgraph: str | None = field(default=None, repr=False)


@public
@dataclass(frozen=True, eq=False, repr=False)
class Plan(Displayable, Caching):
    """Where each operator of a model runs, and why. `ol.partition` makes one.

    Attributes:
        summary: How many operators are offloaded, and in how many regions, as a sentence.
        operators: A row for each operator, with its `index`, `op`, `placement`, `region` and `reasons`.
        regions: What runs on an accelerator, in execution order; then those inside loops and branches.
        units: The groups of operators that were placed together, those on the host included.
        graph: The model, before partitioning.
        main: The model after partitioning: host operators, and a call for each region.
        targets: The targets, in order of priority.
        host: The indices of the operators that the caller pinned to the host.
        cost: The toolchain's estimates, such as `npu_cycles`. Host operators are not in them.
        boundary_bytes: How many bytes cross between host and accelerator in one run.
        notes: What else the user should know about the placement.
    """

    graph: Graph
    targets: tuple[BaseTarget, ...]
    steps: tuple[Region | Unit, ...]
    """Regions and host units, in running order."""
    refusals: Mapping[Node, tuple[Refusal, ...]]
    notes: tuple[str, ...] = ()
    host: tuple[int, ...] = ()
    prune: bool = False
    whole: WholeModel | None = None
    faults: Mapping[Value, Callable[[Array], Array]] = field(default_factory=dict)
    """Results that `inject` changes on purpose."""
    no_reference: str | None = None
    """Why there is nothing to compare it with, as for a compiled model without its source.

    A comparison then runs nothing, gives this sentence, and is "unchecked".
    """
    alerts: tuple[str, ...] = ()
    """The notes that stand between this plan and a working deployment. An answer says them first."""
    bodies: Mapping[Graph, Plan] = field(default_factory=dict)
    """The plan of each subgraph that the graph's own loops and branches run.

    `graph`, `steps`, `whole` and `main` are about one graph. All else includes the subgraphs.
    """
    subgraph: str | None = None
    """In the plan of a subgraph, its name."""

    def alerting(self, alerts: Sequence[str]) -> Plan:
        return replace(self, alerts=(*alerts, *self.alerts), notes=(*alerts, *self.notes))

    @cached_property
    def parts(self) -> tuple[Plan, ...]:
        """This plan, then those of its subgraphs at every depth, each once."""
        return (self, *dict.fromkeys(part for body in self.bodies.values() for part in body.parts))

    @cached_property
    def part_of(self) -> Mapping[Node, Plan]:
        return {node: part for part in self.parts for node in part.graph.nodes}

    @cached_property
    def alone(self) -> Plan:
        """Without its subgraphs, for looking at one graph's placement. It does not run."""
        return replace(self, bodies={}) if self.bodies else self

    @property
    def _all_steps(self) -> Iterator[Region | Unit]:
        return (step for part in self.parts for step in part.steps)

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        return tuple(step for step in self._all_steps if isinstance(step, Region))

    @cached_property
    def units(self) -> tuple[Unit, ...]:
        return tuple(
            u for step in self._all_steps for u in (step.units if isinstance(step, Region) else (step,))
        )

    @property
    def arithmetic(self) -> str:
        """The reference arithmetic that its targets ask for, or else the model's own."""
        asked = (target.arithmetic for target in self.targets if target.arithmetic)
        return next(asked, reference.default_arithmetic(self.graph))

    @cached_property
    def output_tolerance(self) -> Tolerance:
        """The default tolerance, in the coarsest precision that any region computes in."""
        declared = (r.target.tolerance_of(unit).precision for r in self.regions for unit in r.units)
        return Tolerance(precision=max(declared, key=LAST_BITS.__getitem__, default="float32"))

    @property
    def is_packed(self) -> bool:
        return any(region.packing for region in self.regions)

    @property
    def defects(self) -> tuple[str, ...]:
        """What is known to be wrong with the compiled model, whatever a run shows."""
        return tuple(defect for part in self.parts if part.whole for defect in part.whole.defects)

    @cached_property
    def home(self) -> Mapping[Node, tuple[Region, Unit]]:
        """The region and unit of each offloaded node.

        A dequantize that several QDQ groups share is placed with its own unit, or else with its first user.
        """
        places = [(region, unit) for region in self.regions for unit in region.units]
        on_host = {node for step in self._all_steps if isinstance(step, Unit) for node in step.own}
        shared = {
            node: place for place in reversed(places) for node in place[1].shared if node not in on_host
        }
        return shared | {node: place for place in places for node in place[1].own}

    def accelerates(self, node: Node) -> bool:
        """Whether the node is offloaded, or stands in for such a one by having a fault injected."""
        return node in self.home or not self.faults.keys().isdisjoint(node.outputs)

    @cached_property
    def operators(self) -> tuple[Row, ...]:
        return tuple(
            self._row(index, node)
            for index, node in sorted(all_by_index(self.graph).items())
            if node in self.part_of
        )

    @property
    def host_rows(self) -> tuple[Row, ...]:
        return tuple(row for row in self.operators if row.placement == "host")

    @property
    def failing_rows(self) -> tuple[Row, ...]:
        """The operators that the toolchain fails on, and that the caller has not pinned to the host."""
        return tuple(row for row in self.host_rows if any(why.kind == "fails" for why in row.reasons))

    @property
    def host_runtime(self) -> HostRuntime | None:
        used = self.targets if self.subgraph else (region.target for region in self.regions)
        return next((target.host_runtime for target in used if target.host_runtime), None)

    @cached_property
    def host_support(self) -> HostSupport | None:
        """Which host operators the device's own runtime can run. None if there is no such runtime."""
        if self.host_runtime is None:
            return None
        # A compiler drops what moves no data, so a runtime never sees that.
        left = (row.node for row in self.host_rows if all(r.rule != "removed" for r in row.reasons))
        deployed = {n: copy for part in self.parts if part.whole for n, copy in part.whole.on_host.items()}
        return HostSupport.of(self.host_runtime, deployed if self.whole else {n: n for n in left})

    def _row(self, index: int, node: Node) -> Row:
        name, reasons = node.shown_name, self.refusals.get(node, ())
        subgraph = self.part_of[node].subgraph
        if node not in self.home:
            return Row(
                index,
                node.label,
                name,
                "folded" if node.is_folded else "host",
                None,
                reasons,
                None,
                node,
                subgraph,
            )
        region, unit = self.home[node]
        accepted = "forced" if region.refusals else region.target.accepted_because(unit)
        return Row(index, node.label, name, "accelerator", region.index, reasons, accepted, node, subgraph)

    @cached_property
    def main(self) -> Graph:
        exported = {value for region in self.regions for value in region.exports}
        running = dict.fromkeys(
            node
            for step in self.steps
            for node in (_call_nodes(step) if isinstance(step, Region) else _on_host(step, exported))
        )
        folded = sorted(self.graph.folded_ancestors(running), key=self.graph.position.__getitem__)
        return Graph(
            self.graph.inputs,
            self.graph.outputs,
            (*folded, *running),
            self.graph.origin.derived(),
            self.graph.state,
        )

    @cached_property
    def splits(self) -> tuple[Split, ...]:
        """For each graph, and each target that has regions there: why it has that many."""
        return tuple(
            split_of(part.steps, target, bool(self.faults), part.subgraph)
            for part in self.parts
            for target in dict.fromkeys(region.target for region in part.alone.regions)
        )

    @cached_property
    def cost(self) -> Cost:
        if self.whole:
            return self.whole.cost
        used = dict.fromkeys(region.target for region in self.regions)
        if not used or any(region.refusals for region in self.regions):
            return Cost()
        costs = [t.engine.cost([r.unpacked() for r in self.regions if r.target is t]) for t in used]
        return Cost(
            _total([cost.npu_cycles for cost in costs]),
            _total([cost.sram_bytes for cost in costs]),
            _total([cost.flash_bytes for cost in costs]),
            {index: cycles for cost in costs for index, cycles in cost.cycles.items()},
            _total([cost.ram_bytes for cost in costs]),
            _total([cost.file_bytes for cost in costs]),
            _total([cost.npu_ms for cost in costs]),
        )

    @property
    def deployment(self) -> Deployment | None:
        return self.whole.deployment if self.whole else None

    @property
    def boundary_bytes(self) -> int:
        return sum(region.boundary_bytes for region in self.regions)

    @property
    def summary(self) -> str:
        running = sum(not node.is_folded for node in self.part_of)
        targets = listing(target.name for target in self.targets)
        if not self.regions:
            return f"0 of {count(running, 'operator')} on {targets}."
        regions = count(len(self.regions), "region")
        return f"{len(self.home):,} of {count(running, 'operator')} on {targets}, in {regions}."

    def __repr__(self) -> str:
        return f"<plan: {self.summary}>"


def _call_nodes(region: Region) -> list[Node]:
    body = region.unpacked().graph
    attrs = {"graph": body, "name": region.name, "target": region.target.name}
    call = Node(CALL, body.inputs, body.outputs, attrs)
    return packed_call(call, region.graph) if region.packing else [call]


def _on_host(unit: Unit, exported: set[Value]) -> Sequence[Node]:
    """Where a region gives the result of a dequantize that the unit shares, the host repeats it."""
    copies = {node.output: Value(node.output.type) for node in unit.shared if node.output in exported}
    if not copies:
        return unit.nodes
    return [
        replace(
            node,
            inputs=tuple(value and copies.get(value, value) for value in node.inputs),
            outputs=tuple(copies.get(value, value) for value in node.outputs),
        )
        for node in unit.nodes
    ]


def _total(amounts: list[Amount | None]) -> Amount | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if len(known) == len(amounts) else None

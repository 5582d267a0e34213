"""A region: units that run on an accelerator in one call."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from offloadlab.base.words import count
from offloadlab.ir import Graph, Node, Value
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.packing import Packing, packing_of
from offloadlab.partitioning.target import BaseTarget
from offloadlab.units import Unit


@dataclass(frozen=True, eq=False, repr=False)
class Region:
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
        """Its running operators, as in the model."""
        return tuple(dict.fromkeys(node for unit in self.units for node in unit.nodes))

    @cached_property
    def graph(self) -> Graph:
        """The region as the host calls it, spelled as in the model."""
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
        from offloadlab.partitioning.listing import to_json

        return to_json(self.fused)

    def __repr__(self) -> str:
        return f"<region {self.index} on {self.target.name}: {count(len(self.nodes), 'operator')}>"

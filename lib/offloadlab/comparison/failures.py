"""Finds the operators that cannot be run, so that a failure costs only them and what depends on them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from offloadlab import reference
from offloadlab.base.errors import (
    Error,
    InputError,
    ModelError,
    TargetError,
    UnsupportedError,
    WorkerError,
    is_timeout,
)
from offloadlab.base.words import listing
from offloadlab.ir import Array, Node, Value
from offloadlab.partitioning import Plan, Region
from offloadlab.partitioning.running_part import running_part
from offloadlab.units import Unit

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

RUN_ERRORS = (InputError, ModelError, TargetError, UnsupportedError, WorkerError)
"""How a runtime, an engine or a kernel says that it cannot run something."""


@dataclass(frozen=True)
class Failures:
    """What could not be run, each with the reason as a sentence."""

    on_reference: Mapping[Node, str] = field(default_factory=dict)
    """These are left out, with all that depends on them. The reason is empty if no runtime knows the node."""
    on_engine: Mapping[Node, str] = field(default_factory=dict)
    """The reference takes the engine's place for these."""
    as_a_whole: str | None = None
    """Why the model fails as its toolchain deploys it, when no single operator does."""
    overflowing: Node | None = None
    """An operator that overflows, where the model's format leaves the result unpredictable."""

    def __bool__(self) -> bool:
        return bool(self.on_reference or self.on_engine or self.as_a_whole)

    def with_reference(self, node: Node, error: Error) -> Failures:
        reason = reason_of(error)
        reason = reason if str(node) in reason else f"The reference cannot run {node}. {reason}"
        return replace(self, on_reference={**self.on_reference, node: reason})

    def rest_of(self, plan: Plan) -> Plan:
        if not self:
            return plan
        return running_part(
            replace(plan, whole=None) if self.as_a_whole else plan, self.on_reference, self.on_engine
        )

    def sentences(self) -> Iterator[str]:
        unknown = [node for node, reason in self.on_reference.items() if not reason]
        if stateful := [node for node in unknown if reference.needs_whole_model(node)]:
            yield (
                f"The model uses variables, sequences or strings, in {listing(stateful, most=4)}. Those "
                "cannot pass between runtimes, so what depends on them cannot be compared."
            )
        if others := [node for node in unknown if node not in stateful]:
            yield f"No runtime here can run {listing(others, most=4)}."
        if failed := [node for node in self.on_reference if node not in unknown]:
            also = f" It cannot run {listing(failed[1:], most=4)} either." if failed[1:] else ""
            yield f"{self.on_reference[failed[0]]}{also}"
        if failed := list(self.on_engine):
            first = " For the first:" if len(set(self.on_engine.values())) > 1 else ""
            yield f"The engine cannot run {listing(failed, most=4)}.{first} {self.on_engine[failed[0]]}"
        if self.as_a_whole:
            yield f"The model does not run as a whole, though no operator fails alone. {self.as_a_whole}"


def known_beforehand(plan: Plan) -> Failures:
    return Failures({node: "" for node in plan.graph.running if reference.runtime_of(node) is None})


def reason_of(error: Error) -> str:
    text = textwrap.shorten(str(error), 400, placeholder="…")
    return text if text.endswith((".", "…")) else f"{text}."


def on_engine(plan: Plan, device: Device | None, values: Mapping[Value, Array]) -> dict[Node, str]:
    """The offloaded operators on which the engine fails, given the reference's values for a sample."""
    found: dict[Node, str] = {}
    # A subgraph that has not run yet has no values to try.
    for region in (r for r in plan.regions if all(value in values for value in r.unpacked().inputs)):
        found |= _failing(region.unpacked(), region.units, device, values)
    return found


def _failing(
    region: Region, units: Sequence[Unit], device: Device | None, values: Mapping[Value, Array]
) -> dict[Node, str]:
    """Halves the units until those that fail are found. If they fail only together, it is all of them."""
    piece = region.part(units)
    inputs = [values[value] for value in piece.inputs]
    try:
        executable = region.target.engine.compile(piece, device)
        executable.run(inputs)
        if executable.trace:
            executable.trace(inputs)
    except RUN_ERRORS as error:
        if is_timeout(error):
            raise
        middle, found = len(units) // 2, dict[Node, str]()
        for half in (units[:middle], units[middle:]) if middle else ():
            found |= _failing(region, half, device, values)
        return found or {node: reason_of(error) for unit in units for node in unit.own}
    return {}

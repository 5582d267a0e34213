"""Fault injection, to show that a test would catch a wrong result."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.ir import Array, Node, Value
from offloadlab.ir.control import inner_nodes
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.partitioning.constraints import Refusal
from offloadlab.partitioning.interfaces import Region
from offloadlab.partitioning.partitioner import node_at
from offloadlab.partitioning.plan import Plan
from offloadlab.partitioning.schedule import Block, as_schedule
from offloadlab.partitioning.subgraphs import pack_io, throughout, with_on_host
from offloadlab.units import Unit

Change = Callable[[Array], Array]

_AROUND_FAULT = Refusal("the host runs it, since a fault is injected inside it", "pinned", kind="pinned")


def inject(plan: Plan, index: int, change: Change) -> Plan:
    """The operator's region is cut after its unit, so that what follows really reads the changed result."""
    node = node_at(plan.graph, index, "inject")
    if not callable(change):
        raise InputError(
            f"ol.inject takes a function of the result, such as lambda y: y + 5, not {change!r}."
        )
    if node.is_folded or not node.outputs:
        raise InputError(f"{node} is folded into a constant, so it has no running result to change.")
    unit = _unit_of(plan.part_of[node], node)
    faults = {**plan.faults, unit.result: _saturating(change, unit.result, plan.faults.get(unit.result))}
    around = {outer: (_AROUND_FAULT,) for outer in plan.home if node in inner_nodes(outer)}

    def cut(part: Plan) -> Plan:
        steps = as_schedule(part.graph, [piece for step in part.steps for piece in _cut(step, unit)])
        return with_on_host(replace(part, steps=steps, faults=faults), around)

    notes = (*plan.notes, f"A fault is injected on purpose after {node}.")
    faulty = throughout(replace(plan, notes=notes, refusals={**plan.refusals, **around}), cut)
    return pack_io(faulty) if plan.is_packed else faulty


def _unit_of(plan: Plan, node: Node) -> Unit:
    if node in plan.home:
        return plan.home[node][1]
    return next(step for step in plan.steps if isinstance(step, Unit) and node in step.nodes)


def _cut(step: Region | Unit, last: Unit) -> list[Block]:
    if isinstance(step, Unit):
        return [Block((step,))]
    if last not in step.units[:-1]:
        return [Block(step.units, step.target, step.artifact, step.refusals)]
    end = step.units.index(last) + 1
    return [
        Block(units, step.target, refusals=step.refusals) for units in (step.units[:end], step.units[end:])
    ]


def _saturating(change: Change, value: Value, earlier: Change | None) -> Change:
    def fault(array: Array) -> Array:
        array = earlier(array) if earlier else array
        # Widened first, so that y + 5 stops at the type's limit and does not wrap around.
        changed = np.asarray(change(array.astype(np.int64) if value.type.is_integer else array.copy()))
        if changed.dtype.kind not in "biuf" or (value.type.is_integer and np.isnan(changed).any()):
            raise InputError(f"The injected function must return numbers that {value.dtype} can hold.")
        if changed.shape not in ((), array.shape):
            raise InputError(
                f"The injected function gave shape {changed.shape} for a {value.type.brief} result."
            )
        if value.type.is_integer:
            whole = np.rint(changed) if changed.dtype.kind == "f" else changed
            changed = np.clip(whole, *dtype_range(value.dtype))
        return np.broadcast_to(changed, array.shape).astype(value.dtype)

    return fault

"""Running a plan: regions on their engines, everything else on the reference."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from offloadlab import reference
from offloadlab.base.cache import cached
from offloadlab.base.errors import TargetError
from offloadlab.ir import CALL, OPAQUE, Array, Graph, Node, Value, in_sequence
from offloadlab.ir.control import control_of
from offloadlab.partitioning.executable import Executable
from offloadlab.partitioning.interfaces import Region
from offloadlab.partitioning.plan import Plan
from offloadlab.reference import control_flow

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

Values = dict[Value, Array]
Run = Callable[[Sequence[Array]], Sequence[Array]]
Trace = Callable[[Sequence[Array]], Mapping[Value, Array]]


@dataclass(frozen=True)
class _Stage:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    run: Run
    trace: Trace


@dataclass(frozen=True)
class Compiled:
    """A plan, ready to run any number of times. Inputs are positional and already checked."""

    graph: Graph
    stages: tuple[_Stage, ...]
    faults: Mapping[Value, Callable[[Array], Array]]
    initial: Mapping[Value, Array] = field(default_factory=dict)
    """The hidden state that the compiled model starts with."""

    @property
    def step(self) -> Compiled:
        """The same for `graph.step`, which takes and gives the state."""
        return replace(self, graph=self.graph.step)

    def run_sequence(self, frames: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        return in_sequence(self.graph, self.step.run, frames, self.initial)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = {**self.initial, **dict(zip(self.graph.inputs, inputs, strict=True))}
        last_read = {value: stage for stage in self.stages for value in stage.inputs}
        returned = set(self.graph.outputs)
        for stage in self.stages:
            results = stage.run([values[value] for value in stage.inputs])
            values.update(self._checked(stage, dict(zip(stage.outputs, results, strict=True))))
            for value in stage.inputs:
                if last_read[value] is stage and value not in returned:
                    values.pop(value, None)
        return [np.array(values.get(value, value.data)) for value in self.graph.outputs]

    def trace(self, inputs: Sequence[Array]) -> Values:
        """The same run, keeping the inputs and every value that the engines can show."""
        values = {**self.initial, **dict(zip(self.graph.inputs, inputs, strict=True))}
        for stage in self.stages:
            values.update(self._checked(stage, dict(stage.trace([values[v] for v in stage.inputs]))))
        return values

    def _checked(self, stage: _Stage, results: Values) -> Values:
        """A stage's results, checked against their types, and with any injected fault."""
        for value, array in results.items():
            producer = self.graph.producer.get(value)
            # An opaque operator's result may have a shape that depends on the data.
            fits = array.shape == value.shape or (producer is not None and producer.op == OPAQUE)
            if not fits or array.dtype != value.dtype:
                raise TargetError(
                    f"The engine gave {array.dtype} of shape {array.shape} for "
                    f"{producer or 'a region'}, whose result is {value.type.brief}."
                )
        faulty = (value for value in stage.outputs if value in self.faults)
        return results | {value: self.faults[value](results[value]) for value in faulty}


def compile_plan(
    plan: Plan, device: Device | None = None, arithmetic: str | None = None, fallback: bool = True
) -> Compiled:
    """`arithmetic` and `fallback` are the reference's, and apply to host operators."""
    return _compiled_plan(plan, device, arithmetic or plan.arithmetic, fallback)


@cached
def _compiled_plan(plan: Plan, device: Device | None, arithmetic: str, fallback: bool) -> Compiled:
    check_compilable(plan, device)
    graph = plan.graph
    if not plan.whole:
        return Compiled(graph, tuple(_stages(plan, device, arithmetic, fallback)), plan.faults, graph.initial)
    whole = plan.whole.compile(device, arithmetic, fallback)
    assert whole.trace is not None, "a whole model cannot be traced unit by unit"
    stage = _Stage(graph.step.inputs, graph.step.outputs, whole.run, whole.trace)
    return Compiled(graph, (stage,), plan.faults, {**graph.initial, **whole.initial})


@cached
def _compiled_region(region: Region, device: Device | None) -> Executable:
    """Cached apart from its plan, so that asking for another arithmetic compiles no region again."""
    return region.target.engine.compile(region.unpacked(), device)


def check_compilable(plan: Plan, device: Device | None) -> None:
    for region in plan.regions:
        if region.refusals:
            reasons = "".join(f"{refusal}; " for refusal in region.refusals)
            raise TargetError(f"{region.target.name} cannot compile region {region.index}: {reasons}")
        if device and device.connection_type != "local" and not region.target.engine.uses_device:
            raise TargetError(
                f"The engine of {region.target.name} runs inside this process, so it cannot use a "
                f"{device.connection_type} device. Leave the device out."
            )


def _stages(plan: Plan, device: Device | None, arithmetic: str, fallback: bool) -> Iterator[_Stage]:
    main, support = plan.main, plan.host_support
    regions = iter(plan.regions)
    waiting: list[Node] = []

    def on_host() -> Iterator[_Stage]:
        if waiting:
            part = main.part(waiting)
            program = reference.prepare(part, arithmetic, fallback)
            waiting.clear()
            yield _Stage(part.inputs, part.outputs, program.run, program.trace)

    def run_control(node: Node, *arrays: Array) -> list[Array]:
        return control_flow.run(
            node,
            arrays,
            lambda body, x: compile_plan(plan.bodies[body.graph], device, arithmetic, fallback).run(x),
        )

    for node in main.nodes:
        if node.op == CALL and node not in plan.graph.position:
            yield from on_host()
            yield _region_stage(node, next(regions), device)
        elif control_of(node):
            yield from on_host()
            yield _kernel_stage(node, partial(run_control, node))
        elif support and node in support.running and (kernel := support.host.kernel(node)):
            yield from on_host()
            yield _kernel_stage(node, kernel)
        elif not node.is_folded:
            waiting.append(node)
            if not plan.faults.keys().isdisjoint(node.outputs):
                yield from on_host()
    yield from on_host()


def _kernel_stage(node: Node, kernel: Callable[..., Sequence[Array]]) -> _Stage:
    inputs = node.varying

    def run(arrays: Sequence[Array]) -> Sequence[Array]:
        given = dict(zip(inputs, arrays, strict=True))
        return kernel(*(value and given.get(value, value.data) for value in node.inputs))

    return _Stage(inputs, node.outputs, run, lambda arrays: dict(zip(node.outputs, run(arrays), strict=True)))


def _region_stage(call: Node, region: Region, device: Device | None) -> _Stage:
    body, executable = region.unpacked(), _compiled_region(region, device)
    run, trace = executable.run, executable.trace or _unit_by_unit(body, executable, device)
    if region.packing is None:
        return _Stage(call.operands, call.outputs, run, trace)
    unpack, pack = (reference.prepare(glue).run for glue in (region.packing.entry, region.packing.exit))

    def trace_packed(inputs: Sequence[Array]) -> Values:
        values = dict(trace(unpack(inputs)))
        return values | dict(zip(call.outputs, pack([values[value] for value in body.outputs]), strict=True))

    return _Stage(call.operands, call.outputs, lambda inputs: pack(run(unpack(inputs))), trace_packed)


def _unit_by_unit(region: Region, whole: Executable, device: Device | None) -> Trace:
    @cache
    def pieces() -> list[tuple[Region, Executable]]:
        if len(region.units) == 1:
            return [(region, whole)]
        return [
            (piece, region.target.engine.compile(piece, device)) for piece in map(region.only, region.units)
        ]

    def trace(inputs: Sequence[Array]) -> Values:
        values = dict(zip(region.inputs, inputs, strict=True))
        for piece, executable in pieces():
            results = executable.run([values[value] for value in piece.inputs])
            values.update(zip(piece.outputs, results, strict=True))
        return values

    return trace

"""A source graph together with a compiled model of it: placement, cost, and a way to run and trace it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from offloadlab import reference
from offloadlab.backends.ethos_u import compiled, faults, gathers, schedules, state
from offloadlab.backends.ethos_u.alignment import Alignment, align
from offloadlab.backends.ethos_u.failures import Failure, diagnose
from offloadlab.backends.ethos_u.options import weights_in_sram
from offloadlab.backends.ethos_u.simulator.disassembly import Disassembly
from offloadlab.backends.ethos_u.simulator.memory import Memory
from offloadlab.backends.ethos_u.simulator.operations import StreamError
from offloadlab.backends.ethos_u.source_file import PLAIN_NAME, SourceFile
from offloadlab.backends.ethos_u.taps import Recorder, Result, TensorTap, tensor_taps
from offloadlab.backends.ethos_u.vela.compiler import (
    FILLER,
    Compilation,
    Complaint,
    Options,
    Task,
    compile_model,
)
from offloadlab.base.errors import ModelError, TargetError, is_timeout
from offloadlab.formats.tflite import needs, variables
from offloadlab.formats.tflite.editing import Place, places
from offloadlab.formats.tflite.subgraphs import reachable
from offloadlab.ir import Array, Graph, Node, State, Value
from offloadlab.partitioning import Cost, Executable


def compile_source(source: SourceFile, options: Options, hidden: Collection[Place] = ()) -> Build:
    """The `hidden` operators stay on the host, whatever Vela would make of them."""
    shown = source.hiding(hidden)
    try:
        compilation = compile_model(shown, options) if hidden else compile_model(source.filled, options, True)
    except TargetError as error:
        raise TargetError(source.with_real_names(str(error).replace(FILLER, ""))) from None
    try:
        model = source.read_output(compilation.model, has_placeholders=bool(hidden))
    except ModelError as error:
        reason = source.with_real_names(str(error).removesuffix(" Export the model again."))
        raise TargetError(f"Vela miscompiled the model for {options.accelerator}. {reason}") from None
    subgraphs = source.file.model.subgraphs
    tasks_of = partial(schedules.tasks_of, shown, compilation, subgraphs=len(subgraphs))
    # Neither an initialising subgraph nor one that nothing calls is part of a frame's cost.
    uncalled = set(range(len(subgraphs))).difference(reachable(source.file.model))
    idle = uncalled.union(variables.initialisers(source.file, subgraphs[0]))
    once = (task for number in idle for task in tasks_of(number) or ())
    costed = replace(compilation, cycles=compilation.cycles - sum(task.cycles for task in once))

    def build(part: SourceFile, copy: Graph) -> Build:
        meaning = part.means(copy, part.by_name) | state.meaning_of(part, copy, attrgetter("name"))
        meaning |= gathers.meaning(part.serialized, copy)
        tasks, allocations = tasks_of(part.file.number), costed.allocations
        if tasks:
            tasks, allocations = gathers.restored(tasks, allocations, part.serialized, copy)
        own = replace(costed, allocations=allocations)
        return Build(part, copy, meaning, own, tasks, hidden=tuple(hidden))

    main, *bodies = (build(part, copy) for part in source.parts if (copy := part.part_in(model)))
    is_exact = not hidden and not source.constant_outputs and source.fills(model)
    return replace(main, bodies=tuple(bodies), file_bytes=compilation.written_bytes if is_exact else None)


def build_of(source: SourceFile, options: Options) -> Build:
    """Where Vela fails on some operators, the build of all the rest, with its `failure` set."""
    try:
        return compile_source(source, options)
    except TargetError as error:
        # Each further trial would be waited for just as long.
        failure = None if is_timeout(error) else diagnose(source, options)
        if failure is None:
            raise
    return replace(compile_source(source, options, failure.places), failure=failure)


@dataclass(frozen=True, eq=False)
class Build:
    source: SourceFile
    model: Graph
    """What Vela made of it."""
    meaning: Mapping[Value, Value]
    """The tensor of the source file that each of the model's stands for, where that is known."""
    compilation: Compilation
    tasks: Sequence[Task] | None
    """Vela's schedule, if it is known to describe this model's streams."""
    is_estimated: bool = True
    """Whether the addresses and costs in `compilation` are this model's too."""
    failure: Failure | None = None
    """Why Vela cannot compile the source as it is."""
    hidden: tuple[Place, ...] = ()
    """The operators that Vela was not shown."""
    bodies: tuple[Build, ...] = ()
    """The same compilation for each subgraph of a loop or branch. Only the main graph lists any."""
    file_bytes: int | None = None
    """The size under the real names, where that is known without compiling the model again."""

    @property
    def parts(self) -> tuple[Build, ...]:
        return (self, *self.bodies)

    def with_pins(self, nodes: Collection[Node]) -> Build:
        """The whole file compiled again, if that is needed to keep those nodes of the graph on the host."""
        positions = {
            (part.source.file.number, operator.index)
            for part in self.parts
            for operator in part.source.serialized.nodes
            if operator not in part.alignment.on_host
            and any(node in nodes for node in part.source.nodes_of(operator))
        }
        pins = [place for place in places(self.source.file) if (place.subgraph, place.position) in positions]
        if not pins:
            return self
        options = self.compilation.options
        if any(pin.label in variables.OPS for pin in pins):
            # A U85 takes all of a model's variables or none, and Vela crashes if it is shown only some uses.
            pins = [pin for pin in pins if pin.label not in variables.OPS]
            ignored = filter(None, (options.ignore_ops, "READ_VARIABLE,ASSIGN_VARIABLE,VAR_HANDLE"))
            options = replace(options, ignore_ops=",".join(ignored))
        again = compile_source(self.source, options, (*self.hidden, *pins))
        return replace(again, failure=self.failure)

    @cached_property
    def alignment(self) -> Alignment:
        return align(self.source.serialized, self.model, self.meaning, self.tasks or ())

    @cached_property
    def complaints(self) -> Mapping[Node, Complaint]:
        """By operator of the source file."""
        found: dict[Node, Complaint] = {}
        for complaint in self.compilation.complaints:
            name = PLAIN_NAME.match(complaint.tensor)
            value = self.source.by_name.get(name[1]) if name else None
            if value and value in self.source.serialized.producer:
                finding = self.source.with_real_names(complaint.finding)
                found.setdefault(self.source.serialized.producer[value], complaint._replace(finding=finding))
        return found

    @cached_property
    def _results(self) -> Mapping[str, Result]:
        producers = self.source.serialized.producer
        return {value.name: Result(value, node.index or 0) for value, node in producers.items()}

    @cached_property
    def served(self) -> Sequence[tuple[Task, Node]]:
        """Each task with the graph's node that it serves. One that Vela lost track of serves the next."""
        operators, operator = self.source.written.operators, len(self.source.written.operators) - 1
        served = []
        for task in reversed(self.tasks or ()):
            if task.source is not None:
                operator = task.source
            elif task.tensor in self._results:
                operator = self._results[task.tensor].operator
            served.append((task, operators[operator][0]))
        return served

    @cached_property
    def cost(self) -> Cost:
        if not self.is_estimated:
            return Cost()
        offloaded = (self.source.nodes_of(operator)[0] for operator in self.alignment.on_npu)
        cycles = Counter(dict.fromkeys((node.index for node in offloaded if self.tasks), 0))
        for task, node in self.served:
            if task.cycles:
                cycles[node.index] += task.cycles
        for body in self.bodies:
            cycles.update(body.cost.cycles)
        return Cost(
            self.compilation.cycles,
            self.compilation.memory_bytes["sram"],
            self.compilation.flash_bytes,
            {index: total for index, total in cycles.items() if index is not None},
            ram_bytes=self._planned_sram + sum(self.resident.values()),
            npu_ms=self.compilation.milliseconds,
        )

    @property
    def _planned_sram(self) -> int:
        """Vela can leave a result sticking out of the arena that it reports."""
        reported = self.compilation.memory_bytes["sram"]
        is_arena = self.compilation.arena_area == "SRAM"
        return max(reported, needs.planned_bytes(self.model.origin.encoding)) if is_arena else reported

    @cached_property
    def resident(self) -> Mapping[str, int]:
        """What lies in SRAM besides all that Vela counts there, with its bytes."""
        compilation, file = self.compilation, self.model.origin.encoding
        found = {
            "the weights": compilation.memory_bytes["on_chip_flash"] * weights_in_sram(compilation),
            "the state": needs.unplanned_state_bytes(file) * (compilation.arena_area == "SRAM"),
        }
        return {name: size for name, size in found.items() if size}

    @cached_property
    def served_at(self) -> Mapping[Node, Mapping[int, Node]]:
        """For each `ethos-u` operator, the graph's node that the operation at each offset serves."""
        nodes: dict[int | None, dict[int, Node]] = defaultdict(dict)
        for task, node in self.served:
            nodes[task.stream].update(dict.fromkeys(task.offsets, node))
        return {stream: nodes[number] for number, stream in enumerate(compiled.npu_operators(self.model))}

    @cached_property
    def disassemblies(self) -> Mapping[Node, Disassembly]:
        """By `ethos-u` operator."""
        return {
            stream: Disassembly(
                compiled.payload(stream), {offset: str(node) for offset, node in nodes.items()}
            )
            for stream, nodes in self.served_at.items()
        }

    @cached_property
    def _taps(self) -> Mapping[Node, Sequence[TensorTap]]:
        allocations = self.compilation.allocations if self.is_estimated else {}
        by_stream = defaultdict(list)
        for tap in tensor_taps(self.tasks or (), allocations, self._results):
            by_stream[tap.task.stream].append(tap)
        return {node: by_stream[number] for number, node in enumerate(compiled.npu_operators(self.model))}

    def model_up_to(self, results: Sequence[Value]) -> Graph | None:
        """The compiled model with only the operators that those values of the source graph need.

        None if it does not hold them all, or computes one of them after an operator that nothing runs.
        """
        model, serialized = self.model, self.source.serialized
        pairs = (*self.meaning.items(), *paired(model.outputs, serialized.outputs, self.meaning))
        copies = {self.source.originals.get(original.name): copy for copy, original in pairs}
        copies |= {self.source.originals[s.after.name]: copy.after for copy, s in self._state}
        wanted = [value for value in results if value in self.source.graph.producer and not value.is_constant]
        if not all(value in copies for value in wanted):
            return None
        outputs = tuple(copies[value] for value in wanted)
        needed, nodes = set(outputs), list[Node]()
        for node in reversed(model.nodes):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.update(node.operands)
        if not all(compiled.is_npu_operator(node) or reference.runtime_of(node) for node in nodes):
            return None
        file = replace(model.origin.encoding, boundary=(model.inputs, outputs))
        given = {value for node in nodes for value in node.outputs}
        kept = tuple(s if s.after in given else replace(s, after=s.before) for s in model.state)
        return Graph(
            model.inputs, outputs, tuple(reversed(nodes)), replace(model.origin, encoding=file), kept
        )

    @cached_property
    def _state(self) -> Sequence[tuple[State, State]]:
        return state.pairs(self.source, self.model, self.meaning)

    def executable(
        self, arithmetic: str | None = None, fallback: bool = True, part: tuple[Graph, Graph] | None = None
    ) -> Executable:
        """Runs the source graph's `step`. `part` is a part of that graph, with its `model_up_to`."""
        graph, model = part or (self.source.graph, self.model)
        with self._naming_known_faults():
            program, serialized = compiled.prepare(model, arithmetic, fallback), self.source.serialized
        inputs = paired(self.model.inputs, serialized.inputs, self.meaning)
        outputs = paired(self.model.outputs, serialized.outputs, self.meaning)
        outputs += [
            (copy, self.meaning[copy]) for copy in model.outputs if copy not in self.model.step.outputs
        ]
        outputs += [
            (copy.after, original.after) for copy, original in self._state if copy.after in model.producer
        ]
        outputs += state.updated_inputs(self.source, self.model, inputs)
        originals = self.source.originals

        def execute(arrays: Sequence[Array], inner: dict[Value, Array] | None) -> dict[Value, Array]:
            """What an application gets. `inner` is filled with all that can be seen besides."""
            known = dict(zip(graph.step.inputs, arrays, strict=True))
            values = dict(zip(serialized.inputs, arrays, strict=False))
            for kept in serialized.hidden_state:
                # State that the compiled model lacks stays as it is.
                values[kept.before] = values[kept.after] = known[originals[kept.name]]
            held = {copy.before: values[s.before].reshape(copy.before.shape) for copy, s in self._state}
            given = [values[original].reshape(copy.shape) for copy, original in inputs]
            tap_for = None if inner is None else partial(self._recorder, inner)
            with self._naming_known_faults():
                found = program.trace(given, tap_for, held)
            values |= _as_originals(found, outputs)
            if inner is not None:
                inner |= _as_originals(found, self.meaning.items()) | values
            return _with_all_outputs(graph.step, self.source.in_graph(values))

        def run(arrays: Sequence[Array]) -> list[Array]:
            values = execute(arrays, None)
            return [np.array(values.get(value, value.data)) for value in graph.step.outputs]

        def trace(arrays: Sequence[Array]) -> dict[Value, Array]:
            execute(arrays, inner := dict[Value, Array]())
            return self.source.in_graph(self._through_reshapes(inner))

        return Executable(
            run, trace, self.source.in_graph(state.initial(self.source, self.model, self.meaning))
        )

    def _recorder(self, values: dict[Value, Array], stream: Node, memory: Memory) -> Recorder:
        return Recorder(self._taps[stream], memory, values)

    @contextmanager
    def _naming_known_faults(self) -> Iterator[None]:
        """The simulator knows only an offset in the stream, which does not say what to change."""
        try:
            yield
        except StreamError as error:
            accelerator = self.compilation.options.accelerator
            causes = faults.causes_of(str(error), self.source, accelerator, self.alignment.on_host)
            raise StreamError(" ".join([str(error), *causes])) from None

    def _through_reshapes(self, values: dict[Value, Array]) -> dict[Value, Array]:
        """A reshape that Vela gave no work has the same bytes on both sides."""
        busy = {task.source for task in self.tasks or ()}
        idle = [
            (node.input(0), node.output)
            for node in self.source.serialized.nodes
            if node.op == "reshape" and node.index not in busy and node not in self.alignment.on_host
        ]
        for known, unknown in [*((y, x) for x, y in reversed(idle)), *(idle if self.tasks else ())]:
            if known in values and unknown not in values and known.quant == unknown.quant:
                values[unknown] = values[known].reshape(unknown.shape)
        return values


def _as_originals(found: Mapping[Value, Array], pairs: Iterable[tuple[Value, Value]]) -> dict[Value, Array]:
    return {
        original: np.asarray(found.get(copy, copy.data)).reshape(original.shape)
        for copy, original in pairs
        if (copy in found or copy.is_constant)
        and (copy.type.size, copy.dtype) == (original.type.size, original.dtype)
    }


def _with_all_outputs(graph: Graph, values: dict[Value, Array]) -> dict[Value, Array]:
    for value in graph.outputs:
        if value not in values and not value.is_constant:
            raise TargetError(
                f"Vela miscompiled the model: its file has no {value.type.brief} for the output "
                f"{value.name!r} of {graph.producer.get(value, 'the model')}. Try keeping that on the host."
            )
    return values


def paired(
    copies: Sequence[Value], originals: Sequence[Value], meaning: Mapping[Value, Value]
) -> list[tuple[Value, Value]]:
    """By position, as an application addresses them, unless Vela has dropped some."""
    if len(copies) == len(originals):
        return list(zip(copies, originals, strict=True))
    return [(copy, meaning[copy]) for copy in copies if copy in meaning]

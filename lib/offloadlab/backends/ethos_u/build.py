"""A source graph together with a compiled model of it: placement, cost, and a way to run and trace it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.alignment import Alignment, align
from offloadlab.backends.ethos_u.simulator.disassembly import Disassembly
from offloadlab.backends.ethos_u.taps import Recorder, Result, TensorTap, tensor_taps
from offloadlab.backends.ethos_u.vela.compiler import Compilation, Complaint, Options, Task, compile_model
from offloadlab.base.errors import ModelError, TargetError
from offloadlab.formats import tflite
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.partitioning import Cost, Executable

# A plain name, with any suffix that Vela gave to a tensor derived from it.
_PLAIN_NAME = re.compile(r"\b(t\d+)(?:_\w+)?\b")


@dataclass(frozen=True, eq=False)
class SourceFile:
    """A graph as the TFLite file that Vela is given, in which names are plain and unique."""

    graph: Graph
    written: tflite.Written
    serialized: Graph
    """That file, read back. Its operators are the ones that Vela reports on."""

    @staticmethod
    def of(graph: Graph) -> SourceFile:
        # Vela keeps a constant output but drops its contents, so it is not shown any.
        running = tuple(value for value in graph.outputs if not value.is_constant)
        shown = replace(graph, outputs=running) if 0 < len(running) < len(graph.outputs) else graph
        try:
            written = tflite.write(shown, plain_names=True)
        except ModelError as error:
            raise TargetError(f"Vela compiles only TFLite models. {error}") from None
        return SourceFile(graph, written, tflite.read(written.data))

    @cached_property
    def by_name(self) -> Mapping[str, Value]:
        serialized = self.serialized
        return {value.name: value for value in (*serialized.inputs, *serialized.producer)}

    @cached_property
    def originals(self) -> Mapping[str, Value]:
        """The graph's own values, by plain name."""
        return {f"t{index}": value for value, index in self.written.tensors.items()}

    def nodes_of(self, operator: Node) -> tuple[Node, ...]:
        """The graph's own nodes behind an operator of the file."""
        return self.written.operators[self.serialized.position[operator]]

    def in_graph(self, values: Mapping[Value, Array]) -> dict[Value, Array]:
        """Results of the file, by the graph's own values."""
        return {self.originals[v.name]: array for v, array in values.items() if v.name in self.originals}

    def with_real_names(self, text: str) -> str:
        def real(match: re.Match[str]) -> str:
            return self.originals[match[1]].name or "unnamed" if match[1] in self.originals else match[0]

        return _PLAIN_NAME.sub(real, text)

    def compile(self, options: Options) -> Build:
        try:
            compilation = compile_model(self.written.data, options)
        except TargetError as error:
            raise TargetError(self.with_real_names(str(error))) from None
        try:
            model = tflite.read(compilation.model, "its output")
        except ModelError as error:
            reason = self.with_real_names(str(error).removesuffix(" Export the model again."))
            raise TargetError(f"Vela miscompiled the model for {options.accelerator}. {reason}") from None
        tensors = (*model.inputs, *model.producer)
        meaning = {value: self.by_name[value.name] for value in tensors if value.name in self.by_name}
        # Vela's database numbers the operators of every subgraph from 0, and does not say which is meant.
        tasks = compilation.tasks if len(self.serialized.origin.encoding.model.subgraphs) == 1 else None
        return Build(self, model, meaning, compilation, tasks)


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

    @cached_property
    def alignment(self) -> Alignment:
        return align(self.source.serialized, self.model, self.meaning, self.tasks or ())

    @cached_property
    def complaints(self) -> Mapping[Node, Complaint]:
        """By operator of the source file."""
        found: dict[Node, Complaint] = {}
        for complaint in self.compilation.complaints:
            name = _PLAIN_NAME.match(complaint.tensor)
            value = self.source.by_name.get(name[1]) if name else None
            if value and value in self.source.serialized.producer:
                finding = self.source.with_real_names(complaint.finding)
                found.setdefault(self.source.serialized.producer[value], complaint._replace(finding=finding))
        return found

    @cached_property
    def _results(self) -> Mapping[str, Result]:
        serialized = self.source.serialized
        return {
            value.name: Result(value, serialized.position[node])
            for value, node in serialized.producer.items()
        }

    @cached_property
    def _served(self) -> Sequence[tuple[Task, Node]]:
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
        for task, node in self._served:
            if task.cycles:
                cycles[node.index] += task.cycles
        memory = self.compilation.memory_bytes
        flash = memory["on_chip_flash"] + memory["off_chip_flash"]
        return Cost(
            self.compilation.cycles,
            memory["sram"],
            None if memory["dram"] and not flash else flash,
            {index: total for index, total in cycles.items() if index is not None},
        )

    @cached_property
    def served_at(self) -> Mapping[Node, Mapping[int, Node]]:
        """For each `ethos-u` operator, the graph's node that the operation at each offset serves."""
        nodes: dict[int | None, dict[int, Node]] = defaultdict(dict)
        for task, node in self._served:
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

    def executable(self, arithmetic: str | None = None, fallback: bool = True) -> Executable:
        """Takes and gives the source graph's tensors."""
        program, serialized = compiled.prepare(self.model, arithmetic, fallback), self.source.serialized
        inputs = paired(self.model.inputs, serialized.inputs, self.meaning)
        outputs = paired(self.model.outputs, serialized.outputs, self.meaning)

        def execute(arrays: Sequence[Array], tapped: bool) -> dict[Value, Array]:
            values = dict(zip(serialized.inputs, arrays, strict=True))
            given = [values[original].reshape(copy.shape) for copy, original in inputs]
            tap_for = (lambda node, memory: Recorder(self._taps[node], memory, values)) if tapped else None
            found = program.trace(given, tap_for)
            for copy, original in (*(self.meaning.items() if tapped else ()), *outputs):
                if (copy.type.size, copy.dtype) == (original.type.size, original.dtype):
                    values[original] = np.asarray(found.get(copy, copy.data)).reshape(original.shape)
            return values

        def run(arrays: Sequence[Array]) -> list[Array]:
            values = self.source.in_graph(execute(arrays, tapped=False))
            return [np.array(values.get(value, value.data)) for value in self.source.graph.outputs]

        def trace(arrays: Sequence[Array]) -> dict[Value, Array]:
            return self.source.in_graph(self._through_reshapes(execute(arrays, tapped=True)))

        return Executable(run, trace)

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


def paired(
    copies: Sequence[Value], originals: Sequence[Value], meaning: Mapping[Value, Value]
) -> list[tuple[Value, Value]]:
    """By position, as an application addresses them, unless Vela has dropped some."""
    if len(copies) == len(originals):
        return list(zip(copies, originals, strict=True))
    return [(copy, meaning[copy]) for copy in copies if copy in meaning]

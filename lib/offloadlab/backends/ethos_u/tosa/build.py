"""A TOSA graph together with what Vela makes of it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

from offloadlab.backends.ethos_u.options import weights_in_sram
from offloadlab.backends.ethos_u.simulator.disassembly import Disassembly
from offloadlab.backends.ethos_u.simulator.operations import StreamError
from offloadlab.backends.ethos_u.taps import Recorder, Result, TensorTap, tensor_taps
from offloadlab.backends.ethos_u.tosa.stream import RawStream, Runner
from offloadlab.backends.ethos_u.vela.compiler import Compilation, Options, compile_model
from offloadlab.base.cache import cached
from offloadlab.base.errors import SetupError, TargetError, UnsupportedError
from offloadlab.formats import tosa
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.partitioning import Cost, Executable

_PLAIN_NAME = re.compile(r"[\w./:-]+", re.ASCII)


@dataclass(frozen=True)
class RawOptions(Options):
    further_flags: tuple[str, ...] = ()

    @staticmethod
    def of(options: Options) -> "RawOptions":
        return RawOptions(**{field.name: getattr(options, field.name) for field in fields(options)})

    @property
    def flags(self) -> list[str]:
        return [*super().flags, "--output-format=raw", *self.further_flags]


@dataclass(frozen=True, eq=False)
class Build:
    graph: Graph
    file: Graph
    """The graph as Vela was given it: the same nodes, perhaps with other indices and names."""
    compilation: Compilation

    @cached_property
    def stream(self) -> RawStream:
        return RawStream.from_npz(self.compilation.model)

    @cached_property
    def _served(self) -> Sequence[Node]:
        """For each task, the graph's node that it serves. One that Vela lost track of serves the next."""
        nodes = {own.index: node for own, node in zip(self.file.nodes, self.graph.nodes, strict=True)}
        served = [self.graph.nodes[-1]]
        for task in reversed(self.compilation.tasks):
            served.append(nodes.get(task.source, served[-1]))
        return served[:0:-1]

    @cached_property
    def cycles(self) -> Mapping[Node, int]:
        cycles = Counter(dict.fromkeys(self.graph.running, 0))
        for task, node in zip(self.compilation.tasks, self._served, strict=True):
            cycles[node] += task.cycles
        return cycles

    @property
    def cost(self) -> Cost:
        compilation, memory = self.compilation, self.compilation.memory_bytes
        return Cost(
            compilation.cycles,
            memory["sram"],
            compilation.flash_bytes,
            {node.index: cycles for node, cycles in self.cycles.items() if node.index is not None},
            ram_bytes=memory["sram"] + len(self.stream.weights) * weights_in_sram(compilation),
            file_bytes=len(self.stream.payload) + len(self.stream.weights),
            npu_ms=compilation.milliseconds,
        )

    def disassembly(self, shown: Mapping[Node, Node] | None = None) -> Disassembly:
        """`shown` gives the nodes to name in place of the graph's."""
        pairs = zip(self.compilation.tasks, self._served, strict=True)
        names = {at: str(shown[node] if shown else node) for task, node in pairs for at in task.offsets}
        return Disassembly(self.stream.payload, names)

    @cached_property
    def _taps(self) -> Sequence[TensorTap]:
        results = {
            own.output.name: Result(node.output, own.index or 0)
            for own, node in zip(self.file.nodes, self.graph.nodes, strict=True)
        }
        return tensor_taps(self.compilation.tasks, self.compilation.allocations, results)

    def trace(self, runner: Runner, arrays: Sequence[Array]) -> tuple[list[Array], dict[Value, Array]]:
        """The outputs and the inner tensors that can be seen, for a runner that has this build's commands."""
        inner: dict[Value, Array] = {}
        outputs = runner.run(arrays, lambda memory: Recorder(self._taps, memory, inner))
        return outputs, {value: array for value, array in inner.items() if value not in self.graph.outputs}

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.stream, self.graph.inputs, self.graph.outputs)

    @cached_property
    def flaw(self) -> tuple[Node, str] | None:
        """The first operator with a command that has no meaning, and what is wrong with that."""
        try:
            self._runner.try_out()
        except StreamError as error:
            if error.offset is not None:
                # A transfer belongs to no task, and comes before the one that needs it.
                pairs = zip(self.compilation.tasks, self._served, strict=True)
                later = (node for task, node in pairs if max(task.offsets, default=-1) >= error.offset)
                return next(later, self.graph.nodes[-1]), error.finding
        except (UnsupportedError, SetupError):
            # That is a limit of the simulator or the installation, which a run reports.
            pass
        return None

    def executable(self) -> Executable:
        runner = self._runner

        def trace(arrays: Sequence[Array]) -> dict[Value, Array]:
            outputs, inner = self.trace(runner, arrays)
            return inner | dict(zip(self.graph.outputs, outputs, strict=True))

        return Executable(runner.run, trace)


@cached
def build_of(graph: Graph, options: RawOptions) -> Build:
    """Vela is given the graph's own file, unless that has names which Vela's reports cannot hold."""
    is_plain = all(
        _PLAIN_NAME.fullmatch(value.name) for value in (*graph.inputs, *graph.producer, *graph.constants)
    )
    content = tosa.write(graph, plain_names=not is_plain)
    try:
        compilation = compile_model(content, options)
    except TargetError as error:
        # What follows is advice for a model whose operators can be left on the host.
        raise TargetError(str(error).partition(" If one kind of operator")[0]) from None
    return Build(graph, graph if content is graph.origin.data else tosa.read(content), compilation)

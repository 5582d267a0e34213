"""Runs an ExecuTorch program: Ethos-U delegates on the simulator, and the rest on the reference."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from offloadlab import reference
from offloadlab.backends.ethos_u.simulator.operations import StreamError
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.backends.ethos_u.tosa.build import Build, RawOptions
from offloadlab.backends.ethos_u.tosa.stream import RawStream, Runner
from offloadlab.base.cache import cached
from offloadlab.base.errors import UnsupportedError
from offloadlab.formats.executorch import delegate_of
from offloadlab.ir import Array, Graph, Node, Value, in_sequence

BACKEND = "EthosUBackend"

# A program is anyone's file, so of the flags that it records only these are passed on. None names a path.
_NAMED_FLAG = re.compile(r"--(system-config|memory-mode|optimise|arena-cache-size)[= ](\w[\w.-]*)")
_FURTHER_FLAG = re.compile(
    r"--(?:tensor-allocator|max-block-dependency|cpu-tensor-alignment|hillclimb-max-iterations|"
    r"cop-format)[= ]\w+"
    r"|--(?:disable-(?:chaining|fwd|cascading|buffering|ifm-reuse)|force-symmetric-int-weights)\b"
)


def is_on_npu(node: Node) -> bool:
    delegate = delegate_of(node)
    return delegate is not None and delegate.backend == BACKEND


@cached
def stream_of(call: Node) -> RawStream:
    delegate = delegate_of(call)
    assert delegate is not None
    try:
        return RawStream.from_blocks(delegate.data, delegate.named_data)
    except (KeyError, struct.error):
        raise StreamError(
            f"The data of {delegate} is damaged, is kept in a separate .ptd file, or is from an ExecuTorch "
            "before 1.0. Export the program again, as one file."
        ) from None


def options_of(call: Node) -> RawOptions:
    """Those that the delegate was compiled with, apart from a configuration file of the user's own."""
    flags = getattr(delegate_of(call), "specs", {}).get("compile_flags", "")
    named = {name.replace("-", "_"): value for name, value in _NAMED_FLAG.findall(flags)}
    size = named.pop("arena_cache_size", "")
    further = tuple(flag.replace(" ", "=") for flag in _FURTHER_FLAG.findall(flags))
    options = RawOptions(read_payload(stream_of(call).payload).hardware.name, further_flags=further, **named)
    return replace(options, arena_cache_size=int(size) if size.isdecimal() else None)


class Program:
    """`nodes` are those of the program that are run. By default, all."""

    def __init__(self, graph: Graph, arithmetic: str | None, nodes: Sequence[Node] | None = None) -> None:
        self._graph, self._nodes = graph, graph.nodes if nodes is None else nodes
        self._runners = {node: runner_of(node) for node in self._nodes if is_on_npu(node)}
        self._host = {node: _on_host(graph, node, arithmetic) for node in self._nodes if not is_on_npu(node)}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._step([*inputs, *self._graph.initial.values()])[: len(self._graph.outputs)]

    def run_sequence(self, frames: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        return in_sequence(self._graph, self._step, frames, self._graph.initial)

    def _step(self, inputs: Sequence[Array]) -> list[Array]:
        values = self.trace(inputs)
        return [np.array(values.get(value, value.data)) for value in self._graph.step.outputs]

    def trace(
        self,
        inputs: Sequence[Array],
        builds: Mapping[Node, Build] | None = None,
        show: Callable[[Node, Mapping[Value, Array]], None] | None = None,
    ) -> dict[Value, Array]:
        """The program's tensors, from its inputs and its state.

        For each call that has a build, `show` is given the tensors inside it.
        """
        values = dict(zip(self._graph.step.inputs, inputs, strict=True))
        for node in self._nodes:
            if host := self._host.get(node):
                results = host.run([values[value] for value in host.graph.inputs])
            else:
                given = [np.asarray(values.get(value, value.data)) for value in node.operands]
                if builds and show and node in builds:
                    results, inner = builds[node].trace(self._runners[node], given)
                    show(node, inner)
                else:
                    results = self._runners[node].run(given)
            values.update(zip(node.outputs, results, strict=True))
        return values


@cached
def runner_of(call: Node) -> Runner:
    try:
        return Runner(stream_of(call), call.operands, call.outputs)
    except StreamError as error:
        raise StreamError(f"The program's {delegate_of(call)} cannot run. {error}") from None


def _on_host(graph: Graph, node: Node, arithmetic: str | None) -> reference.Program:
    if delegate := delegate_of(node):
        raise UnsupportedError(
            f"The program's {delegate} is for {delegate.backend}, and only those for an Ethos-U are run here."
        )
    return reference.prepare(graph.part([node], node.outputs), arithmetic)


@cached
def prepare(graph: Graph, arithmetic: str | None) -> Program:
    return Program(graph, arithmetic)

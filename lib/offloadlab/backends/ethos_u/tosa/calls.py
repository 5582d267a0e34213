"""A call of an Ethos-U delegate, beside what Vela makes of its TOSA here.

A delegate has no debug database. If a fresh build has the same commands, its database describes the delegate
too. Otherwise only the delegate's inputs and outputs can be seen.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offloadlab import reference
from offloadlab.backends.ethos_u.options import weights_in_sram
from offloadlab.backends.ethos_u.simulator.operations import StreamError
from offloadlab.backends.ethos_u.tosa import faults
from offloadlab.backends.ethos_u.tosa.build import Build, RawOptions, build_of
from offloadlab.backends.ethos_u.tosa.delegates import options_of, runner_of, stream_of
from offloadlab.backends.ethos_u.tosa.stream import RawStream
from offloadlab.backends.ethos_u.vela import worker as vela_worker
from offloadlab.base.errors import Error, ModelError, SetupError, TargetError, UnsupportedError
from offloadlab.base.words import listing
from offloadlab.datasets.random_inputs import random_inputs
from offloadlab.formats.executorch import Inlined, delegate_of
from offloadlab.ir import Graph, Node
from offloadlab.partitioning import Cost

_ALL_IN_SRAM, _SHARED, _DEDICATED = "Sram_Only", "Shared_Sram", "Dedicated_Sram"
"""How the names of Vela's own memory modes begin."""


@dataclass(frozen=True, eq=False)
class Call:
    node: Node
    inlined: Inlined | None
    own_options: RawOptions | None
    """The user's, which bring a configuration file."""

    @property
    def title(self) -> str:
        return str(delegate_of(self.node))

    @property
    def stream(self) -> RawStream:
        return stream_of(self.node)

    @property
    def source(self) -> Graph | None:
        return self.inlined.sources[self.node] if self.inlined else None

    @property
    def copies(self) -> Mapping[Node, Node]:
        """For each operator of the source, that of the planned graph."""
        return self.inlined.copies[self.node] if self.inlined else {}

    @cached_property
    def options(self) -> RawOptions:
        given = vars(self.own_options) if self.own_options else {}
        return replace(options_of(self.node), **{key: value for key, value in given.items() if value})

    @cached_property
    def _attempt(self) -> Build | Error | None:
        try:
            return build_of(self.source, self.options) if self.source else None
        except (TargetError, ModelError) as error:
            return error

    @property
    def fresh(self) -> Build | None:
        return self._attempt if isinstance(self._attempt, Build) else None

    @property
    def twin(self) -> Build | None:
        """The fresh build, if it has the delegate's very commands."""
        return self.fresh if self.fresh and self.fresh.stream.payload == self.stream.payload else None

    @cached_property
    def obstacle(self) -> str | None:
        """Why no NPU could run it."""
        stream, outputs = self.stream, self.node.outputs
        cause = faults.lost_output(self.source, stream, self.copies) * (len(stream.outputs) < len(outputs))
        misfits = list(stream.misfits(self.node.operands, outputs))
        if misfits:
            found = f"The call of {self.title} does not fit its command stream, which has {listing(misfits)}."
            return found + cause
        try:
            runner_of(self.node).try_out()
        except StreamError as error:
            if self.twin and self.twin.flaw:
                node, finding = self.twin.flaw
                return faults.broken_command(node, finding, self.twin.graph, self.copies)
            found = f"The program's {self.title} cannot run. {error.finding}" if error.finding else str(error)
            return " ".join(filter(None, (found, self.second_look)))
        except (UnsupportedError, SetupError):
            # That is a limit of the simulator or the installation, which a run reports.
            pass
        return None

    @property
    def defects(self) -> Sequence[str]:
        """What is wrong with it, whatever a run shows."""
        if self.obstacle:
            return [self.obstacle]
        if self.twin and self.twin.stream.weights != self.stream.weights:
            return [
                f"The commands of {self.title} are those that Vela makes of its TOSA, but the weights, "
                "scales or tables are not. The program is damaged, or the TOSA is from another export: "
                "export both again."
            ]
        return []

    @cached_property
    def second_look(self) -> str | None:
        """For a delegate that went wrong: whether the fresh build goes wrong too, and where."""
        if self.fresh is None:
            return None
        graph, subject = self.fresh.graph, f"Vela {vela_worker.version()}'s own stream for {self.title}"
        if self.fresh.flaw:
            broken = faults.broken_command(*self.fresh.flaw, graph, self.copies)
            return f"{subject} cannot run either. {broken}"
        with suppress(Error):
            sample, trace = random_inputs(graph), self.fresh.executable().trace
            assert trace is not None
            found, expected = trace(sample), reference.prepare(graph).trace(sample)
            for node in (node for node in graph.nodes if node.output in found):
                if not np.array_equal(found[node.output], expected[node.output]):
                    return f"{subject} goes wrong too, first seen at {self.copies[node]}."
            return (
                f"{subject} is exact on a random sample. So export the program again with that Vela, and "
                "make sure that the TOSA is from the same export."
            )
        return None

    @property
    def why_no_twin(self) -> str:
        if self.fresh:
            return (
                f"Vela {vela_worker.version()} makes other commands of the TOSA. Those take an estimated "
                f"{self.fresh.compilation.cycles:,} cycles."
            )
        return (
            f"the TOSA cannot be compiled here ({str(self._attempt).rstrip('.')}). If the program was "
            "compiled with your own .ini file, give the options config, system_config and memory_mode."
        )


def _in_sram(program: Graph, calls: Sequence[Call]) -> dict[str, int] | None:
    """All that must lie there, with its bytes. None if the memory mode is not one of Vela's own."""
    streams, fresh, mode = [call.stream for call in calls], calls[0].fresh, calls[0].options.memory_mode or ""
    if fresh:
        is_dedicated, has_weights = fresh.compilation.arena_area != "SRAM", weights_in_sram(fresh.compilation)
    elif mode.startswith((_ALL_IN_SRAM, _SHARED, _DEDICATED)):
        is_dedicated, has_weights = mode.startswith(_DEDICATED), mode.startswith(_ALL_IN_SRAM)
    else:
        return None
    # Delegates run one after another, so they share their working memory.
    if is_dedicated:
        return {"the NPU's dedicated memory": max(stream.fast_bytes for stream in streams)}
    return {
        "the NPU's arena": max(stream.arena_bytes for stream in streams),
        "the program's own tensors": program.origin.encoding.planned_bytes,
        "the weights": _weight_bytes(calls) * has_weights,
        "the state": sum(len(stream.state) for stream in streams),
    }


def _weight_bytes(calls: Sequence[Call]) -> int:
    return sum({call.title: len(call.stream.weights) for call in calls}.values())


def cost_of(program: Graph, calls: Sequence[Call]) -> Cost:
    file_bytes = program.origin.encoding.file_bytes
    if not calls:
        return Cost(file_bytes=file_bytes)
    builds, sram = [call.fresh for call in calls if call.fresh], _in_sram(program, calls)
    is_estimated = len(builds) == len(calls)
    cycles = {call.copies[n].index: own for call in calls if call.twin for n, own in call.twin.cycles.items()}
    return Cost(
        sum(build.compilation.cycles for build in builds) if is_estimated else None,
        max(call.stream.fast_bytes or call.stream.arena_bytes for call in calls),
        _weight_bytes(calls),
        {index: own for index, own in cycles.items() if index is not None},
        ram_bytes=None if sram is None else sum(sram.values()),
        file_bytes=file_bytes,
        npu_ms=sum(build.compilation.milliseconds for build in builds) if is_estimated else None,
    )


def notes_on(program: Graph, calls: Sequence[Call]) -> Iterator[str]:
    if not calls:
        return
    if twins := [call.title for call in calls if call.twin]:
        yield (
            f"Vela {vela_worker.version()} rebuilds the very commands of {listing(twins, most=6)}, so errors "
            "and costs there are for each operator, or each group that Vela fuses."
        )
    for call in (call for call in calls if call.source and not call.twin):
        yield f"The operators of {call.title} share one error and one cost, because {call.why_no_twin}"
    options, sram = calls[0].options, _in_sram(program, calls)
    if options.system_config and options.memory_mode:
        yield f"The program is compiled for {options.system_config} with memory mode {options.memory_mode}."
    if sram is None:
        arena = max(call.stream.arena_bytes for call in calls)
        yield f"Its delegates need an arena of {arena:,} bytes, and it does not say in which memory."
    elif parts := [f"{size:,} bytes for {name}" for name, size in sram.items() if size]:
        yield f"In SRAM it needs {listing(parts)}. The ExecuTorch runtime takes more, which is not counted."
    if any(call.stream.state for call in calls):
        yield "A delegate keeps state from one run to the next. Here every run starts afresh."

"""The interpreter: a graph with a kernel prepared for each node."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from offloadlab import formats
from offloadlab.base.cache import cached
from offloadlab.base.errors import Error, UnsupportedError
from offloadlab.ir import CALL, Array, Carrier, Graph, Node, Value, in_sequence, missing_weights
from offloadlab.ir.control import Body, control_of
from offloadlab.ops import registry
from offloadlab.ops.arithmetic import Arithmetic, named
from offloadlab.reference import control_flow
from offloadlab.reference.control_flow import RunBody
from offloadlab.reference.runtimes import (
    Absent,
    fallback_kernel,
    loaded_whole,
    needs_whole_model,
    numpy_kernel,
    second_opinion_kernel,
    whole_model,
)

# Samples run together until their largest tensor has about this many bytes. More would leave the cache.
_BATCH_BYTES = 1 << 19
_FAILED_NODE = "failed_node"

Disturbance = Callable[[Node, list[Any]], list[Any]]
"""Takes a node and the arrays of its inputs, and gives the arrays that it is to read instead."""


def default_arithmetic(graph: Graph) -> str:
    return formats.of(graph).arithmetic


def failed_node(error: Error) -> Node | None:
    """The node that the reference was running on a single sample, if that raised the error."""
    return vars(error).get(_FAILED_NODE)


def check_arithmetic(name: str) -> None:
    named(name)


def prepare(graph: Graph, arithmetic: str | None = None, fallback: bool = True) -> "Program":
    """Without `fallback`, an operator that has no NumPy kernel is an error."""
    chosen = named(default_arithmetic(graph) if arithmetic is None else arithmetic)
    return _program(graph, chosen, bool(fallback))


def with_second_opinion(graph: Graph, arithmetic: str) -> "Program":
    """As `prepare`, but an operator that has a second opinion runs on that, and not on its file's runtime."""
    return _program(graph, named(arithmetic), True, second_opinion=True)


@cached
def _program(graph: Graph, arithmetic: Arithmetic, fallback: bool, second_opinion: bool = False) -> "Program":
    return Program(graph, arithmetic, fallback, second_opinion)


@dataclass(frozen=True, slots=True)
class _Instruction:
    node: Node
    kernel: registry.Kernel
    is_ours: bool
    """Whether the kernel is the registry's. Any other gives a list of finished arrays."""
    last_uses: list[Value]


class Program:
    """Inputs are given by position, and must already have the right shapes and dtypes."""

    def __init__(self, graph: Graph, arithmetic: Arithmetic, fallback: bool, second_opinion: bool) -> None:
        self.graph = graph
        self._options = (arithmetic, fallback, second_opinion)
        running = graph.running
        if missing := missing_weights([*graph.outputs, *(x for node in running for x in node.operands)]):
            raise UnsupportedError(f"The model cannot run without its weights: {missing.rstrip('.')}.")
        self._is_whole = bool(fallback and any(map(needs_whole_model, running)) and graph.origin.data)
        if self._is_whole:
            self._steps = [_Instruction(*whole_model(graph), False, [])]
        else:
            self._steps = [
                _Instruction(node, *_kernel(node, arithmetic, fallback, second_opinion), [])
                for node in running
            ]
        last_user = {x: step for step in self._steps for x in (*step.node.operands, *step.node.outputs)}
        returned = set(graph.outputs)
        for value, step in last_user.items():
            if value not in returned and not value.is_constant:
                step.last_uses.append(value)

    def run(
        self, arrays: Sequence[Array], disturb: Disturbance | None = None, run_body: RunBody | None = None
    ) -> list[Array]:
        """The outputs, as fresh arrays. `run_body` runs the subgraphs of loops and branches in our place."""
        known = self._execute(arrays, keep=False, disturb=disturb, run_body=run_body)
        return [np.array(known.get(value, value.data), order="C") for value in self.graph.outputs]

    def trace(self, arrays: Sequence[Array]) -> dict[Value, Array]:
        """The inputs and every node's results. They may share memory, so they are not to be written to."""
        return self._with_constants(self._execute(arrays, keep=True))

    def run_many(self, samples: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        """`run` for each sample. Several go through each kernel at once, where that kernel allows it."""
        for known in self._execute_many(samples, keep=False):
            yield [np.array(known.get(value, value.data), order="C") for value in self.graph.outputs]

    def run_sequence(self, frames: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        """`run` for each frame, with the state that the one before has left."""
        if self._is_whole and not self.graph.hidden_state:
            return in_sequence(self.graph, loaded_whole(self.graph), frames)
        return in_sequence(self.graph, _program(self.graph.step, *self._options).run, frames)

    def frame_tracer(self) -> Callable[[Sequence[Array]], dict[Value, Array]]:
        """A `trace` that carries the state from each call to the next."""
        carrier, step = Carrier(self.graph), _program(self.graph.step, *self._options)

        def trace(frame: Sequence[Array]) -> dict[Value, Array]:
            values = step.trace(carrier.inputs(frame))
            carrier.keep([values[value] for value in step.graph.outputs])
            return values

        return trace

    def trace_many(self, samples: Iterable[Sequence[Array]]) -> Iterator[dict[Value, Array]]:
        return map(self._with_constants, self._execute_many(samples, keep=True))

    @property
    def batch_size(self) -> int:
        """How many samples `run_many` and `trace_many` read ahead."""
        largest = max((value.type.nbytes for step in self._steps for value in step.node.outputs), default=1)
        return min(256, max(1, _BATCH_BYTES // max(1, largest)))

    def _with_constants(self, known: dict[Value, Array]) -> dict[Value, Array]:
        given = (*self.graph.producer, *self.graph.outputs)
        return known | {value: value.data for value in given if value.data is not None}

    def _execute(
        self,
        arrays: Sequence[Array],
        keep: bool,
        disturb: Disturbance | None = None,
        run_body: RunBody | None = None,
    ) -> dict[Value, Array]:
        def run_here(body: Body, inputs: Sequence[Array]) -> list[Array]:
            # A branch is prepared when it is first taken, so one that never is needs no kernels.
            return _program(body.graph, *self._options).run(inputs, disturb)

        known = self.graph.initial | dict(zip(self.graph.inputs, arrays, strict=True))
        with np.errstate(all="ignore"):
            for step in self._steps:
                node = step.node
                given: list[Any] = [x and known.get(x, x.data) for x in node.inputs]
                given = disturb(node, given) if disturb else given
                try:
                    if step.is_ours:
                        results = registry.evaluate(node, step.kernel, given)
                    elif control_of(node):
                        results = step.kernel(given, run_body or run_here)
                    else:
                        results = step.kernel(*given)
                except Error as error:
                    vars(error)[_FAILED_NODE] = node
                    raise
                for value, array in zip(node.outputs, results, strict=True):
                    known[value] = array
                for value in () if keep else step.last_uses:
                    del known[value]
        return known

    def _execute_many(self, samples: Iterable[Sequence[Array]], keep: bool) -> Iterator[dict[Value, Array]]:
        if self.graph.hidden_state or not all(step.is_ours for step in self._steps):
            yield from (self._execute(arrays, keep) for arrays in samples)
            return
        remaining, size = iter(samples), self.batch_size
        while group := list(islice(remaining, size)):
            stacks = {
                value: np.stack(column) for value, *column in zip(self.graph.inputs, *group, strict=True)
            }
            with np.errstate(all="ignore"):
                for step in self._steps:
                    stacks.update(zip(step.node.outputs, _on_stacks(step, stacks, len(group)), strict=True))
                    for value in () if keep else step.last_uses:
                        del stacks[value]
            for sample in range(len(group)):
                yield {value: stack[sample, ...] for value, stack in stacks.items()}


def _on_stacks(step: _Instruction, stacks: dict[Value, Array], samples: int) -> list[Array]:
    """A stack has one more axis than its value, in front, which runs over the samples."""
    node = step.node

    def evaluate(pick: Callable[[Value], Array], *leading: int) -> list[Array]:
        arrays = [None if x is None else pick(x) if x in stacks else x.data for x in node.inputs]
        return registry.evaluate(node, step.kernel, arrays, leading)

    if registry.batches(node) and all(value.type.size for value in (*node.operands, *node.outputs)):
        return evaluate(lambda x: stacks[x].reshape(-1, *x.shape[1:]), samples)
    results = [evaluate(partial(_one_of, stacks, sample)) for sample in range(samples)]
    return [np.stack(column) for column in zip(*results, strict=True)]


def _one_of(stacks: dict[Value, Array], sample: int, value: Value) -> Array:
    return stacks[value][sample, ...]


def _kernel(
    node: Node, arithmetic: Arithmetic, fallback: bool, second_opinion: bool
) -> tuple[registry.Kernel, bool]:
    """The kernel, and whether it is the registry's."""
    if node.op == CALL:
        callee = prepare(node.attrs["graph"], arithmetic.name, fallback)
        return lambda *arrays: callee.run(arrays), False
    if control_of(node):
        return partial(control_flow.run, node), False
    ours = numpy_kernel(node, arithmetic)
    if not isinstance(ours, Absent):
        return ours, True
    if not fallback:
        advice = " With fallback=True it runs on its file's own runtime." if node.source else ""
        raise UnsupportedError(ours.reason + advice)
    if second_opinion and not isinstance(second := second_opinion_kernel(node), Absent):
        return second, False
    theirs = fallback_kernel(node)
    if isinstance(theirs, Absent):
        raise UnsupportedError(f"{ours.reason} {theirs.reason}".strip())
    return theirs, False

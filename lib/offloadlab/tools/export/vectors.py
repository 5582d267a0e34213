"""Test vectors: samples that were compared, with what the very file that is exported gives for them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from offloadlab import backends
from offloadlab.base.errors import TargetError
from offloadlab.comparison.result import Comparison
from offloadlab.datasets.inputs import generated_samples, samples_for
from offloadlab.ir import Array, Graph, Value
from offloadlab.ir.sequences import Carrier
from offloadlab.partitioning import compile_plan

_MOST_SAMPLES, _MOST_FRAMES = 4, 64
_MOST_BYTES = 128 * 1024
"""They share the board's flash with the model."""


@dataclass(frozen=True)
class Vectors:
    inputs: Sequence[Sequence[Array]]
    outputs: Sequence[Sequence[Array]]
    """For each sample, in the order of the source model."""
    fed: Sequence[int]
    """For each input of the compiled file, its position in the source model. A compiler drops unused ones."""
    read: Sequence[int]
    """For each output of the source model, its position in the compiled file."""
    is_sequence: bool

    @property
    def vary(self) -> bool:
        """Whether the outputs differ from sample to sample or, with one sample, from value to value."""
        if len(self.outputs) > 1:
            return len({as_bytes([sample]) for sample in self.outputs}) > 1
        return any(len(np.unique(array)) > 1 for array in self.outputs[0])


def vectors_for(result: Comparison, model: Graph, wanted: int | None) -> Vectors:
    """`model` is the compiled file."""
    graph, compiler = result.plan.graph, backends.compiled_by(model)
    assert compiler is not None
    is_sequence = bool(graph.state and result.frames)
    inputs, checked = _run_plan(result, wanted or _how_many(graph, is_sequence), is_sequence)
    fed, read = _positions(model.inputs, graph.inputs), _positions(graph.outputs, model.outputs)
    program = compiler.prepare(model, result.arithmetic, True)
    given = [[x[at].reshape(y.shape) for at, y in zip(fed, model.inputs, strict=True)] for x in inputs]
    runs = program.run_sequence(given) if is_sequence and graph.hidden_state else map(program.run, given)
    outputs = [[run[at] for at in read] for run in runs]
    if as_bytes(outputs) != as_bytes(checked):
        raise TargetError("Nothing was exported: the compiled file gives other outputs than the plan did.")
    return Vectors(inputs, outputs, fed, read, is_sequence)


def _how_many(graph: Graph, is_sequence: bool) -> int:
    fitting = _MOST_BYTES // max(1, sum(value.type.nbytes for value in (*graph.inputs, *graph.outputs)))
    # State shows only from the second frame on.
    return max(2, min(_MOST_FRAMES, fitting)) if is_sequence else max(1, min(_MOST_SAMPLES, fitting))


def _compared_samples(result: Comparison) -> Iterable[list[Array]]:
    graph = result.plan.graph
    if result.inputs is None and not graph.state:
        return (arrays for name, arrays in generated_samples(graph) if name in result.source)
    return samples_for(graph, result.inputs)


def _run_plan(
    result: Comparison, most: int, is_sequence: bool
) -> tuple[list[list[Array]], list[list[Array]]]:
    """In a sequence, an input that is paired with an output holds what the frame before gave."""
    graph, plan = result.plan.graph, compile_plan(result.plan, None, result.arithmetic)
    carrier, inputs, outputs = Carrier(graph, plan.initial), [], []
    for sample in islice(_compared_samples(result), most):
        given = carrier.inputs(sample)
        found = plan.step.run(given)
        if is_sequence:
            carrier.keep(found)
        inputs.append([np.array(array) for array in given[: len(graph.inputs)]])
        outputs.append(found[: len(graph.outputs)])
    return inputs, outputs


def _positions(wanted: Sequence[Value], among: Sequence[Value]) -> list[int]:
    if len(wanted) == len(among):
        return list(range(len(wanted)))
    names = [value.name for value in among]
    if any(names.count(value.name) != 1 for value in wanted):
        raise TargetError(
            "Nothing was exported: the compiler has dropped an input or output, and their names do not say "
            "which. Remove those that are unused or repeated."
        )
    return [names.index(value.name) for value in wanted]


def stored(array: Array) -> bytes:
    return array.astype(array.dtype.newbyteorder("<")).tobytes()


def as_bytes(samples: Sequence[Sequence[Array]]) -> bytes:
    return b"".join(stored(array) for sample in samples for array in sample)

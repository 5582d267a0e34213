"""Runs a graph and its rewrite side by side: on the reference, and on the runtime of the model's format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from offloadlab import reference
from offloadlab.base.errors import Error
from offloadlab.datasets.random_inputs import random_inputs
from offloadlab.ir import Array, Carrier, Graph
from offloadlab.partitioning import Plan, Tolerance
from offloadlab.passes.edits import Edit, apply
from offloadlab.passes.ends import downstream
from offloadlab.reference.overwrites import overwritten_tensors
from offloadlab.reference.own_runtime import Runner, own_runtime

Outputs = list[list[Array]]
"""For each sample."""

LOCAL_SAMPLES = 3


def arithmetics_of(plan: Plan) -> list[str]:
    """That of the model's own runtime, and the one that its target is held to."""
    return list(dict.fromkeys([reference.default_arithmetic(plan.graph), plan.arithmetic]))


def judges(graph: Graph, arithmetics: Sequence[str]) -> dict[str, Callable[[Graph], Runner]]:
    """By name, what can load a graph of this one's format."""
    found: dict[str, Callable[[Graph], Runner]] = {
        f"the reference in {name} arithmetic": partial(_on_the_reference, name) for name in arithmetics
    }
    # The reference hands a model with tables or strings to its runtime, and only with the file as it was.
    return own_runtime(graph) | ({} if any(map(reference.needs_whole_model, graph.nodes)) else found)


def _on_the_reference(arithmetic: str, graph: Graph) -> Runner:
    program, carrier = reference.prepare(graph.step, arithmetic), Carrier(graph)

    def run(arrays: Sequence[Array]) -> list[Array]:
        outputs = program.run(carrier.inputs(arrays))
        carrier.keep(outputs)
        return outputs[: len(graph.outputs)]

    return run


def results(
    load: Callable[[Graph], Runner], graphs: Sequence[Graph], samples: Iterable[Sequence[Array]]
) -> Outputs | None:
    """For each sample, the outputs of those graphs in a row. None if they do not run there.

    Each is loaded once, so a runtime carries a model's state from one sample to the next.
    """
    try:
        runners, found = [load(graph) for graph in graphs], []
        for arrays in samples:
            for run in runners:
                arrays = run(arrays)
            found.append(list(arrays))
    except Error:
        return None
    return found


def agree(found: Outputs | None, expected: Outputs | None, exactly: bool = False) -> bool:
    """Integers to the bit. Floats within the default tolerance, unless `exactly`."""
    if found is None or expected is None:
        return False
    pairs = (pair for sample in zip(found, expected, strict=True) for pair in zip(*sample, strict=True))
    return all(_same(*pair, exactly) for pair in pairs)


def _same(found: Array, expected: Array, exactly: bool) -> bool:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if exactly or expected.dtype.kind != "f":
        return np.array_equal(found, expected, equal_nan=expected.dtype.kind == "f")
    limit, reach = Tolerance(), float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.allclose(found, expected, 0, limit.relative * reach + limit.absolute, equal_nan=True)


def holds(graph: Graph, edit: Edit, arithmetics: Sequence[str]) -> bool:
    """Whether the operators that the edit replaces, run by themselves, give what their replacement gives.

    A model's own inputs might leave them idle or saturated. Here they get inputs of their own.
    """
    if edit.proof is None and not _stays_in_floats(graph, edit):
        return False
    if overwritten_tensors(apply(graph, [edit])) > overwritten_tensors(graph):
        return False
    before, after = edit.alone(graph)
    samples = list(_stimuli(before))
    verdicts = [
        agree(results(load, [after], samples), expected)
        for load in judges(before, arithmetics).values()
        if (expected := results(load, [before], samples))
    ]
    return bool(verdicts) and all(verdicts)


def _stays_in_floats(graph: Graph, edit: Edit) -> bool:
    """Rounding that is within tolerance for floats could flip an integer that is computed from them."""
    return all(value.type.is_float for node in downstream(graph, edit.nodes) for value in node.outputs)


def _stimuli(graph: Graph) -> Iterator[list[Array]]:
    """Noise over the whole range, then quieter noise around zero, which a layer does not saturate on."""
    for seed in range(LOCAL_SAMPLES):
        arrays = random_inputs(graph, seed)
        for place, value in enumerate(graph.inputs):
            if value.quant and not value.quant.per_channel:
                zero = value.type.zero_point
                arrays[place] = np.asarray(
                    (arrays[place].astype(np.int64) - zero) // 6**seed + zero, value.dtype
                )
        yield arrays

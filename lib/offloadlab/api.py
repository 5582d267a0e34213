"""The public functions that resolve target names, or accept either a Graph or a Plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from offloadlab import backends, formats, ir, partitioning, reference
from offloadlab._arguments import expect
from offloadlab.backends.planning import plan_for
from offloadlab.base.errors import InputError
from offloadlab.base.files import PathLike
from offloadlab.base.progress import progress
from offloadlab.comparison.budget import Budget, check_budget
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.comparison.compare_recording import compare_recording
from offloadlab.comparison.fidelity.fidelity import Fidelity
from offloadlab.comparison.fidelity.measure import compare_with_original
from offloadlab.comparison.metrics import Metric
from offloadlab.comparison.result import Comparison
from offloadlab.datasets import Arrays, Dataset, SampleData
from offloadlab.datasets.binding import bind_inputs
from offloadlab.ir import Array, Graph, Value
from offloadlab.partitioning import BaseTarget, Plan, Region
from offloadlab.tools import executors
from offloadlab.workers.device import Device


def graph(*outputs: Value | Sequence[Value], inputs: Sequence[Value] | None = None) -> Graph:
    """Collect values that were built with `ol.input`, `ol.constant` and `ol.ops` into a graph.

    Args:
        *outputs: The values that the graph returns, one by one or in lists.
        inputs: The graph's inputs, in order. By default, all that the outputs depend on, in the order in
            which they were made.

    Returns:
        The graph that computes the outputs, with its operators numbered in the order they were made.

    Example:
        >>> x = ol.input("x", (1, 4))
        >>> ol.graph(ops.relu(x))
        <graph: 1 operators, 1 in, 1 out>
    """
    values: list[Any] = [
        value for item in outputs for value in (item if isinstance(item, list | tuple) else [item])
    ]
    if not values:
        raise InputError("A graph needs at least one output.")
    for value in (*values, *(inputs or ())):
        expect(value, "graph", Value)
    return ir.collect(values, inputs)


def load(
    model: PathLike | bytes,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    weights: bool = True,
    state: Mapping[str, str | int] | None = None,
    signature: str | None = None,
    tosa: PathLike | Sequence[PathLike] | None = None,
) -> Graph:
    """Read a TFLite or ONNX model, an ExecuTorch program or a TOSA graph, whatever the file's name.

    Args:
        model: The file's path, or its bytes.
        shapes: Shapes for inputs with dynamic axes, by input name. Otherwise such an axis is 1, with a note.
        constants: Arrays by input name. Those inputs become constants.
        weights: False skips an ONNX model's external data. The graph can then be partitioned, but not run.
        state: For an input's name, the name or position of the output whose value it takes from the frame
            before. It starts at zero, unless the data gives it. Variables and LSTM state need no pairing.
        signature: Which of a TFLite file's signatures to take. None is its first subgraph.
        tosa: For an ExecuTorch program, the TOSA files of its delegates, or their folder. The graph then has
            their operators in the delegates' place.

    Returns:
        The model as a graph, whose operators have the indices that they have in the file.

    Example:
        >>> graph = ol.load(ol.examples.model())
        >>> graph.inputs[0].shape, graph.inputs[0].dtype
        ((1, 8, 8, 1), 'int8')
    """
    graph = formats.load(
        model, shapes=shapes, constants=constants, weights=weights, state=state, signature=signature
    )
    return backends.with_sources(graph, tosa)


def save(graph: Graph, path: PathLike) -> None:
    """Write a graph as a model file.

    Args:
        graph: A graph that was loaded, built or quantized.
        path: The file to write or replace. Its ending, .tflite or .onnx, chooses the format.
    """
    expect(graph, "save", Graph)
    formats.save(graph, path)


def run(
    model: Graph | Plan,
    inputs: Arrays | Dataset = (),
    *,
    arithmetic: str | None = None,
    fallback: bool = True,
    device: Device | None = None,
) -> list[Array]:
    """Run a graph on the reference interpreter, or a plan on its targets' engines.

    A plan is compiled on first use. A model that a backend's compiler has already compiled runs on that
    backend's simulator.

    Args:
        model: A graph or a plan.
        inputs: One sample (an array, a list of arrays, or a dict of them by input name), or a Dataset.
            A model's state starts afresh for each sample, unless the Dataset is a sequence.
        arithmetic: Whose rounding the reference follows: "litert", "tflite-micro", "onnx" or "tvm".
            By default, that of the plan's target or else of the model's format.
        fallback: Whether an operator without a NumPy kernel may run on its format's own runtime.
            With False, it is an error.
        device: The machine on which a plan's engine runs. By default, this one.

    Returns:
        A new array for each output. For a Dataset, each has a further first axis that counts the samples.

    Example:
        >>> graph = ol.graph(ops.relu(ol.input("x", (3,))))
        >>> ol.run(graph, np.array([-1.0, 0.0, 2.0]))
        [array([0., 0., 2.], dtype=float32)]
    """
    expect(model, "run", Graph, Plan)
    source = model.graph if isinstance(model, Plan) else model
    if not isinstance(inputs, Dataset):
        arrays = bind_inputs(source, inputs)
        return list(_program(model, arithmetic, fallback, device).run(arrays))
    program, samples = _program(model, arithmetic, fallback, device), inputs.samples(source)
    with progress(samples, len(samples), "Running") as watched:
        if inputs.sequence:
            results = list(program.run_sequence(watched))
        else:
            together = isinstance(program, reference.Program)
            results = list(program.run_many(watched) if together else map(program.run, watched))
    return [np.stack(column) for column in zip(*results, strict=True)]


def _program(model: Graph | Plan, arithmetic: str | None, fallback: bool, device: Device | None) -> Any:
    if isinstance(model, Plan):
        return partitioning.compile_plan(model, device, arithmetic, fallback)
    if Device.resolve(device).connection_type != "local":
        raise InputError("A graph runs on the reference, in this process. Only a plan can use a device.")
    compiler = backends.compiled_by(model)
    return (compiler.prepare if compiler else reference.prepare)(model, arithmetic, fallback)


def partition(
    graph: Graph,
    target: str | BaseTarget | Sequence[str | BaseTarget] | None = None,
    *,
    host: Iterable[int] = (),
    prune: bool = False,
    force: bool = False,
) -> Plan:
    """Decide which operators go to the accelerator, and merge them into regions.

    Args:
        graph: The model.
        target: A name from `offloadlab targets`, a target from `ol.target` or `ol.Target`, or a list of
            those in order of priority. The default is ethos-u55-128, or onnxruntime for an ONNX model.
        host: The indices of operators to keep on the host.
        prune: Whether to leave on the host those regions that have no compute-heavy operator.
        force: Whether to make the whole graph one region without checking. If the target refuses any of
            it, running the plan raises an error with every reason.

    Returns:
        The plan: where each operator runs, and why.

    Example:
        >>> plan = ol.partition(ol.load(ol.examples.model()), "xnnpack", host=[0])
        >>> plan.operators[0].placement, plan.operators[0].reasons
        ('host', ('pinned to the host with host=',))
    """
    expect(graph, "partition", Graph)
    wanted: Sequence[Any] = target if isinstance(target, list | tuple) else [target]
    pins = host if isinstance(host, Iterable) else [host]
    return plan_for(graph, wanted, {}, host=pins, prune=prune, force=force)


@overload
def pack_io(model: Plan) -> Plan: ...
@overload
def pack_io(model: Graph) -> Graph: ...
def pack_io(model: Plan | Graph) -> Plan | Graph:
    """Give each region one input and one output, for a driver that has a single buffer each way.

    The caller flattens and concatenates the inputs, and the region splits them again. Outputs come back the
    same way.

    Args:
        model: A plan, or a graph that calls other graphs with `ops.call`.

    Returns:
        A new plan or graph that computes the same values.
    """
    expect(model, "pack_io", Plan, Graph)
    if isinstance(model, Plan):
        return partitioning.pack_io(model)
    return partitioning.pack_calls(model)


def inject(plan: Plan, index: int, change: Callable[[Array], Array]) -> Plan:
    """Inject a fault into one operator's result, to see that a comparison would catch it.

    Args:
        plan: The plan to start from, which stays as it is.
        index: The operator's index.
        change: A function from the operator's result to the faulty one. Integers saturate, and do not wrap.

    Returns:
        A new plan, whose region is split after that operator so that what follows reads the faulty result.

    Example:
        >>> plan = ol.partition(ol.load(ol.examples.model()), "xnnpack")
        >>> result = ol.compare(ol.inject(plan, 1, lambda y: y + 5))
        >>> result.verdict, result.culprits[0].index
        ('mismatch', 1)
    """
    expect(plan, "inject", Plan)
    return partitioning.inject(plan, index, change)


@overload
def compare(
    plan: Plan | Graph,
    inputs: SampleData | Dataset | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    *,
    arithmetic: str | None = None,
    device: Device | None = None,
    outputs: SampleData | Dataset | None = None,
    original: None = None,
    allow_unchecked: bool = False,
    min_agreement: float | None = None,
    metric: Metric | None = None,
    budget: Budget | None = None,
    processes: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
) -> Comparison: ...
@overload
def compare(
    plan: Graph,
    inputs: SampleData | Dataset | None = None,
    *,
    arithmetic: str | None = None,
    original: Graph,
    min_agreement: float | None = None,
    metric: Metric | None = None,
) -> Fidelity: ...
def compare(
    plan: Plan | Graph,
    inputs: SampleData | Dataset | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    *,
    arithmetic: str | None = None,
    device: Device | None = None,
    outputs: SampleData | Dataset | None = None,
    original: Graph | None = None,
    allow_unchecked: bool = False,
    min_agreement: float | None = None,
    metric: Metric | None = None,
    budget: Budget | None = None,
    processes: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
) -> Comparison | Fidelity:
    """Run a plan on its engines and on the reference, and measure the error of every operator.

    With `outputs=`, results recorded on hardware take the engines' place. With `original=`, a converted
    or quantized graph is compared with the one that it was made from instead, tensor by tensor in real units.

    Args:
        plan: The plan to run. With `outputs=` a graph will do. With `original=` it is the new graph.
        inputs: A Dataset or its path, or one sample as for `ol.run`. By default, a seeded random sample,
            and up to seven patterns after it while some offloaded operator has not been exercised. A model
            with state gets a generated sequence.
        atol: An absolute bound on the outputs' error, which must be within atol + rtol × |reference|.
            It adds a test, and never loosens the tolerance of an operator's own error.
        rtol: The relative part of that bound.
        arithmetic: Whose rounding the reference follows: "litert", "tflite-micro", "onnx" or "tvm".
            By default, that of the plan's target or else of the model's format.
        device: The machine on which the engine runs. By default, this one.
        outputs: The outputs recorded on hardware for `inputs`, in any form that a Dataset reads.
        original: The graph from which the first argument was converted or quantized, by any tool. Its format,
            layout and precision may differ.
        allow_unchecked: Whether to pass although some offloaded operators could not be compared. The answer
            still names them.
        min_agreement: The least share, from 0 to 1, of the samples, pixels or boxes on which both sides must
            agree; with `metric=`, the least mean of its first score. It needs no labels. Missing it makes
            `passed` false, and leaves the verdict as it is.
        metric: A function of one sample's expected and actual outputs, each a list of arrays in real units.
            It returns a score for which more is better, or a dict of such. `metrics` then has their means.
        budget: What the board has. Missing a limit makes `passed` false, and leaves the verdict as it is.
            A limit for which the target has no figure is an error.
        processes: How many local processes share a plan's samples. The result is the same. Each compiles the
            plan again, so it pays from about ten seconds of work.
        executor: A `concurrent.futures` executor to share them instead.
        scheduler: The address of a Dask scheduler whose workers share them instead.

    Returns:
        A Comparison or, with `original=`, a Fidelity. Both have `passed`, `answer` and `culprits`.

    Example:
        >>> plan = ol.partition(ol.load(ol.examples.model()), "xnnpack")
        >>> result = ol.compare(plan, ol.examples.dataset(limit=10))
        >>> result.passed, result.samples
        (True, 10)
    """
    if (processes is not None or executor or scheduler) and (original is not None or outputs is not None):
        raise InputError("processes, executor and scheduler do not apply with outputs= or original=.")
    if original is not None:
        expect(plan, "compare with original=", Graph)
        expect(original, "compare's original=", Graph)
        if any(option is not None for option in (atol, rtol, device, outputs)):
            raise InputError("atol, rtol, device and outputs do not apply to a comparison with original=.")
        if allow_unchecked:
            raise InputError("allow_unchecked does not apply to a comparison with original=.")
        if budget is not None:
            raise InputError("A budget is for a plan, and does not apply to a comparison with original=.")
        return compare_with_original(cast(Graph, plan), original, inputs, arithmetic, metric, min_agreement)
    if outputs is not None:
        expect(plan, "compare", Plan, Graph)
        check_budget(plan, budget)
        result = compare_recording(
            plan, inputs, outputs, atol, rtol, arithmetic, device, min_agreement, metric
        )
        return replace(result, budget=budget)
    expect(plan, "compare", Plan)
    check_budget(plan, budget)
    with executors.chosen(processes, executor, scheduler) as pool:
        result = compare_plan(
            cast(Plan, plan),
            inputs,
            atol,
            rtol,
            arithmetic=arithmetic,
            device=device,
            allow_unchecked=allow_unchecked,
            min_agreement=min_agreement,
            metric=metric,
            executor=pool,
        )
    return replace(result, budget=budget)


def structural_equal(a: Graph | Plan | Region, b: Graph | Plan | Region) -> bool:
    """Test whether two graphs have the same operators, types, constants and wiring, whatever their names.

    Args:
        a: A graph, a region, or a plan. A plan stands for its partitioned graph, `plan.main`.
        b: The other one.

    Returns:
        True if they are structurally equal.
    """
    return ir.structural_equal(_as_graph(a), _as_graph(b))


def _as_graph(model: Graph | Plan | Region) -> Graph:
    expect(model, "structural_equal", Graph, Plan, Region)
    return model.main if isinstance(model, Plan) else model.graph if isinstance(model, Region) else model

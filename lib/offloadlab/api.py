"""The public functions that resolve target names, or accept either a Graph or a Plan."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast, overload

import numpy as np

from offloadlab import backends, formats, ir, partitioning, reference
from offloadlab.base.errors import InputError, TargetError
from offloadlab.base.files import PathLike
from offloadlab.base.progress import progress
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.comparison.compare_recording import compare_recording
from offloadlab.comparison.fidelity.fidelity import Fidelity
from offloadlab.comparison.fidelity.measure import compare_with_original
from offloadlab.comparison.result import Comparison
from offloadlab.datasets import Dataset
from offloadlab.datasets.binding import bind_inputs
from offloadlab.ir import Array, Graph, Value
from offloadlab.partitioning import BaseTarget, Plan, Region
from offloadlab.workers.device import Device


def graph(*outputs: Value | Sequence[Value], inputs: Sequence[Value] | None = None) -> Graph:
    """The graph that computes these values. Its inputs are in the order they were made, unless listed."""
    values: list[Any] = [
        value for item in outputs for value in (item if isinstance(item, list | tuple) else [item])
    ]
    if not values:
        raise InputError("A graph needs at least one output.")
    for value in (*values, *(inputs or ())):
        _expect(value, "graph", Value)
    return ir.collect(values, inputs)


def load(
    model: PathLike | bytes,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    weights: bool = True,
) -> Graph:
    """Read a TFLite or ONNX model, recognised by its content.

    `shapes` binds the dynamic axes of inputs, by input name; `constants` turns inputs into constants.
    With `weights=False` an ONNX model's external data files are not read: it can be partitioned, but not run.
    """
    return formats.load(model, shapes=shapes, constants=constants, weights=weights)


def save(graph: Graph, path: PathLike) -> None:
    """Write the graph in the format that the path's ending names: .tflite or .onnx."""
    _expect(graph, "save", Graph)
    formats.save(graph, path)


def run(
    model: Graph | Plan,
    inputs: Any = (),
    *,
    arithmetic: str | None = None,
    fallback: bool = True,
    device: Device | None = None,
) -> list[Array]:
    """Run a graph on the reference, or a plan on its engines, and return fresh arrays.

    A model that a backend's compiler has written runs on that backend's simulator.

    `inputs` is a list of arrays, a dict of them by name, or the only one. For a Dataset, each output gains
    a first axis that counts the samples. `arithmetic` names the reference's rounding.

    With `fallback=False` an operator without a NumPy kernel is an error, instead of running on its file's
    own runtime. A plan compiles on first use; `device` says where its engine runs.
    """
    _expect(model, "run", Graph, Plan)
    source = model.graph if isinstance(model, Plan) else model
    if not isinstance(inputs, Dataset):
        arrays = bind_inputs(source, inputs)
        return list(_program(model, arithmetic, fallback, device).run(arrays))
    program, samples = _program(model, arithmetic, fallback, device), inputs.samples(source)
    with progress(samples, len(samples), "Running") as watched:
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
    """Decide where each operator runs. Several targets are tried in the order given.

    The default target is ethos-u55-128, or onnxruntime for an ONNX model.
    `host` pins operators to the host by index. `prune` gives up regions that compute next to nothing.
    `force` makes the whole graph one region, unchecked; running it then raises with every reason.
    """
    _expect(graph, "partition", Graph)
    backends.check_is_source(graph)
    wanted: Sequence[Any] = target if isinstance(target, list | tuple) else [target]
    resolved = [item if isinstance(item, BaseTarget) else backends.chosen(graph, item, {}) for item in wanted]
    if len({item.name for item in resolved}) < len(resolved):
        raise TargetError("Each target can be given once: two of these have the same name.")
    pins = host if isinstance(host, Iterable) else [host]
    return partitioning.partition(graph, resolved, host=pins, prune=prune, force=force)


@overload
def pack_io(model: Plan) -> Plan: ...
@overload
def pack_io(model: Graph) -> Graph: ...
def pack_io(model: Plan | Graph) -> Plan | Graph:
    """Give each region of a plan, or each called graph of a graph, one input and one output."""
    _expect(model, "pack_io", Plan, Graph)
    if isinstance(model, Plan):
        return partitioning.pack_io(model)
    return partitioning.pack_calls(model)


def inject(plan: Plan, index: int, change: Callable[[Array], Array]) -> Plan:
    """The plan with a planted fault: `change` is applied to that operator's result, which saturates."""
    _expect(plan, "inject", Plan)
    return partitioning.inject(plan, index, change)


def compare(
    plan: Plan | Graph,
    inputs: Any = None,
    atol: float | None = None,
    rtol: float | None = None,
    *,
    arithmetic: str | None = None,
    device: Device | None = None,
    outputs: Any = None,
    original: Graph | None = None,
) -> Comparison | Fidelity:
    """Run accelerator and reference, and measure the error of every operator.

    `inputs` is as for `run`, or a Dataset or its path; without it, one seeded random sample is used. `atol`
    and `rtol` add a bound on the outputs. They never loosen the tolerance of an operator's own error.

    `outputs` are results recorded on hardware for those inputs, in any form that a Dataset reads; they take
    the accelerator's place, and a graph will do instead of a plan. With `original`, a float graph, the first
    argument is its quantized graph, and the two are compared tensor by tensor in real units.
    """
    if original is not None:
        _expect(plan, "compare with original=", Graph)
        _expect(original, "compare's original=", Graph)
        if any(option is not None for option in (atol, rtol, device, outputs)):
            raise InputError("atol, rtol, device and outputs do not apply to a comparison with original=.")
        return compare_with_original(cast(Graph, plan), original, inputs, arithmetic)
    if outputs is not None:
        _expect(plan, "compare", Plan, Graph)
        return compare_recording(plan, inputs, outputs, atol, rtol, arithmetic, device)
    _expect(plan, "compare", Plan)
    return compare_plan(cast(Plan, plan), inputs, atol, rtol, arithmetic=arithmetic, device=device)


def structural_equal(a: Graph | Plan | Region, b: Graph | Plan | Region) -> bool:
    """Whether two graphs compute the same in the same way, whatever their names.

    A plan stands for its partitioned graph, in which each region is a call.
    """
    return ir.structural_equal(_as_graph(a), _as_graph(b))


def _as_graph(model: Graph | Plan | Region) -> Graph:
    _expect(model, "structural_equal", Graph, Plan, Region)
    return model.main if isinstance(model, Plan) else model.graph if isinstance(model, Region) else model


_MADE_BY: dict[type, str] = {
    Value: "a value (from ol.input, ol.constant or ops)",
    Graph: "a graph (from ol.load or ol.graph)",
    Plan: "a plan (from ol.partition)",
    Region: "a region",
}


def _expect(argument: object, function: str, *kinds: type) -> None:
    if not isinstance(argument, kinds):
        wanted = " or ".join(_MADE_BY[kind] for kind in kinds)
        raise InputError(f"ol.{function} takes {wanted}, not {type(argument).__name__}.")

"""An engine made of a few NumPy functions that say how an accelerator computes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from offloadlab import ops, reference
from offloadlab.base.docstrings import public
from offloadlab.base.errors import TargetError
from offloadlab.base.words import count, listing
from offloadlab.ir import Array, Graph, Node, Value, missing_weights
from offloadlab.ops import kernel_steps
from offloadlab.ops.products import PRODUCTS
from offloadlab.partitioning import Engine, EngineInfo, Executable, Region
from offloadlab.units.fusion import channel_axis, is_accumulator

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

Kernel = Callable[..., Any]
Requantize = Callable[[Array, Array], Any]


@dataclass(frozen=True)
class _Call:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    run: Callable[[Sequence[Array]], Sequence[Array]]


@public
class ModelledEngine(Engine):
    """An engine for a target of your own, made of NumPy functions that compute as the accelerator does.

    The engine saturates each result and applies the operator's fused activation. An operator that it has no
    function for runs on the reference, and is not compared. Its evidence is "modelled".

    Args:
        name: What reports call the engine.
        kernels: Functions `kernel(node, *operands)` by operator name. Each gets the fused node, so a
            convolution comes with its bias and its final type. It returns stored values: an array, or a
            list of them for several outputs.
        requantize: A function `requantize(values, ratio)` that rounds int64 values × ratio to whole numbers
            as the hardware does. It serves `requantize`, and the quantized convolutions and matrix
            products, whose exact sums the engine supplies.
        version: The version that reports give.
        assumptions: What the model of the hardware assumes, which reports repeat.

    Example:
        >>> engine = ol.ModelledEngine("my NPU", {"relu": lambda node, x: np.maximum(x, 0)})
        >>> npu = ol.Target("my-npu", [ol.pattern("relu")], engine=engine)
        >>> ol.compare(ol.partition(ol.graph(ops.relu(ol.input("x", (16,)))), npu)).verdict
        'exact'
    """

    def __init__(
        self,
        name: str,
        kernels: Mapping[str, Kernel] | None = None,
        *,
        requantize: Requantize | None = None,
        version: str = "",
        assumptions: str = "",
    ) -> None:
        if not isinstance(name, str) or not isinstance(kernels, Mapping | None):
            raise TargetError('Write ModelledEngine("its name", {"relu": kernel}), or give requantize=.')
        self._kernels, self._requantize = dict(kernels or {}), requantize
        if unknown := [op for op in self._kernels if not ops.is_known(op)]:
            raise TargetError(f"{name} has a kernel for {listing(unknown)}, which offloadlab.ops lacks.")
        functions = self._kernels | ({} if requantize is None else {"requantize=": requantize})
        if wrong := [op for op, function in functions.items() if not callable(function)]:
            raise TargetError(f"{name} needs a function for {listing(wrong)}.")
        self._info = EngineInfo(name, str(version) or f"on NumPy {np.__version__}", "modelled", assumptions)

    def info(self, device: Device | None = None) -> EngineInfo:
        return self._info

    def shares_runtime(self, node: Node, runtime: str) -> bool:
        return not self._models(node)

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        steps = list(self._steps(region))
        shown = [value for unit in region.units for value in unit.outputs]

        def evaluate(inputs: Sequence[Array]) -> dict[Value, Array]:
            values = dict(zip(region.inputs, inputs, strict=True))
            for step in steps:
                results = step.run([values.get(value, value.data) for value in step.inputs])  # type: ignore[misc]
                values.update(zip(step.outputs, results, strict=True))
            return values

        def run(inputs: Sequence[Array]) -> list[Array]:
            values = evaluate(inputs)
            return [values[value] for value in region.outputs]

        def trace(inputs: Sequence[Array]) -> dict[Value, Array]:
            values = evaluate(inputs)
            return {value: values[value] for value in shown}

        return Executable(run, trace)

    def _models(self, node: Node) -> bool:
        return node.op in self._kernels or (self._requantize is not None and _rescales(node))

    def _steps(self, region: Region) -> Iterator[_Call]:
        def on_reference(graph: Graph) -> _Call:
            return _Call(graph.inputs, graph.outputs, reference.prepare(graph, region.target.arithmetic).run)

        for unit in region.units:
            if not any(map(self._models, unit.fused)):
                yield on_reference(region.only(unit).graph)
                continue
            for node in unit.fused:
                if self._models(node):
                    yield self._modelled(node)
                else:
                    yield on_reference(Graph(node.varying, node.outputs, (node,), region.graph.origin))

    def _modelled(self, node: Node) -> _Call:
        if missing := missing_weights(node.operands):
            raise TargetError(missing)
        if node.op in self._kernels:
            kernel: Kernel = partial(self._kernels[node.op], node)
        else:
            assert self._requantize is not None
            kernel = _requantizing(node, self._requantize)
        activate, who = kernel_steps.activator(node), f"The kernel of {self._info.name} for {node}"

        def run(operands: Sequence[Array]) -> list[Array]:
            given = kernel(*map(_read_only, operands))
            results = given if isinstance(given, list | tuple) else [given]
            if len(results) != len(node.outputs):
                raise TargetError(f"{who} gave {count(len(results), 'result')}, not {len(node.outputs)}.")
            return [
                activate(_stored(array, value, who))
                for array, value in zip(results, node.outputs, strict=True)
            ]

        return _Call(node.operands, node.outputs, run)


def _rescales(node: Node) -> bool:
    if node.op == "requantize":
        return True
    quantized = node.op in PRODUCTS and all(value.quant for value in (*node.operands[:2], node.output))
    return quantized and not is_accumulator(node.output)


def _requantizing(node: Node, rule: Requantize) -> Kernel:
    x, y = node.input(0), node.output
    assert x.quant and y.quant
    before, zero = x.quant.arrays(x.type.rank)
    after, new_zero = y.quant.arrays(y.type.rank)
    if node.op == "requantize":
        return lambda data: rule(data - zero, before.astype(np.float64) / after) + new_zero
    weights = node.input(1).quant
    assert weights
    along_channels = [-1 if axis == channel_axis(node) else 1 for axis in range(y.type.rank)]
    ratio = np.reshape(weights.scales, along_channels) * x.quant.scale / after
    accumulate = ops.accumulator(node)
    return lambda *operands: rule(accumulate(*operands), ratio) + new_zero


def _read_only(array: Array) -> Array:
    """A kernel that wrote to an operand would change what the reference is given."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def _stored(result: Any, value: Value, who: str) -> Array:
    array = np.asarray(result)
    if array.shape != value.shape or array.dtype.kind not in "biuf":
        raise TargetError(f"{who} gave {array.dtype} of shape {array.shape}, not {value.type.brief}.")
    if not value.type.is_integer or array.dtype == value.dtype:
        return array.astype(value.dtype)
    if array.dtype.kind == "f" and not np.array_equal(array, np.floor(array)):
        raise TargetError(f"{who} gave fractions for {value.type.brief}. Round them as the accelerator does.")
    wide = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
    return wide.clip(*kernel_steps.dtype_range(value.dtype)).astype(value.dtype)

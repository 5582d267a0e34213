"""What runs the `acl` target's units where the library is missing: LiteRT's optimized kernels."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from offloadlab import ops
from offloadlab.backends.acl.layers import recentred
from offloadlab.base.errors import ModelError, TargetError
from offloadlab.formats import tflite
from offloadlab.ir import Array, Graph, Node, Quant, TensorType, Value, collect
from offloadlab.ops import registry
from offloadlab.units import Unit
from offloadlab.workers import litert
from offloadlab.workers.device import Device
from offloadlab.workers.worker import RefusalError


def compile_unit(unit: Unit, device: Device | None) -> Callable[[Mapping[Value, Array]], Array]:
    twins = {value: _as_uint8(value) for node in unit.fused for value in (*node.operands, *node.outputs)}
    nodes = tuple(part for node in unit.fused for part in _on_uint8(node, twins))
    graph = Graph(tuple(twins[value] for value in unit.inputs), nodes[-1].outputs, nodes)
    try:
        model = litert.load(tflite.write(graph).data, "optimized", device=device)
    except (ModelError, RefusalError) as error:
        raise TargetError(
            f"The stand-in cannot run {unit.view}. {error} `offloadlab setup acl` gets the real library."
        ) from error

    def step(values: Mapping[Value, Array]) -> Array:
        (result,) = model.run([recentred(values[value], "uint8") for value in unit.inputs])
        return recentred(result, unit.result.dtype).reshape(unit.result.shape)

    return step


def _as_uint8(value: Value) -> Value:
    """Like the library, and unlike its own int8 kernels, LiteRT's uint8 kernels take any zero point."""
    quant = value.quant or Quant.of(1)
    if value.dtype not in ("int8", "uint8"):
        return Value(value.type, data=value.data, missing=value.missing)
    shift = 128 if value.dtype == "int8" else 0
    quant = replace(quant, zero_points=tuple(zero_point + shift for zero_point in quant.zero_points))
    data = None if value.data is None else recentred(value.data, "uint8")
    return Value(TensorType(value.shape, "uint8", quant), data=data, missing=value.missing)


def _on_uint8(node: Node, twins: Mapping[Value, Value]) -> Iterator[Node]:
    attrs = dict(node.attrs)
    if node.op == "pad" and node.output.dtype == "int8":
        attrs["value"] += 128
    inputs = tuple(value and twins[value] for value in node.inputs)
    twin = Node(node.op, inputs, (twins[node.output],), attrs, node.index)
    if node.op == "avg_pool2d" and (any(attrs["padding"]) or attrs["ceil_mode"]):
        yield from _padded_average(twin)
    else:
        yield twin


def _padded_average(pool: Node) -> Iterator[Node]:
    """TFLite has one way to pad an average. Any other is a mean over zeros, times a factor per window."""
    x, y, attrs = pool.input(0), pool.output, pool.attrs
    (top, left), size, strides = attrs["padding"][:2], attrs["size"], attrs["strides"]
    widths = ((0, 0), (top, size[0] + strides[0]), (left, size[1] + strides[1]), (0, 0))

    def over_zeros(image: Value) -> Value:
        means = ops.avg_pool2d(ops.pad(image, widths), size, strides=strides)
        return ops.slice(means, (0, 0, 0), y.shape[:3])

    ones = ops.constant(np.ones((1, *x.shape[1:3], 1), np.float32))
    wanted = registry.make_node(pool.op, (ones,), {**attrs, "activation": "none"}).output
    factors = ops.divide(wanted, over_zeros(ones))
    real = ops.multiply(
        over_zeros(ops.dequantize(x) if x.quant else x), factors, activation=attrs["activation"]
    )
    yield from collect([real], [x]).nodes
    yield Node("quantize" if y.quant else "reinterpret", (real,), (y,))

"""Apple's BNNS, by the rules of TVM's backend for it: float32, NCHW, and each unit a region of its own."""

import math
from collections.abc import Iterator

from offloadlab.backends import common
from offloadlab.backends.common import data, dtype, weights
from offloadlab.backends.onnxruntime.engine import OnnxRuntimeEngine
from offloadlab.ir import Node, Value
from offloadlab.partitioning import Pattern, Refusal, Target, pattern
from offloadlab.partitioning.constraints import Requirement, in_stages, refusal
from offloadlab.units import Op, Operand, Unit, chain, op, operand
from offloadlab.units.fusion import spans_channels

_STAND_IN = OnnxRuntimeEngine(
    name="BNNS stand-in: ONNX Runtime",
    evidence="stand-in",
    note="BNNS exists only on Apple systems. Its rules place the operators; the numbers are not its own.",
)

_NCHW = common.layout("NCHW")
_FLOAT = dtype("dtype", data, "float32")
_PRODUCT = (_FLOAT, dtype("weights dtype", weights, "float32"), common.CONSTANT_WEIGHTS, common.CONSTANT_BIAS)
_CONVOLUTION = (_NCHW, *_PRODUCT, common.TWO_STRIDES, common.TWO_DILATIONS)
_DENSE = in_stages(_PRODUCT, [common.absorbs_followers])
_FOLLOWERS = {
    "bias_add|add": "add a constant bias to a conv2d or dense that nothing else reads",
    "relu|sigmoid": "follow a conv2d, or its bias, that nothing else reads",
    "multiply": "scale the channels of a conv2d by a constant, or be part of a GELU after dense and bias",
    "power|tanh|gelu": "be part of a GELU in its tanh form, after dense and bias",
}


def _scales_channels(node: Node) -> bool:
    x, factor = sorted(node.operands, key=lambda value: value.is_constant)
    return (
        factor.data is not None
        and x.type == node.output.type
        and x.type.rank == 4
        and spans_channels(factor, x, 1)
    )


def _addend_ranks(unit: Unit) -> Iterator[Refusal]:
    addends = (value for node in unit.nodes if node.op == "add" for value in node.operands)
    if short := [value.type.rank for value in addends if value.is_constant and value.type.rank < 3]:
        yield refusal("bias rank", short[0], "be either 3 or 4")


def _number(wanted: float) -> Operand:
    def matches(value: Value) -> bool:
        return (
            value.data is not None
            and value.data.size == 1
            and math.isclose(value.data.item(), wanted, rel_tol=1e-6)
        )

    return operand(matches)


def _unfused_gelu(y: Op) -> Op:
    cubic = op("multiply", op("power", y, _number(3)), _number(0.044715))
    angle = op("multiply", op("add", cubic, y), _number(math.sqrt(2 / math.pi)))
    return op("multiply", op("multiply", op("add", op("tanh", angle), _number(1)), _number(0.5)), y)


def _normalizes_channels(unit: Unit) -> Iterator[Refusal]:
    found = (unit.data.type.rank, unit.attrs["axis"])
    if found not in ((3, 0), (4, 1)):
        yield refusal("rank and axis", found, "be either [3, 0] or [4, 1]")


def _patterns() -> list[Pattern]:
    # TVM folds a factor per channel into the weights before it matches, on either side of the convolution.
    factor, bias = op("multiply?", where=_scales_channels), "bias_add|add?"
    biased_dense = chain("dense", bias)
    return [
        pattern(
            chain(factor, "conv2d", bias, factor, bias, "relu|sigmoid?"),
            in_stages(_CONVOLUTION, [in_stages([common.absorbs_followers], [_addend_ranks])]),
            name="conv2d",
        ),
        pattern(_unfused_gelu(biased_dense), in_stages([_DENSE], [common.HAS_BIAS]), name="dense_bias_gelu"),
        pattern(
            chain("dense", bias, "gelu"),
            in_stages([_DENSE], [common.HAS_BIAS]),
            Requirement("approximate", lambda unit: unit.fused[-1].attrs["approximate"], bool, "= True"),
            name="dense_bias_gelu",
        ),
        pattern(biased_dense, _DENSE, name="dense"),
        pattern("batch_matmul", _FLOAT, dtype("second operand dtype", weights, "float32")),
        pattern("max_pool2d", _NCHW, _FLOAT, common.windows_meet_data),
        pattern("avg_pool2d", _NCHW, _FLOAT, common.windows_meet_data),
        pattern(
            "instance_norm",
            _FLOAT,
            common.constant("gamma", lambda unit: unit.view.input(1)),
            common.constant("beta", lambda unit: unit.view.input(2)),
            _normalizes_channels,
        ),
        *(pattern(names, common.never_alone(limit)) for names, limit in _FOLLOWERS.items()),
    ]


def bnns() -> Target:
    return Target("bnns", _patterns(), "none", _STAND_IN)


TARGETS = {"bnns": bnns}

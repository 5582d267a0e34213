"""Constraints and pattern steps that several rule targets share."""

from collections.abc import Callable, Iterator, Sequence

from offloadlab.ir import Node, Value
from offloadlab.partitioning import Constraint, Pattern, Refusal, pattern, require
from offloadlab.partitioning.constraints import Requirement, in_stages, refusal, violations
from offloadlab.units import Op, Unit, op
from offloadlab.units.fusion import channel_axis, is_accumulator, other_operand

EIGHT_BITS = ("uint8", "int8")

Read = Callable[[Unit], Value]


def data(unit: Unit) -> Value:
    return unit.data


def weights(unit: Unit) -> Value:
    return unit.weights


def result(unit: Unit) -> Value:
    return unit.result


def kernel_size(unit: Unit) -> tuple[int, int]:
    shape, letters = unit.weights.shape, unit.attrs["kernel_layout"]
    return shape[letters.index("H")], shape[letters.index("W")]


def on_floats(node: Node) -> bool:
    return node.input(0).type.is_float


def on_integers(node: Node) -> bool:
    return not node.input(0).type.is_float


def on_accumulator(names: str) -> Op:
    """A step of an unfused quantized operator: one that works on the wide sums."""
    return op(names, where=lambda node: is_accumulator(node.input(0)))


def layout(wanted: str) -> Constraint:
    return require("layout", lambda unit: unit.attrs["layout"], equals=wanted)


def dtype(subject: str, read: Read, *allowed: str) -> Constraint:
    return require(subject, lambda unit: read(unit).dtype, one_of=allowed)


def constant(subject: str, read: Callable[[Unit], Value | None]) -> Constraint:
    """An operand that is left out passes."""

    def state(unit: Unit) -> str:
        value = read(unit)
        return "constant" if value is None or value.is_constant else "computed at run time"

    return Requirement(subject, state, "constant".__eq__, "be constant")


def per_tensor(subject: str, read: Read) -> Constraint:
    def scales(unit: Unit) -> int:
        quant = read(unit).quant
        return len(quant.scales) if quant else 0

    return Requirement(f"{subject} scales", scales, (1).__eq__, "= 1 (per-tensor quantization)")


def keeps_quantization(unit: Unit) -> Iterator[Refusal]:
    """For operators that cannot rescale, as an ONNX group's last quantize may ask them to."""
    wanted = unit.result
    for value in unit.view.operands:
        if (value.dtype, value.quant) != (wanted.dtype, wanted.quant):
            yield refusal("result type", _stored_as(wanted), f"be that of the data ({_stored_as(value)})")
            return


def _stored_as(value: Value) -> str:
    return f"{value.dtype}, {value.quant or 'no scale'}"


CONSTANT_WEIGHTS = constant("weights", weights)
CONSTANT_BIAS = constant("bias", lambda unit: unit.bias)
TWO_STRIDES = require("stride size", lambda unit: len(unit.attrs["strides"]), equals=2)
TWO_DILATIONS = require("dilation size", lambda unit: len(unit.attrs["dilation"]), equals=2)
NO_DILATION = require("dilation", lambda unit: unit.attrs["dilation"], equals=(1, 1))
HAS_BIAS = Requirement(
    "bias", lambda unit: unit.bias or "absent", lambda bias: bias != "absent", "be present"
)


def absorbs_followers(unit: Unit) -> Iterator[Refusal]:
    """The bias, factor, relu or requantization that a pattern matched must be one the main node can carry."""
    main = unit.view
    if unit.fused[-1] is main:
        return
    follower = unit.fused[unit.fused.index(main) + 1]
    if follower.op not in ("bias_add", "add", "multiply", "relu", "requantize"):
        return
    subject = "factor" if follower.op == "multiply" else "bias"
    operand = other_operand(follower, main.output) if len(follower.operands) > 1 else None
    if operand and not operand.is_constant:
        yield refusal(subject, "computed at run time", "be constant")
    elif (activation := main.attrs["activation"]) != "none":
        yield refusal(f"activation of {main.op}", activation, f"= 'none' for {follower.op} to join it")
    elif operand is None or follower.output.type != main.output.type:
        yield refusal(f"result of {follower.op}", str(follower.output.type), f"stay {main.output.type}")
    elif subject == "bias" and unit.bias:
        yield refusal("biases", 2, "= 1")
    elif follower.op == "bias_add":
        yield refusal("bias axis", follower.attrs["axis"], f"= {channel_axis(main)}")
    else:
        axis = channel_axis(main)
        wanted = [size if place == axis else 1 for place, size in enumerate(main.output.shape)]
        yield refusal(f"{subject} shape", operand.shape, f"be one stored value per channel, as in {wanted}")


def windows_meet_data(unit: Unit) -> Iterator[Refusal]:
    """Libraries disagree on a pool window that lies wholly in the padding, or refuse it."""
    size, padding = unit.attrs["size"], unit.attrs["padding"]
    if any(width >= side for width, side in zip(padding, size[:2] * 2, strict=True)):
        yield refusal("padding", padding, f"be smaller than the pool, {list(size)}")


def unwrapped(unit: Unit) -> Iterator[Refusal]:
    """widen → operator → narrow is one operator only if it ends in the dtype it began with."""
    if len(unit.fused) > 1:
        yield refusal("result dtype", unit.result.dtype, f"be that of the data ({unit.inputs[0].dtype})")


def widening_cast() -> Op:
    return op("cast", where=lambda node: node.input(0).type.is_integer and node.output.dtype == "int32")


def never_alone(limit: str) -> Constraint:
    """For a last pattern that takes nothing, but says what an operator has to be part of."""
    return lambda unit: [refusal(unit.op, "on its own", limit)]


def leading_pad(*further: Constraint) -> tuple[Op, Pattern]:
    """The optional pad that a convolution can do as padding, and a pattern that says why another is left."""
    constraints: Sequence[Constraint] = (_is_plain_padding, *further)

    alone = never_alone("come directly before a convolution that is its only reader")
    step = op("pad?", where=lambda node: not violations(constraints, Unit.of(node)))
    return step, pattern("pad", in_stages(constraints, [alone]))


def zero_point(value: Value) -> int:
    return value.quant.zero_points[0] if value.quant else 0


def _is_plain_padding(unit: Unit) -> Iterator[Refusal]:
    widths, zero = unit.attrs["widths"], zero_point(unit.data)
    if unit.attrs["mode"] != "constant":
        yield refusal("pad mode", unit.attrs["mode"], "= 'constant'")
    elif unit.attrs["value"] != zero:
        yield refusal("pad value", unit.attrs["value"], f"= {zero}, which stands for zero")
    if len(widths) != 4 or any((*widths[0], *widths[3])) or min(*widths[1], *widths[2]) < 0:
        yield refusal("pad widths", widths, "only add to H and W of NHWC data")
    yield from keeps_quantization(unit)

"""The Arm Compute Library, by the rules of TVM 0.18's backend for it. Each unit is a region of its own."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from offloadlab.backends import common
from offloadlab.backends.acl.engine import AclEngine
from offloadlab.backends.common import EIGHT_BITS, data, dtype, on_accumulator, per_tensor, result, weights
from offloadlab.base.errors import TargetError
from offloadlab.base.words import listing
from offloadlab.partitioning import Pattern, Refusal, Target, pattern, require
from offloadlab.partitioning.constraints import Requirement, in_stages, refusal, violations, when
from offloadlab.units import Unit, chain, op
from offloadlab.units.fusion import channel_axis

_NHWC = common.layout("NHWC")
_FLOAT = dtype("dtype", data, "float32")
_FLOAT_OR_8_BITS = dtype("dtype", data, "float32", *EIGHT_BITS)


def _is_grouped(unit: Unit) -> bool:
    return bool(unit.attrs["groups"] != 1)


_DEPTHWISE = (
    require("depthwise kernel", common.kernel_size, one_of=[(3, 3), (5, 5)]),
    require("depthwise strides", lambda unit: unit.attrs["strides"], one_of=[(1, 1), (2, 2)]),
)


def _depthwise(unit: Unit) -> Iterable[Refusal]:
    axis, groups = channel_axis(unit.view), unit.attrs["groups"]
    inputs, outputs = unit.data.shape[axis], unit.result.shape[axis]
    if groups == inputs == outputs:
        return violations(_DEPTHWISE, unit)
    return [refusal("groups", groups, f"be 1, or equal both channel counts ({inputs} in, {outputs} out)")]


_CONVOLUTION = (
    _NHWC,
    require("batch size", lambda unit: unit.data.shape[0], equals=1),
    common.TWO_STRIDES,
    common.TWO_DILATIONS,
    when(_is_grouped, _depthwise),
)
_FLOAT_PRODUCT = (_FLOAT, dtype("weights dtype", weights, "float32"))
_QUANTIZED_PRODUCT = (
    dtype("dtype", data, *EIGHT_BITS),
    dtype("weights dtype", weights, *EIGHT_BITS),
    dtype("result dtype", result, *EIGHT_BITS),
    per_tensor("data", data),
    per_tensor("weights", weights),
    per_tensor("result", result),
)
_COMPOSITE = (common.CONSTANT_WEIGHTS, common.CONSTANT_BIAS, common.absorbs_followers)


_WINDOW = (_NHWC, common.NO_DILATION, common.windows_meet_data)
_POOL = (*_WINDOW, _FLOAT_OR_8_BITS, common.keeps_quantization)

_PAD, _LONE_PAD = common.leading_pad(
    Requirement(
        "pad zero point",
        lambda unit: common.zero_point(unit.data),
        lambda zero_point: zero_point == 0,
        "= 0, since ACL 20.08 fills a quantized pad with 0",
    )
)


def _l2_pool(unit: Unit) -> Iterator[Refusal]:
    power, pool, _ = unit.fused
    exponent = power.input(1)
    if exponent.data is None:
        yield refusal("exponent", "computed at run time", "be constant")
    elif exponent.data.ravel().tolist() != [2]:
        yield refusal("exponent", exponent.data.item() if exponent.type.size == 1 else exponent, "= 2")
    yield from violations((*_WINDOW, _FLOAT), Unit.of(pool))


def _patterns() -> list[Pattern]:
    float_conv, float_dense = (op(name, where=common.on_floats) for name in ("conv2d", "dense"))
    integer_conv, integer_dense = (op(name, where=common.on_integers) for name in ("conv2d", "dense"))
    bias, relu, requantize = map(on_accumulator, ("bias_add?", "relu?", "requantize?"))
    return [
        pattern(
            chain(_PAD, float_conv, "bias_add?", "relu?"),
            *(*_CONVOLUTION, *_FLOAT_PRODUCT, *_COMPOSITE),
            name="conv2d",
        ),
        pattern(
            chain(_PAD, integer_conv, bias, relu, requantize),
            *(*_CONVOLUTION, *_QUANTIZED_PRODUCT, *_COMPOSITE),
            name="qnn_conv2d",
        ),
        pattern(chain(float_dense, "bias_add?"), *_FLOAT_PRODUCT, *_COMPOSITE, name="dense"),
        pattern(chain(integer_dense, bias, requantize), *_QUANTIZED_PRODUCT, *_COMPOSITE, name="qnn_dense"),
        pattern(
            chain(common.widening_cast(), "avg_pool2d", "cast"),
            in_stages([common.unwrapped], _POOL),
            name="avg_pool2d",
        ),
        pattern("power avg_pool2d sqrt", _l2_pool, name="l2_pool2d"),
        pattern(
            "concatenate",
            _FLOAT_OR_8_BITS,
            require("inputs", lambda unit: len(unit.view.operands), at_least=2),
            require("axis", lambda unit: unit.attrs["axis"], at_most=3),
            common.keeps_quantization,
        ),
        # On their own, these two may have weights that are computed at run time.
        pattern(float_conv, *_CONVOLUTION, *_FLOAT_PRODUCT),
        pattern(float_dense, *_FLOAT_PRODUCT),
        pattern("max_pool2d", *_POOL),
        pattern("avg_pool2d", *_POOL),
        pattern("reshape", common.keeps_quantization),
        pattern("maximum", _FLOAT),
        pattern(op("add", where=common.on_floats), _FLOAT),
        pattern(
            op("add", where=common.on_integers),
            dtype("dtype", data, *EIGHT_BITS),
            dtype("second operand dtype", weights, *EIGHT_BITS),
            per_tensor("first operand", data),
            per_tensor("second operand", weights),
            per_tensor("result", result),
            name="qnn_add",
        ),
    ]


def _disabled(rule: Pattern) -> Pattern:
    reason = refusal("pattern", rule.name, "not be in the target's option disabled_ops")
    return replace(rule, constraints=(lambda unit: (reason,), *rule.constraints))


def acl(disabled_ops: str | Iterable[str] = "concatenate") -> Target:
    """`disabled_ops` names the patterns to switch off, as a list or joined by commas."""
    patterns = _patterns()
    given = disabled_ops if isinstance(disabled_ops, list | tuple | set) else str(disabled_ops).split(",")
    off = sorted({str(name).strip() for name in given} - {""})
    known = dict.fromkeys(rule.name for rule in patterns)
    if unknown := [name for name in off if name not in known]:
        raise TargetError(f"acl has no pattern {listing(map(repr, unknown), 'or')}. It has {listing(known)}.")
    rules = [_disabled(rule) if rule.name in off else rule for rule in patterns]
    return Target("acl", [*rules, _LONE_PAD], "none", AclEngine(), options={"disabled_ops": off})

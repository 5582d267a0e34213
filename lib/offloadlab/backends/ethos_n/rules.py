"""Arm Ethos-N78. A unit must pass TVM's own checks, which are here, and then those of Arm's support library.

The 2021 drivers go with the checks of TVM 0.8, and driver 25.03 with those of TVM 0.18.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace

from offloadlab.backends import common
from offloadlab.backends.common import EIGHT_BITS, on_accumulator
from offloadlab.backends.ethos_n import engine as model
from offloadlab.backends.ethos_n.limits import DRIVERS, VARIANTS, Library, Refusals
from offloadlab.base.errors import TargetError
from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node, Quant, Value
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.ops.windows import Window
from offloadlab.partitioning import Constraint, Pattern, Refusal, Target, Tolerance, pattern, require
from offloadlab.partitioning.constraints import Requirement, formatted, in_stages, refusal, when
from offloadlab.partitioning.interfaces import Claim
from offloadlab.units import Op, Unit, chain, op
from offloadlab.units.fusion import spans_channels

_NHWC = common.layout("NHWC")
_PAD, _LONE_PAD = common.leading_pad()
_RELUS = "relu|relu6|relu_n1_to_1|relu_0_to_1"
# The patterns after which TVM 0.8 takes a reshape.
_COMPOSITES = ("qnn_conv2d", "qnn_fc", "qnn_avg_pool2d", "qnn_sigmoid")


def ethos_n78(driver: str = "25.03", variant: str = "Ethos-N78_1TOPS_2PLE_RATIO") -> Target:
    library = Library(_choice("driver", driver, DRIVERS), _choice("variant", variant, VARIANTS))
    kind = _Target2021 if library.is_2021 else Target
    options = {"driver": library.driver, "variant": library.variant}
    return kind("ethos-n78", _patterns(library), "connected", model.engine(library.driver), options=options)


def _choice(option: str, given: object, choices: Iterable[str]) -> str:
    for choice in choices:
        if choice.lower() == str(given).lower():
            return choice
    raise TargetError(f"The {option} of ethos-n78 must be {listing(choices, 'or')}, not {given!r}.")


class _Target2021(Target):
    """TVM 0.8 takes a reshape only straight after a composite, which no constraint on one unit can see."""

    def claim(self, graph: Graph, units: Sequence[Unit], taken: Set[Node], force: bool) -> Claim:
        claim = super().claim(graph, units, taken, force)
        composed = {unit.result for unit in claim.units if unit.pattern in _COMPOSITES}
        alone = {u for u in claim.units if u.op == "reshape" and u.data not in composed and not force}
        limit = "be an offloaded convolution, dense layer, average pool or sigmoid, before driver 25.03"
        refusals = dict(claim.refusals)
        for unit in alone:
            source = graph.producer.get(unit.data)
            reason = refusal("source of the reshape", source.label if source else "an input", limit)
            refusals.update(dict.fromkeys(unit.nodes, (reason,)))
        return replace(claim, units=[unit for unit in claim.units if unit not in alone], refusals=refusals)


def _patterns(library: Library) -> list[Pattern]:
    def rule(
        name: str, tree: str | Op, first: Sequence[Constraint], *then: Constraint, steps: int | None = None
    ) -> Pattern:
        tolerance = None if steps is None else Tolerance(steps)
        return pattern(tree, in_stages(first, (library.tensors, *then)), name=name, tolerance=tolerance)

    def newer(name: str) -> Constraint:
        limit = f"= '25.03' for {name}"
        return Requirement("driver", lambda unit: library.driver, lambda _: not library.is_2021, limit)

    dtypes = ["uint8", "int32"] if library.is_2021 else ["uint8", "int8", "int32"]
    data = _tensors(dtypes, lambda unit: unit.inputs)
    operands = _tensors(dtypes, lambda unit: unit.view.operands)
    per_tensor = when(
        lambda unit: _has_many_scales(unit.weights), common.per_tensor("weights", common.weights)
    )
    product: list[Constraint] = [
        *(data, _weights_dtype(dtypes), common.CONSTANT_WEIGHTS, common.CONSTANT_BIAS),
        *(common.absorbs_followers, _quantized),
    ]
    convolution: list[Constraint] = [
        common.TWO_STRIDES,
        common.NO_DILATION,
        *product,
        _NHWC,
        *[per_tensor] * library.is_2021,
    ]
    pool: list[Constraint] = [_NHWC, *_POOL_GEOMETRY, data, common.keeps_quantization]
    bias, requantize = on_accumulator("bias_add?"), on_accumulator("requantize?")

    def curve(name: str, *checks: Constraint) -> list[Pattern]:
        first = [*checks, data, _quantized]
        spelled_out = chain("dequantize", name, "quantize")
        return _both_spellings(rule(f"qnn_{name}", name, first, _keeps_dtype), spelled_out)

    return [
        rule(
            "qnn_mul_by_constant",
            "multiply",
            [newer("multiply"), data, _quantized, _constant_operand],
            *(_keeps_dtype, library.multiply),
        ),
        rule(
            "qnn_add_of_constant",
            op("add", where=lambda node: not library.is_2021 and _broadcasts_a_constant(node)),
            [data, _quantized, _constant_operand],
            _keeps_dtype,
            steps=2,
        ),
        rule(
            "qnn_conv2d",
            chain(_PAD, "conv2d", bias, requantize),
            [_padded_once, *convolution, _HAS_BIAS],
            *(_keeps_dtype, library.convolution),
        ),
        rule(
            "qnn_conv2d_transpose",
            chain("conv2d_transpose", bias, requantize),
            [newer("conv2d_transpose"), *convolution],
            *(_keeps_dtype, library.transposed_convolution),
        ),
        rule(
            "qnn_fc",
            chain("dense", bias, requantize),
            [*product, per_tensor, _HAS_BIAS],
            *(_keeps_dtype, library.dense),
        ),
        *_both_spellings(
            rule("qnn_avg_pool2d", "avg_pool2d", pool, library.average_pool),
            chain(common.widening_cast(), "avg_pool2d", "cast"),
        ),
        *_both_spellings(
            rule(
                "qnn_mean",
                "mean",
                [newer("mean"), data, _over_image, common.keeps_quantization],
                library.mean,
            ),
            chain(common.widening_cast(), "mean", "requantize"),
        ),
        *curve("sigmoid", _output_fills(256, lambda low, high: low)),
        *curve("tanh", newer("tanh"), _output_fills(128, lambda low, high: (low + high + 1) // 2)),
        *curve("leaky_relu", newer("leaky_relu"), _ALPHA),
        rule("max_pool2d", "max_pool2d", pool, library.max_pool),
        rule("clip", "clip", [data, common.keeps_quantization], library.clip),
        rule("relu", _RELUS, [data, *[common.keeps_quantization] * library.is_2021], library.requantize),
        rule("reshape", "reshape", [data, _new_shape, common.keeps_quantization]),
        rule("split", "split", [data, _pieces_keep_quantization], library.split, steps=0),
        rule(
            "qnn_concatenate",
            "concatenate",
            [operands, _quantized, *[_one_range_spans_all] * library.is_2021],
            *(_keeps_dtype, library.concatenate),
        ),
        rule(
            "depth_to_space",
            "depth_to_space",
            [_NHWC, _DCR, data, common.keeps_quantization],
            library.depth_to_space,
        ),
        rule(
            "qnn_add",
            op("add", where=lambda node: library.is_2021 or not _broadcasts_a_constant(node)),
            [operands, _quantized],
            *(_keeps_dtype, library.add),
            steps=2,
        ),
        rule(
            "qnn_resize",
            "resize",
            [newer("resize"), _NHWC, _NEAREST, data, common.keeps_quantization],
            library.resize,
        ),
        rule("qnn_requantize", "requantize", [newer("requantize"), data], _RESULT_8_BITS, library.requantize),
        _LONE_PAD,
    ]


def _both_spellings(single: Pattern, spelled_out: Op) -> list[Pattern]:
    """An operator on quantized data, and the same between a step that widens and one that narrows."""
    constraints = (in_stages([common.unwrapped], single.constraints),)
    return [replace(single, tree=spelled_out, constraints=constraints), single]


def _tensors(dtypes: Sequence[str], read: Callable[[Unit], Iterable[Value]]) -> Constraint:
    limit = f"be either {listing(dtypes, 'or')}"

    def check(unit: Unit) -> Refusals:
        for value in read(unit):
            yield from _shape(value.shape)
            if value.dtype not in dtypes:
                yield refusal("dtype", value.dtype, limit)

    return check


def _shape(shape: tuple[int, ...], role: str = "") -> Refusals:
    if len(shape) > 4:
        yield refusal(f"{role}dimensions", len(shape), "be <= 4")
    elif shape and shape[0] != 1:
        yield refusal(f"{role}batch size", shape[0], "= 1")


def _new_shape(unit: Unit) -> Iterable[Refusal]:
    return _shape(unit.result.shape, "new ")


def _weights_dtype(dtypes: Sequence[str]) -> Constraint:
    """TVM repeats the data's sentence. Weights are named where they differ from the data."""
    alike, unlike = (common.dtype(subject, common.weights, *dtypes) for subject in ("dtype", "weights dtype"))
    return lambda unit: (alike if unit.weights.dtype == unit.data.dtype else unlike)(unit)


def _has_many_scales(value: Value) -> bool:
    return value.quant is not None and value.quant.per_channel


def _quantized(unit: Unit) -> Refusals:
    """Floats are left to the sentence about their dtype."""
    operands = unit.view.operands if unit.op == "concatenate" else unit.view.operands[:2]
    bare = [value for value in (*operands, unit.result) if value.quant is None]
    if bare and not unit.data.type.is_float:
        yield refusal("scale", None, f"be given for each integer tensor of {unit.op}")


def _keeps_dtype(unit: Unit) -> Refusals:
    if unit.result.dtype != unit.data.dtype:
        remedy = " (requantize straight after the bias)" if unit.result.dtype == "int32" else ""
        yield refusal("result dtype", unit.result.dtype, f"= {unit.data.dtype!r}, like the data{remedy}")


def _padded_once(unit: Unit) -> Refusals:
    if unit.outer_pad and any(unit.attrs["padding"]):
        found, limit = formatted(unit.attrs["padding"]), "be either op/attr only or no padding"
        yield Refusal(
            f"padding={found}, both op and attr padding exist, must {limit}", "padding", limit, found
        )


def _no_partial_window(unit: Unit) -> Refusals:
    window = Window.of(unit.view, unit.attrs["size"])
    axes = zip(window.sizes, window.before, window.after, window.spans, window.strides, strict=True)
    # Not window.positions(), which raises where only rounding up gives a window at all.
    whole = tuple((size + before + after - span) // stride + 1 for size, before, after, span, stride in axes)
    if unit.attrs["ceil_mode"] and window.positions(ceil_mode=True) != whole:
        yield refusal("ceil_mode", True, "= False where it adds a window")


def _over_image(unit: Unit) -> Refusals:
    if unit.data.type.rank != 4 or unit.attrs["axes"] != (1, 2):
        yield refusal("axes", unit.attrs["axes"], f"= [1, 2] of NHWC data, here {formatted(unit.data.shape)}")


def _output_fills(levels: int, zero_point: Callable[[int, int], int]) -> Constraint:
    def check(unit: Unit) -> Refusals:
        found = unit.result.quant
        if found and unit.result.dtype in EIGHT_BITS:
            wanted = Quant((1 / levels,), (zero_point(*dtype_range(unit.result.dtype)),))
            if found != wanted:
                yield refusal("output quantization", str(found), f"= '{wanted}'")

    return check


def _pieces_keep_quantization(unit: Unit) -> Iterator[Refusal]:
    for piece in unit.outputs:
        yield from common.keeps_quantization(Unit.of(replace(unit.view, outputs=(piece,))))


def _one_range_spans_all(unit: Unit) -> Refusals:
    quants = [value.quant for value in unit.view.operands if value.quant and value.dtype == "uint8"]
    ranges = [(-q.zero_points[0] * q.scales[0], (255 - q.zero_points[0]) * q.scales[0]) for q in quants]
    if ranges and (min(low for low, _ in ranges), max(high for _, high in ranges)) not in ranges:
        found = [[float(f"{end:.5g}") for end in ends] for ends in ranges]
        yield refusal("input ranges", found, "include one that spans all the others")


def _broadcasts_a_constant(node: Node) -> bool:
    return any(value.is_constant and value.shape != node.output.shape for value in node.operands)


def _constant_operand(unit: Unit) -> Refusals:
    """One value per channel, or one value in all whose effect the result's quantization takes up."""
    x, operand = sorted(unit.view.operands, key=lambda value: value.is_constant)
    if not operand.is_constant:
        yield refusal("second operand", "computed at run time", "be constant")
    elif x.shape != unit.result.shape:
        yield refusal("result shape", unit.result.shape, f"= {formatted(x.shape)}, like the data")
    elif _has_many_scales(operand):
        yield from common.per_tensor("constant", lambda _: operand)(unit)
    elif x.type.rank == 4 and spans_channels(operand, x, 3):
        return
    elif operand.type.size != 1 or operand.data is None:
        yield refusal("constant shape", operand.shape, "be one value, or one per channel of NHWC data")
    elif x.quant and (y := unit.result.quant):
        number = operand.type.real(operand.data).item()
        if unit.op == "multiply":
            subject, found, wanted, slack = "output scale", y.scales[0], x.quant.scales[0] * number, 0.004
        else:
            subject, found, slack = "output zero point", y.zero_points[0], 1
            wanted = x.quant.zero_points[0] - number / y.scales[0]
        if abs(found - wanted) > slack:
            yield refusal(subject, found, f"be within {slack} of {wanted:.6g} to take up a single constant")


_HAS_BIAS = when(lambda unit: not unit.data.type.is_float, common.HAS_BIAS)
_POOL_GEOMETRY = (
    require("pool size entries", lambda unit: len(unit.attrs["size"]), equals=2),
    common.TWO_STRIDES,
    common.NO_DILATION,
    _no_partial_window,
)
_ALPHA = Requirement("alpha", lambda unit: unit.attrs["alpha"], lambda alpha: 0 < alpha < 1, "be > 0 and < 1")
_DCR = require("mode", lambda unit: unit.attrs["mode"], equals="DCR")
_NEAREST = require("method", lambda unit: unit.attrs["method"], equals="nearest")
_RESULT_8_BITS = common.dtype("result dtype", common.result, *EIGHT_BITS)

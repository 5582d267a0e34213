"""What Arm's support library lets an Ethos-N78 run: the second stage of the target's checks.

Each method is a constraint on a unit that has passed the first stage, and lists the limits in the order
in which the library examines them. Two sentences are the library's own, because tests look for them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from offloadlab.backends.common import EIGHT_BITS, kernel_size
from offloadlab.base.words import listing
from offloadlab.ir import Value
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.ops.windows import same_padding
from offloadlab.partitioning import Constraint, Refusal, require
from offloadlab.partitioning.constraints import formatted, refusal
from offloadlab.units import Unit

Refusals = Iterator[Refusal]

# The lowest overall scale that each driver takes, and the first that it does not.
DRIVERS = {"21.02": (0.0, 1), "21.08": (2.0**-32, 1), "25.03": (0.0, 65536)}
# KiB of SRAM, and the banks that it is divided into.
VARIANTS = {
    "Ethos-N78_1TOPS_2PLE_RATIO": (448, 8),
    "Ethos-N78_1TOPS_4PLE_RATIO": (448, 8),
    "Ethos-N78_2TOPS_2PLE_RATIO": (768, 8),
    "Ethos-N78_2TOPS_4PLE_RATIO": (768, 8),
    "Ethos-N78_4TOPS_2PLE_RATIO": (1024, 16),
    "Ethos-N78_4TOPS_4PLE_RATIO": (1024, 16),
    "Ethos-N78_8TOPS_2PLE_RATIO": (2048, 16),
}

_PLE_CODE_BYTES = 4096
_UNPADDED, _PADDED_AFTER = (0, 0, 0, 0), (0, 0, 1, 1)
_SIDES = (1, 2, 3, 5, 7, 9)


def _strides(*allowed: int) -> Constraint:
    return require("strides", lambda unit: unit.attrs["strides"], one_of=[(n, n) for n in allowed])


_STRIDE_1_OR_2, _STRIDE_2 = _strides(1, 2), _strides(2)
_BLOCK_OF_2 = require("block size", lambda unit: unit.attrs["block"], equals=2)
_WHOLE_IMAGE = require("image size", lambda unit: unit.data.shape[1:3], one_of=[(7, 7), (8, 8)])


@dataclass(frozen=True)
class Library:
    driver: str
    variant: str

    @property
    def is_2021(self) -> bool:
        return self.driver.startswith("21.")

    @property
    def sram_bytes(self) -> int:
        return VARIANTS[self.variant][0] * 1024

    def tensors(self, unit: Unit) -> Refusals:
        """What holds for the data and results of every operator."""
        yield from self._tensors(unit, unit.inputs, "")
        yield from self._tensors(unit, unit.outputs, "result ")
        if unit.attrs.get("activation") == "tanh":
            yield refusal("activation", "tanh", "be one that only clamps")

    def _tensors(self, unit: Unit, values: Iterable[Value], role: str) -> Refusals:
        most_channels, checks_zero_points = self.sram_bytes // 64, not self.is_2021
        for value in values:
            shape, dtype, quant = value.type.shape, value.type.dtype, value.type.quant
            # The library does not look at the depth of a resize's result.
            too_deep = len(shape) == 4 and shape[2] != 1 and shape[3] > most_channels
            if too_deep and not (role and unit.op == "resize"):
                limit = f"be <= {most_channels}, the most that fit the SRAM of {self.variant}"
                yield refusal(f"{role}channels", shape[3], limit)
            if 0 in shape:
                yield refusal(f"{role}shape", shape, "not be empty")
            if dtype not in EIGHT_BITS:
                # A result that is too wide is for the operator's own rule to explain.
                yield from [] if role else [refusal("data dtype", dtype, "be 8 bits wide")]
            elif quant and quant.per_channel:
                yield refusal(f"{role}scales", len(quant.scales), "= 1 (per-tensor quantization)")
            elif checks_zero_points:
                yield from _zero_points(f"{role}zero point", value)

    def convolution(self, unit: Unit) -> Refusals:
        kernel, strides, groups = kernel_size(unit), unit.attrs["strides"], unit.attrs["groups"]
        inputs, outputs = unit.data.shape[3], unit.result.shape[3]
        depthwise = groups > 1 or (inputs == 1 and unit.attrs["kernel_layout"] in ("HWOI", "IHWO"))
        if groups > 1 and not groups == inputs == outputs:
            yield refusal(
                "groups", groups, f"be 1, or equal both channel counts ({inputs} in, {outputs} out)"
            )
        yield from _weights_and_bias(unit)
        yield from _kernel_sides(kernel)
        yield from _STRIDE_1_OR_2(unit)
        if depthwise and kernel[0] != kernel[1]:
            yield refusal("depthwise kernel", kernel, "be square")
        if strides == (2, 2) and (kernel == (1, 1) if depthwise else max(kernel) == 9):
            which = "a 1×1 depthwise kernel" if depthwise else "a kernel with a side of 9"
            yield refusal("strides", strides, f"= [1, 1] for {which}")
        padding = unit.attrs["padding"]
        if outer := unit.outer_pad:
            _, (top, bottom), (left, right), _ = outer.attrs["widths"]
            padding = (top, left, bottom, right)
        yield from self._padding(padding, unit.data, kernel, strides)
        yield from self._overall_scale(unit, "Depthwise Convolution" if depthwise else "Convolution")

    def transposed_convolution(self, unit: Unit) -> Refusals:
        kernel, (top, left, bottom, right) = kernel_size(unit), unit.attrs["padding"]
        extra_rows, extra_columns = unit.attrs["output_padding"]
        padding = (top, left, bottom - extra_rows, right - extra_columns)
        if unit.attrs["groups"] != 1:
            yield refusal("groups", unit.attrs["groups"], "= 1")
        yield from _weights_and_bias(unit)
        yield from _kernel_sides(kernel)
        yield from _STRIDE_2(unit)
        if min(padding) < 0:
            yield refusal("padding less output_padding", padding, "not be negative")
        else:
            yield from self._padding(padding, unit.result, kernel, unit.attrs["strides"])
        if max(kernel) == 9 and padding == _UNPADDED:
            yield refusal("padding", padding, "not be all zero for a kernel with a side of 9")
        yield from self._overall_scale(unit, "Transpose Convolution")

    def dense(self, unit: Unit) -> Refusals:
        yield from _weights_and_bias(unit)
        inputs = unit.weights.shape[1]
        if unit.data.shape[-1:] != (inputs,) or unit.data.type.size != inputs:
            yield refusal("data shape", unit.data.shape, f"be one row, [1, {inputs}] (reshape it first)")
        yield from self._overall_scale(unit, "Fully Connected")

    def multiply(self, unit: Unit) -> Refusals:
        yield from self._overall_scale(unit, "Depthwise Convolution")

    def _padding(
        self, padding: tuple[int, ...], image: Value, kernel: Sequence[int], strides: Sequence[int]
    ) -> Refusals:
        if padding == _UNPADDED or (not self.is_2021 and max(padding) <= 7):
            return
        if padding not in (same := _same_paddings(image, kernel, strides)):
            small = "be all zero" if self.is_2021 else "be <= 7 on every side"
            yield refusal("padding", padding, f"{small} or be SAME ({_choices(same)})")

    def _overall_scale(self, unit: Unit, kind: str) -> Refusals:
        node = unit.view
        a, b, y = [value.quant.scales for value in (node.input(0), node.input(1), node.output) if value.quant]
        low, high = DRIVERS[self.driver]
        for scale in {min(a) * min(b), max(a) * max(b)}:
            overall = _float32(_float32(scale) / y[0])
            if not low <= overall < high:
                limit, found = f"be in the range [{f'{low:e}' if low else 0}, {high})", formatted(overall)
                prefix = "" if self.driver == "21.02" else f"{kind}: "
                sentence = f"{prefix}Overall scale (of the input * weights / output) should {limit}"
                yield Refusal(f"overall scale={found}, {sentence}", "overall scale", limit, found)
                return

    def clip(self, unit: Unit) -> Refusals:
        low, high = unit.attrs["min"], unit.attrs["max"]
        if low > high:
            found = formatted((low, high))
            yield Refusal(
                f"bounds={found}, Relu has lower bound > upper bound", "bounds", "be in order", found
            )

    def max_pool(self, unit: Unit) -> Refusals:
        size, strides, image = unit.attrs["size"], unit.attrs["strides"], unit.data.shape[1:3]
        yield from (_STRIDE_2 if self.is_2021 else _STRIDE_1_OR_2)(unit)
        if strides == (2, 2):
            yield from self._max_pool_of_stride_2(unit)
        elif strides == (1, 1) and not self.is_2021:
            yield from self._max_pool_of_stride_1(unit)
        if image[0] < size[0] or image[1] < size[1]:
            yield refusal("image size", image, f"be at least the pool size, {formatted(size)}")

    def _max_pool_of_stride_2(self, unit: Unit) -> Refusals:
        size, padding, image = unit.attrs["size"], unit.attrs["padding"], unit.data.shape[1:3]
        sizes = [(2, 2), (3, 3)] if self.driver == "21.02" else [(1, 1), (2, 2), (3, 3)]
        paddings = [_UNPADDED] if size == (1, 1) else [_UNPADDED, _PADDED_AFTER]
        if size not in sizes:
            yield refusal("pool size", size, f"be {_choices(sizes)} at stride 2")
        elif padding not in paddings:
            yield refusal("padding", padding, f"be {_choices(paddings)} for this pool")
        elif size != (1, 1):
            parity = (size[0] + padding[2]) % 2
            if image[0] % 2 != parity or image[1] % 2 != parity:
                pool = f"{'a padded' if any(padding) else 'an unpadded'} {size[0]}×{size[1]} pool"
                yield refusal("image size", image, f"be {'odd' if parity else 'even'} both ways for {pool}")
        if size == (3, 3) and image[1] > 417:
            yield refusal("image width", image[1], "be <= 417 for a 3×3 pool")

    def _max_pool_of_stride_1(self, unit: Unit) -> Refusals:
        size, padding, image = unit.attrs["size"], unit.attrs["padding"], unit.data.shape[1:3]
        same = _same_paddings(unit.data, size, (1, 1))
        largest = 17 if padding in same else 9
        if padding != _UNPADDED and padding not in same:
            yield refusal("padding", padding, f"be all zero or be SAME ({_choices(same)})")
        elif max(size) > largest:
            yield refusal("pool size", size, f"be <= {largest} at stride 1 with this padding")
        # A strip of 8 cells by 16 channels along the pooled axis is in SRAM twice, as input and as result.
        longest = (self.sram_bytes - _PLE_CODE_BYTES) // (2 * 8 * 16) // 8 * 8
        if any(side > 1 and length > longest for side, length in zip(size, image, strict=True)):
            yield refusal("image size", image, f"be <= {longest} to fit the SRAM of {self.variant}")

    def average_pool(self, unit: Unit) -> Refusals:
        window = [unit.attrs[name] for name in ("size", "strides", "padding")]
        _, height, width, channels = unit.data.shape
        if window[0] == (height, width) and window[2] == _UNPADDED:
            yield from _WHOLE_IMAGE(unit)
        elif window != [(3, 3), (1, 1), (1, 1, 1, 1)]:
            limit = "be [[3, 3], [1, 1], [1, 1, 1, 1]] unless the pool covers a whole 7×7 or 8×8 image"
            yield refusal("pool size, strides and padding", window, limit)
        elif self.driver == "21.02":
            if height * width > (most := 61440):
                yield refusal("height × width", height * width, f"be <= {most}")
        else:
            banks = VARIANTS[self.variant][1]
            tiles, bank_bytes = 2 if channels > banks else 1, self.sram_bytes // banks
            needed = 2 * tiles * (-(-height // 8) * 8) * (-(-width // 8) * 8) + _PLE_CODE_BYTES
            if needed > bank_bytes:
                yield refusal("SRAM bytes per bank", needed, f"be <= {bank_bytes} on {self.variant}")

    def mean(self, unit: Unit) -> Refusals:
        yield from _WHOLE_IMAGE(unit)

    def add(self, unit: Unit) -> Refusals:
        a, b = (value.shape for value in unit.view.operands)
        yield from self._tensors(unit, (value for value in unit.view.operands if value.is_constant), "")
        differing = [axis for axis, (m, n) in enumerate(zip(a, b, strict=False)) if m != n]
        stretches = self.driver == "21.02"
        if a != b and not (stretches and len(a) == len(b) and differing == [1, 2]):
            yield refusal("shapes", (a, b), "be equal" + stretches * ", or differ in both H and W alone")

    def concatenate(self, unit: Unit) -> Refusals:
        yield from self.requantize(unit)
        yield from self._along_axis(unit, unit.view.operands)

    def split(self, unit: Unit) -> Refusals:
        yield from self._along_axis(unit, unit.outputs)

    def _along_axis(self, unit: Unit, pieces: Sequence[Value]) -> Refusals:
        axis = unit.attrs["axis"]
        if axis == 0:
            yield refusal("axis", axis, "be 1, 2 or 3")
        elif axis == 3 and self.is_2021 and any(piece.shape[3] % 16 for piece in pieces):
            yield refusal("channels", [piece.shape[3] for piece in pieces], "each be a multiple of 16")

    def requantize(self, unit: Unit) -> Refusals:
        scales = [scale for value in unit.view.operands if value.quant for scale in value.quant.scales]
        if scales and unit.result.quant:
            ratio = _float32(max(scales) / unit.result.quant.scales[0])
            if ratio >= (limit := 128):
                yield refusal("input scale ÷ output scale", ratio, f"be < {limit}")

    def depth_to_space(self, unit: Unit) -> Refusals:
        yield from _BLOCK_OF_2(unit)

    def resize(self, unit: Unit) -> Refusals:
        sides = zip(("height", "width"), unit.data.shape[1:3], unit.attrs["size"], strict=True)
        for name, before, after in sides:
            # The NPU doubles each cell and may drop the last, which only one way of placing cells matches.
            sizes = (
                [2 * before, 2 * before - 1] if unit.attrs["coordinates"] == "asymmetric" else [2 * before]
            )
            if after not in sizes:
                yield refusal(f"new {name}", after, f"be {_choices(sizes)} ({unit.attrs['coordinates']})")


def _kernel_sides(kernel: tuple[int, int]) -> Refusals:
    if kernel[0] not in _SIDES or kernel[1] not in _SIDES:
        yield refusal("kernel size", kernel, f"be {listing(_SIDES, 'or')} each way")


def _weights_and_bias(unit: Unit) -> Refusals:
    data, weights, bias = unit.data.quant, unit.weights.quant, unit.bias
    if unit.weights.dtype not in EIGHT_BITS:
        yield refusal("weights dtype", unit.weights.dtype, "be 8 bits wide")
    yield from _zero_points("weights zero point", unit.weights)
    if bias and bias.dtype != "int32":
        yield refusal("bias dtype", bias.dtype, "= 'int32'")
    if not (bias and bias.quant and data and weights):
        return
    if any(bias.quant.zero_points):
        yield refusal("bias zero point", max(bias.quant.zero_points, key=abs), "= 0")
    for channel, scale in enumerate(bias.quant.scales):
        wanted = data.scales[0] * weights.scales[channel % len(weights.scales)]
        # Converters round this product in their own ways, and nothing computes with it.
        if abs(scale - wanted) > 1e-3 * wanted:
            yield refusal("bias scale", scale, f"= input scale × weight scale, {formatted(wanted)}")
            return


def _zero_points(subject: str, value: Value) -> Refusals:
    if value.quant and value.dtype in EIGHT_BITS:
        low, high = dtype_range(value.dtype)
        points = value.quant.zero_points
        if min(points) < low or max(points) > high:
            yield refusal(subject, max(points, key=abs), f"be >= {low} and <= {high} for {value.dtype}")


def _same_paddings(image: Value, kernel: Sequence[int], strides: Sequence[int]) -> list[tuple[int, ...]]:
    """With the odd cell after, with it before, and rounded up on both sides."""
    padding = same_padding(image.shape[1:3], kernel, strides, (1, 1))
    less, more = padding[:2], padding[2:]
    return list(dict.fromkeys([less + more, more + less, more + more]))


def _choices(values: Iterable[object]) -> str:
    return " or ".join(map(formatted, values))


def _float32(number: float) -> float:
    """A product or quotient of two float32 numbers, rounded as if it had been computed in float32."""
    return float(np.float32(number)) if number < 3e38 else float("inf")

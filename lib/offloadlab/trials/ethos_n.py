"""Trials of Ethos-N's relu and convolution: 27 must agree with the reference, and 10 must be refused."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offloadlab import api, backends, ops
from offloadlab.ir import Array, Graph, Value
from offloadlab.ops.windows import same_padding
from offloadlab.partitioning import BaseTarget
from offloadlab.trials.trial import Trial

_agreeing = partial(Trial, atol=1, rtol=1e-7, saturation=True)


@dataclass(frozen=True)
class _Convolution:
    shape: tuple[int, ...]
    outputs: int
    kernel: tuple[int, int]
    padding: str
    """ "none"; "attr", on the convolution; "op", by a pad before it; or "both"."""
    strides: tuple[int, ...]
    dilation: tuple[int, int] = (1, 1)
    depthwise: bool = False
    dtype: str = "uint8"

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return (*self.kernel, self.shape[3], 1 if self.depthwise else self.outputs)

    def as_depthwise(self) -> _Convolution:
        side = self.kernel[0]
        strides = (1, 1) if side == 1 else (2, 2)
        return replace(self, outputs=self.shape[3], kernel=(side, side), strides=strides, depthwise=True)

    def sums(self, zero_point: int, scale: float, weights: Value, bias: Array) -> Value:
        x = ops.input("a", self.shape, self.dtype, scale=scale, zero_point=zero_point)
        if self.padding in ("op", "both"):
            top, left, bottom, right = same_padding(self.shape[1:3], self.kernel, self.strides, self.dilation)
            x = ops.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)])
        y = ops.conv2d(
            x,
            weights,
            strides=self.strides,
            padding="same" if self.padding in ("attr", "both") else "valid",
            dilation=self.dilation,
            groups=self.outputs if self.depthwise else 1,
            kernel_layout="HWOI" if self.depthwise else "HWIO",
        )
        return ops.bias_add(y, bias, axis=3)

    def __str__(self) -> str:
        kind, (height, width) = "depthwise" if self.depthwise else "conv2d", self.kernel
        return f"{kind} {height}×{width} on {'×'.join(map(str, self.shape))}, padding {self.padding}"


# With each, the sums of the reference's output as an ordinary and as a depthwise convolution. They come
# from a separate NumPy replay of the same random draws.
_TABLE = [
    ((1, 17, 20, 26), 4, (3, 1), "attr", 2, 36080, 271783),
    ((1, 30, 27, 30), 5, (5, 3), "none", 1, 349649, 290347),
    ((1, 14, 28, 11), 6, (2, 2), "op", 2, 78285, 161777),
    ((1, 9, 20, 30), 7, (1, 5), "none", 1, 147993, 947795),
    ((1, 21, 21, 22), 8, (5, 1), "attr", 2, 134647, 359243),
    ((1, 21, 25, 29), 9, (2, 5), "op", 1, 351602, 456555),
    ((1, 31, 28, 15), 10, (1, 2), "attr", 2, 396163, 1946565),
    ((1, 21, 21, 8), 11, (3, 3), "none", 1, 569406, 24304),
    ((1, 5, 11, 6), 12, (5, 2), "op", 2, 18149, 5177),
    ((1, 12, 7, 18), 13, (1, 3), "op", 1, 208931, 137155),
    ((1, 24, 6, 26), 14, (3, 5), "none", 2, 24117, 51208),
    ((1, 19, 24, 16), 15, (2, 1), "attr", 1, 786853, 228866),
]
_ORDINARY = [_Convolution(*row[:4], (row[4], row[4])) for row in _TABLE]
_CONVOLUTIONS = [*_ORDINARY, *(convolution.as_depthwise() for convolution in _ORDINARY)]
_CHECKSUMS = [*(row[5] for row in _TABLE), *(row[6] for row in _TABLE)]


def ethos_n(driver: str = "21.08") -> list[Trial]:
    """Trials of relu and convolution on the target "ethos-n78".

    Args:
        driver: The driver's version. The expected refusals are those of "21.02" and "21.08".

    Returns:
        27 trials that must agree with the reference, then 10 that must be refused.
    """
    target = backends.target("ethos-n78", driver=driver)
    return [*_relus(target), *_convolutions(target), *_refused_relus(target), *_refused_convolutions(target)]


def _clip(shape: tuple[int, ...], dtype: str, low: int, high: int) -> Graph:
    return api.graph(ops.clip(ops.input("a", shape, dtype), low, high))


def _relus(target: BaseTarget) -> Iterator[Trial]:
    random = np.random.RandomState(0)
    for shape, low, high in [((1, 4, 4, 4), 65, 178), ((1, 8, 4, 2), 1, 254), ((1, 16), 12, 76)]:
        inputs = {"a": random.randint(0, 255, shape, np.uint8)}
        yield _agreeing(f"ethos-n relu {low} to {high}", _clip(shape, "uint8", low, high), target, inputs)


def _convolutions(target: BaseTarget) -> Iterator[Trial]:
    random = np.random.RandomState(0)
    for convolution, checksum in zip(_CONVOLUTIONS, _CHECKSUMS, strict=True):
        inputs = {"a": random.randint(0, 255, convolution.shape, np.uint8)}
        data, kernel = [(random.randint(0, 255), 2 * random.random_sample()) for _ in range(2)]
        stored = random.randint(0, 255, convolution.weights_shape, np.uint8)
        weights = ops.constant(stored, scale=kernel[1], zero_point=kernel[0])
        bias = random.randint(0, 10, convolution.outputs, np.int32)
        sums = convolution.sums(*data, weights, bias)
        terms = convolution.kernel[0] * convolution.kernel[1] * convolution.shape[3]
        # Several zero points are whole numbers but for the last bit, so the order of this product matters.
        extremes = [b * terms * a for a in _real_range(*data) for b in _real_range(*kernel)]
        graph = _requantized(sums, min(extremes), max(extremes), "uint8")
        yield _agreeing(f"ethos-n {convolution}", graph, target, inputs, checksum=checksum)


def _real_range(zero_point: int, scale: float) -> tuple[float, float]:
    return scale * -zero_point, scale * (255 - zero_point)


def _requantized(sums: Value, low: float, high: float, dtype: str) -> Graph:
    """So that real values from `low` to `high` fill the dtype."""
    scale = (high - low) / 255
    zero_point = np.iinfo(dtype).min - int(low / scale)
    return api.graph(ops.requantize(sums, scale=scale, zero_point=zero_point, dtype=dtype))


def _refused(name: str, graph: Graph, target: BaseTarget, error: str) -> Trial:
    (x,) = graph.inputs
    return Trial(f"ethos-n refuses {name}", graph, target, {"a": np.zeros(x.shape, x.dtype)}, error=error)


def _refused_relus(target: BaseTarget) -> Iterator[Trial]:
    for name, graph, error in [
        ("rank 5", _clip((1, 4, 4, 4, 4), "uint8", 65, 78), "dimensions=5, dimensions must be <= 4"),
        ("int8", _clip((1, 8, 4, 2), "int8", 1, 254), "dtype='int8', dtype must be either uint8 or int32"),
        ("crossed bounds", _clip((1, 8, 4, 2), "uint8", 254, 1), "Relu has lower bound > upper bound"),
        ("batch 2", _clip((2, 2, 2, 2), "uint8", 1, 63), "batch size=2, batch size must = 1; "),
    ]:
        yield _refused(f"a relu with {name}", graph, target, error)


def _refused_convolutions(target: BaseTarget) -> Iterator[Trial]:
    changed = partial(replace, _Convolution((1, 4, 4, 4), 8, (1, 1), "none", (1, 1)))
    lowest = "0" if target.settings["driver"] == "21.02" else "2.328306e-10"
    scale_error = f"Overall scale (of the input * weights / output) should be in the range [{lowest}, 1)"
    padding_error = "both op and attr padding exist, must be either op/attr only or no padding"
    for name, convolution, scale, error in [
        ("overall scale 1", changed(), 1, scale_error),
        ("int8", changed(dtype="int8"), 1, "dtype='int8', dtype must be either uint8 or int32"),
        ("two paddings", changed(kernel=(2, 2), padding="both"), 2, padding_error),
        ("three strides", changed(strides=(1, 1, 1)), 2, "stride size=3, stride size must = 2"),
        ("dilation", changed(dilation=(2, 1)), 2, "dilation=[2, 1], dilation must = [1, 1]"),
        ("batch 2", changed(shape=(2, 4, 4, 4)), 2, "batch size=2, batch size must = 1"),
    ]:
        weights = ops.constant(np.ones(convolution.weights_shape, convolution.dtype), scale=1)
        sums = convolution.sums(0, 1, weights, np.zeros(convolution.outputs, np.int32))
        graph = api.graph(ops.requantize(sums, scale=scale, dtype="uint8"))
        yield _refused(f"a conv2d with {name}", graph, target, error)


def ethos_n_full_range() -> list[Trial]:
    """The 24 convolutions of `ethos_n`, scaled so that their outputs span the whole range of the dtype.

    The original scales allow for sums that never occur, which leaves a depthwise output with only 3 to 14
    distinct values.

    Returns:
        48 trials: each convolution as uint8 on driver 21.08, and as per-channel int8 on driver 25.03.
    """
    random = np.random.RandomState(0)
    trials = []
    for driver, dtype in (("21.08", "uint8"), ("25.03", "int8")):
        target = backends.target("ethos-n78", driver=driver)
        trials += [_full_range(replace(row, dtype=dtype), target, random) for row in _CONVOLUTIONS]
    return trials


def _full_range(convolution: _Convolution, target: BaseTarget, random: np.random.RandomState) -> Trial:
    dtype, lowest = convolution.dtype, np.iinfo(convolution.dtype).min
    x, stored = (
        random.randint(lowest, lowest + 256, shape).astype(dtype)
        for shape in (convolution.shape, convolution.weights_shape)
    )
    if dtype == "int8":
        scales = random.uniform(0.01, 0.02, convolution.outputs)
        weights = ops.constant(stored, scale=scales, axis=2 if convolution.depthwise else 3)
    else:
        weights = ops.constant(stored, scale=random.uniform(0.01, 0.02), zero_point=random.randint(96, 160))
    zero_point, scale = lowest + random.randint(96, 160), random.uniform(0.01, 0.1)
    sums = convolution.sums(zero_point, scale, weights, random.randint(-2000, 2000, convolution.outputs))
    # A hundredth saturates at either end, so that the clamp is tried as well.
    low, high = np.quantile(sums.type.real(api.run(api.graph(sums), x)[0]), [0.01, 0.99])
    name = f"ethos-n full-range {dtype} {convolution}"
    return _agreeing(name, _requantized(sums, low, high, dtype), target, {"a": x})

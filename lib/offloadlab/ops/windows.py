"""The geometry of windows that slide over the spatial axes, for convolution and pooling of any rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offloadlab.base import limits
from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Node
from offloadlab.ops.building import Ints, integers, one_of

LAYOUTS = ("NHWC", "NCHW")
Padding = str | Ints


def spatial(shape: Sequence[int], layout: str) -> tuple[int, ...]:
    if len(shape) != len(layout):
        raise ModelError(f"Layout {layout} needs data of rank {len(layout)}, not of shape {tuple(shape)}.")
    return tuple(shape[1:-1] if layout[-1] == "C" else shape[2:])


def laid_out(batch: int, sizes: Sequence[int], channels: int, layout: str) -> tuple[int, ...]:
    return (batch, *sizes, channels) if layout[-1] == "C" else (batch, channels, *sizes)


def channels_last(x: Array, layout: str) -> Array:
    return x if layout[-1] == "C" else x.transpose(0, *range(2, x.ndim), 1)


def in_layout(x: Array, layout: str) -> Array:
    """Undoes `channels_last`. It is a view, so a chain of NCHW kernels never really transposes."""
    return x if layout[-1] == "C" else x.transpose(0, -1, *range(1, x.ndim - 1))


def same_padding(
    sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilation: Sequence[int]
) -> tuple[int, ...]:
    """TensorFlow's SAME padding, with any odd cell at the end. In 2D, (top, left, bottom, right)."""
    _check_steps(len(sizes), kernel, strides, dilation)
    totals = [
        max(0, (-(-n // s) - 1) * s + d * (k - 1) + 1 - n)
        for n, k, s, d in zip(sizes, kernel, strides, dilation, strict=False)
    ]
    return (*(total // 2 for total in totals), *(total - total // 2 for total in totals))


def explicit_padding(
    padding: Padding,
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
) -> tuple[int, ...]:
    """(top, left, bottom, right), from that or from "same", "valid", one number, or one per axis."""
    if isinstance(padding, str):
        same = one_of(padding.lower(), ("same", "valid"), "padding") == "same"
        return same_padding(sizes, kernel, strides, dilation) if same else (0, 0) * len(sizes)
    widths = integers(padding, "padding", len(sizes))
    return widths * 2 if len(widths) == len(sizes) else widths


def _check_steps(rank: int, kernel: Sequence[int], strides: Sequence[int], dilation: Sequence[int]) -> None:
    for what, values in (("The window", kernel), ("strides", strides), ("dilation", dilation)):
        if len(values) < rank or min(values) < 1:
            raise ModelError(f"{what} must be {rank} numbers of at least 1, not {tuple(values)}.")


@dataclass(frozen=True)
class Window:
    """A sliding window over one input. `before` and `after` are the padding of each spatial axis."""

    sizes: tuple[int, ...]
    """The input's spatial sizes."""
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]

    @staticmethod
    def of(node: Node, kernel: Sequence[int]) -> "Window":
        """The node's window. Surplus strides and dilations are ignored here, for a target to refuse."""
        attrs = node.attrs
        sizes = spatial(node.input(0).shape, attrs["layout"])
        rank, strides, dilation, padding = len(sizes), attrs["strides"], attrs["dilation"], attrs["padding"]
        _check_steps(rank, kernel, strides, dilation)
        if len(padding) != 2 * rank:
            raise ModelError(f"padding must be (top, left, bottom, right), not {padding}.")
        return Window(
            sizes, tuple(kernel[:rank]), strides[:rank], dilation[:rank], padding[:rank], padding[rank:]
        )

    @property
    def spans(self) -> list[int]:
        return [d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]

    def positions(self, ceil_mode: bool = False) -> tuple[int, ...]:
        """How many windows there are along each axis."""
        if min(self.before + self.after) < 0:
            raise ModelError(f"Padding cannot be negative, as in {self.before + self.after}.")
        counts = []
        for n, span, s, before, after in zip(
            self.sizes, self.spans, self.strides, self.before, self.after, strict=True
        ):
            last = (n + before + after - span + (s - 1 if ceil_mode else 0)) // s
            if last < 0:
                raise ModelError(f"A window that spans {span} does not fit in {n + before + after} cells.")
            # Rounding up never adds a window that starts past the data.
            counts.append(last if ceil_mode and last and last * s >= n + before else last + 1)
        return tuple(counts)

    def slide(self, x: Array, positions: Sequence[int], fill: float = 0) -> Array:
        """All windows of channels-last data, as a view with axes (batch, *positions, *kernel, channels)."""
        needed = [(p - 1) * s + span for p, s, span in zip(positions, self.strides, self.spans, strict=True)]
        room = [max(need, n + b) for need, n, b in zip(needed, self.sizes, self.before, strict=True)]
        if tuple(room) == self.sizes:
            padded = np.ascontiguousarray(x)
        else:
            shape = (len(x), *room, x.shape[-1])
            if max(room) > 4 * max(self.sizes) + 64:
                limits.TENSOR_BYTES.check(int(np.prod(shape, dtype=float)) * x.itemsize, "The padded input")
            padded = np.full(shape, fill, x.dtype) if fill else np.zeros(shape, x.dtype)
            padded[
                (slice(None), *(slice(b, b + n) for b, n in zip(self.before, self.sizes, strict=True)))
            ] = x
        batch_step, *steps, channel_step = padded.strides
        between = [step * s for step, s in zip(steps, self.strides, strict=True)]
        within = [step * d for step, d in zip(steps, self.dilation, strict=True)]
        view_shape = (len(x), *positions, *self.kernel, x.shape[-1])
        return np.ndarray(view_shape, x.dtype, padded, 0, (batch_step, *between, *within, channel_step))

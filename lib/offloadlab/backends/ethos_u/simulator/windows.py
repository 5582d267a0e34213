"""The patches of a feature map that a kernel slides over."""

import numpy as np

from offloadlab.backends.ethos_u.simulator.operations import Window
from offloadlab.ir import Array


def windows(values: Array, window: Window, positions: tuple[int, ...], fill: int = 0) -> Array:
    """A view with axes tap row, tap column, output row, output column and depth."""
    top, left, bottom, right = window.padding
    height, width = window.extent
    if window.upscale or any(window.padding):
        padded = np.full((height, width, values.shape[2]), fill, values.dtype)
        inside = padded[top : height - bottom, left : width - right]
        if window.upscale == "zeros":
            inside[::2, ::2] = values
        elif window.upscale == "nearest":
            inside[...] = values.repeat(2, 0).repeat(2, 1)[: inside.shape[0], : inside.shape[1]]
        else:
            inside[...] = values
        values = padded
    row, column, channel = values.strides
    (tap_y, tap_x), (step_y, step_x) = window.dilation, window.strides
    strides = (row * tap_y, column * tap_x, row * step_y, column * step_x, channel)
    return np.ndarray((*window.taps, *positions[:2], values.shape[2]), values.dtype, values, 0, strides)

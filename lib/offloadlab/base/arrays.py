"""Ways around what NumPy does slowly, for kernels that make several passes over every number."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

ROW = 2048
"""NumPy loops slowly over a short last axis, so per-channel numbers are repeated to about this length."""


@contextmanager
def unbuffered_rows() -> Iterator[None]:
    """Lets NumPy broadcast such a row as it is. It would first copy it into a buffer, at twice the cost.

    It is for whole numbers only, since the buffer's size can change the order of a sum.
    """
    with np.errstate():
        np.setbufsize(ROW // 4)
        yield


def widened(sums: NDArray) -> NDArray:
    """Exact sums as a new int64 array. From float32, it is quicker by way of int32."""
    if sums.dtype == np.float32:
        sums = sums.astype(np.int32, order="C")
    return sums.astype(np.int64, order="C")

"""State: a tensor that one run of a model leaves for the next."""

from dataclasses import dataclass, field

import numpy as np

from offloadlab.ir.node import Array, Value


@dataclass(frozen=True, eq=False)
class State:
    """One such tensor, as the value that a frame starts with and the value that it ends with.

    Where the user has paired them, they are an input and an output of the model. Otherwise the state is
    *hidden*: the runtime keeps it, in a variable.
    """

    name: str
    before: Value
    after: Value
    initial: Array = field(repr=False)
    """What `before` holds in the first frame."""

    @staticmethod
    def from_zero(name: str, before: Value, after: Value) -> "State":
        """State that starts at the stored value which stands for zero."""
        zero = before.quant.arrays(before.type.rank)[1] if before.quant else 0
        return State(name, before, after, np.broadcast_to(np.asarray(zero, before.dtype), before.shape))

    @property
    def is_converted(self) -> bool:
        """Whether the two values store the same number differently."""
        return (self.before.dtype, self.before.quant) != (self.after.dtype, self.after.quant)

    def carried(self, array: Array) -> Array:
        """What `before` holds in the next frame, when `after` holds the array."""
        type = self.before.type
        if not self.is_converted:
            return array.reshape(type.shape)
        real = self.after.type.real(array).reshape(type.shape)
        if type.quant is None:
            return real.astype(type.dtype)
        (scales, zero_points), limits = type.quant.arrays(type.rank), np.iinfo(type.dtype)
        steps = np.rint(np.nan_to_num(real) / scales) + zero_points
        return np.asarray(steps.clip(limits.min, limits.max), type.dtype)

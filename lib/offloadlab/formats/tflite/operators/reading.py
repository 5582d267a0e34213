"""What an operator's `read` function takes and gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite.schema_values import ACTIVATIONS
from offloadlab.formats.variants import UnsupportedVariantError, opaque_unless
from offloadlab.ir import TensorType, Value
from offloadlab.ops.building import axis_of


class NodeSpec(NamedTuple):
    """The node that a TFLite operator becomes."""

    attrs: dict[str, Any]
    inputs: Iterable[int] = (0,)
    """The positions of the operands that become the node's inputs, in the node's order."""
    op: str | None = None
    """Our operator, where that is not the one which the TFLite operator is registered with."""


@dataclass(slots=True)
class ReadContext:
    """The TFLite operator that is being read."""

    name: str
    operands: tuple[Value | None, ...]
    options: Any
    """The schema's options object, with its defaults if the file has none."""
    results: list[TensorType]
    """The types that the file declares for its outputs, then those of the state that it updates."""
    intermediates: Sequence[TensorType] = ()

    def operand(self, position: int) -> Value:
        value = self.operands[position] if position < len(self.operands) else None
        if value is None:
            raise ModelError(f"Its input {position} is missing.")
        return value

    def constant(self, position: int) -> list[Any]:
        """The flat contents of an operand. If that is not a constant, the operator stays opaque."""
        data = self.operand(position).data
        if data is None:
            raise UnsupportedVariantError
        return list(data.ravel().tolist())

    def integers(self, position: int) -> list[int]:
        """As `constant`, for an operand that must hold integers."""
        if not self.operand(position).type.is_integer:
            raise ModelError(f"Its input {position} must be integers, not {self.operand(position).dtype}.")
        return self.constant(position)

    def axis(self, axis: int, position: int = 0, extra: int = 0) -> int:
        """An axis of that operand, counted from the front. `extra` is how many axes the operator adds."""
        return axis_of(axis, self.operand(position).type.rank + extra)

    @property
    def activation(self) -> str:
        opaque_unless(0 <= self.options.fusedActivationFunction < len(ACTIVATIONS))
        return str(ACTIVATIONS[self.options.fusedActivationFunction])


def read_operands(ctx: ReadContext, **attrs: Any) -> NodeSpec:
    """A node whose inputs are all of the operator's operands."""
    return NodeSpec(attrs, range(len(ctx.operands)))

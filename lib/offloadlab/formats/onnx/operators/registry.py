"""The table of ONNX operators, which the reader and the writer both consult."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from offloadlab.formats.onnx.draft import Draft
from offloadlab.formats.onnx.operators.reading import ReadContext, Results, read_operands
from offloadlab.formats.onnx.operators.writing import Writer
from offloadlab.formats.onnx.tensors import is_ordinary
from offloadlab.formats.variants import UnsupportedVariantError, opaque_unless
from offloadlab.ir import Node, Value

Reader = Callable[..., Results]


@dataclass(frozen=True)
class Operator:
    """One ONNX operator. `register` explains the fields."""

    op: str
    read: Reader
    sees_scales: bool
    keeps_scale: bool
    quantized_inputs: slice
    any_dtype: bool

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.read)

    def convert(
        self, ctx: ReadContext, inputs: Sequence[Value | None], attrs: Mapping[str, Any]
    ) -> list[Value]:
        """Calls `read`, and gives the results that the file has names for."""
        opaque_unless(self.any_dtype or all(is_ordinary(x.dtype) for x in inputs if x))
        try:
            self._signature.bind_partial(ctx, *inputs, **attrs)
        except TypeError:
            raise UnsupportedVariantError from None
        given = inputs if self.sees_scales else [x and ctx.plain(x) for x in inputs]
        results = self.read(ctx, *given, **attrs)
        results = [results] if isinstance(results, Value) else results
        opaque_unless(not any(ctx.wanted[len(results) :]))
        return [value for value, named in zip(results, ctx.wanted, strict=False) if named]


OPERATORS: dict[str, Operator] = {}
"""By ONNX's name, which starts with the domain unless that is the standard one."""
WRITERS: dict[str, Writer] = {}
"""By our name."""
FILE_NAMES: dict[str, str] = {}
"""From our name to that of the ONNX operator which it is usually written as."""


def one_operator(draft: Draft, node: Node, **attributes: Any) -> str:
    """The node as the operator it is registered with, on the same inputs."""
    return draft.add(FILE_NAMES[node.op], *node.inputs, **attributes)


def with_attributes(*keys: str) -> Writer:
    """A `write` function for an operator whose attributes have the same names and values as ours."""
    return lambda draft, node: one_operator(draft, node, **{key: node.attrs[key] for key in keys})


def register(
    name: str,
    *ops: str,
    read: Reader = read_operands,
    write: Writer | None = one_operator,
    sees_scales: bool = False,
    keeps_scale: bool = False,
    quantized_inputs: slice = slice(1),
    any_dtype: bool = False,
) -> None:
    """Adds an operator. The defaults suit one that has the same inputs as ours, and no attributes.

    Args:
        name: Its name, such as "Conv" or "com.microsoft.QGemm".
        ops: Our operators that `write` serves; none if it is only read. The first is `ctx.op`.
        read: Takes a ReadContext, the operator's inputs and, by keyword, its attributes. Emits nodes, and
            gives the results. An input or attribute that it has no parameter for leaves the operator
            opaque, so a later opset is never misread.
        write: Adds the ONNX operators that compute a node, as opset 22 and later define them, and gives
            the results' names. None if `ops` are not written, or another registration writes them.
        sees_scales: Whether `read` gets its inputs with their quantization, and not as plain integers.
        keeps_scale: Whether its first output has the scale of its first input. Implies `sees_scales`.
        quantized_inputs: For a QLinear operator, the inputs that are followed by a scale and a zero point.
        any_dtype: Whether `read` also takes dtypes that NumPy cannot compute in, such as int4.
    """
    op = ops[0] if ops else ""
    OPERATORS[name] = Operator(op, read, sees_scales or keeps_scale, keeps_scale, quantized_inputs, any_dtype)
    if write:
        FILE_NAMES.update(dict.fromkeys(ops, name))
        register_writer(*ops, write=write)


def register_writer(*ops: str, write: Writer) -> None:
    """For operators of ours that ONNX lacks, but can compute with others."""
    for op in ops:
        assert op not in WRITERS, f"{op} has a writer already; pass write=None"
        WRITERS[op] = write

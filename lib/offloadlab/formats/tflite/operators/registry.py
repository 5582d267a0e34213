"""The table of TFLite operators, which the reader and the writer both consult."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from offloadlab.formats.tflite.operators.reading import NodeSpec, ReadContext, read_operands
from offloadlab.formats.tflite.operators.scales import ScaleCheck
from offloadlab.formats.tflite.operators.writing import OperatorSpec, Specs, int32s
from offloadlab.ir import Node

Reader = Callable[[ReadContext], NodeSpec]
Writer = Callable[[Node], Specs]


@dataclass(frozen=True)
class Operator:
    """One builtin operator. `register` explains the fields."""

    op: str
    options: Any
    """The schema's class for its options, such as Conv2DOptionsT, or None."""
    read: Reader
    check_scales: ScaleCheck | None
    chooses_dtype: bool


OPERATORS: dict[str, Operator] = {}
"""By TFLite's name."""
WRITERS: dict[str, Writer] = {}
"""By our name."""
FILE_NAMES: dict[str, str] = {}
"""From our name to that of the TFLite operator which it is usually written as."""


def one_operator(node: Node, *constants: Any, **options: Any) -> Specs:
    """The node as the operator it is registered with. `constants` become further int32 operands."""
    operands = [*node.operands, *map(int32s, constants)]
    return [OperatorSpec(FILE_NAMES[node.op], operands, node.outputs, options)]


def register(
    name: str,
    *ops: str,
    options: str | None = None,
    read: Reader = read_operands,
    write: Writer | None = one_operator,
    check_scales: ScaleCheck | None = None,
    chooses_dtype: bool = False,
) -> None:
    """Adds a builtin operator. The defaults suit one that has the same operands as ours, and no options.

    It is written as version 1 unless `versions.py` has a row for it.

    Args:
        name: Its name in the schema's BuiltinOperator, such as "CONV_2D".
        ops: Our operators that `write` serves. It is read as the first.
        options: Its options table, without the ending: "Conv2D" for Conv2DOptions.
        read: Gives the node's inputs and attributes.
        write: Gives the TFLite operators that compute a node. None if another registration writes `ops`.
        check_scales: One of the checks in `scales`, if LiteRT's kernel rescales quantized data.
        chooses_dtype: Whether the file may give the result another dtype than type inference does.
    """
    table = options and getattr(schema, f"{options}OptionsT")
    OPERATORS[name] = Operator(ops[0], table, read, check_scales, chooses_dtype)
    if write:
        FILE_NAMES.update(dict.fromkeys(ops, name))
        register_writer(*ops, write=write)


def register_writer(*ops: str, write: Writer) -> None:
    """For operators of ours that TFLite lacks, but can compute with others."""
    for op in ops:
        assert op not in WRITERS, f"{op} has a writer already; pass write=None"
        WRITERS[op] = write

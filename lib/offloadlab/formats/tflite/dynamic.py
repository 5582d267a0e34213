"""Which axes of a written model may still be marked as dynamic.

A graph's shapes are static, so an operator that is written anew may have a size built into it. A mark on
an input is kept only if every operator that it reaches is known to follow it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offloadlab.formats.tflite.inputs import dynamic_axes
from offloadlab.formats.tflite.operators.writing import OperatorSpec, int32s
from offloadlab.formats.tflite.schema_values import numbers
from offloadlab.formats.tflite.serialized import File, SerializedOperator
from offloadlab.ir import OPAQUE, Node, Value

Axes = frozenset[int]
Marks = dict[Value, Axes]

_BATCH = frozenset({0})
_ELEMENTWISE = {"ABS", "ADD", "CAST", "CEIL", "COS", "DEQUANTIZE", "DIV", "ELU", "EQUAL", "EXP", "FLOOR"}
_ELEMENTWISE |= {"FLOOR_DIV", "FLOOR_MOD", "GELU", "GREATER", "GREATER_EQUAL", "HARD_SWISH", "LEAKY_RELU"}
_ELEMENTWISE |= {"LESS", "LESS_EQUAL", "LOG", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "LOGISTIC", "MUL"}
_ELEMENTWISE |= {"MAXIMUM", "MINIMUM", "NEG", "NOT_EQUAL", "POW", "PRELU", "QUANTIZE", "RELU", "RELU6"}
_ELEMENTWISE |= {"RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "RSQRT", "SELECT_V2", "SIGN", "SIN", "SQRT"}
_ELEMENTWISE |= {"SQUARE", "SQUARED_DIFFERENCE", "SUB", "TANH"}
_KEEPING_AXES = {"SOFTMAX", "LOG_SOFTMAX", "PAD", "PADV2", "MIRROR_PAD", "TILE", "SPLIT"}
_KEEPING_AXES |= {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH"}
_WINDOWED = {"CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D"}
_REDUCING = {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "ARG_MAX", "ARG_MIN"}
_KEEPING_BATCH = {"FULLY_CONNECTED", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "RESHAPE", "SLICE"}


@dataclass(frozen=True)
class Step:
    """One operator of the file that is being written."""

    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    content: OperatorSpec | SerializedOperator
    """The latter for one that is copied."""
    sources: tuple[Node, ...]
    """The graph's nodes that it stands for, or helps to."""


def as_in(file: File) -> Marks:
    tensors = file.model.subgraphs[0].tensors
    found = {value: dynamic_axes(tensors[index]) for value, index in file.tensor_index.items()}
    return {value: frozenset(axes) for value, axes in found.items() if axes}


def still_dynamic(steps: Sequence[Step], file: File, inputs: Mapping[int, Value]) -> tuple[Marks, list[str]]:
    """The dynamic axes of each value, and the marks that are lost. `inputs` is by the file's tensor index."""
    tensors = file.model.subgraphs[0].tensors
    wanted = {
        value: frozenset(dynamic_axes(tensors[index]))
        for index, value in inputs.items()
        if index not in file.bound
    }
    # With another layout, the file's marks name other axes.
    whole = {
        value: wanted[value] if list(value.shape) == numbers(tensors[index].shape) else wanted[value] & _BATCH
        for index, value in inputs.items()
        if value in wanted
    }
    batches = {value: axes & _BATCH for value, axes in wanted.items()}
    attempts = (_followed(steps, file, marks) for marks in (whole, batches, {}))
    marks = next(found for found in attempts if found is not None)
    lost = [
        f"the dynamic axis {axis} of input {value.name!r}, which the changed model has fixed"
        for value, axes in wanted.items()
        for axis in sorted(axes - marks.get(value, frozenset()))
    ]
    return marks, lost


def with_open_batch(spec: OperatorSpec, marks: Marks) -> OperatorSpec:
    """A RESHAPE or SLICE along a dynamic batch, with -1 for the batch's size."""
    if spec.name not in ("RESHAPE", "SLICE") or not marks.get(spec.outputs[0]):
        return spec
    sizes = [-1, *spec.outputs[0].shape[1:]]
    options = {"newShape": sizes} if spec.name == "RESHAPE" else spec.options
    return replace(spec, inputs=[*spec.inputs[:-1], int32s(sizes)], options=options)


def _followed(steps: Sequence[Step], file: File, start: Marks) -> Marks | None:
    """None if an operator does not follow the marks. A value that only depends on marked ones has no axes."""
    marks = {value: axes for value, axes in start.items() if axes}
    computed = {value for step in steps for value in step.outputs}
    for step in steps:
        is_reached = any(value in marks for value in step.inputs)
        if isinstance(step.content, SerializedOperator):
            if is_reached and _has_frozen_operand(step, computed):
                return None
            if is_reached or _is_dynamic_by_itself(step.content):
                marks.update(zip(step.outputs, _marks_in_file(step.content, marks, step), strict=True))
        elif is_reached:
            axes = _of_new_operator(
                step.content, marks, _has_padding_of_file(step.content, step.sources[0], file)
            )
            if axes is None:
                return None
            marks.update(dict.fromkeys(step.outputs, axes))
    return marks


def _has_frozen_operand(step: Step, computed: set[Value]) -> bool:
    """Whether it reads a constant that its file computed, such as a shape from SHAPE and PACK."""
    return any(
        value and value.is_constant and value not in computed and _is_from_shape(value)
        for value in step.inputs
    )


def _is_from_shape(value: Value) -> bool:
    pending, seen = [value], set()
    while pending:
        if (node := pending.pop().made_by) and node not in seen:
            if node.op == "shape":
                return True
            seen.add(node)
            pending += node.operands
    return False


def _axes_at(original: SerializedOperator, indices: Any) -> list[Axes]:
    tensors = original.file.model.subgraphs[0].tensors
    return [frozenset(dynamic_axes(tensors[index]) if index >= 0 else ()) for index in numbers(indices)]


def _is_dynamic_by_itself(original: SerializedOperator) -> bool:
    """Whether the size of its result depends on data, as that of WHERE does."""
    operator = original.operator
    given, made = _axes_at(original, operator.inputs), _axes_at(original, operator.outputs)
    return original.op == OPAQUE and any(made) and not any(given)


def _marks_in_file(original: SerializedOperator, marks: Marks, step: Step) -> list[Axes]:
    """Where its operands have kept only their batch dynamic, so have its results."""
    given, made = _axes_at(original, original.operator.inputs), _axes_at(original, original.operator.outputs)
    now = frozenset[int]().union(*(marks.get(value, ()) for value in step.inputs if value))
    has_narrowed = now <= _BATCH and any(axes - _BATCH for axes in given)
    return [axes & now if has_narrowed else axes for axes in made]


def _has_padding_of_file(spec: OperatorSpec, node: Node, file: File) -> bool:
    """SAME and VALID can agree at one size only, so a window follows others only with the file's choice."""
    operators, indices = file.model.subgraphs[0].operators or (), node.source_indices
    return spec.options.get("padding", "none") in [
        getattr(operators[index].builtinOptions, "padding", None)
        for index in indices
        if index < len(operators)
    ]


def _broadcast(spec: OperatorSpec, marks: Marks) -> Axes | None:
    """None if an operand has a fixed size, other than 1, along an axis that is dynamic in another."""
    rank = spec.outputs[0].type.rank
    axes = [
        (axis + rank - x.type.rank, size, axis in marks.get(x, ()))
        for x in spec.inputs
        for axis, size in enumerate(x.shape)
    ]
    dynamic = frozenset(axis for axis, _, is_dynamic in axes if is_dynamic)
    fixed = {axis for axis, size, is_dynamic in axes if size > 1 and not is_dynamic}
    return None if dynamic & fixed else dynamic


def _of_new_operator(spec: OperatorSpec, marks: Marks, has_its_padding: bool) -> Axes | None:
    y, marked = spec.outputs[0], [value for value in spec.inputs if marks.get(value)]
    if spec.name in _ELEMENTWISE or not marked:
        return _broadcast(spec, marks)
    x, axes = marked[0], marks[marked[0]]
    if spec.name == "CONCATENATION":
        return axes if all(marks.get(value) == axes for value in spec.inputs) else None
    if marked != [spec.data]:
        return None
    if spec.name in _KEEPING_AXES or (spec.name in _WINDOWED and has_its_padding and 3 not in axes):
        return axes
    if spec.name == "TRANSPOSE":
        return frozenset(new for new, old in enumerate(numbers(spec.inputs[1].data)) if old in axes)
    if spec.name in _REDUCING:
        gone = set(np.asarray(spec.inputs[1].data).ravel().tolist())
        left = [axis for axis in range(x.type.rank) if axis not in gone or y.type.rank == x.type.rank]
        return frozenset(new for new, old in enumerate(left) if old in axes - gone)
    keeps_batch = spec.name in (*_KEEPING_BATCH, *_WINDOWED) and x.shape[:1] == y.shape[:1]
    return axes if keeps_batch and axes == _BATCH else None

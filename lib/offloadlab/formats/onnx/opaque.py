"""The result types of operators that we have no converter for."""

from collections.abc import Mapping

import onnx
from onnx import helper, numpy_helper

from offloadlab.formats.onnx.draft import element_type, type_proto
from offloadlab.formats.onnx.encoding import Header
from offloadlab.formats.onnx.tensors import OBJECT, dtype_of
from offloadlab.ir import TensorType, Value

# A constant that decides a shape is never larger.
_SHAPE_OPERAND_SIZE = 256


def inferred_types(
    proto: onnx.NodeProto, operands: Mapping[str, Value], header: Header
) -> dict[str, onnx.TypeProto]:
    """What ONNX's own shape inference makes of the operator, by output name."""
    graph = onnx.GraphProto(name="operator", node=[proto])
    _keep_taken_branch(graph.node[0], operands)
    for name, value in operands.items():
        if value.data is not None and value.type.size <= _SHAPE_OPERAND_SIZE:
            graph.initializer.append(numpy_helper.from_array(value.data, name))
        else:
            graph.input.append(
                helper.make_value_info(name, header.unsized.get(value) or type_proto(value.type))
            )
    opsets = [helper.make_opsetid(domain, version) for domain, version in header.opsets.items()]
    model = helper.make_model(graph, opset_imports=opsets, functions=header.functions)
    try:
        return {entry.name: entry.type for entry in onnx.shape_inference.infer_shapes(model).graph.value_info}
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError):
        return {}


def _keep_taken_branch(proto: onnx.NodeProto, operands: Mapping[str, Value]) -> None:
    """With a constant condition, the other branch must not blur the result's shape."""
    condition = operands[proto.input[0]].data if proto.op_type == "If" and proto.input else None
    if condition is not None:
        branches = {attribute.name: attribute.g for attribute in proto.attribute}
        taken, other = ("then_branch", "else_branch")[:: 1 if condition.any() else -1]
        branches[other].CopyFrom(branches[taken])


def dimensions(type: onnx.TypeProto, symbols: Mapping[str, int]) -> list[int | None] | None:
    """None for each size that is open, or for all if even the rank is."""
    if not type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else symbols.get(dim.dim_param)
        for dim in type.tensor_type.shape.dim
    ]


def static_type(type: onnx.TypeProto, symbols: Mapping[str, int]) -> TensorType | None:
    sizes = dimensions(type, symbols)
    if sizes is None or None in sizes or not type.tensor_type.elem_type:
        return None
    return TensorType(tuple(size or 0 for size in sizes), dtype_of(type.tensor_type.elem_type))


def of_any_shape(dtype: str) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(element_type(dtype), None)


def placeholder(type: onnx.TypeProto) -> TensorType:
    """With 1 for each open size."""
    if not type.tensor_type.elem_type:
        return TensorType((), OBJECT)
    sizes = tuple(1 if size is None else size for size in dimensions(type, {}) or ())
    return TensorType(sizes, dtype_of(type.tensor_type.elem_type))


def opened(type: onnx.TypeProto) -> onnx.TypeProto:
    """A copy without the names of its open sizes: inference gives every operator's the same ones."""
    copy = onnx.TypeProto()
    copy.CopyFrom(type)
    for dim in copy.tensor_type.shape.dim:
        if dim.HasField("dim_param"):
            dim.Clear()
    return copy

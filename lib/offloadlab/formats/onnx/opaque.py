"""The result types of operators that load as opaque nodes."""

from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from offloadlab.base import limits
from offloadlab.base.errors import ModelError
from offloadlab.base.words import listing
from offloadlab.formats.onnx.draft import element_type, type_proto
from offloadlab.formats.onnx.serialized import Header, bodies, is_unsized
from offloadlab.formats.onnx.tensors import OBJECT, dtype_of
from offloadlab.ir import TensorType, Value

# A constant that decides a shape is never larger.
_SHAPE_OPERAND_SIZE = 256


class OpaqueResults:
    """Makes the output values of opaque nodes, and notes those whose type is guessed or open."""

    def __init__(
        self, graph: onnx.GraphProto, header: Header, symbols: Mapping[str, int], strict: bool = False
    ) -> None:
        """If `strict`, an operator is an error where inference finds that its operands do not fit."""
        self._strict = strict
        self._declared = {entry.name: entry.type for entry in (*graph.value_info, *graph.output)}
        self._header, self._symbols = header, symbols
        self.guessed: list[str] = []
        self._unsized: list[str] = []

    def of(self, title: str, proto: onnx.NodeProto, operands: Mapping[str, Value]) -> tuple[Value, ...]:
        inferred, first = (
            _inferred_types(proto, operands, self._header, self._strict),
            next(iter(operands.values()), None),
        )
        follows_unsized = any(map(is_unsized, operands.values()))
        results = []
        for name in filter(None, proto.output):
            # Inference comes first: what the file declares may be for other input sizes.
            sources = (_opened(inferred.get(name, onnx.TypeProto())), self._declared.get(name))
            known = [type for type in sources if type and type.WhichOneof("value")]
            if not known and first is None:
                raise ModelError(f"Nothing says what {name!r} is. Declare it in the model's value_info.")
            if not known and first:
                # What ONNX Runtime runs may have any shape. What nothing runs is best placed with a guess.
                is_open = follows_unsized or proto.domain == "com.microsoft"
                known = [
                    helper.make_tensor_type_proto(element_type(first.dtype), None if is_open else first.shape)
                ]
                self.guessed += [] if is_open else [title]
            results.append(self._value(title, name, known, first))
        return self.noted(title, operands, results)

    def noted(self, title: str, operands: Mapping[str, Value], results: Sequence[Value]) -> tuple[Value, ...]:
        if any(map(is_unsized, results)) and not any(map(is_unsized, operands.values())):
            self._unsized.append(title)
        return tuple(results)

    def _value(self, title: str, name: str, known: Sequence[onnx.TypeProto], first: Value | None) -> Value:
        static = next(filter(None, (_static_type(type, self._symbols) for type in known)), None)
        type = static or _placeholder(known[0], first.shape if first else ())
        value = Value(type, name, encoding=None if static else _opened(known[0]))
        limits.TENSOR_BYTES.check(value.type.nbytes, f"The result of {title}, {value.type.brief},")
        return value

    @property
    def notes(self) -> Iterator[str]:
        if self.guessed:
            yield (
                f"Nothing says what {listing(dict.fromkeys(self.guessed), most=4)} gives, so each result is "
                "taken to have the shape and dtype of the operator's first input."
            )
        if self._unsized:
            yield (
                f"The result of {listing(self._unsized, most=4)} has no shape until the model runs. "
                "The shapes shown from there on are placeholders, and only ONNX Runtime runs the "
                "operators that have them."
            )


def _inferred_types(
    proto: onnx.NodeProto, operands: Mapping[str, Value], header: Header, strict: bool
) -> dict[str, onnx.TypeProto]:
    """What ONNX's own shape inference makes of the operator, by output name."""
    graph = onnx.GraphProto(name="operator", node=[proto])
    keep_taken_branch(graph.node[0], operands.get(proto.input[0]) if proto.input else None)
    for name, value in operands.items():
        if value.data is not None and value.type.size <= _SHAPE_OPERAND_SIZE:
            graph.initializer.append(numpy_helper.from_array(value.data, name))
        else:
            graph.input.append(
                helper.make_value_info(name, value.encoding if is_unsized(value) else type_proto(value.type))
            )
    opsets = [helper.make_opsetid(domain, version) for domain, version in header.opsets.items()]
    model = helper.make_model(graph, opset_imports=opsets, functions=header.functions)
    strict = strict and not any(bodies(proto))
    try:
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=strict).graph.value_info
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        if strict and isinstance(error, onnx.shape_inference.InferenceError):
            raise ModelError(f"{str(error).rpartition('] ')[2].strip().rstrip('.')}.") from None
        return {}
    return {entry.name: entry.type for entry in inferred}


def keep_taken_branch(proto: onnx.NodeProto, first_input: Value | None) -> None:
    """Gives an If with a constant condition the taken branch twice, so that it alone decides the shape."""
    condition = first_input.data if proto.op_type == "If" and first_input else None
    if condition is not None:
        branches = {attribute.name: attribute.g for attribute in proto.attribute}
        taken, other = ("then_branch", "else_branch")[:: 1 if condition.any() else -1]
        branches[other].CopyFrom(branches[taken])


def dimensions(type: onnx.TypeProto, symbols: Mapping[str, int]) -> list[int | None] | None:
    """The shape, with None for each unknown size. None if even the rank is unknown."""
    if not type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else symbols.get(dim.dim_param)
        for dim in type.tensor_type.shape.dim
    ]


def _static_type(type: onnx.TypeProto, symbols: Mapping[str, int]) -> TensorType | None:
    sizes = dimensions(type, symbols)
    if sizes is None or None in sizes or not type.tensor_type.elem_type:
        return None
    return TensorType(tuple(size or 0 for size in sizes), dtype_of(type.tensor_type.elem_type))


def _placeholder(type: onnx.TypeProto, likely_shape: tuple[int, ...]) -> TensorType:
    """A stand-in for a type that is not fully known, with 1 for each unknown size."""
    if not type.tensor_type.elem_type:
        return TensorType((), OBJECT)
    sizes = dimensions(type, {})
    shape = likely_shape if sizes is None else tuple(1 if size is None else size for size in sizes)
    return TensorType(shape, dtype_of(type.tensor_type.elem_type))


def _opened(type: onnx.TypeProto) -> onnx.TypeProto:
    """A copy without symbolic axis names, since inference reuses the same ones for every operator."""
    copy = onnx.TypeProto()
    copy.CopyFrom(type)
    for dim in copy.tensor_type.shape.dim:
        if dim.HasField("dim_param"):
            dim.Clear()
    return copy

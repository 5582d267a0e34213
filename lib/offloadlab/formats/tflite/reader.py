"""Reads the main subgraph of a TFLite file, and those that it runs: one node per operator."""

import copy
import hashlib
import math
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offloadlab.base.errors import ModelError
from offloadlab.base.words import count, listing
from offloadlab.formats.tflite import opaque, provenance, subgraphs, tensors, variables
from offloadlab.formats.tflite.control import Bodies
from offloadlab.formats.tflite.inputs import as_constant, check_names, dynamic_axes, with_shape
from offloadlab.formats.tflite.operators.reading import ReadContext
from offloadlab.formats.tflite.operators.registry import OPERATORS
from offloadlab.formats.tflite.parsing import parse
from offloadlab.formats.tflite.schema_values import is_custom, numbers, operator_name, text
from offloadlab.formats.tflite.serialized import File, SerializedOperator, SerializedTensor
from offloadlab.formats.variants import UnsupportedVariantError, opaque_unless
from offloadlab.ir import OPAQUE, Array, Graph, Node, Origin, Source, State, TensorType, Value, topological
from offloadlab.ir.control import CONTROL
from offloadlab.ops import registry
from offloadlab.ops.arithmetic import LITERT
from offloadlab.ops.kernel_steps import MixedTypesError
from offloadlab.ops.variables import ASSIGN, is_variable_operator

# What following the offsets of a damaged flatbuffer raises.
_DAMAGE = (struct.error, AttributeError, KeyError, *registry.NONSENSE)


def read(
    data: bytes,
    name: str = "",
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    signature: str | None = None,
) -> Graph:
    title, sha256 = name or "The model", hashlib.sha256(data).hexdigest()
    try:
        data = subgraphs.with_signature_first(data, signature)
        reader = _Reader(File(parse(data, title), data))
        inputs, outputs, nodes = reader.contents(shapes or {}, constants or {})
        unchanged = None if reader.rebound or constants or reader.has_fixed_an_axis() else data
        model = reader.file.model
        chosen = subgraphs.first_signature(model) if len(subgraphs.signatures(model)) > 1 else None
        origin = Origin("tflite", name, sha256, unchanged, reader.notes(), reader.file, signature=chosen)
        notes = (*origin.notes, *(() if reader.compiled else reader.provenance.notes))
        origin = replace(origin, notes=notes, channels_moved=reader.provenance.channels_moved)
        return Graph(inputs, outputs, nodes, origin, reader.state())
    except ModelError as error:
        raise ModelError(f"Cannot load {name or 'the model'}. {error}") from None
    except _DAMAGE as error:
        raise ModelError(
            f"{title} is a TFLite file that is cut short or damaged: parts of it point outside its "
            f"{len(data):,} bytes, or at nonsense. Download or export it again."
        ) from error


def _body(file: File, first_index: int, bodies: Bodies) -> Graph:
    reader = _Reader(file, first_index, bodies)
    return Graph(*reader.contents({}, {}), Origin("tflite", encoding=file), reader.state())


def numbered_from_zero(body: Graph) -> Graph:
    """A subgraph of a loop or branch again, with each operator's position in it as the index."""
    file = body.origin.encoding
    return Bodies(file.whole, _body).from_zero(file.number)


def initialiser(file: File, index: int) -> Graph:
    """A subgraph that CALL_ONCE runs. Its state ends with what it assigns."""
    model = copy.copy(file.model)
    model.subgraphs = [file.model.subgraphs[index]]
    origin = Origin("tflite", encoding=File(model, file.data, whole=file, number=index))
    if not model.subgraphs[0].tensors:
        return Graph((), (), (), origin)
    reader = _Reader(origin.encoding)
    return Graph((), (), reader.nodes(), origin, reader.state())


def _initial_contents(file: File, is_compiled: bool) -> dict[str, Array] | None:
    """By variable. None if a source model's initialising subgraphs do more than assign constants."""
    indices = variables.initialisers(file, file.model.subgraphs[0])
    nodes = [node for index in indices for node in initialiser(file, index).nodes if not node.is_folded]
    assigned = {node.attrs["variable"]: node.input(0).data for node in nodes if node.op == ASSIGN}
    known = {name: data for name, data in assigned.items() if data is not None}
    return (
        known
        if is_compiled or (len(known) == len(assigned) and all(map(is_variable_operator, nodes)))
        else None
    )


def _is_compiled(file: File, main: Any, codes: Sequence[tuple[str, bool]]) -> bool:
    """Whether an NPU's compiler wrote it: a custom operator reads scratch memory, which nothing fills."""
    operators = main.operators or ()
    custom = [operator for operator in operators if codes[operator.opcodeIndex][1]]
    if not custom:
        return False
    filled = {*numbers(main.inputs), *(t for operator in operators for t in numbers(operator.outputs)), -1}
    unfilled = (main.tensors[t] for operator in custom for t in numbers(operator.inputs) if t not in filled)
    return any(not tensor.isVariable and not len(file.buffer(tensor.buffer)) for tensor in unfilled)


def _updates(operands: Sequence[Any], updated: Sequence[int]) -> tuple[Value, ...]:
    """The new values of the variable tensors at those positions."""
    return tuple(replace(operands[at], name=operands[at].name + variables.NEXT, data=None) for at in updated)


class _Reader:
    def __init__(self, file: File, first_index: int = 0, bodies: Bodies | None = None) -> None:
        if not file.model.subgraphs or not file.model.subgraphs[0].tensors:
            raise ModelError(
                "It holds no graph, so it is damaged or incomplete. Download or export it again."
            )
        self.file, self.main = file, file.model.subgraphs[0]
        self.tensors = self.main.tensors
        self.names = [text(tensor.name) for tensor in self.tensors]
        self.codes = [(operator_name(code), is_custom(code)) for code in file.model.operatorCodes or ()]
        self.first_index, self.bodies = first_index, bodies or Bodies(file, _body)
        self.provenance = provenance.of(file)
        self.compiled = self.bodies.any_used(lambda subgraph: _is_compiled(file, subgraph, self.codes))
        self.values: dict[int, Value] = {}
        self.unusable: set[Value] = set()
        """Tensors that are not plain numbers, which only opaque operators may touch."""
        self.oddities: dict[str, list[str]] = {}
        """For each harmless fault of the file, the tensors or operators that have it."""
        self.bound: list[str] = []
        """The notes on input axes that were bound to a size."""
        self.rebound: dict[int, int] = {}
        """For each input size that the caller changed: from the size in the file to the new one."""
        self.types = [self._type(index) for index in range(len(self.tensors))]
        self.variables = variables.variable_tensors(file, self.main, self.compiled)
        self.starts: dict[int, Value] = {}
        """The value with which each variable tensor starts a frame."""
        is_explicit = variables.can_be_explicit(file, self.main, self.types)
        initial = _initial_contents(file, self.compiled) if is_explicit else None
        self.resources = None if initial is None else variables.Resources(file, initial)
        """None if the operators on resource variables have to stay opaque."""

    def contents(
        self, shapes: Mapping[str, Sequence[int]], constants: Mapping[str, Any]
    ) -> tuple[tuple[Value, ...], tuple[Value, ...], tuple[Node, ...]]:
        """The inputs, outputs and nodes."""
        inputs, nodes = self.bind_inputs(shapes, constants), self.nodes()
        outputs = tuple(self.operand(index, by_opaque=False) for index in numbers(self.main.outputs))
        if not outputs:
            raise ModelError("It has no outputs. Export the model again.")
        self.file.boundary, self.file.is_resized = (inputs, outputs), bool(self.rebound)
        return inputs, outputs, nodes

    def state(self) -> tuple[State, ...]:
        updated = (State.from_zero(x.name, x, self.values[t]) for t, x in sorted(self.starts.items()))
        return (*updated, *(self.resources.state if self.resources else ()))

    def _title(self, index: int) -> str:
        return f"Tensor {index} ({self.names[index][:80]!r})"

    def _note(self, subject: str, oddity: str) -> None:
        self.oddities.setdefault(oddity, []).append(subject)

    def notes(self) -> tuple[str, ...]:
        notes = list(self.bound)
        for oddity, (first, *rest) in self.oddities.items():
            notes.append(f"{first} {oddity}." + (f" The same goes for {len(rest):,} more." if rest else ""))
        uses = Counter(self.names[index] for index in self.values)
        unnamed = uses.pop("", 0)
        if shared := sum(times for times in uses.values() if times > 1):
            notes.append(f"{shared:,} tensors have the same name as another; they are told apart by index.")
        if any(not self.names[index] for index in (*numbers(self.main.inputs), *numbers(self.main.outputs))):
            notes.append(f"The file has {count(unnamed, 'tensor')} with an empty name, told apart by index.")
        if ("edgetpu-custom-op", True) in self.codes:
            notes.append("This file is compiled for the Edge TPU. Use the model that it was compiled from.")
        if len(names := subgraphs.signatures(self.file.model)) > 1:
            notes.append(
                f"The file has the signatures {listing(map(repr, names), most=8)}. This is "
                f"{subgraphs.first_signature(self.file.model)!r}; signature= or --signature chooses another."
            )
        return tuple(notes)

    def _type(self, index: int) -> TensorType:
        oddities: list[str] = []
        try:
            type = tensors.tensor_type(self.tensors[index], oddities)
        except ModelError as error:
            raise ModelError(f"{self._title(index)} {error}. Export the model again.") from None
        tensors.check_size(type, self._title(index))
        for oddity in oddities:
            self._note(self._title(index), oddity)
        return type

    def _checked(self, index: int) -> int:
        if not 0 <= index < len(self.tensors):
            raise ModelError(f"It refers to tensor {index}, but has only {len(self.tensors)}. It is damaged.")
        return index

    def _value(self, index: int, type: TensorType, data: Any = None, is_scratch: bool = False) -> Value:
        tensor = self.tensors[index]
        raw = SerializedTensor(self.file, tensor) if is_scratch or not tensors.is_plain(tensor) else None
        return Value(type, self.names[index], data, encoding=raw)

    def _keep(self, index: int, value: Value) -> Value:
        # Several compiled operators may each fill a part of one tensor. Each gives a value of its own.
        if index in self.values and not (self.compiled or index in self.variables):
            raise ModelError(f"{self._title(index)} is written twice. Export the model again.")
        self.values[index], self.file.tensor_index[value] = value, index
        tensor = self.tensors[index]
        if not tensors.is_plain(tensor):
            blockwise = tensor.quantization is not None and tensor.quantization.details is not None
            if blockwise or not tensors.has_dtype(tensor):
                self.unusable.add(value)
        return value

    def bind_inputs(
        self, shapes: Mapping[str, Sequence[int]], constants: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        indices = [self._checked(index) for index in numbers(self.main.inputs)]
        check_names([self.names[index] for index in indices], shapes, constants)
        for index in indices:
            name, type = self.names[index], self.types[index]
            value = with_shape(Value(type, name), self.tensors[index], shapes.get(name), self.bound)
            self.rebound.update(
                (old, new) for old, new in zip(type.shape, value.shape, strict=True) if old != new
            )
            if shapes.get(name) is not None or name in constants:
                self.file.bound.add(index)
            data = as_constant(value, constants[name]).data if name in constants else None
            self._keep(index, self._value(index, value.type, data))
        return tuple(self.values[index] for index in indices if not self.values[index].is_constant)

    def has_fixed_an_axis(self) -> bool:
        """A dynamic batch that is bound to 1 does not count: runtimes and compilers take it so anyway."""
        axes = ((index, axis) for index in self.file.bound for axis in dynamic_axes(self.tensors[index]))
        return any(axis > 0 or self.types[index].shape[0] > 1 for index, axis in axes)

    def operand(self, index: int, by_opaque: bool) -> Value:
        """The value of a tensor. One that no operator has written is a constant, state or scratch memory."""
        if index in self.values:
            return self.values[index]
        tensor, type = self.tensors[self._checked(index)], self.types[index]
        raw, name = self.file.buffer(tensor.buffer), self.names[index]
        if tensor.externalBuffer:
            return self._keep(
                index, Value(type, name, missing=f"{self._title(index)} is stored in another file")
            )
        if len(raw) or not type.size or tensor.sparsity:
            try:
                return self._keep(index, self._value(index, type, tensors.tensor_data(tensor, type, raw)))
            except ModelError as error:
                raise ModelError(
                    f"{self._title(index)} {error}. Download or export the model again."
                ) from None
        if index in self.variables and tensors.has_dtype(tensor):
            self.starts[index] = self._keep(index, self._value(index, type))
            return self.starts[index]
        if not (by_opaque or tensor.isVariable):
            raise ModelError(
                f"{self._title(index)} has no data, and nothing gives it. Export the model again."
            )
        zeros = np.broadcast_to(np.zeros((), type.dtype), type.shape)
        return self._keep(index, self._value(index, type, zeros, is_scratch=True))

    def nodes(self) -> tuple[Node, ...]:
        operators = self.main.operators or []
        wiring = [(numbers(operator.inputs), numbers(operator.outputs)) for operator in operators]
        return tuple(
            self._node(self.first_index + at, operators[at], *wiring[at]) for at in self._order(wiring)
        )

    def _order(self, wiring: list[tuple[list[int], list[int]]]) -> Sequence[int]:
        """The file's own order, unless an operator there comes before one that it needs."""
        maker = {self._checked(t): index for index, (_, written) in enumerate(wiring) for t in written}
        if self.compiled or all(
            maker.get(t, -1) < index for index, (needed, _) in enumerate(wiring) for t in needed
        ):
            return range(len(wiring))
        stand_ins = {t: Value(self.types[t]) for t in maker}
        sketch = [
            Node(
                self.codes[self.main.operators[index].opcodeIndex][0],
                tuple(map(stand_ins.get, needed)),
                tuple(stand_ins[t] for t in written),
                index=index,
            )
            for index, (needed, written) in enumerate(wiring)
        ]
        order = [node.index or 0 for node in topological(sketch)]
        self._note("The file", "lists its operators in an order that cannot run; they were sorted")
        return order

    def _node(self, index: int, operator: Any, needed: list[int], written: list[int]) -> Node:
        name, custom = self.codes[operator.opcodeIndex]
        known = name in OPERATORS and not custom
        operands = tuple(None if t == -1 else self.operand(t, by_opaque=not known) for t in needed)
        updated = tuple(variables.updated_operands(name, custom, self.variables, needed))
        try:
            if self.resources and name in variables.OPS and not custom:
                results = [self._keep(t, self._value(t, self.types[t])) for t in written]
                return self.resources.node(index, name, operator, operands, results)
            node = self._known_node(index, name, operator, operands, written, updated) if known else None
        except (ModelError, *registry.NONSENSE) as error:
            if not self.compiled:
                hint = f" {self.bound[0]}" if self.bound and not str(error).endswith("data.") else ""
                reason = (
                    str(error) if isinstance(error, ModelError) else f"Its operands do not fit ({error})."
                )
                raise ModelError(f"Operator {index} ({name}) has no meaning. {reason}{hint}") from None
            node = None
        node = node or self._opaque_node(index, name, custom, operator, operands, written, updated)
        for t, value in zip([*written, *(needed[place] for place in updated)], node.outputs, strict=True):
            self._keep(t, value)
        return node

    def _known_node(
        self,
        index: int,
        name: str,
        operator: Any,
        operands: tuple[Value | None, ...],
        written: list[int],
        updated: tuple[int, ...],
    ) -> Node | None:
        """The node for a registered operator. None if this variant of it has to stay opaque."""
        if not self.unusable.isdisjoint(operands) or not all(
            tensors.is_plain(self.tensors[t]) for t in written
        ):
            return None
        known, options = OPERATORS[name], operator.builtinOptions
        if known.options and not isinstance(options, known.options):
            options = known.options()
        declared, names = [self.types[t] for t in written], [self.names[t] for t in written]
        state = _updates(operands, updated)
        inner = [self.types[t] for t in numbers(operator.intermediates)]
        try:
            spec = known.read(
                ReadContext(name, operands, options, [*declared, *(x.type for x in state)], inner)
            )
            op, attrs, positions = spec.op or known.op, spec.attrs, tuple(spec.inputs)
            inputs = tuple(operands[i] if i < len(operands) else None for i in positions)
            if known.check_scales:
                known.check_scales([x.type for x in inputs[:2] if x], declared[0])
            changed = op == "reshape" and self._rebind_reshape(inputs, attrs, written[0])
            types = self._result_types(op, inputs, attrs, written, known.chooses_dtype, len(state))
        except (UnsupportedVariantError, MixedTypesError):
            return None
        serialized = SerializedOperator(self.file, operator, operands, positions, op, attrs, types, updated)
        source = Source("tflite", name, None if changed else serialized, self._original(names[0]))
        if state:
            outputs = (*map(Value, types, names), *state)
            return Node(op, inputs, outputs, attrs, index, names[0], source).defining()
        if op == "shape":
            shape = np.array(operands[0] and operands[0].shape, types[0].dtype)
            return Node(
                op, inputs, (Value(types[0], names[0], shape),), attrs, index, names[0], source
            ).defining()
        return registry.make_node(
            op,
            inputs,
            attrs,
            types,
            names=names,
            index=index,
            name=names[0],
            source=source,
            arithmetic=LITERT,
        )

    def _original(self, result: str) -> str:
        return "" if self.compiled else self.provenance.operators.get(result, "")

    def _rebind_reshape(self, inputs: Sequence[Any], attrs: dict[str, Any], result: int) -> bool:
        """Adapts a RESHAPE to a new batch size, and says whether it did. Converters often hard-code one."""
        shape, size = attrs["shape"], inputs[0].type.size
        if not self.rebound or not shape:
            return False
        dynamic = dynamic_axes(self.tensors[result])
        rebatched = opaque.rebatched(self.types[result], self.rebound)
        if not dynamic and rebatched.size == size and rebatched.rank == len(shape):
            # In a shape such as (1, -1, 4), the -1 would swallow the batch.
            attrs["shape"] = rebatched.shape
            return bool(rebatched.shape != shape)
        if math.prod(shape) == size:
            return False
        axis = dynamic[0] if dynamic else 0
        attrs["shape"] = (
            *shape[:axis],
            size // math.prod(shape[:axis] + shape[axis + 1 :]),
            *shape[axis + 1 :],
        )
        return True

    def _result_types(
        self,
        op: str,
        inputs: Sequence[Any],
        attrs: Mapping[str, Any],
        written: list[int],
        chooses_dtype: bool,
        updates: int,
    ) -> tuple[TensorType, ...]:
        """Shapes are inferred, as LiteRT infers them; dtypes and quantization are the file's."""
        if op == "shape":
            return (TensorType((len(inputs[0].shape),), self.types[written[0]].dtype),)
        inferred = registry.infer(op, inputs, attrs)
        if len(inferred) != len(written) + updates:
            raise ModelError(f"It lists {count(len(written), 'output')}, but gives {len(inferred)}.")
        types = []
        for t, found in zip(written, inferred, strict=False):
            declared = self.types[t]
            opaque_unless(declared.dtype == found.dtype or chooses_dtype)
            opaque_unless(
                not (declared.quant and declared.quant.per_channel) or op in ("quantize", "reinterpret")
            )
            # A compiler may drop reshapes, so the operators that it leaves to the host reshape as they go.
            if declared.shape != found.shape and not (self.compiled and declared.size == found.size):
                if declared.shape and not self.rebound and not dynamic_axes(self.tensors[t]):
                    self._note(
                        self._title(t), "has another shape in the file than its operator gives, which is used"
                    )
                declared = replace(declared, shape=found.shape)
            types.append(declared)
        return (*types, *inferred[len(written) :])

    def _opaque_node(
        self,
        index: int,
        name: str,
        custom: bool,
        operator: Any,
        operands: tuple[Value | None, ...],
        written: list[int],
        updated: tuple[int, ...],
    ) -> Node:
        types = opaque.result_types(name, operator, [self.types[t] for t in written])
        if any(
            x and x.shape != self.types[self.file.tensor_index[x]].shape for x in operands if self.rebound
        ):
            self._note(
                f"Operator {index} ({name})", "is opaque, so its result is assumed to follow the new batch"
            )
            types = [opaque.rebatched(type, self.rebound) for type in types]
        for t, type in zip(written, types, strict=True):
            tensors.check_size(type, self._title(t))
        outputs = tuple(self._value(t, type) for t, type in zip(written, types, strict=True))
        outputs += _updates(operands, updated)
        attrs = opaque.attributes(operator, name if custom else None)
        if not custom and (control := self.bodies.control(name, operator.builtinOptions, operands, types)):
            attrs[CONTROL] = control
        serialized = SerializedOperator(
            self.file, operator, operands, tuple(range(len(operands))), OPAQUE, attrs, tuple(types), updated
        )
        label = outputs[0].name if outputs else ""
        return Node(
            OPAQUE,
            operands,
            outputs,
            attrs,
            index,
            label,
            Source("tflite", name, serialized, self._original(label)),
        ).defining()

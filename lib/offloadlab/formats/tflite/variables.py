"""TFLite's two kinds of state, made explicit as values that a graph's `state` pairs.

A *variable tensor* is an operand that an LSTM or the like updates in place. A *resource variable* is reached
through a handle, by READ_VARIABLE and ASSIGN_VARIABLE, and a subgraph that CALL_ONCE runs initialises it.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from offloadlab.base.errors import ModelError
from offloadlab.formats.tflite.schema_values import numbers, operator_name, text
from offloadlab.formats.tflite.serialized import File, SerializedOperator
from offloadlab.ir import Array, Node, Source, State, TensorType, Value
from offloadlab.ops.variables import ASSIGN, DECLARE, INITIALISE, READ

OPS = {"VAR_HANDLE": DECLARE, "READ_VARIABLE": READ, "ASSIGN_VARIABLE": ASSIGN, "CALL_ONCE": INITIALISE}
NEXT = ":next"
"""What the name of a state's value gains each time that it is updated."""

_RECURRENT = ("LSTM", "RNN", "SVDF")


def variable_tensors(file: File, subgraph: Any, is_compiled: bool) -> set[int]:
    """Those that are marked so, and the ones that a compiler has made of resource variables.

    Nothing fills such a tensor. Operators write to another of the same name, at the same address.
    """
    found = {index for index, tensor in enumerate(subgraph.tensors) if tensor.isVariable}
    if not is_compiled:
        return found
    names = {g.tensors[t].name for g in file.model.subgraphs for t in _written(g)}
    read = {t for operator in subgraph.operators for t in numbers(operator.inputs) if t >= 0}
    unfilled = (
        t
        for t in read - _written(subgraph) - {*numbers(subgraph.inputs)}
        if not len(file.buffer(subgraph.tensors[t].buffer))
    )
    return found | {t for t in unfilled if subgraph.tensors[t].name in names - {None, b""}}


def _written(subgraph: Any) -> set[int]:
    return {t for operator in subgraph.operators or () for t in numbers(operator.outputs)}


def updated_operands(
    name: str, is_custom: bool, variables: Container[int], needed: Sequence[int]
) -> list[int]:
    """The positions of the variable tensors that the operator may write to."""
    if not (is_custom or name.endswith(_RECURRENT)):
        return []
    return [place for place, t in enumerate(needed) if t in variables and t not in needed[:place]]


def _named(file: File, subgraph: Any) -> Iterator[tuple[str, Any]]:
    codes = file.model.operatorCodes
    return ((operator_name(codes[operator.opcodeIndex]), operator) for operator in subgraph.operators or ())


def _variable_name(operator: Any) -> str:
    options = operator.builtinOptions
    return "/".join(filter(None, (text(options.container), text(options.sharedName)))) if options else ""


def initialisers(file: File, subgraph: Any) -> list[int]:
    """The subgraphs that this one runs once."""
    return [op.builtinOptions.initSubgraphIndex for name, op in _named(file, subgraph) if name == "CALL_ONCE"]


def assignments(file: File, subgraph: Any) -> Iterator[tuple[int, str]]:
    """The position of each ASSIGN_VARIABLE, with the name of the state that it assigns to."""
    names: dict[int, str] = {}
    for place, (label, operator) in enumerate(_named(file, subgraph)):
        if label == "VAR_HANDLE":
            names.update(dict.fromkeys(numbers(operator.outputs), state_name(_variable_name(operator))))
        elif (
            label == "ASSIGN_VARIABLE" and len(needed := numbers(operator.inputs)) == 2 and needed[0] in names
        ):
            yield place, names[needed[0]]


def can_be_explicit(file: File, subgraph: Any, types: Sequence[TensorType]) -> bool:
    """Whether only this subgraph's own operators touch its resource variables, which keep their size."""
    handles: dict[int, str] = {}
    sizes: dict[str, tuple[int, str]] = {}
    for name, operator in _named(file, subgraph):
        needed, written = numbers(operator.inputs), numbers(operator.outputs)
        if name == "VAR_HANDLE" and len(written) == 1:
            handles[written[0]] = _variable_name(operator)
        elif name in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            if len(needed + written) != 2 or needed[0] not in handles or len(written) != (OPS[name] == READ):
                return False
            type = types[(needed + written)[1]]
            if sizes.setdefault(handles[needed[0]], (type.size, type.dtype)) != (type.size, type.dtype):
                return False
        elif (
            name == "VAR_HANDLE"
            or not handles.keys().isdisjoint(needed)
            or (name != "CALL_ONCE" and _calls_variables(file, operator, set()))
        ):
            return False
    has_numbers = all(dtype != "object" for _, dtype in sizes.values())
    return has_numbers and handles.keys().isdisjoint(numbers(subgraph.outputs))


def _calls_variables(file: File, operator: Any, seen: set[int]) -> bool:
    tables = (vars(table) for table in (operator.builtinOptions, operator.builtinOptions2) if table)
    called = {at for table in tables for key, at in table.items() if key.lower().endswith("subgraphindex")}
    called -= seen
    seen |= called
    return any(
        name in OPS or _calls_variables(file, inner, seen)
        for index in called
        for name, inner in _named(file, file.model.subgraphs[index])
    )


class Resources:
    """Follows the contents of the resource variables through a subgraph's operators, in their order."""

    def __init__(self, file: File, initial: Mapping[str, Array]) -> None:
        """`initial` has what the initialising subgraph assigns, by the variable's name."""
        self._file, self._initial, self._is_initialised = file, initial, False
        self._names: dict[Value, str] = {}
        self._state: dict[str, State] = {}

    @property
    def state(self) -> list[State]:
        return list(self._state.values())

    def node(
        self, index: int, label: str, operator: Any, operands: Sequence[Any], results: Sequence[Value]
    ) -> Node:
        """`operands` and `results` are those of the file, handles included."""
        op, name = OPS[label], ""
        inputs: tuple[Value, ...] = ()
        outputs: tuple[Value, ...] = ()
        if op == INITIALISE:
            self._is_initialised = True
        elif op == DECLARE:
            name = self._names[results[0]] = _variable_name(operator)
        else:
            name, data = self._names[operands[0]], results[0] if op == READ else operands[1]
            state = self._state_of(name, data.type)
            inputs, outputs = (state.after,), (data,)
            if op == ASSIGN:
                inputs, outputs = (data,), (Value(state.before.type, state.after.name + NEXT),)
                self._state[name] = replace(state, after=outputs[0])
        attrs = {"variable": name} if op != INITIALISE else {}
        original = SerializedOperator(self._file, operator, (*operands, *results), (), op, attrs, ())
        shown = results[0].name if results else name
        node = Node(op, inputs, outputs, attrs, index, shown, Source("tflite", label, original)).defining()
        if inputs and name in self._initial and not self._is_initialised:
            start = self._state[name].initial
            if op == ASSIGN or start.tobytes() != self._initial[name].tobytes():
                self._file.used_too_early.add(name)
        return node

    def _state_of(self, name: str, type: TensorType) -> State:
        if name not in self._state:
            before = Value(type, state_name(name))
            # TFLite Micro fills a variable with its zero point until something is assigned to it.
            state = State.from_zero(before.name, before, before)
            if self._is_initialised and (given := self._initial.get(name)) is not None:
                if (given.size, given.dtype) != (type.size, type.dtype):
                    raise ModelError(
                        f"Its variable starts as {given.dtype}{list(given.shape)}, not {type.brief}."
                    )
                state = replace(state, initial=given.reshape(type.shape))
            self._state[name] = state
        state = self._state[name]
        if state.before.type.size != type.size:
            raise ModelError(f"Its variable is {state.before.type.brief}, so it cannot be {type.brief} here.")
        return state


def state_name(variable: str) -> str:
    return f"variable {variable}"


def as_in_file(node: Node, original: SerializedOperator) -> tuple[list[Value | None], tuple[Any, ...]]:
    """The operator's inputs and outputs with its handle, which the node does not have."""
    handle = original.operands[:1]
    if node.op == READ:
        return [*handle], node.outputs
    return ([*handle, *node.inputs], ()) if node.op == ASSIGN else ([], handle)

"""Reads one method of a program. A node's index is the position of its instruction."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count as counting
from typing import Any, NamedTuple

from offloadlab.base import limits
from offloadlab.base.errors import InputError, ModelError, UnsupportedError
from offloadlab.base.words import count, listing
from offloadlab.formats import flatbuffer
from offloadlab.formats.executorch.delegates import Delegate
from offloadlab.formats.executorch.values import Members, Storage, Tensor, read_values
from offloadlab.formats.flatbuffer import Buffer, Table
from offloadlab.ir import OPAQUE, Graph, Node, Origin, Source, State, TensorType, Value
from offloadlab.ops import aten

_KERNEL, _DELEGATE, _MOVE, _JUMP, _FREE = range(1, 6)


@dataclass(frozen=True)
class File:
    """The `encoding` of the graph's origin."""

    file_bytes: int
    planned_bytes: int
    """The memory that the program plans for its own tensors. Delegates need theirs besides."""


class _Instruction(NamedTuple):
    kind: int
    callee: int
    """The number of an operator or a delegate."""
    arguments: tuple[int, ...]


def read(data: bytes, name: str = "", method: str | None = None) -> Graph:
    title, buffer = name or "The model", Buffer(data)
    if data[4:8] != b"ET12":
        raise UnsupportedError(
            f"{title} is an ExecuTorch program of format {data[4:8].decode()}, and only ET12 can be read."
        )
    with flatbuffer.reading(title, "ExecuTorch program"):
        storage = Storage(buffer)
        plan, notes = _chosen(buffer.root.tables(1), method, title)
        reader = _Method(plan, storage, title)
        inputs, outputs = reader.read()
        state = tuple(reader.state)
        file = File(len(data), sum(max(size, 0) for size in plan.numbers(8, "<i8")))
    origin = Origin("executorch", name, hashlib.sha256(data).hexdigest(), data, (*notes, *reader.notes), file)
    return Graph(inputs, outputs, tuple(reader.nodes), origin, state)


def _chosen(plans: Sequence[Table], method: str | None, title: str) -> tuple[Table, list[str]]:
    by_name = {plan.string(0): plan for plan in plans}
    if not by_name:
        raise IndexError("it has no method")
    name = method or ("forward" if "forward" in by_name else next(iter(by_name)))
    if name not in by_name:
        raise InputError(f"{title} has no method {name!r}. It has {listing(by_name, most=8)}.")
    others = listing((other for other in by_name if other != name), most=8)
    return by_name[name], [f"This is the method {name}. The program also has {others}."] if others else []


def _instruction(table: Table) -> _Instruction:
    kind, content = table.number(0, "B"), table.required(1)
    if kind in (_KERNEL, _DELEGATE):
        return _Instruction(kind, content.number(0, "I"), content.numbers(1, "<u4"))
    if kind == _JUMP:
        raise UnsupportedError("The program has a branch or a loop, and only straight programs can be read.")
    if kind not in (_MOVE, _FREE):
        raise IndexError(f"an instruction is of the unknown kind {kind}")
    return _Instruction(kind, 0, (content.number(0, "I"), content.number(1, "I")))


def _delegate(number: int, table: Table, storage: Storage) -> Delegate:
    specs = {spec.string(0): spec.string(1) for spec in table.tables(2)}
    return Delegate(number, table.string(0), storage.delegate(table.required(1)), specs, storage.named)


class _Method:
    """Follows the instructions, keeping track of what each numbered value holds by then."""

    def __init__(self, plan: Table, storage: Storage, title: str) -> None:
        self._plan, self._title = plan, title
        listed = [table for chain in plan.tables(5) for table in chain.tables(2, limits.OPERATORS, title)]
        self._instructions = list(map(_instruction, listed))
        self._values = read_values(plan.tables(2), storage)
        self._kernels = [(table.string(0), table.string(1)) for table in plan.tables(6)]
        self._delegates = [_delegate(*pair, storage) for pair in enumerate(plan.tables(7))]
        self._held: dict[int, Value] = {}
        self._at: dict[tuple[int, ...], Value] = {}
        """What was last written to each place in memory."""
        self._was_read: set[Value] = set()
        self._mentions = Counter(n for step in self._instructions for n in step.arguments)
        self._mentions.update(plan.numbers(4, "<u4"))
        self._spare_indices = counting(len(self._instructions))
        self._kept: dict[Any, Tensor] = {}
        self._before: dict[Any, Value] = {}
        """By their place, the buffers that keep their contents from one run to the next."""
        changes = (step for step in self._instructions if step.kind == _KERNEL)
        self._changed = {step.arguments[0] for step in changes if self._kernels[step.callee][0].endswith("_")}
        self.nodes: list[Node] = []
        self.notes: list[str] = []

    def read(self) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
        """Makes the nodes, and gives the inputs and outputs that are tensors."""
        given, returned = (list(self._tensors(self._plan.numbers(field, "<u4"))) for field in (3, 4))
        # A program does not keep the names of its inputs. A lone one needs none.
        inputs = tuple(self._write(n, f"input_{place}" * (len(given) > 1)) for place, n in enumerate(given))
        for index, step in enumerate(self._instructions):
            if step.kind == _KERNEL:
                self._call_kernel(index, *self._kernels[step.callee], step.arguments)
            elif step.kind == _DELEGATE:
                self._call_delegate(index, self._delegates[step.callee], step.arguments)
            elif step.kind == _MOVE:
                self._held[step.arguments[1]] = self._read(step.arguments[0])
        outputs = tuple(map(self._read, returned))
        if not outputs:
            raise ModelError(f"{self._title} returns no tensor, so there is nothing to check.")
        self.notes += self._remarks(given, returned)
        return inputs, outputs

    def _remarks(self, given: Sequence[int], returned: Sequence[int]) -> Iterator[str]:
        for kind, numbers in (("Input", given), ("Output", returned)):
            for place, tensor in enumerate(self._values[number] for number in numbers):
                if list(tensor.order) != sorted(tensor.order):
                    yield (
                        f"{kind} {place} lies in memory with PyTorch's axes in the order {tensor.order}, "
                        f"and is {tensor.type.brief} here."
                    )
        if any(self._values[number].is_dynamic for number in given):
            yield "The program's inputs have dynamic shapes. Here they have the largest that it allows."
        if unset := sum(tensor.stored is None for tensor in self._kept.values()):
            yield f"The program gives no initial value for {count(unset, 'buffer')}, so here that is zero."

    @property
    def state(self) -> Iterator[State]:
        for place, before in self._before.items():
            state, stored = State.from_zero(before.name, before, self._at[place]), self._kept[place].stored
            if state.after.type.nbytes != before.type.nbytes:
                raise IndexError("an instruction reads a tensor that nothing gives")
            yield state if stored is None or stored.data is None else replace(state, initial=stored.data)

    def _tensors(self, numbers: Sequence[int]) -> Iterator[int]:
        return (number for number in numbers if isinstance(self._values[number], Tensor))

    def _write(self, number: int, name: str = "") -> Value:
        tensor = self._values[number]
        if not isinstance(tensor, Tensor):
            # Where shapes are dynamic, the program computes with sizes.
            tensor = Tensor(TensorType((), "int64"), (), None, None, True)
        self._held[number] = Value(tensor.type, name)
        if tensor.place:
            self._at[tensor.place] = self._held[number]
        return self._held[number]

    def _read(self, number: int) -> Value:
        if number not in self._held:
            self._held[number] = self._unwritten(self._values[number])
        self._was_read.add(self._held[number])
        return self._held[number]

    def _viewed(self, tensor: Tensor) -> Value | None:
        """A view has no instruction. It only has the address of the tensor that it reshapes."""
        base = self._at.get(tensor.place) if tensor.place else None
        return (
            base if base and (base.dtype, base.type.size) == (tensor.type.dtype, tensor.type.size) else None
        )

    def _unwritten(self, tensor: Any) -> Value:
        if not isinstance(tensor, Tensor):
            raise IndexError("an instruction reads a value that nothing gives")
        if base := self._viewed(tensor):
            self._was_read.add(base)
            view, source = Value(tensor.type), Source("executorch", "view")
            node = Node(
                "reshape", (base,), (view,), {"shape": view.shape}, next(self._spare_indices), "", source
            )
            self.nodes.append(node.defining())
            return view
        if tensor.stored and not (tensor.place and tensor.type.size):
            return tensor.stored
        if not tensor.place or tensor.place in self._at:
            raise IndexError("an instruction reads a tensor that nothing gives")
        # It has an address and is read before it is written, so it is a buffer that the method changes.
        name = (tensor.stored and tensor.stored.name) or f"state_{len(self._kept)}"
        self._kept[tensor.place] = tensor
        self._at[tensor.place] = self._before[tensor.place] = Value(tensor.type, name)
        return self._at[tensor.place]

    def _members(self, number: int) -> tuple[int, ...]:
        value = self._values[number]
        return value.numbers if isinstance(value, Members) else (number,)

    def _call_kernel(self, index: int, name: str, overload: str, numbers: Sequence[int]) -> None:
        """A call lists the arguments, then the tensors to write to, then those once more as its result."""
        *given, last = numbers
        results = self._members(last)
        is_in_place = name.endswith("_")
        while not is_in_place and given and (outs := set(self._members(given[-1]))) and outs <= set(results):
            given.pop()
        inputs: list[Value] = []
        arguments = tuple(self._argument(number, inputs) for number in given)
        outputs = tuple(map(self._write, results))
        if is_in_place:
            self._held[given[0]] = outputs[0]
            if place := self._values[given[0]].place:
                self._at[place] = outputs[0]
        orders = tuple(getattr(self._values[number], "order", ()) for number in results)
        kernel = aten.kernel_name(name, overload)
        attrs = {"kernel": kernel or f"{name}.{overload}", "arguments": arguments, "orders": orders}
        source = Source("executorch", name.partition("::")[2] if kernel else name)
        node = Node(aten.ATEN if kernel else OPAQUE, tuple(inputs), outputs, attrs, index, "", source)
        self.nodes.append(node.defining())

    def _argument(self, number: int, inputs: list[Value], is_member: bool = False) -> Any:
        value = None if number < 0 else self._values[number]
        if isinstance(value, Members):
            if is_member:
                raise IndexError("a list holds a list")
            return tuple(self._argument(member, inputs, True) for member in value.numbers)
        if isinstance(value, Tensor) or number in self._held:
            inputs.append(self._read(number))
            return aten.Operand(len(inputs) - 1, getattr(value, "order", ()))
        return value

    def _call_delegate(self, index: int, delegate: Delegate, numbers: Sequence[int]) -> None:
        """A call lists the inputs and then the outputs, and does not say where those begin."""
        numbers = list(self._tensors(numbers))
        split = next(
            (i for i, number in enumerate(numbers[:-1]) if not self._is_there(number)), len(numbers) - 1
        )
        inputs = tuple(map(self._read, numbers[:split]))
        outputs = tuple(map(self._write, numbers[split:]))
        if not outputs:
            raise IndexError("a delegate gives no result")
        attrs = {"contents": hashlib.sha256(delegate.data).hexdigest()[:16]}
        node = Node(OPAQUE, inputs, outputs, attrs, index, str(delegate))
        self.nodes.append(replace(node, source=Source("executorch", delegate.backend, delegate)).defining())

    def _is_there(self, number: int) -> bool:
        tensor = self._values[number]
        if number in self._held or number in self._changed or tensor.stored:
            return True
        # An output too can have the address of an earlier tensor, but only of one that has been used.
        base = self._viewed(tensor)
        is_view = base is not None and (base not in self._was_read or self._mentions[number] == 1)
        return is_view and base is not None and base.shape != tensor.type.shape

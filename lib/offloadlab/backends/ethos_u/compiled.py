"""Runs a model that Vela has compiled, as TFLite Micro would: every tensor at its place in one arena,
`ethos-u` operators on the simulator, and the operators between them on its kernels, or else the reference."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from offloadlab import reference
from offloadlab.backends.ethos_u.host import host_kernel
from offloadlab.backends.ethos_u.simulator.executor import UNWRITTEN, Simulator, Tap
from offloadlab.backends.ethos_u.simulator.memory import ARENA, CONSTANTS, FAST, Memory
from offloadlab.backends.ethos_u.simulator.operations import StreamError
from offloadlab.backends.ethos_u.vela import worker as vela_worker
from offloadlab.base.cache import cached
from offloadlab.base.errors import UnsupportedError, WorkerError
from offloadlab.base.limits import TENSOR_BYTES
from offloadlab.formats import tflite
from offloadlab.formats.tflite import needs, variables
from offloadlab.formats.tflite.parsing import parse
from offloadlab.formats.tflite.schema_values import operator_name
from offloadlab.ir import OPAQUE, Array, Graph, Node, Value, in_sequence
from offloadlab.ir.control import Control, all_nodes, control_of, direct_bodies, with_subgraphs
from offloadlab.reference.control_flow import iterations

ARITHMETIC = "tflite-micro"
"""What an Ethos-U is built to match, and what runs beside it."""

_PAYLOAD, _CONSTANTS, _SCRATCH, _SCRATCH_FAST, _FIRST_TENSOR = range(5)


def is_npu_operator(node: Node) -> bool:
    return node.op == OPAQUE and node.attrs.get("custom_code") == "ethos-u"


def npu_operators(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if is_npu_operator(node)]


def all_npu_operators(graph: Graph) -> list[Node]:
    """Those inside its loops and branches too."""
    return [node for node in all_nodes(graph) if is_npu_operator(node)]


def is_compiled(graph: Graph) -> bool:
    return bool(all_npu_operators(graph))


def payload(node: Node) -> bytes:
    return _stored(node, _PAYLOAD).tobytes()


def payloads_in(data: bytes, subgraph: int) -> list[bytes]:
    """Those of one subgraph of a compiled file."""
    file = tflite.File(parse(data, "Vela's output"), data)
    codes, graph = file.model.operatorCodes, file.model.subgraphs[subgraph]
    on_npu = (op for op in graph.operators or () if operator_name(codes[op.opcodeIndex]) == "ethos-u")
    return [file.buffer(graph.tensors[op.inputs[_PAYLOAD]].buffer).tobytes() for op in on_npu]


def constants(node: Node) -> Array:
    """The weights, scales and tables, which all of a model's `ethos-u` operators share."""
    return np.frombuffer(_stored(node, _CONSTANTS).tobytes(), np.uint8)


def _stored(node: Node, position: int) -> Array:
    data = node.input(position).data
    if data is None:
        raise StreamError(f"Input {position} of {node} is not stored in the file. Compile the model again.")
    return data


def prepare(graph: Graph, arithmetic: str | None = None, fallback: bool = True) -> "Program":
    """`arithmetic` and `fallback` are the reference's, and apply to what TFLite Micro does not run."""
    name = arithmetic or ARITHMETIC
    reference.check_arithmetic(name)
    return _program(graph, name, bool(fallback))


@cached
def _program(graph: Graph, arithmetic: str, fallback: bool) -> "Program":
    return Program(graph, arithmetic, fallback)


class Program:
    def __init__(
        self, graph: Graph, arithmetic: str, fallback: bool, caller: "Program | None" = None
    ) -> None:
        """The subgraph of a loop or branch works in the memory of its `caller`."""
        self._graph = graph
        self._lock = threading.Lock()
        offsets, on_npu = arena_offsets(graph), npu_operators(graph)
        self._arena: Array = caller._arena if caller else _region(_ends(graph))
        fast = [node.input(_SCRATCH_FAST).type.nbytes for node in all_npu_operators(graph)]
        self._fast: Array = caller._fast if caller else _region(fast)
        self._places = {
            value: np.ndarray(value.shape, value.dtype, self._arena, offset)
            for value, offset in offsets.items()
        }
        shared = {node.input(_CONSTANTS): node for node in on_npu}
        stored = {value: constants(node) for value, node in shared.items()}
        self._simulators = {node: self._simulator(node, stored[node.input(_CONSTANTS)]) for node in on_npu}
        self._host = {
            node: host_kernel(graph, node, arithmetic, fallback)
            for node in graph.nodes
            if node not in self._simulators and not control_of(node)
        }
        self._bodies = {
            body: Program(body.graph, arithmetic, fallback, self) for body in direct_bodies(graph)
        }
        self._masks = {node: _inner_masks(node, graph) for node in on_npu}

    def _simulator(self, node: Node, stored: Array) -> Simulator:
        for value in (node.input(_SCRATCH), *node.operands[_FIRST_TENSOR:], *node.outputs):
            if value not in self._places and value.type.size and not value.is_constant:
                raise StreamError(f"The file gives {value!r} no place in the arena. Compile the model again.")
        fast = self._arena if node.input(_SCRATCH_FAST) is node.input(_SCRATCH) else self._fast
        return Simulator(payload(node), {CONSTANTS: stored, ARENA: self._arena, FAST: fast}, decompress)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = self.trace(inputs)
        return [np.array(values.get(value, value.data)) for value in self._graph.outputs]

    def run_sequence(self, frames: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        return in_sequence(self._graph, self.run_step, frames, initial_state(self._graph))

    def run_step(self, inputs: Sequence[Array]) -> list[Array]:
        """As `run`, for the graph's `step`."""
        values = self.trace_step(inputs)
        return [np.array(values.get(value, value.data)) for value in self._graph.step.outputs]

    def trace_step(self, inputs: Sequence[Array]) -> dict[Value, Array]:
        own = len(self._graph.inputs)
        return self.trace(
            inputs[:own], None, dict(zip(self._graph.step.inputs[own:], inputs[own:], strict=True))
        )

    def arena_after(self, inputs: Sequence[Array]) -> Array:
        self.trace(inputs)
        return self._arena.copy()

    def trace(
        self,
        inputs: Sequence[Array],
        tap_for: Callable[[Node, Memory], Tap] | None = None,
        state: Mapping[Value, Array] | None = None,
    ) -> dict[Value, Array]:
        """The tensors of the compiled model. One in the arena is given as it was when last needed.

        Of the arena only the state outlives a frame. What is not in `state` is as in the first.
        """
        held = {**initial_state(self._graph), **(state or {})}
        values: dict[Value, Array] = {}
        with self._lock:
            self._arena.fill(UNWRITTEN)
            self._fast.fill(UNWRITTEN)
            self._store(list(held), list(held.values()), values)
            self._store(self._graph.inputs, inputs, values)
            self._invoke(values, tap_for)
            self._fetch([y for y in self._graph.step.outputs if y not in held], values)
        return values

    def _invoke(
        self, values: dict[Value, Array], tap_for: Callable[[Node, Memory], Tap] | None = None
    ) -> None:
        for node in self._graph.nodes:
            if simulator := self._simulators.get(node):
                simulator.run(tap_for(node, simulator.memory) if tap_for else None)
                self._fetch(node.outputs, values)
                values.update((mask, values[mask].view(np.int8) != 0) for mask in self._masks[node])
                continue
            self._fetch(node.operands, values)
            if control := control_of(node):
                # The trace keeps the operands as they were before any subgraph ran.
                self._run_control(node, control, later := dict(values))
                self._fetch(node.outputs, later)
                values.update((value, later[value]) for value in node.outputs)
            else:
                results = self._host[node](*(x and values.get(x, x.data) for x in node.inputs))
                self._store(node.outputs, results, values)

    def _run_control(self, node: Node, control: Control, values: dict[Value, Array]) -> None:
        """Tensors are copied one by one and in TFLite Micro's order, since their places can overlap."""

        def copy(
            source: Program, tensors: Sequence[Value], destination: Program, places: Sequence[Value]
        ) -> None:
            for tensor, place in zip(tensors, places, strict=True):
                source._fetch([tensor], values)
                destination._store(
                    [place], [np.asarray(values.get(tensor, tensor.data)).reshape(place.shape)], values
                )

        def call(body: Program, operands: Sequence[Value]) -> None:
            copy(self, operands, body, body._graph.inputs)
            body._invoke(values)
            copy(body, body._graph.outputs, self, node.outputs)

        bodies = {role: self._bodies[body] for role, body in control.bodies.items()}
        if control.kind == "if":
            flag, *operands = node.operands
            return call(bodies["then" if np.any(values.get(flag, flag.data)) else "else"], operands)
        condition = bodies["condition"]
        (flag,) = condition._graph.outputs
        copy(self, node.operands, condition, condition._graph.inputs)
        copy(self, node.operands, self, node.outputs)
        for _ in iterations(node):
            condition._invoke(values)
            condition._fetch([flag], values)
            if not np.any(values.get(flag, flag.data)):
                break
            call(bodies["body"], node.outputs)
            copy(self, node.outputs, condition, condition._graph.inputs)

    def _store(self, tensors: Sequence[Value], arrays: Sequence[Array], values: dict[Value, Array]) -> None:
        for tensor, array in zip(tensors, arrays, strict=True):
            values[tensor] = array
            if tensor in self._places:
                self._places[tensor][...] = array

    def _fetch(self, tensors: Sequence[Value], values: dict[Value, Array]) -> None:
        for tensor in tensors:
            if tensor in self._places and not tensor.is_constant:
                values[tensor] = self._places[tensor].copy()


@cached
def initial_state(graph: Graph) -> dict[Value, Array]:
    """The hidden state in the first frame.

    TFLite Micro resets variable tensors. Other state in the arena is as the initialising subgraphs leave it.
    """
    file, initial = graph.origin.encoding, graph.initial
    if not initial:
        return initial
    offsets, subgraphs = arena_offsets(graph), file.model.subgraphs
    unset = [x for x in initial if x in offsets and not subgraphs[0].tensors[file.tensor_index[x]].isVariable]
    if not unset:
        return initial
    arena = _region([offsets[value] + value.type.nbytes for value in unset])
    arena.fill(UNWRITTEN)
    for index in variables.initialisers(file, subgraphs[0]):
        if is_compiled(initialiser := tflite.initialiser(file, index)):
            left = Program(initialiser, ARITHMETIC, True).arena_after(())[: len(arena)]
            np.copyto(arena[: len(left)], left, where=left != UNWRITTEN)
    return initial | {x: np.ndarray(x.shape, x.dtype, arena, offsets[x]) for x in unset}


def _inner_masks(node: Node, graph: Graph) -> list[Value]:
    """The booleans that only the NPU reads, for which true is all ones. Any other must be 0 or 1."""
    return [
        value
        for value in node.outputs
        if value.dtype == "bool"
        and value not in graph.outputs
        and all(map(is_npu_operator, graph.consumers.get(value, ())))
    ]


def _region(ends: Sequence[int]) -> Array:
    TENSOR_BYTES.check(max(ends, default=0), "The compiled model's arena")
    return np.empty(max(ends, default=0), np.uint8)


def _ends(graph: Graph) -> list[int]:
    """The scratch tensor should span the arena, but Vela can leave a result sticking out of it."""
    return [at + x.type.nbytes for part in with_subgraphs(graph) for x, at in arena_offsets(part).items()]


def arena_offsets(graph: Graph) -> dict[Value, int]:
    file = graph.origin.encoding
    if not isinstance(file, tflite.File) or file.boundary != (graph.inputs, graph.outputs):
        raise UnsupportedError("A model that Vela has compiled runs only whole, as it was loaded.")
    offsets = needs.planned_offsets(file.whole or file)[file.first_tensor :]
    if len(offsets) <= max(file.tensor_index.values()):
        raise StreamError(
            f"The compiled model's memory plan (metadata {needs.MEMORY_PLAN}) is missing or cut short, so "
            "its tensors have no addresses. Compile the model again, and keep its metadata."
        )
    return {value: offsets[index] for value, index in file.tensor_index.items() if offsets[index] >= 0}


def decompress(stream: bytes) -> Array:
    try:
        return vela_worker.decompress(stream)
    except WorkerError as error:
        raise StreamError(f"its weight stream cannot be decoded ({' '.join(str(error).split())}).") from None

"""Vela's raw output: one command stream with its weights, and the places of its inputs and outputs."""

import io
import math
import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from offloadlab.backends.ethos_u.compiled import decompress
from offloadlab.backends.ethos_u.simulator.executor import UNWRITTEN, Simulator, Tap
from offloadlab.backends.ethos_u.simulator.memory import ARENA, CONSTANTS, FAST, Memory
from offloadlab.backends.ethos_u.simulator.operations import Span, StreamError, Transfer
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.base.limits import TENSOR_BYTES
from offloadlab.base.words import count
from offloadlab.ir import Array, Value

_HEADER = struct.Struct("<16sIB11x")
"""A block's name, its length, and whether its data is only the key of the program's named data."""
_PORT = struct.Struct("<9i")
_STATE = 5
"""The region that keeps its contents from one run to the next."""


class Port(NamedTuple):
    """An input or output. It is copied in or out as plain bytes."""

    shape: tuple[int, ...]
    element_bytes: int
    offset: int
    region: int

    def fits(self, value: Value) -> bool:
        return (math.prod(self.shape), self.element_bytes) == (
            value.type.size,
            np.dtype(value.dtype).itemsize,
        )

    @property
    def span(self) -> Span:
        return Span(self.region, self.offset, math.prod(self.shape) * self.element_bytes)

    def __str__(self) -> str:
        return f"{count(math.prod(self.shape), 'value')} of {8 * self.element_bytes} bits"


@dataclass(frozen=True, repr=False)
class RawStream:
    payload: bytes
    weights: bytes
    arena_bytes: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    state: bytes = b""
    """What the state region holds at the start."""

    @staticmethod
    def from_npz(content: bytes) -> "RawStream":
        """As the vela command writes it."""
        with np.load(io.BytesIO(content)) as file:

            def ports(end: str) -> tuple[Port, ...]:
                columns = (
                    file[f"{end}_{key}"].tolist() for key in ("shape", "elem_size", "offset", "region")
                )
                return tuple(Port(tuple(shape), *rest) for shape, *rest in zip(*columns, strict=True))

            payload, weights = (file[key].tobytes() for key in ("cmd_data", "weight_data"))
            return RawStream(payload, weights, int(file["scratch_size"]), ports("input"), ports("output"))

    @staticmethod
    def from_blocks(content: bytes, named_data: Mapping[str, bytes]) -> "RawStream":
        """As ExecuTorch packs it. Raises KeyError or struct.error for what is damaged."""
        blocks = dict(_blocks(content, named_data))

        def number(name: str) -> int:
            return int(struct.unpack("<I", blocks[name])[0])

        def ports(name: str) -> tuple[Port, ...]:
            rows = list(_PORT.iter_unpack(blocks[name][4:]))
            if struct.unpack_from("<I", blocks[name]) != (len(rows),) or any(min(row) < 0 for row in rows):
                raise KeyError(name)
            return tuple(Port(row[:6], *row[6:]) for row in rows)

        state_bytes = number("persistent_size") if "persistent_size" in blocks else 0
        TENSOR_BYTES.check(max(state_bytes, number("scratch_size")), "A delegate's arena")
        state = blocks.get("persistent_init", b"").ljust(state_bytes, b"\0")
        ends = ports("inputs"), ports("outputs")
        return RawStream(blocks["cmd_data"], blocks["weight_data"], number("scratch_size"), *ends, state)

    @cached_property
    def fast_bytes(self) -> int:
        """How much dedicated SRAM it uses. A delegate does not say, so this is how far its commands write."""
        gauge = _Gauge()
        for operation in read_payload(self.payload).operations():
            if isinstance(operation, Transfer):
                shape = (*operation.counts, operation.destination.length)
                gauge.view(*operation.destination[:2], shape, (*operation.destination_strides, 1), "u1", True)
            else:
                gauge.place(operation.ofm)
        TENSOR_BYTES.check(gauge.fast_bytes, "A delegate's dedicated SRAM")
        return gauge.fast_bytes

    def misfits(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Iterator[str]:
        """How its ends differ from these, each as what follows "the stream has"."""
        for kind, ports, values in (("input", self.inputs, inputs), ("output", self.outputs, outputs)):
            if len(ports) != len(values):
                verb = "is" if len(values) == 1 else "are"
                yield f"{count(len(ports), kind)} where {len(values)} {verb} passed"
                continue
            for position, (port, value) in enumerate(zip(ports, values, strict=True)):
                if not port.fits(value):
                    yield f"{port} as {kind} {position}, where {value.type.brief} is passed"


def _blocks(content: bytes, named_data: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
    position, name = 0, ""
    while name != "vela_end_stream":
        padded, length, is_key = _HEADER.unpack_from(content, position)
        name, position = padded.rstrip(b"\0").decode("ascii", "replace"), position + _HEADER.size
        data = content[position : position + length]
        yield name, named_data[data.decode("ascii", "replace")] if is_key else data
        position += -(-length // 16) * 16


class _Gauge(Memory):
    """Memory that only notes how far into the fast region it is asked to reach."""

    def __init__(self) -> None:
        super().__init__({})
        self.fast_bytes = 0

    def view(self, region: int, address: int, shape: Any, strides: Any, dtype: Any, writing: bool) -> Array:
        if region == FAST:
            reach = sum(max(0, (size - 1) * stride) for size, stride in zip(shape, strides, strict=True))
            self.fast_bytes = max(self.fast_bytes, address + reach + np.dtype(dtype).itemsize)
        return np.empty(0, dtype)


class Runner:
    """A stream on the simulator, with memory of its own. `inputs` and `outputs` say what its ends hold."""

    def __init__(self, stream: RawStream, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        if misfit := next(stream.misfits(inputs, outputs), None):
            raise StreamError(f"The command stream has {misfit}.")
        self._lock, self._outputs = threading.Lock(), outputs
        self._scratch = {
            ARENA: np.empty(stream.arena_bytes, np.uint8),
            FAST: np.empty(stream.fast_bytes, np.uint8),
        }
        self._initial = np.frombuffer(stream.state, np.uint8)
        self._state = self._initial.copy()
        regions = {CONSTANTS: np.frombuffer(stream.weights, np.uint8), _STATE: self._state, **self._scratch}
        self._simulator = Simulator(stream.payload, regions, decompress)
        memory = self._simulator.memory
        try:
            self._sources = [memory.span(port.span, writing=True) for port in stream.inputs]
            self._results = [memory.span(port.span) for port in stream.outputs]
        except StreamError as error:
            raise StreamError(f"An input or output of the command stream has no place: {error}") from None

    def try_out(self) -> None:
        """Runs on zeros, since weights are decoded only when they are first used."""
        self.run([np.zeros_like(place) for place in self._sources])

    def run(self, arrays: Sequence[Array], tap_for: Callable[[Memory], Tap] | None = None) -> list[Array]:
        with self._lock:
            for region in self._scratch.values():
                region.fill(UNWRITTEN)
            self._state[...] = self._initial
            for place, array in zip(self._sources, arrays, strict=True):
                place[...] = np.ravel(array).view(np.uint8)
            self._simulator.run(tap_for(self._simulator.memory) if tap_for else None)
            return list(map(_fetched, self._results, self._outputs))


def _fetched(content: Array, value: Value) -> Array:
    array = content != 0 if value.dtype == "bool" else content.copy().view(value.dtype)
    return np.asarray(array.reshape(value.shape))

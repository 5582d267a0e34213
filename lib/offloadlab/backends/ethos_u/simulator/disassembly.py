"""A command stream as text: one line per operation, with the registers already interpreted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from offloadlab.backends.ethos_u.simulator.memory import buffer_name, region_name
from offloadlab.backends.ethos_u.simulator.operations import (
    ACCUMULATORS,
    Computation,
    Convolution,
    Elementwise,
    FeatureMap,
    OnChip,
    Operand,
    Operation,
    OutputStage,
    Resize,
    Scalar,
    Span,
    Transfer,
    Window,
    operands,
)
from offloadlab.backends.ethos_u.simulator.output import CURVES
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.base.words import count

_SHOWN = 40


class Line(NamedTuple):
    offset: int
    operator: str
    """The source operator that the operation serves, where Vela says."""
    operation: str
    reads: str
    writes: str
    details: str


@dataclass(frozen=True, eq=False, repr=False)
class Disassembly:
    """One `ethos-u` custom operator. Shows its first operations; `print` gives them all."""

    payload: bytes
    operators: Mapping[int, str] = field(default_factory=dict)
    """The source operator behind each operation, by the operation's offset."""

    @cached_property
    def lines(self) -> tuple[Line, ...]:
        lines, operator = [], ""
        # Vela names no operator for a DMA, which fetches for the operation that follows it.
        for operation in reversed(read_payload(self.payload).operations()):
            operator = self.operators.get(operation.offset, operator)
            lines.append(Line(operation.offset, operator, operation.name, *_describe(operation)))
        return tuple(reversed(lines))

    def commands(self) -> str:
        """Every command word, as the hardware sees it."""
        return "\n".join(
            f"{offset:#06x}  {name:<18} {value:#x}"
            for offset, name, value in read_payload(self.payload).commands()
        )

    def __str__(self) -> str:
        return self._text(len(self.lines))

    def __repr__(self) -> str:
        return self._text(_SHOWN)

    def _text(self, most: int) -> str:
        stream, lines = read_payload(self.payload), self.lines[:most]
        first, second, third = (max((len(str(line[i])) for line in lines), default=0) for i in (2, 3, 4))
        text = [
            f"{stream.hardware.name} command stream: {count(len(self.lines), 'operation')} in "
            f"{count(4 * len(stream.words), 'byte')}. Shapes are height×width×depth."
        ]
        heading = ""
        for line in lines:
            if line.operator != heading:
                heading = line.operator
                text.append(f"{heading}:")
            text.append(
                f"  {line.offset:#06x}  {line.operation:<{first}}  {line.reads:<{second}} → "
                f"{line.writes:<{third}}  {line.details}".rstrip()
            )
        if len(lines) < len(self.lines):
            text.append(f"… and {len(self.lines) - len(lines):,} more; print() shows them all.")
        return "\n".join(text)


def _describe(operation: Operation) -> tuple[str, str, str]:
    if isinstance(operation, Transfer):
        return _address(operation.source), _address(operation.destination), _moved(operation)
    return _operand(operation.ifm), _operand(operation.ofm), ", ".join(_details(operation))


def _address(span: Span) -> str:
    return f"{region_name(span.region)}+{span.address:#x}"


def _moved(transfer: Transfer) -> str:
    runs = "".join(f"{number:,} × " for number in transfer.counts if number != 1)
    text = runs + count(transfer.source.length, "byte")
    if indices := transfer.indices:
        verb = "gathered" if indices.side == "source" else "scattered"
        return f"{text}, {verb} by {_address(Span(indices.region, indices.address, 0))}"
    return text


def _operand(operand: Operand) -> str:
    if isinstance(operand, Scalar):
        return str(operand.value - operand.zero_point)
    shape = "×".join(map(str, operand.shape))
    if not isinstance(operand, OnChip):
        return f"{operand.dtype}[{shape}] {_address(Span(operand.region, operand.bases[0], 0))}"
    return f"{'' if operand.buffer == ACCUMULATORS else operand.dtype}[{shape}] {buffer_name(operand.buffer)}"


def _details(operation: Computation) -> list[str]:
    ifm, ifm2, start = operands(operation)
    details = [] if isinstance(operation, Elementwise | Resize) else _window(operation.window)
    if ifm2:
        swapped = isinstance(operation, Elementwise) and operation.swapped
        details.append(f"with {_operand(ifm2)}{' first' if swapped else ''}")
    if isinstance(operation, Convolution):
        details.append(f"weights {_address(operation.weights[0])}")
    if start:
        details.append(f"continues from {_operand(start)}")
    details += _output_stage(operation.output)
    if any(isinstance(m, FeatureMap) and m.upper_heights[0] < m.shape[0] for m in (ifm, operation.ofm)):
        details.append("wraps around")
    return details


def _output_stage(stage: OutputStage) -> list[str]:
    details = []
    if table := stage.table:
        name = table.function if table.function in CURVES else "table"
        details.append(f"{name} {_address(table.entries)}" if table.entries else f"built-in {name}")
    if stage.reversed_axis is not None:
        details.append(f"{('height', 'width', 'depth')[stage.reversed_axis]} reversed")
    if stage.axes != (0, 1, 2):
        details.append("transposed to " + "".join("HWC"[axis] for axis in stage.axes))
    return details


def _window(window: Window) -> list[str]:
    details = ["{}×{}".format(*window.taps)]
    for name, (rows, columns) in (("stride", window.strides), ("dilation", window.dilation)):
        if (rows, columns) != (1, 1):
            details.append(f"{name} {rows}" if rows == columns else f"{name} {rows}×{columns}")
    if any(window.padding):
        details.append("padded")
    if window.upscale:
        details.append(f"upscaled ({window.upscale})")
    return details

"""A command stream as text: one line per operation, with the registers already interpreted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from offloadlab.backends.ethos_u.simulator.memory import region_name
from offloadlab.backends.ethos_u.simulator.operations import (
    Computation,
    Convolution,
    Elementwise,
    FeatureMap,
    Operation,
    Span,
    Transfer,
    Window,
)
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
        return (
            _address(operation.source),
            _address(operation.destination),
            count(operation.source.length, "byte"),
        )
    return _feature_map(operation.ifm), _feature_map(operation.ofm), ", ".join(_details(operation))


def _address(span: Span) -> str:
    return f"{region_name(span.region)}+{span.address:#x}"


def _feature_map(feature_map: FeatureMap) -> str:
    shape = "×".join(map(str, feature_map.shape))
    return f"{feature_map.dtype}[{shape}] {_address(Span(feature_map.region, feature_map.bases[0], 0))}"


def _details(operation: Computation) -> list[str]:
    details = _second_operand(operation) if isinstance(operation, Elementwise) else _window(operation.window)
    if isinstance(operation, Convolution):
        details.append(f"weights {_address(operation.weights[0])}")
    if operation.output.table is not None:
        details.append(f"table {operation.output.table}")
    if any(m.upper_heights[0] < m.shape[0] for m in (operation.ifm, operation.ofm)):
        details.append("wraps around")
    return details


def _second_operand(operation: Elementwise) -> list[str]:
    if operation.ifm2 is None:
        return []
    operand = _feature_map(operation.ifm2) if isinstance(operation.ifm2, FeatureMap) else operation.ifm2
    return [f"with {operand}{' first' if operation.swapped else ''}"]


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

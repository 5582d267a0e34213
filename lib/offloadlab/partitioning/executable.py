"""What an engine hands back: a compiled region or model, its cost, and what really runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from offloadlab.base.docstrings import public
from offloadlab.ir import Array, Graph, Value

if TYPE_CHECKING:
    from offloadlab.workers.device import Device

EVIDENCE = ("none", "stand-in", "modelled", "simulated", "library", "recorded")
"""How far an engine's numbers speak for the real accelerator, weakest first."""


@public
@dataclass(frozen=True)
class EngineInfo:
    """What really runs a target's regions on this machine.

    Attributes:
        name: The engine's name.
        version: Its version.
        evidence: How far its numbers speak for the real accelerator. From the weakest: "none", "stand-in",
            "modelled", "simulated", "library" and "recorded".
        note: What to know before trusting the numbers: assumptions, or how to get the real engine.
    """

    name: str
    version: str
    evidence: str
    note: str = ""

    def __str__(self) -> str:
        return f"{f'{self.name} {self.version}'.rstrip()} (evidence: {self.evidence})"


@dataclass(frozen=True)
class Executable:
    """A compiled region. Both functions take the region's inputs in order, and leave them unchanged."""

    run: Callable[[Sequence[Array]], Sequence[Array]]
    trace: Callable[[Sequence[Array]], Mapping[Value, Array]] | None = None
    """The same run, giving the outputs and every inner value it can see.

    Operators between two such values share one error. Without it, units are compiled and run one by one.
    """


@public
@dataclass(frozen=True)
class Cost:
    """A toolchain's estimates for the accelerator alone. None means unknown, never zero.

    Attributes:
        npu_cycles: The accelerator's cycles for one run.
        sram_bytes: The SRAM that the toolchain plans for.
        flash_bytes: The flash that the toolchain plans for.
        cycles: The cycles of each operator that has an estimate, by index.
    """

    npu_cycles: int | None = None
    sram_bytes: int | None = None
    flash_bytes: int | None = None
    cycles: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class WholeModel:
    """The model as its toolchain deploys it, host operators included.

    A plan runs this way for as long as it is the toolchain's own. Once it is pinned, pruned, cut or
    packed, each region is compiled alone and the host operators run on the reference.
    """

    compile: Callable[[Device | None, str, bool], Executable]
    """Takes the device, and the reference's arithmetic and fallback. Inputs and outputs are the model's."""
    cost: Cost = field(default_factory=Cost)
    host_kernels: str | None = None
    """What runs the host operators, if it is not the reference. They are then compared as well."""
    defects: tuple[str, ...] = ()
    """What is known to be wrong with it before it runs. Any of them makes a comparison a mismatch."""
    part: Callable[[Graph], WholeModel | None] | None = None
    """The same compiled model, run only as far as a part of the graph needs. None if it cannot be."""

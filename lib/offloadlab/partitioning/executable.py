"""What an engine hands back: a compiled region or model, its cost, and what really runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from offloadlab.base.docstrings import public
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.partitioning.deployment import Deployment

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
    initial: Mapping[Value, Array] = field(default_factory=dict)
    """For a whole model: the hidden state that it starts with, where that may not be the graph's own."""


class _Deferred:
    """A field that also takes a function, which is called each time that the field is read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> int | None:
        given = None if instance is None else vars(instance)[self._name]
        return given() if callable(given) else given

    def __set__(self, instance: object, given: int | Callable[[], int] | None) -> None:
        vars(instance)[self._name] = given


@public
@dataclass(frozen=True)
class Cost:
    """A toolchain's estimates for the accelerator alone. None means unknown, never zero.

    Attributes:
        npu_cycles: The accelerator's cycles for one run.
        npu_ms: The time of those cycles in milliseconds, at the clock of the target's configuration.
            Host operators take more.
        ram_bytes: All that must lie in SRAM: the planned tensors, the state, and the weights if the memory
            mode puts them there.
        file_bytes: The size of the compiled file.
        sram_bytes: The toolchain's own figure for SRAM, which may leave some of `ram_bytes` out.
        flash_bytes: The toolchain's own figure for flash, which is only the accelerator's weights.
        cycles: The cycles of each operator that has an estimate, by index.
    """

    npu_cycles: int | None = None
    sram_bytes: int | None = None
    flash_bytes: int | None = None
    cycles: Mapping[int, int] = field(default_factory=dict)
    ram_bytes: int | None = None
    # It can take another compilation, which searches that only count cycles need not wait for.
    file_bytes: _Deferred = _Deferred()
    npu_ms: float | None = None


@dataclass(frozen=True)
class WholeModel:
    """The model as its toolchain deploys it, host operators included.

    A plan runs this way for as long as it is the toolchain's own. Once it is pruned, cut or
    packed, each region is compiled alone and the host operators run one by one.
    """

    compile: Callable[[Device | None, str, bool], Executable]
    """Takes the device, and the reference's arithmetic and fallback. It runs the model's `step`."""
    cost: Cost = field(default_factory=Cost)
    host_kernels: str | None = None
    """What runs the host operators, if it is not the reference. They are then compared as well."""
    defects: tuple[str, ...] = ()
    """What is known to be wrong with it before it runs. Any of them makes a comparison a mismatch."""
    part: Callable[[Graph], WholeModel | None] | None = None
    """The same compiled model, run only as far as a part of the graph needs. None if it cannot be."""
    deployment: Deployment | None = None
    """Set if it is one file that can go on a board."""
    on_host: Mapping[Node, Node] = field(default_factory=dict)
    """Each node that it leaves to the target's host runtime, with that node's copy in the compiled model."""
    hazards: Mapping[Node, str] = field(default_factory=dict)
    """For a loop or branch, how running it may damage the rest. A mismatch outside it gives that sentence."""

"""For a backend's author: an engine that runs regions, and a toolchain that says what it takes.

These names are stable. The manual's page on your own backend shows them in use.
"""

# They are thin subclasses of the library's own, which have more members and are free to change.

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from offloadlab import formats as _formats
from offloadlab import partitioning
from offloadlab.backends.outside import recipe_of
from offloadlab.base.docstrings import public
from offloadlab.base.errors import TargetError
from offloadlab.base.words import listing
from offloadlab.ir import Array, Graph, Value
from offloadlab.partitioning import Cost, EngineInfo, Group, NoEngine, Refusal, Region, Tolerance
from offloadlab.units import Unit
from offloadlab.workers.device import Device

__all__ = ["Cost", "Engine", "EngineInfo", "Executable", "Placement", "Toolchain"]


@public
@dataclass(frozen=True)
class Executable(partitioning.Executable):
    """A compiled region, as `Engine.compile` returns it. Neither function may change its arguments.

    Args:
        run: A function from a list of arrays, in the order of `region.inputs`, to a list of arrays in the
            order of `region.outputs`. Quantized tensors are their stored integers.
        trace: The same run, giving a dict from values of `region.graph` to arrays: the outputs, and any inner
            ones. Without it, each operator is also compiled and run alone, to measure its own error.
    """

    run: Callable[[Sequence[Array]], Sequence[Array]]
    trace: Callable[[Sequence[Array]], Mapping[Value, Array]] | None = None
    # A region has no state of its own.
    initial: Mapping[Value, Array] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        given = self.run

        def run(inputs: Sequence[Array]) -> list[Array]:
            results = given(inputs)
            if not isinstance(results, list | tuple):
                raise TargetError(
                    f"An engine's run must return a list of arrays, not {type(results).__name__}."
                )
            return [np.asarray(result) for result in results]

        object.__setattr__(self, "run", run)


@public
class Engine(partitioning.Engine):
    """What runs a target's regions: a library, a simulator or a device. Subclass it.

    Methods:
        info: Say what really runs.
        compile: Make a region ready to run.
        cost: Optionally, estimate cycles and memory.

    Example:
        >>> class Relu(ol.backend.Engine):
        ...     def info(self, device=None):
        ...         return ol.backend.EngineInfo("my library", "1.0", "library")
        ...     def compile(self, region, device=None):
        ...         return ol.backend.Executable(lambda inputs: [np.maximum(inputs[0], 0)])
        >>> npu = ol.Target("my-npu", ["relu"], engine=Relu())
        >>> ol.compare(ol.partition(ol.graph(ops.relu(ol.input("x", (16,)))), npu)).verdict
        'exact'
    """

    @abstractmethod
    def info(self, device: Device | None = None) -> EngineInfo:
        """Say what really runs. Raise `ol.SetupError` if something must be installed first.

        Args:
            device: None, or the local device. The engine runs in the caller's process.

        Returns:
            Its name, version and evidence, which every result repeats.
        """

    @abstractmethod
    def compile(self, region: Region, device: Device | None = None) -> Executable:
        """Make a region ready to run. Raise `ol.TargetError` unless the accelerator takes all of it.

        Args:
            region: One of a plan's regions, or a part of one. `ol.save` writes its `graph` as a file.
            device: None, or the local device.

        Returns:
            The functions that run it.
        """

    def cost(self, regions: Sequence[Region]) -> Cost:
        """Estimate what the regions cost. By default, nothing is known.

        Args:
            regions: All of a plan's regions on this engine.

        Returns:
            The estimates for them together.
        """
        return Cost()


@public
class Placement(partitioning.Placement):
    """A toolchain's answer on a graph, by operator index.

    Args:
        groups: For each region that the toolchain makes, the indices of its operators. Constant-folded
            operators are ignored, and fused ones go where their main operator goes.
        refusals: For an operator that it does not take, the reason or a list of them, as text.
        are_regions: False if the toolchain only says what it takes. All that is in `groups` is then merged
            into the fewest regions.
        notes: Sentences for the answer.
    """

    def __init__(
        self,
        groups: Iterable[Collection[int]],
        refusals: Mapping[int, str | Sequence[str]] | None = None,
        are_regions: bool = True,
        notes: Iterable[str] = (),
    ) -> None:
        regions = list(groups)
        if any(isinstance(group, Integral) for group in regions):
            raise TargetError(
                "A Placement takes a list of operator indices for each region, as in [[0, 1], [3]]."
            )
        super().__init__(
            [Group(tuple(group)) for group in regions],
            {
                index: [Refusal(str(why)) for why in _several(found)]
                for index, found in (refusals or {}).items()
            },
            are_regions,
            tuple(_several(notes)),
        )


def _several(texts: str | Iterable[str]) -> Iterable[str]:
    return [texts] if isinstance(texts, str) else texts


@public
class Toolchain(partitioning.Toolchain):
    """A target that asks a real compiler what it takes. Subclass it, and set its attributes.

    Attributes:
        name: Its name in tables and messages.
        engine: What runs its regions. Without one, results are "unchecked".
        formats: The formats whose models it takes, such as ("tflite",). By default, all.
        tolerance: The error that each operator may add.
        arithmetic: The named arithmetic to compare it with. By default, that of the model's format.
        settings: Its options, as plain JSON values. By default, those given to `ol.target`.

    Methods:
        place: Ask the compiler about a graph.

    Example:
        >>> class Mine(ol.backend.Toolchain):
        ...     name = "my-npu"
        ...     def place(self, graph):
        ...         taken = [node.index for node in graph.nodes if node.op == "relu"]
        ...         return ol.backend.Placement([taken], are_regions=False)
        >>> ol.partition(ol.graph(ops.tanh(ops.relu(ol.input("x", (4,))))), Mine()).summary
        '1 of 2 operators on my-npu, in 1 region.'
    """

    engine: partitioning.Engine = NoEngine()
    formats: Sequence[str] | None = None
    tolerance: Tolerance = Tolerance()

    @abstractmethod
    def place(self, graph: Graph) -> Placement:
        """Ask the compiler what it takes. Raise `ol.TargetError` if it fails on the model.

        Args:
            graph: The whole model. `ol.save` writes it as a file.

        Returns:
            Its regions, and its reasons for refusing the other operators.
        """

    @property
    def settings(self) -> Mapping[str, Any]:
        recipe = recipe_of(self)
        return recipe.settings if recipe else {}

    @property
    def toolchain(self) -> str:  # type: ignore[override]
        return self.name

    @property
    def accepts(self) -> tuple[_formats.Format, ...] | None:  # type: ignore[override]
        if self.formats is None:
            return None
        if unknown := [name for name in _several(self.formats) if name not in _formats.FORMATS]:
            raise TargetError(
                f"{self.name} names the format {listing(unknown)}. There are {listing(_formats.FORMATS)}."
            )
        return tuple(map(_formats.named, _several(self.formats)))

    @property
    def groups_qdq(self) -> bool:  # type: ignore[override]
        return self.accepts is None or any(format.uses_qdq for format in self.accepts)

    def tolerance_of(self, unit: Unit) -> Tolerance:
        return self.tolerance

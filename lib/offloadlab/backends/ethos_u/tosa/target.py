"""An Ethos-U as the target of a TOSA graph. Vela compiles all of such a graph, or none of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

from offloadlab import formats
from offloadlab.backends.ethos_u import tuning
from offloadlab.backends.ethos_u.engine import EthosUEngine
from offloadlab.backends.ethos_u.remarks import memory_note
from offloadlab.backends.ethos_u.simulator.operations import StreamError
from offloadlab.backends.ethos_u.tosa import faults
from offloadlab.backends.ethos_u.tosa.build import Build, RawOptions, build_of
from offloadlab.base.errors import ModelError, TargetError, is_timeout
from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node
from offloadlab.partitioning import (
    Cost,
    Engine,
    EngineInfo,
    Executable,
    Group,
    Placement,
    Refusal,
    Region,
    Tolerance,
    Toolchain,
    WholeModel,
)
from offloadlab.passes.ends import needed
from offloadlab.units import Unit
from offloadlab.workers.device import Device

UNUSED = Refusal("Vela removes it: nothing reads its result", "removed")


class TosaEngine(Engine):
    """Compiles regions one by one, which a plan needs once it is no longer one whole graph."""

    only_watches = True

    def __init__(self, options: RawOptions) -> None:
        self._options = options

    def info(self, device: Device | None = None) -> EngineInfo:
        return EthosUEngine(self._options).info(device)

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        return build_of(region.graph, self._options).executable()

    def cost(self, regions: Sequence[Region]) -> Cost:
        """There is no one file, and so no figure for what a board needs."""
        builds = [build_of(region.graph, self._options) for region in regions]
        return Cost(
            sum(build.compilation.cycles for build in builds),
            max(build.compilation.memory_bytes["sram"] for build in builds),
            cycles={index: cycles for build in builds for index, cycles in build.cost.cycles.items()},
            npu_ms=sum(build.compilation.milliseconds for build in builds),
        )


class TosaTarget(Toolchain):
    toolchain = "Vela"
    accepts = (formats.TOSA,)
    groups_qdq = False

    def __init__(self, options: RawOptions, settings: Mapping[str, Any]) -> None:
        self.name, self.options, self._settings = options.accelerator, options, settings
        self.engine = TosaEngine(options)

    @property
    def settings(self) -> Mapping[str, Any]:
        return self._settings

    def tolerance_of(self, unit: Unit) -> Tolerance:
        """TOSA's integer operators leave an implementation no freedom."""
        return Tolerance(steps=0)

    def known_faults(self, wrong: Set[Node], graph: Graph, on_host: Set[Node]) -> Sequence[str]:
        modules = list(dict.fromkeys(node.name for node in graph.nodes if node in wrong and node.name))
        where = f"In PyTorch, look at the module{'s' * (len(modules) > 1)} {listing(modules, most=6)}."
        return [*[where] * bool(modules), *faults.explanations(wrong, graph, self.name)]

    def tune(self, graph: Graph, ram_bytes: int | None, cost_on: Callable[["TosaTarget"], Cost]) -> None:
        """Tries itself with other options that trade memory for time, in the same memory system."""

        def cost_with(changed: Any) -> Cost:
            tuned = {key: getattr(changed, key) for key in ("optimise", "arena_cache_size")}
            settings = {key: value for key, value in {**self.settings, **tuned}.items() if value is not None}
            return cost_on(TosaTarget(changed, settings))

        tuning.search(build_of(graph, self.options).compilation, ram_bytes, cost_with)

    def place(self, graph: Graph) -> Placement:
        return self.place_without(graph, frozenset())

    def place_without(self, graph: Graph, taken: Set[Node]) -> Placement:
        used = needed(graph)
        refusals = {index: [UNUSED] for index, node in graph.by_index.items() if node not in used}
        nodes = [node for node in graph.nodes if node in used and node not in taken]
        if not nodes:
            return Placement([], refusals)
        failure = None
        if not taken:
            try:
                return _whole(build_of(graph, self.options), nodes, refusals)
            except (TargetError, ModelError) as error:
                failure = error
        failing = dict(self._failing(graph, _atoms(graph, nodes)))
        if failure and not failing:
            raise failure
        refusals |= {index: [failing[node]] for index, node in graph.by_index.items() if node in failing}
        alert = (
            f"Vela cannot compile this graph for {self.name}, because of {listing(failing, most=6)}, and it "
            "leaves no TOSA operator to the host. Keep those out of the delegate when you export the model."
        )
        rest = Group([node.index for node in nodes if node not in failing and node.index is not None])
        return Placement([rest], refusals, are_regions=False, alerts=(alert,) * bool(failing))

    def _failing(self, graph: Graph, atoms: Sequence[Sequence[Node]]) -> Iterator[tuple[Node, Refusal]]:
        """Vela says only what kind of operator it failed on, so the graph is halved until one is left."""
        try:
            build_of(graph.part(node for atom in atoms for node in atom), self.options)
        except (TargetError, ModelError) as error:
            if is_timeout(error):
                raise
            if len(atoms) == 1:
                yield atoms[0][0], _refusal(atoms[0][0], self.name, str(error))
                atoms = [[node] for node in atoms[0][1:]]
            middle = len(atoms) // 2
            for half in filter(None, (atoms[:middle], atoms[middle:])):
                yield from self._failing(graph, half)


def _atoms(graph: Graph, nodes: Sequence[Node]) -> list[list[Node]]:
    """The operators, with each RESCALE beside one that the NPU may have only together with it."""
    atoms: dict[Node, list[Node]] = {}
    for node in nodes:
        before = graph.producer.get(node.input(0)) if node.label == "RESCALE" else None
        if before in atoms and (before.label == "RESIZE" or before.output.dtype == "int64"):
            atoms[before].append(node)
        else:
            atoms[node] = [node]
    return list(atoms.values())


def _refusal(node: Node, accelerator: str, complaint: str) -> Refusal:
    if any(value.type.is_float for value in (*node.operands, *node.outputs)):
        message = "it works on floats, and an Ethos-U has only TOSA's integer profile"
    elif "could not run on NPU" in complaint:
        message = (
            f"Vela has no way to run this {node.label} on {accelerator}. "
            "`vela --supported-ops-report` lists the limits"
        )
    else:
        message = complaint.removeprefix(f"The model cannot be compiled for {accelerator}. ").rstrip(".")
    return Refusal(message, "Vela fails", kind="fails")


def _whole(build: Build, nodes: Sequence[Node], refusals: Mapping[int, Sequence[Refusal]]) -> Placement:
    graph, compilation = build.graph, build.compilation
    defects = [
        f"The command stream that Vela makes of this graph has {misfit}."
        + faults.lost_output(graph, build.stream)
        for misfit in build.stream.misfits(graph.inputs, graph.outputs)
    ]
    defects += [faults.broken_command(*build.flaw, graph)] if build.flaw else []

    def executable(*_: object) -> Executable:
        if defects:
            raise StreamError(defects[0])
        return build.executable()

    whole = WholeModel(executable, build.cost, defects=tuple(defects))
    group = Group([node.index for node in nodes if node.index is not None], build.disassembly())
    return Placement([group], refusals, notes=(memory_note(compilation),), whole=whole)

"""The engine behind the Ethos-U targets: Vela compiles a region, and the simulator executes the result."""

from collections.abc import Sequence
from dataclasses import replace

from offloadlab.backends.ethos_u.build import Build, build_of
from offloadlab.backends.ethos_u.simulator.disassembly import Disassembly
from offloadlab.backends.ethos_u.source_file import SourceFile
from offloadlab.backends.ethos_u.vela import worker as vela_worker
from offloadlab.backends.ethos_u.vela.compiler import Options
from offloadlab.base.cache import cached
from offloadlab.base.errors import TargetError
from offloadlab.base.words import listing
from offloadlab.ir import Graph, Origin
from offloadlab.partitioning import Cost, Engine, EngineInfo, Executable, Region
from offloadlab.workers.device import Device

_NOTE = (
    "offloadlab's functional simulator has not been compared with silicon, and sees neither timing nor "
    "synchronisation. Cycles are Vela's estimates."
)


class EthosUEngine(Engine):
    """Compiles regions one by one, which a plan needs once it is no longer Vela's own."""

    only_watches = True

    def __init__(self, options: Options, supplied_file: str | None = None) -> None:
        self._options, self._supplied_file = options, supplied_file

    def info(self, device: Device | None = None) -> EngineInfo:
        return EngineInfo("Ethos-U simulator", f"for Vela {vela_worker.version()}", "simulated", _NOTE)

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        return self._build(region).executable()

    def cost(self, regions: Sequence[Region]) -> Cost:
        """Regions run one after another, so they can share their SRAM but not their flash.

        There is no one file, and so no figure for what a board needs.
        """
        if self._supplied_file:
            return Cost()
        costs = [self._build(region).cost for region in regions]
        flash = [cost.flash_bytes for cost in costs]
        return Cost(
            sum(cost.npu_cycles or 0 for cost in costs),
            max(cost.sram_bytes or 0 for cost in costs),
            None if None in flash else sum(size or 0 for size in flash),
            {index: cycles for cost in costs for index, cycles in cost.cycles.items()},
            npu_ms=sum(cost.npu_ms or 0 for cost in costs),
        )

    def disassemble(self, region: Region) -> list[Disassembly]:
        """The region compiled on its own. `region.artifact` is its stream in the whole model."""
        return list(self._build(region).disassemblies.values())

    def _build(self, region: Region) -> Build:
        if self._supplied_file:
            raise TargetError(
                f"{self._supplied_file} can be executed only whole, so its plan cannot be pinned, pruned, "
                "forced, cut or packed. Leave out the option compiled= to do that with the source."
            )
        build = _built(region.graph, self._options)
        if build.failure:
            raise TargetError(f"Region {region.index} is compiled on its own. {build.failure.report}")
        reasons = [
            f"{build.source.nodes_of(operator)[0]} ({complaint.finding if complaint else 'no reason given'})"
            for operator in build.alignment.on_host
            for complaint in [build.complaints.get(operator)]
            if not operator.is_folded
        ]
        if reasons:
            raise TargetError(
                f"Compiling region {region.index} on its own for {self._options.accelerator}, Vela leaves "
                f"{listing(reasons, most=5)} on the CPU. Keep that on the host with host=."
            )
        return build


@cached
def _built(graph: Graph, options: Options) -> Build:
    """With no file behind it, a region is compiled without the subgraphs of other signatures."""
    return build_of(SourceFile.of(replace(graph, origin=Origin(graph.origin.format))), options)

"""The accelerator of code that a file holds already compiled, and that nothing here can run."""

from collections.abc import Sequence, Set

from offloadlab.base.errors import TargetError, UnsupportedError
from offloadlab.ir import Graph, Node
from offloadlab.partitioning.executable import EngineInfo, Executable
from offloadlab.partitioning.interfaces import BaseTarget, Claim, Engine, Region
from offloadlab.units import Unit
from offloadlab.workers.device import Device


class _NoEngine(Engine):
    def info(self, device: Device | None = None) -> EngineInfo:
        return EngineInfo("none", "", "none", "Its regions are drawn, and not run.")

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        raise UnsupportedError(f"Nothing here can run code that was compiled for {region.target.name}.")


class ForeignTarget(BaseTarget):
    def __init__(self, name: str) -> None:
        self.name, self.engine = name, _NoEngine()

    def claim(self, graph: Graph, units: Sequence[Unit], taken: Set[Node], force: bool) -> Claim:
        raise TargetError(f"The model was compiled for {self.name} elsewhere, so its placement is fixed.")

    def accepted_because(self, unit: Unit) -> str:
        return f"compiled for {self.name}, and not run here"

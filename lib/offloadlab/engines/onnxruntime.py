"""Regions, or whole models, on one of ONNX Runtime's execution providers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from offloadlab.base.errors import TargetError
from offloadlab.base.words import listing
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.partitioning import Engine, EngineInfo, Executable, Region
from offloadlab.units import Unit
from offloadlab.workers import onnxruntime
from offloadlab.workers.device import Device
from offloadlab.workers.onnxruntime import CPU, QUANT_PRECISION
from offloadlab.workers.worker import RefusalError


@dataclass(frozen=True)
class OnnxRuntimeEngine(Engine):
    """With `name`, `evidence` and `note`, it stands in for a library that does not exist here."""

    provider: str = CPU
    x64quantprecision: bool = True
    name: str = ""
    evidence: str = "library"
    note: str = ""

    uses_device = True

    @property
    def config(self) -> dict[str, str]:
        return {QUANT_PRECISION: str(int(self.x64quantprecision))}

    def check_provider(self, device: Device | None = None) -> None:
        present = onnxruntime.providers(device)
        if self.provider not in present:
            raise TargetError(
                f"ONNX Runtime has no provider {self.provider!r} here; it has {listing(present)}. "
                "Choose one of those, or install a build of ONNX Runtime that has it."
            )

    def info(self, device: Device | None = None) -> EngineInfo:
        self.check_provider(device)
        name = self.name or f"ONNX Runtime ({self.provider})"
        return EngineInfo(name, onnxruntime.version(device), self.evidence, self.note)

    def shares_runtime(self, node: Node, runtime: str) -> bool:
        return runtime == "onnxruntime" and self.provider == CPU

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        alone = {} if self.provider == CPU else {"session.disable_cpu_ep_fallback": "1"}
        return self.executable(region.graph, region.units, device, **alone)

    def executable(
        self, graph: Graph, units: Iterable[Unit], device: Device | None, **config: str
    ) -> Executable:
        """The trace is a second session, which also returns the result of each of `units`."""
        from offloadlab.formats import onnx

        self.check_provider(device)

        def session(outputs: Sequence[Value]) -> onnxruntime.Session:
            try:
                model = onnx.for_runtime(graph, outputs)
                return onnxruntime.load(model, self.provider, self.config | config, device=device)
            except RefusalError as error:
                raise TargetError(
                    f"ONNX Runtime cannot compile this for {self.provider}: {error.reason}"
                ) from error

        inner = (value for unit in units for value in unit.outputs if onnxruntime.can_carry(value.dtype))
        shown = tuple(dict.fromkeys([*graph.outputs, *inner]))
        plain = session(graph.outputs)
        tracing = cache(lambda: plain if shown == graph.outputs else session(shown))

        def trace(inputs: Sequence[Array]) -> dict[Value, Array]:
            return dict(zip(shown, tracing().run(inputs), strict=True))

        return Executable(plain.run, trace)

"""Regions, or whole models, on one of ONNX Runtime's execution providers."""

import re
import textwrap
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from offloadlab.backends.onnxruntime.owners import owners_of
from offloadlab.backends.onnxruntime.precision import INT8_LEVEL, is_emulated
from offloadlab.base.errors import TargetError, UnsupportedError
from offloadlab.base.words import listing
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.partitioning import Engine, EngineInfo, Executable, Region
from offloadlab.units import Unit
from offloadlab.workers import onnxruntime
from offloadlab.workers.device import Device
from offloadlab.workers.onnxruntime import CPU, QUANT_PRECISION, Provider
from offloadlab.workers.process import legible
from offloadlab.workers.worker import RefusalError

T = TypeVar("T")

_EMULATED = (
    "Qualcomm's compiler, and its x86 build of the Hexagon backend, which runs the graph without a device. "
    "Its results have not been compared with a chip's."
)


def reason(error: Exception) -> str:
    """ONNX Runtime's complaint, without its codes, its source lines and our names for the nodes."""
    text = (error.reason if isinstance(error, RefusalError) else str(error)).split(" : ")[-1]
    text = re.sub(r" \(node:'.*?' ep:'\w+'\)|\. Op with name .*", "", text)
    text = re.sub(r"\S+\.(cc|h):\d+ [^(]*\(.*?\)( const)? ", "", text)
    return textwrap.shorten(text, 400, placeholder="…").rstrip(".")


@dataclass(frozen=True)
class OnnxRuntimeEngine(Engine):
    """With `name`, `evidence` and `note`, it stands in for a library that does not exist here."""

    provider: str = CPU
    x64quantprecision: bool = True
    name: str = ""
    evidence: str = "library"
    note: str = ""
    fused_accuracy_level: int = INT8_LEVEL
    provider_options: tuple[tuple[str, str], ...] = ()

    uses_device = True

    def attempt(self, action: Callable[[dict[str, str]], T]) -> tuple[T, tuple[str, ...]]:
        """What `action` makes of the session options, with a note if they had to be changed.

        The precise mode has no kernels for QLinear operators on int8 data, which load without it.
        """
        config = {"session.qdq_matmulnbits_accuracy_level": str(self.fused_accuracy_level)}
        try:
            return action(config | {QUANT_PRECISION: str(int(self.x64quantprecision))}), ()
        except RefusalError as error:
            if not self.x64quantprecision:
                raise
            note = f"ONNX Runtime runs this model with {QUANT_PRECISION}=0. With 1 it said: {reason(error)}."
            return action(config | {QUANT_PRECISION: "0"}), (note,)

    @property
    def configured(self) -> Provider:
        return Provider(self.provider, self.provider_options)

    def check_provider(self, device: Device | None = None) -> None:
        present, broken = onnxruntime.providers(self.configured, device)
        if self.provider not in present:
            failures = "".join(f" A plugin does not load: {legible(why).rstrip('.')}." for why in broken)
            raise TargetError(
                f"ONNX Runtime has no provider {self.provider!r} here; it has {listing(present)}. "
                f"Choose one of those, or install a plugin or a build that has it.{failures}"
            )

    def info(self, device: Device | None = None) -> EngineInfo:
        self.check_provider(device)
        name, version = f"ONNX Runtime ({self.provider})", onnxruntime.version(device, self.configured)
        plugin = onnxruntime.plugin(self.configured, device)
        if plugin is None:
            return EngineInfo(self.name or name, version, self.evidence, self.note)
        version = f"{version}, plugin {plugin.version}" if plugin.version else version
        if is_emulated(self.configured, plugin.hardware):
            return EngineInfo(self.name or name, version, "simulated", _EMULATED)
        return EngineInfo(self.name or name, version, self.evidence, f"It runs on the {plugin.hardware}.")

    def shares_runtime(self, node: Node, runtime: str) -> bool:
        return runtime == "onnxruntime" and self.provider == CPU

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        return self.executable(region.graph, region.units, device, is_region=True)

    def executable(
        self,
        graph: Graph,
        units: Sequence[Unit],
        device: Device | None,
        on_host: Collection[Unit] = (),
        is_region: bool = False,
    ) -> Executable:
        """The trace is a second session, which also returns the result of each of `units`.

        A plugin must get all of them in both, but for those `on_host`: the CPU would quietly take its place.
        """
        from offloadlab.formats import onnx

        self.check_provider(device)
        for value in (*graph.inputs, *graph.outputs):
            if value.type.is_integer and not onnx.is_ordinary(value.dtype):
                raise UnsupportedError(f"ONNX Runtime cannot be given or asked for {value!r} as an array.")
        is_plugin = onnxruntime.plugin(self.configured, device) is not None
        alone = (
            {"session.disable_cpu_ep_fallback": "1"}
            if is_region and self.provider != CPU and not is_plugin
            else {}
        )

        def session(taps: Sequence[Value]) -> tuple[onnxruntime.Session, list[Unit]]:
            """With the units that it leaves to the CPU, and should not."""
            model = onnx.for_runtime(graph, taps, on_cpu=self.provider == CPU)
            try:
                loaded = self.attempt(
                    lambda own: onnxruntime.load(model, self.configured, own | alone, device)
                )[0]
            except RefusalError as error:
                raise TargetError(
                    f"ONNX Runtime cannot compile this for {self.provider}: {reason(error)}."
                ) from error
            owners = owners_of(units, loaded.pieces()) if is_plugin else {}
            return loaded, [u for u, owner in owners.items() if owner != self.provider and u not in on_host]

        plain, left = session(())
        if left:
            nodes = listing((unit.view for unit in left), most=4)
            raise TargetError(f"{self.provider} does not take {nodes} in this part of the model.")

        @cache
        def tracing() -> tuple[onnxruntime.Session, list[Value]]:
            inner = (value for unit in units for value in unit.outputs if onnx.is_ordinary(value.dtype))
            returned = set(graph.outputs)
            taps = [value for value in inner if value not in returned]
            near: set[Value] = set()
            while taps:
                traced, left = session(taps)
                if not left:
                    return traced, taps
                # The provider takes these only fused with their neighbours, which the taps have parted.
                around = [*left, *(u for u in units if not near.isdisjoint((*u.inputs, *u.outputs)))]
                wider = {value for unit in around for value in (*unit.inputs, *unit.outputs)}
                taps, near = [value for value in taps if value not in wider and wider != near], wider
            return plain, []

        def trace(inputs: Sequence[Array]) -> dict[Value, Array]:
            traced, taps = tracing()
            return dict(zip((*graph.outputs, *taps), traced.run(inputs), strict=True))

        return Executable(plain.run, trace)

"""Regions, or whole models, on one of ONNX Runtime's execution providers."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from offloadlab.backends.onnxruntime.precision import INT8_LEVEL
from offloadlab.base.errors import TargetError, UnsupportedError
from offloadlab.base.words import listing
from offloadlab.ir import Array, Graph, Node, Value
from offloadlab.partitioning import Engine, EngineInfo, Executable, Region
from offloadlab.units import Unit
from offloadlab.workers import onnxruntime
from offloadlab.workers.device import Device
from offloadlab.workers.onnxruntime import CPU, QUANT_PRECISION
from offloadlab.workers.worker import RefusalError

T = TypeVar("T")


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
        for value in (*graph.inputs, *graph.outputs):
            if value.type.is_integer and not onnx.is_ordinary(value.dtype):
                raise UnsupportedError(f"ONNX Runtime cannot be given or asked for {value!r} as an array.")

        def session(taps: Sequence[Value]) -> onnxruntime.Session:
            model = onnx.for_runtime(graph, taps, on_cpu=self.provider == CPU)
            try:
                return self.attempt(
                    lambda own: onnxruntime.load(model, self.provider, own | config, device=device)
                )[0]
            except RefusalError as error:
                raise TargetError(
                    f"ONNX Runtime cannot compile this for {self.provider}: {reason(error)}."
                ) from error

        inner = (value for unit in units for value in unit.outputs if onnx.is_ordinary(value.dtype))
        returned = set(graph.outputs)
        taps = [value for value in inner if value not in returned]
        plain = session(())
        tracing = cache(lambda: session(taps) if taps else plain)

        def trace(inputs: Sequence[Array]) -> dict[Value, Array]:
            return dict(zip((*graph.outputs, *taps), tracing().run(inputs), strict=True))

        return Executable(plain.run, trace)

"""Arm NN on its CpuAcc backend, which is the Arm Compute Library's NEON code.

Every call to PyArmNN is in this file. It serves Arm NN 20.08 and 23.08.
"""

from __future__ import annotations

import functools
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarmnn as ann

_BACKEND = "CpuAcc"


@functools.cache
def _runtime() -> Any:
    options = ann.CreationOptions()
    # Arm NN looks for backends at a fixed path, where an unpacked copy has none.
    if "OFFLOADLAB_ARMNN_BACKENDS" in os.environ:
        options.m_DynamicBackendsPath = os.environ["OFFLOADLAB_ARMNN_BACKENDS"]
    runtime = ann.IRuntime(options)
    if _BACKEND not in map(str, runtime.GetDeviceSpec().GetSupportedBackends()):
        raise ImportError(f"its {_BACKEND} backend is missing")
    return runtime


def describe() -> dict[str, Any]:
    _runtime()
    return {
        "armnn": ann.GetVersion(),
        "acl": _acl_release(),
        "emulated": os.environ.get("OFFLOADLAB_EMULATED") == "1",
    }


def _acl_release() -> str | None:
    """PyArmNN cannot tell, but the loaded library holds its release as text."""
    library = re.search(r"/.*/libarm_compute\.so.*", Path("/proc/self/maps").read_text())
    release = library and re.search(rb"arm_compute_version=v?([\d.]+)", Path(library[0]).read_bytes())
    return release[1].decode() if release else None


class Network:
    """A .tflite file. CpuAcc is the only backend offered, so a layer that it refuses is an error."""

    def __init__(self, content: bytes, profile: bool = False) -> None:
        self.number = None
        self.runtime, self.parser = _runtime(), ann.ITfLiteParser()
        with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
            file.write(content)
            file.flush()
            parsed = self.parser.CreateNetworkFromBinaryFile(file.name)
        parser = self.parser
        self.inputs = [parser.GetNetworkInputBindingInfo(0, n) for n in parser.GetSubgraphInputTensorNames(0)]
        self.outputs = [
            parser.GetNetworkOutputBindingInfo(0, n) for n in parser.GetSubgraphOutputTensorNames(0)
        ]
        optimized, _ = ann.Optimize(
            parsed, [ann.BackendId(_BACKEND)], self.runtime.GetDeviceSpec(), ann.OptimizerOptions()
        )
        # After 20.08, whose version is 22, profiling has to be asked for at loading too.
        wants_properties = profile and int(ann.GetMajorVersion()) > 22
        properties = [ann.INetworkProperties(False, 0, 0, True)] if wants_properties else []
        self.number, _ = self.runtime.LoadNetwork(optimized, *properties)

    def __del__(self) -> None:
        if self.number is not None:
            self.runtime.UnloadNetwork(self.number)

    def run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Flat results: Arm NN has no scalars, so the client knows their shapes better."""
        sizes, expected = [array.nbytes for array in arrays], [info.GetNumBytes() for _, info in self.inputs]
        if sizes != expected:
            raise ValueError(f"the inputs must have {expected} bytes, not {sizes}")
        outputs = ann.make_output_tensors(self.outputs)
        self.runtime.EnqueueWorkload(self.number, ann.make_input_tensors(self.inputs, arrays), outputs)
        return [np.array(result).reshape(-1) for result in ann.workload_tensors_to_ndarray(outputs)]


def check(content: bytes) -> None:
    """Raise what Arm NN has against this model, if anything."""
    Network(content)


def kernels(content: bytes, arrays: list[np.ndarray]) -> list[str]:
    """The NEON kernels that Arm NN's profiler sees during one run."""
    network = Network(content, profile=True)
    profiler = network.runtime.GetProfiler(network.number)
    profiler.EnableProfiling(True)
    network.run(arrays)
    report = profiler.as_json()
    profiler.EnableProfiling(False)
    return list(dict.fromkeys(re.findall(r'NeonKernelTimer/\d+: ([^"]+?)(?:_#\d+)?"', report)))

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

Tensor = dict[str, Any]

_BACKEND = "CpuAcc"
_IS_20_08 = int(ann.GetMajorVersion()) == 22
_DATA_TYPES = {
    "float32": "DataType_Float32",
    "uint8": "DataType_QAsymmU8",
    "int8": "DataType_QAsymmS8",
    "int32": "DataType_Signed32",
}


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


class _Network:
    """CpuAcc is the only backend offered, so a layer that it refuses is an error."""

    number = None
    inputs: list[tuple[int, Any]]
    outputs: list[tuple[int, Any]]

    def load(self, network: Any, profile: bool = False) -> None:
        self.runtime = _runtime()
        backends, device = [ann.BackendId(_BACKEND)], self.runtime.GetDeviceSpec()
        optimized, _ = ann.Optimize(network, backends, device, ann.OptimizerOptions())
        properties = [ann.INetworkProperties(False, 0, 0, True)] if profile and not _IS_20_08 else []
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


class Model(_Network):
    """A .tflite file, as Arm NN's own parser reads it."""

    def __init__(self, content: bytes, profile: bool = False) -> None:
        self.parser = parser = ann.ITfLiteParser()
        with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
            file.write(content)
            file.flush()
            network = parser.CreateNetworkFromBinaryFile(file.name)
        inputs, outputs = parser.GetSubgraphInputTensorNames(0), parser.GetSubgraphOutputTensorNames(0)
        self.inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in inputs]
        self.outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in outputs]
        self.load(network, profile)


class Layer(_Network):
    """One layer and its activation. The arguments are the fields of `armnn.Layer`."""

    def __init__(
        self,
        kind: str,
        inputs: list[Tensor],
        output: Tensor,
        options: dict[str, Any],
        constants: list[Tensor],
        activation: dict[str, Any] | None,
    ) -> None:
        network, result = ann.INetwork(), _info(output)
        self.inputs, self.outputs = list(enumerate(map(_info, inputs))), [(0, result)]
        layer = _add_layer(network, kind, options, inputs, constants)
        for slot, info in self.inputs:
            _connect(network.AddInputLayer(slot), info, layer, slot)
        if activation:
            previous, layer = layer, network.AddActivationLayer(_descriptor("Activation", activation))
            _connect(previous, result, layer, 0)
        _connect(layer, result, network.AddOutputLayer(0), 0)
        self.load(network)


def _add_layer(
    network: Any, kind: str, options: dict[str, Any], inputs: list[Tensor], constants: list[Tensor]
) -> Any:
    add = getattr(network, f"Add{kind}Layer")
    if kind == "Concat":
        shapes = [ann.TensorShape(tuple(tensor["shape"])) for tensor in inputs]
        return add(ann.CreateDescriptorForConcatenation(shapes, options["Axis"]))
    if not options:
        return add()
    if kind == "DepthwiseConvolution2d" and _IS_20_08:
        # Later releases take (1, H, W, channels × multiplier), and this one (multiplier, channels, H, W).
        weights = constants[0]["data"]
        weights = weights.reshape(*weights.shape[1:3], inputs[0]["shape"][3], -1).transpose(3, 2, 0, 1)
        constants = [{**constants[0], "data": weights.copy(), "shape": weights.shape}, *constants[1:]]
    tensors = [ann.ConstTensor(_info(tensor), tensor["data"]) for tensor in constants]
    if _IS_20_08:
        return add(_descriptor(kind, options), *tensors)
    layer = add(_descriptor(kind, options))
    for slot, tensor in enumerate(tensors, 1):
        _connect(network.AddConstantLayer(tensor), tensor.GetInfo(), layer, slot)
    return layer


def _descriptor(kind: str, options: dict[str, Any]) -> Any:
    descriptor = getattr(ann, f"{kind}Descriptor")()
    for name, value in options.items():
        if isinstance(value, str):
            value = getattr(ann, value)
        elif isinstance(value, list):
            value = ann.TensorShape(tuple(value))
        setattr(descriptor, f"m_{name}", value)
    return descriptor


def _info(tensor: Tensor) -> Any:
    shape, dtype = ann.TensorShape(tuple(tensor["shape"])), getattr(ann, _DATA_TYPES[tensor["dtype"]])
    info = ann.TensorInfo(shape, dtype, tensor["scale"], tensor["zero_point"])
    if tensor["data"] is not None and not _IS_20_08:
        info.SetConstant()
    return info


def _connect(source: Any, info: Any, destination: Any, slot: int) -> None:
    source.GetOutputSlot(0).SetTensorInfo(info)
    source.GetOutputSlot(0).Connect(destination.GetInputSlot(slot))


def kernels(content: bytes, arrays: list[np.ndarray]) -> list[str]:
    """The NEON kernels that Arm NN's profiler sees during one run."""
    model = Model(content, profile=True)
    profiler = model.runtime.GetProfiler(model.number)
    profiler.EnableProfiling(True)
    model.run(arrays)
    report = profiler.as_json()
    profiler.EnableProfiling(False)
    return list(dict.fromkeys(re.findall(r'NeonKernelTimer/\d+: ([^"]+?)(?:_#\d+)?"', report)))

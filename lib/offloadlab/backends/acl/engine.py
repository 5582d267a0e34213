"""The engine of the `acl` rule target: the Arm Compute Library where it is, else a labelled stand-in."""

from collections.abc import Callable, Sequence

import numpy as np

from offloadlab.backends.acl import armnn, layers, stand_in
from offloadlab.base.errors import SetupError, TargetError
from offloadlab.ir import Array, Value
from offloadlab.partitioning import Engine, EngineInfo, Executable, Region
from offloadlab.units import Unit
from offloadlab.workers import litert
from offloadlab.workers.device import Device
from offloadlab.workers.worker import RefusalError

Values = dict[Value, Array]


def library_info(device: Device | None) -> EngineInfo:
    library = armnn.library(device)
    note = (
        "Its Arm code runs under emulation, so run times say nothing about Arm." if library.emulated else ""
    )
    return EngineInfo("Arm Compute Library", str(library), "library", note)


class AclEngine(Engine):
    uses_device = True

    def __init__(self) -> None:
        # Settled once per device, so that a plan compiled on the stand-in is never relabelled later.
        self._infos: dict[Device, EngineInfo] = {}

    def info(self, device: Device | None = None) -> EngineInfo:
        device = Device.resolve(device)
        if device not in self._infos:
            self._infos[device] = _find_engine(device)
        return self._infos[device]

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        compile_unit = _on_library if self.info(device).evidence == "library" else stand_in.compile_unit
        steps = [compile_unit(unit, device) for unit in region.units]

        def trace(inputs: Sequence[Array]) -> Values:
            values = dict(zip(region.inputs, inputs, strict=True))
            for unit, step in zip(region.units, steps, strict=True):
                values[unit.result] = step(values)
            return values

        def run(inputs: Sequence[Array]) -> list[Array]:
            values = trace(inputs)
            return [values[output] for output in region.outputs]

        return Executable(run, trace)


def _find_engine(device: Device) -> EngineInfo:
    try:
        return library_info(device)
    except SetupError as absence:
        try:
            version = litert.version(device)
        except SetupError:
            raise absence from None
        note = f"These numbers are not the Arm Compute Library's. {absence}"
        return EngineInfo("LiteRT's optimized kernels", version, "stand-in", note)


def _on_library(unit: Unit, device: Device | None) -> Callable[[Values], Array]:
    """Weights that are computed at run time are loaded anew whenever they change."""

    def load(parameters: Values) -> tuple[layers.Call, armnn.Network]:
        try:
            call = layers.call_for(unit, parameters)
            return call, armnn.load_layer(call.layer, device)
        except (TargetError, RefusalError) as error:
            reason = armnn.reason(error) if isinstance(error, RefusalError) else error
            raise TargetError(f"The Arm Compute Library cannot run {unit.view}: {reason}.") from error

    parameters = {
        v: np.zeros(v.shape, v.dtype) if v.data is None else v.data for v in layers.parameters(unit)
    }
    loaded = parameters, *load(parameters)

    def step(values: Values) -> Array:
        nonlocal loaded
        parameters, call, network = loaded
        given = {value: values[value] for value in parameters if not value.is_constant}
        if not all(np.array_equal(array, parameters[value]) for value, array in given.items()):
            parameters = parameters | {value: array.copy() for value, array in given.items()}
            call, network = load(parameters)
            loaded = parameters, call, network
        (flat,) = network.run(call.inputs([values[v] if v.data is None else v.data for v in call.operands]))
        if call.layer.kind != "Reshape":
            flat = layers.recentred(flat, unit.result.dtype)
        return flat.view(unit.result.dtype).reshape(unit.result.shape)

    return step

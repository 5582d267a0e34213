"""The engine of the `armnn` target: a region goes to the library as a .tflite file, faults and all."""

from collections.abc import Sequence

from offloadlab.backends.acl import armnn
from offloadlab.backends.acl.engine import library_info
from offloadlab.base.errors import TargetError
from offloadlab.formats import tflite
from offloadlab.ir import Array, Graph, Value
from offloadlab.partitioning import Engine, EngineInfo, Executable, Region
from offloadlab.workers.device import Device
from offloadlab.workers.worker import RefusalError


class ArmnnEngine(Engine):
    uses_device = True

    def info(self, device: Device | None = None) -> EngineInfo:
        return library_info(device)

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        try:
            network = armnn.load(serialized(region.fused), device)
        except RefusalError as error:
            raise TargetError(f"Arm NN refuses region {region.index}: {armnn.reason(error)}.") from error

        def run(inputs: Sequence[Array]) -> list[Array]:
            return [_shaped(*pair) for pair in zip(network.run(inputs), region.outputs, strict=True)]

        return Executable(run)


def serialized(fused: Graph) -> bytes:
    return tflite.write(fused, plain_names=True).data


def _shaped(flat: Array, value: Value) -> Array:
    if (flat.size, flat.dtype.name) != (value.type.size, value.dtype):
        raise TargetError(f"Arm NN gives {flat.size} values of {flat.dtype} for {value!r}.")
    return flat.reshape(value.shape)

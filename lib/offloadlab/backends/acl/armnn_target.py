"""Whatever Arm NN and the Arm Compute Library say they take, including what they get wrong."""

import functools

import numpy as np

from offloadlab import formats
from offloadlab.backends.acl import armnn
from offloadlab.backends.acl.armnn_engine import ArmnnEngine, serialized
from offloadlab.base.errors import ModelError, WorkerError
from offloadlab.ir import Graph, TensorType
from offloadlab.partitioning import Group, Placement, Refusal, Toolchain
from offloadlab.units import Unit, fused_units
from offloadlab.workers.process import legible
from offloadlab.workers.worker import RefusalError

_USUAL_DTYPES = ("float32", "int8", "uint8")


class Armnn(Toolchain):
    name = "armnn"
    toolchain = "Arm NN"
    engine = ArmnnEngine()
    accepts = (formats.TFLITE,)
    other_formats = "Use the target acl, which has rules for the same library, or `offloadlab convert`."
    groups_qdq = False

    def place(self, graph: Graph) -> Placement:
        """Each operator is offered alone: about a whole model, Arm NN names only the first obstacle."""
        # A library that is missing or broken must not look like one that refuses everything.
        armnn.library()
        ask = functools.cache(_ask)
        taken, refusals = [], {}
        for unit in fused_units(graph, self.groups_qdq):
            assert unit.view.index is not None
            try:
                refusal = ask(serialized(_alone(unit)), tuple(value.type for value in unit.inputs))
            except ModelError as error:
                refusal = Refusal(f"Arm NN reads TFLite files. {str(error).rstrip('.')}", "file format")
            if refusal:
                refusals[unit.view.index] = [refusal]
            else:
                taken.append(unit.view.index)
        return Placement([Group(taken)], refusals, are_regions=False)


def _alone(unit: Unit) -> Graph:
    return Graph(unit.inputs, unit.outputs, unit.fused)


def _ask(model: bytes, inputs: tuple[TensorType, ...]) -> Refusal | None:
    try:
        network = armnn.load(model)
        # Some types pass every check and fail only in a kernel. Running all would be slow under emulation.
        if any(type.dtype not in _USUAL_DTYPES for type in inputs):
            network.run([np.zeros(type.shape, type.dtype) for type in inputs])
    except RefusalError as error:
        return Refusal(f"Arm NN says: {armnn.reason(error)}", armnn.reason(error))
    except WorkerError as error:
        return Refusal(f"when offered this operator, {legible(str(error)).rstrip('.')}", "crash")
    return None

"""The size of the arena: what the compiler planned, what TFLite Micro adds, and a margin."""

from collections.abc import Mapping
from dataclasses import dataclass

from offloadlab.base.errors import UnsupportedError, WorkerError
from offloadlab.formats.tflite import needs
from offloadlab.partitioning.deployment import CompiledFile
from offloadlab.workers import micro

_ALIGNMENT = 16
_MARGIN, _MARGIN_FOR_KERNELS = 1024, 4096
"""Optimised kernels, such as CMSIS-NN's, ask for scratch buffers that the portable ones do without."""
_PER_OPERATOR, _PER_TENSOR, _INTERPRETER = 128, 64, 1024
"""Generous sizes of TFLite Micro's records, for what cannot be measured."""


@dataclass(frozen=True)
class Arena:
    parts: Mapping[str, int]
    """In bytes, by what each is for."""

    @property
    def size(self) -> int:
        return sum(self.parts.values())


def arena_for(file: CompiledFile) -> Arena:
    encoding = file.model.origin.encoding
    planned, has_host = needs.planned_bytes(encoding), bool({*needs.operators(encoding)} - {*file.drivers})
    calls = [node for node in file.model.nodes if node.label in file.drivers]
    # TFLite Micro's Python package has no driver for an accelerator, so it is given the rest.
    own = sum(_PER_OPERATOR + _ALIGNMENT * len((*node.inputs, *node.outputs)) for node in calls)
    if micro.is_installed():
        how, own = "measured on this computer, with its wider pointers", own + _measured(file, planned)
    else:
        tensors = sum(len(subgraph.tensors) for subgraph in encoding.model.subgraphs)
        how = "a guess, as TFLite Micro is not installed"
        own += _INTERPRETER + _PER_TENSOR * tensors + needs.unplanned_state_bytes(encoding)
    parts = {
        "the tensors that the compiler has placed": planned,
        f"TFLite Micro's records, scratch buffers and state ({how})": own,
    }
    margin = _MARGIN + _MARGIN_FOR_KERNELS * has_host
    return Arena(parts | {"margin": margin + -(planned + own) % _ALIGNMENT})


def _measured(file: CompiledFile, planned: int) -> int:
    content = needs.host_part(file.data, file.drivers)
    try:
        return micro.arena_used(content, 16 * (planned + len(content)) + 2**20) - planned
    except WorkerError as error:
        raise UnsupportedError(
            "Nothing was exported: TFLite Micro cannot load the compiled file. "
            f"It says: {micro.complaint(error)}."
        ) from None

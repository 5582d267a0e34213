"""Executes one command stream. It is given bytes and never sees the model that they were compiled from."""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from offloadlab.backends.ethos_u.simulator import transfers
from offloadlab.backends.ethos_u.simulator.kernels import Kernels
from offloadlab.backends.ethos_u.simulator.memory import Memory
from offloadlab.backends.ethos_u.simulator.operations import (
    Decompress,
    Operation,
    Transfer,
    located,
)
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.base.arrays import unbuffered_rows
from offloadlab.base.errors import Error
from offloadlab.ir import Array

Tap = Callable[[Operation, Array], None]
"""Called after each operation with what it wrote: height × width × depth values, or a DMA's bytes."""

UNWRITTEN = 0xA5
"""What memory holds before a run. Not zero, so that reading what nothing wrote changes the result."""


class Simulator:
    """A decoded stream bound to its memory regions, which the caller owns, fills and reads."""

    def __init__(self, payload: bytes, regions: Mapping[int, Array], decompress: Decompress) -> None:
        stream = read_payload(payload)
        self.hardware = stream.hardware
        self.operations = stream.operations()
        self._internal = np.empty(self.hardware.internal_bytes, np.uint8)
        architecture = self.hardware.architecture
        self.memory = Memory({**regions, architecture.internal_region: self._internal})
        self._kernels = Kernels(architecture, self.memory, decompress, len(self.operations))
        self._steps = [self._bind(operation) for operation in self.operations]

    def run(self, tap: Tap | None = None) -> None:
        self._internal.fill(UNWRITTEN)
        self.memory.on_chip.clear()
        # The products are too small to gain from more threads, which on a busy machine cost dearly.
        with _thread_pools().limit(limits=1, user_api="blas"), unbuffered_rows():
            for operation, step in zip(self.operations, self._steps, strict=True):
                try:
                    written = step()
                except Error as error:
                    raise located(error, operation.name, operation.offset) from None
                if tap:
                    tap(operation, written)

    def _bind(self, operation: Operation) -> Callable[[], Array]:
        """Resolves and checks the operation's addresses once, for all runs."""
        try:
            if isinstance(operation, Transfer):
                return transfers.bind(operation, self.memory)
            return self._kernels.bind(operation)
        except Error as error:
            raise located(error, operation.name, operation.offset) from None


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()

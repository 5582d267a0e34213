"""TFLite Micro's interpreter, with the portable kernels that its Python package is built with."""

from __future__ import annotations

import os
import re
import tempfile

import numpy as np
import tflite_micro


class Model:
    def __init__(self, content: bytes, outputs: int, arena_bytes: int) -> None:
        self.interpreter = tflite_micro.runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)
        self.outputs = outputs

    def run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        # No run may depend on an earlier one, or a restart would change the results.
        self.interpreter.reset()
        for position, array in enumerate(arrays):
            self.interpreter.set_input(array, position)
        self.interpreter.invoke()
        return [np.asarray(self.interpreter.get_output(position)) for position in range(self.outputs)]


def arena_used(content: bytes, arena_bytes: int) -> int:
    """The figure is only printed, by C++, to descriptor 2."""
    interpreter = tflite_micro.runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)
    original = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            interpreter.print_allocations()
        finally:
            os.dup2(original, 2)
            os.close(original)
        log.seek(0)
        return int(re.findall(rb"Arena allocation total (\d+) bytes", log.read())[0])

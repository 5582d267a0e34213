"""TFLite Micro's interpreter, with the portable kernels that its Python package is built with."""

from __future__ import annotations

import numpy as np
import tflite_micro


def version() -> str:
    return tflite_micro.__version__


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

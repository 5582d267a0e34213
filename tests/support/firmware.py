"""An exported folder as a firmware team would use it: compiled, and its self-test run on this computer."""

import ctypes
import json
import shutil
import subprocess
import uuid

import numpy as np

import offloadlab as ol
from tests.support.needs import need

WARNINGS = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wdouble-promotion -Wundef -Wcast-qual -Werror"

_STATUS, _BUFFER = ctypes.CFUNCTYPE(ctypes.c_int), ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
_PRINT = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


class _Runtime(ctypes.Structure):
    _fields_ = (("start", _STATUS), ("input", _BUFFER), ("invoke", _STATUS), ("output", _BUFFER))


def compile_with(compiler, *arguments, folder):
    need(shutil.which(compiler), f"{compiler} is not installed")
    command = [compiler, *WARNINGS.split(), *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Board:
    """Runs the self-test's C, with the simulator in the NPU's place. Its model is the one in the C array."""

    def __init__(self, folder, scratch, *flags):
        self.name = json.loads((folder / "interface.json").read_text())["name"]
        self.model = ol.load(folder / f"{self.name}_model.c")
        library = scratch / f"{uuid.uuid4().hex}.so"
        sources = (folder / f"{self.name}_{part}.c" for part in ("self_test", "test_vectors"))
        compile_with("gcc", "-shared", "-fPIC", *flags, *sources, "-o", library, folder=scratch)
        self._self_test = getattr(ctypes.CDLL(str(library)), f"{self.name}_self_test")

    def self_test(self, change=lambda outputs, run: None, fails_at=None, keeps_state=True):
        """What it returns and prints. `change` may alter the outputs of each run in place."""
        inputs, outputs = (
            [np.zeros(value.shape, value.dtype) for value in values]
            for values in (self.model.inputs, self.model.outputs)
        )
        frames, runs, lines, errors = [], [], [], []

        def start():
            frames.clear()
            return 0

        def invoke():
            try:
                frames[:] = [*frames[: len(frames) * keeps_state], dict(enumerate(map(np.copy, inputs)))]
                history = frames if self.model.state else frames[-1:]
                found = ol.run(self.model, ol.Dataset(history, sequence=len(history) > 1))
                for output, stacked in zip(outputs, found, strict=True):
                    output[...] = stacked[-1]
                change(outputs, len(runs))
            except Exception as error:
                errors.append(error)
            runs.append(None)
            return int(len(runs) - 1 == fails_at)

        buffers = (_BUFFER(lambda index, x=x: x[index].ctypes.data) for x in (inputs, outputs))
        runtime = _Runtime(_STATUS(start), next(buffers), _STATUS(invoke), next(buffers))
        status = self._self_test(ctypes.byref(runtime), _PRINT(lambda line: lines.append(line.decode())))
        assert not errors, errors
        return status, "\n".join(lines) + "\n"

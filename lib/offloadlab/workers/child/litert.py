"""LiteRT's interpreter, on one thread."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

_RESOLVERS = {
    "reference": OpResolverType.BUILTIN_REF,
    "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.BUILTIN,
}
_DETECTOR = "TFLite_Detection_PostProcess"


def version() -> str:
    return ai_edge_litert.__version__


def _detectors(content: bytes, operators: list[dict[str, Any]]) -> list[tuple[int, list[int]]]:
    """For the last operator of each SSD detector, the rows that one detection fills, and its outputs."""
    from ai_edge_litert.schema_py_generated import Model as File
    from flatbuffers import flexbuffers

    def classes_per_box(index: int) -> int:
        options = File.GetRootAs(content).Subgraphs(0).Operators(index).CustomOptionsAsNumpy()
        return flexbuffers.GetRoot(options.tobytes()).AsMap["max_classes_per_detection"].AsInt

    return [(classes_per_box(op["index"]), op["outputs"]) for op in operators if op["name"] == _DETECTOR]


class Model:
    """One file, which a second interpreter shares once tensors are to be kept."""

    def __init__(self, content: bytes, kernels: str, keep_tensors: bool) -> None:
        self.session = cache(partial(_Session, content, kernels))
        self.session(keep_tensors)

    def run(
        self, keep_tensors: bool, arrays: list[np.ndarray], tensors: list[int] | None
    ) -> list[np.ndarray]:
        return self.session(keep_tensors).run(arrays, tensors)

    def operators(self, keep_tensors: bool) -> list[dict[str, Any]]:
        return self.session(keep_tensors).operators()


class _Session:
    def __init__(self, content: bytes, kernels: str, keep_tensors: bool) -> None:
        self.interpreter = Interpreter(
            model_content=content,
            num_threads=1,
            experimental_op_resolver_type=_RESOLVERS[kernels],
            experimental_preserve_all_tensors=keep_tensors,
        )
        try:
            self.interpreter.allocate_tensors()
        except RuntimeError as error:
            # Every failure has a message but that of allocating the arena.
            if str(error):
                raise
            raise MemoryError("there is no room for the model's tensors") from None
        self.inputs = [detail["index"] for detail in self.interpreter.get_input_details()]
        self.outputs = [detail["index"] for detail in self.interpreter.get_output_details()]
        self.detectors = _detectors(content, self.operators()) if _DETECTOR.encode() in content else []

    def run(self, arrays: list[np.ndarray], tensors: list[int] | None) -> list[np.ndarray]:
        if len(arrays) != len(self.inputs):
            raise ValueError(f"the model takes {len(self.inputs)} inputs, not {len(arrays)}")
        # No run may depend on an earlier one, or a restart would change the results.
        self.interpreter.reset_all_variables()
        for index, array in zip(self.inputs, arrays, strict=True):
            self.interpreter.set_tensor(index, array)
        self.interpreter.invoke()
        # Past the number of detections, LiteRT leaves in these tensors whatever the memory held before.
        for classes_per_box, (*tables, number) in self.detectors:
            rows = classes_per_box * int(self.interpreter.get_tensor(number)[0])
            for table in tables:
                self.interpreter.tensor(table)()[:, rows:] = 0
        wanted = self.outputs if tensors is None else tensors
        return [np.asarray(self.interpreter.get_tensor(index)) for index in wanted]

    def operators(self) -> list[dict[str, Any]]:
        """The file's operators, then one named DELEGATE for each region. LiteRT has no public way to ask."""
        return [
            {
                "index": int(detail["index"]),
                "name": detail["op_name"],
                "inputs": [int(tensor) for tensor in detail["inputs"] if tensor >= 0],
                "outputs": [int(tensor) for tensor in detail["outputs"]],
            }
            for detail in self.interpreter._get_ops_details()
        ]

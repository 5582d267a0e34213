"""The ONNX project's own node tests, on our NumPy kernels alone.

Run as a module, it prints the counts, and each case that is missed.
"""

import collections
import functools
import warnings

import numpy as np
import onnx
from onnx import numpy_helper

import offloadlab as ol

# The operators of common convolutional networks and transformer encoders, float and quantized.
COMMON = frozenset(
    """
    Add BatchNormalization Concat Constant Conv DequantizeLinear Div Exp Gather MatMul MaxPool Mul
    QLinearConv QLinearMatMul QuantizeLinear ReduceMean Relu Reshape Shape Slice Softmax Split Sub Transpose
    Unsqueeze Gemm ConvTranspose AveragePool GlobalAveragePool Pad Resize Clip Sigmoid Tanh LeakyRelu PRelu
    HardSwish HardSigmoid Erf Gelu Pow Sqrt Cast Flatten Squeeze Expand Where Equal LayerNormalization
    InstanceNormalization MatMulInteger DynamicQuantizeLinear
    """.split()  # noqa: SIM905
)
# The position from which an operator's inputs decide shapes.
_DECIDING = dict.fromkeys(
    ["Reshape", "Slice", "Split", "Squeeze", "Unsqueeze", "Expand", "Tile", "Resize"], 1
)
_DECIDING |= {"Upsample": 1, "CumSum": 1, "Trilu": 1, "ConstantOfShape": 0, "Range": 0}


@functools.cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return collect_testcases()


def is_common(case):
    graph = case.model.graph
    types = [entry.type.tensor_type.elem_type for entry in (*graph.input, *graph.output)]
    ordinary = all(
        type and onnx.helper.tensor_dtype_to_np_dtype(type).char in "?bhilqBHILQefd" for type in types
    )
    return ordinary and all(node.op_type in COMMON and not node.domain for node in graph.node)


def _deciding_names(graph):
    names = set()
    for node in graph.node:
        first = 1 if node.op_type.startswith("Reduce") else _DECIDING.get(node.op_type, len(node.input))
        names.update(node.input[1::2] if node.op_type == "Pad" else node.input[first:])
    return names


def _array(given):
    return numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else given


def loaded(case):
    """The graph, its inputs and the expected outputs."""
    graph, (inputs, expected) = case.model.graph, case.data_sets[0]
    given = {entry.name: _array(data) for entry, data in zip(graph.input, inputs, strict=False)}
    constants = {name: given.pop(name) for name in _deciding_names(graph) & given.keys()}
    shapes = {name: x.shape for name, x in given.items() if isinstance(x, np.ndarray) and x.size}
    model = ol.load(case.model.SerializeToString(), shapes=shapes, constants=constants)
    return model, given, [_array(data) for data in expected]


def is_right(case, actual, expected):
    for found, wanted in zip(actual, map(np.asarray, expected), strict=True):
        if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            return False
        if wanted.dtype.kind == "f":
            if not np.allclose(found, wanted, case.rtol, case.atol, equal_nan=True):
                return False
        elif found.tobytes() != wanted.tobytes():
            return False
    return True


def outcome(case):
    """Gives "passed", "refused" or "missed". Any exception but ol.Error goes through."""
    try:
        graph, inputs, expected = loaded(case)
        actual = ol.run(graph, inputs, fallback=False)
    except ol.Error:
        return "refused"
    return "passed" if is_right(case, actual, expected) else "missed"


def miss(case):
    """The largest absolute error among the values that are beyond the case's own tolerance."""
    graph, inputs, (wanted,) = loaded(case)
    (found,) = ol.run(graph, inputs, fallback=False)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    beyond = ~np.isclose(found, wanted, case.rtol, case.atol, equal_nan=True)
    return float(np.abs(found.astype(np.float64) - wanted)[beyond].max())


if __name__ == "__main__":
    outcomes = [(case, outcome(case)) for case in cases()]
    print(f"onnx {onnx.__version__}")
    print("all:   ", dict(collections.Counter(result for _, result in outcomes)))
    print("common:", dict(collections.Counter(result for case, result in outcomes if is_common(case))))
    for case, result in outcomes:
        if result == "missed":
            print(f"{miss(case):.1e}  {case.name}")

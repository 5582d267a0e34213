"""The `tflite-micro` arithmetic, operator by operator, against TFLite Micro itself."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offloadlab import ir, reference
from offloadlab.formats import tflite
from tests.support.operator_cases import CASES, Maker
from tests.support.oracles import assert_agrees, micro_outputs, random_inputs

# What Micro has no kernel for. Its RELU6 has one, but ignores the scale of the result.
ABSENT = {
    "exp",
    "gelu",
    "quantized_sqrt",
    "relu6",
    *((name, "int16") for name in ("reduce_max", "mirror_pad", "gather", "bilinear")),
}
VARIANTS = [
    (name, dtype)
    for name, case in CASES.items()
    for dtype in ("int8", "int16")
    if dtype in case.dtypes and not ABSENT & {name, (name, dtype)}
]


@pytest.mark.parametrize(("name", "dtype"), VARIANTS)
@settings(max_examples=settings().max_examples // 5)
@given(seed=st.integers(0, 2**32 - 1))
def test_kernel_agrees_with_tflite_micro(name, dtype, seed):
    graph = ir.collect(CASES[name].build(Maker(seed, dtype)))
    inputs = random_inputs(graph, seed)
    expected = micro_outputs(tflite.write(graph).data, inputs, len(graph.outputs))
    found = reference.prepare(graph, "tflite-micro", fallback=False).run(inputs)
    for ours, theirs in zip(found, expected, strict=True):
        assert_agrees(ours, theirs, graph)

"""Each operator, with drawn shapes, options and scales, against LiteRT's reference kernels.

Every case is built, written, and read back, so it also tests the writer and the reader.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offloadlab import formats, ir, ops, reference
from offloadlab.formats import tflite
from tests.support.operator_cases import CASES, Maker
from tests.support.oracles import assert_agrees, litert_outputs, random_inputs


@pytest.mark.parametrize(("name", "dtype"), [(name, dtype) for name in CASES for dtype in CASES[name].dtypes])
@settings(max_examples=settings().max_examples // 3)
@given(seed=st.integers(0, 2**32 - 1))
def test_kernel_agrees_with_litert(name, dtype, seed):
    graph = ir.collect(CASES[name].build(Maker(seed, dtype)))
    data, inputs = tflite.write(graph).data, random_inputs(graph, seed)
    expected = litert_outputs(data, inputs)
    for version in (graph, formats.load(data)):
        found = reference.prepare(version, "litert", fallback=False).run(inputs)
        for ours, theirs in zip(found, expected, strict=True):
            assert_agrees(ours, theirs, version)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("large")])
@settings(max_examples=settings().max_examples // 5)
@given(seed=st.integers(0, 2**32 - 1))
def test_samples_run_together_give_what_they_give_alone(name, seed):
    dtypes = CASES[name].dtypes
    graph = ir.collect(CASES[name].build(Maker(seed, dtypes[seed % len(dtypes)])))
    program, samples = reference.prepare(graph), [random_inputs(graph, seed + i) for i in range(3)]
    for sample, together in zip(samples, program.run_many(samples), strict=True):
        for found, expected in zip(together, program.run(sample), strict=True):
            assert_agrees(found, np.asarray(expected), graph)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", ["exp", "log", "rsqrt", "gelu", "negative"])
@settings(max_examples=settings().max_examples // 6)
@given(seed=st.integers(0, 2**32 - 1))
def test_a_table_agrees_with_litert_on_every_input(name, dtype, seed):
    maker = Maker(seed, dtype)
    quant, limits = maker.quant(), np.iinfo(dtype)
    lowest = quant["zero_point"] if name in ("log", "rsqrt") else limits.min
    data = np.arange(lowest, limits.max + 1).astype(dtype)
    graph = ir.collect([getattr(ops, name)(maker.input(data.shape, **quant), **maker.quant(8.0))])
    written = tflite.write(graph).data
    (expected,) = litert_outputs(written, [data])
    np.testing.assert_array_equal(
        reference.prepare(formats.load(written), "litert", False).run([data])[0], expected
    )
    # A quantized negation is written as a subtraction, which rounds in its own way.
    difference = reference.prepare(graph, "litert", False).run([data])[0] - expected.astype(int)
    assert np.abs(difference).max() <= (name == "negative")


@pytest.mark.parametrize("approximate", [False, True])
def test_the_int16_gelu_table_is_rounded_as_litert_rounds_it(approximate):
    """In float64, one table in fifteen has an entry that is a step off; with exact erfc, one in a hundred."""
    data = np.arange(-32768, 32768, 64).astype("int16")
    makers = [Maker(seed, "int16") for seed in range(300)]
    outputs = [
        ops.gelu(m.input(data.shape, **m.quant()), approximate=approximate, **m.quant(8.0)) for m in makers
    ]
    graph, inputs = ir.collect(outputs), [data] * len(outputs)
    expected = litert_outputs(tflite.write(graph).data, inputs)
    np.testing.assert_array_equal(reference.prepare(graph, "litert", False).run(inputs), expected)

"""Tensors of 2 or 4 bits, and scales that cover blocks, against ONNX Runtime."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab.ops import blocks
from tests.support.onnx_models import check_against_runtime, floats, model_bytes

BLOCK_SIZES = st.sampled_from([16, 32])


def integers(shape, dtype="uint8"):
    held = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(int(held.min), int(held.max) + 1, shape).astype(dtype)


@given(
    bits=st.sampled_from([2, 4, 8]),
    block_size=BLOCK_SIZES,
    inputs=st.sampled_from([16, 40, 64, 80]),
    leading=st.sampled_from([(1,), (3,), (2, 3)]),
    zero_points=st.sampled_from(["", "packed", "real"]),
    bias=st.sampled_from(["", "bias"]),
)
def test_matmul_n_bits(bits, block_size, inputs, leading, zero_points, bias):
    units, count = 5, math.ceil(inputs / block_size)
    # ONNX Runtime takes float zero points only for 4 bits.
    zero_points = "packed" if zero_points == "real" and bits != 4 else zero_points
    numbers = {
        "w": integers((units, count, block_size * bits // 8)),
        "scales": floats(units, count),
        "packed": integers((units, math.ceil(count * bits / 8))),
        "real": floats(units, count, seed=1) + 8,
        "bias": floats(units),
    }
    options = f"K={inputs}, N={units}, bits={bits}, block_size={block_size}"
    body = f'y = com.microsoft.MatMulNBits<{options}>(x, w, scales, "{zero_points}", "", "{bias}")'
    data = model_bytes(f"g (float{[*leading, inputs]} x) => (float[] y) {{ {body} }}", **numbers)
    check_against_runtime(data, [floats(*leading, inputs)])


def test_matmul_n_bits_with_reordered_groups_a_few_rows_at_a_time(monkeypatch):
    monkeypatch.setattr(blocks, "_WEIGHTS_AT_ONCE", 128)
    body = 'y = com.microsoft.MatMulNBits<K=64, N=5, bits=4, block_size=16>(x, w, scales, "", groups)'
    groups = np.random.default_rng(0).permutation(np.arange(64, dtype=np.int32) // 16)
    numbers = {"w": integers((5, 4, 8)), "scales": floats(20), "groups": groups}
    check_against_runtime(
        model_bytes(f"g (float[2,64] x) => (float[] y) {{ {body} }}", **numbers), [floats(2, 64)]
    )


def test_weights_that_do_not_fit_their_attributes_are_an_error():
    body = "y = com.microsoft.MatMulNBits<K=64, N=5, bits=4, block_size=32>(x, w, s)"
    with pytest.raises(ol.ModelError, match="are not 10 blocks of 32 numbers"):
        ol.load(
            model_bytes(f"g (float[2,64] x) => (float[] y) {{ {body} }}", w=integers((5, 16)), s=floats(10))
        )


@given(
    stored=st.sampled_from([("int4", 4), ("uint4", 4), ("uint8", 2), ("uint8", 4), ("uint8", 8)]),
    block_size=BLOCK_SIZES,
    width=st.sampled_from([32, 48, 64]),
    axes=st.tuples(st.integers(0, 1), st.integers(0, 1)),
    zero_points=st.sampled_from(["", ", z"]),
)
def test_gather_block_quantized(stored, block_size, width, axes, zero_points):
    (dtype, bits), shape = stored, [20, width]
    (axis, block_axis), per_byte = ((0, 1), 8 // bits) if dtype == "uint8" else (axes, 1)
    shape[block_axis] = math.ceil(shape[block_axis] / block_size)
    numbers = {
        "table": integers((20, width // per_byte), dtype),
        "s": floats(*shape),
        "z": integers((shape[0], math.ceil(shape[1] / per_byte)), dtype),
    }
    options = f"gather_axis={axis}, quantize_axis={block_axis}, block_size={block_size}, bits={bits}"
    body = f"y = com.microsoft.GatherBlockQuantized<{options}>(table, i, s{zero_points})"
    data = model_bytes(f"g (int64[2,3] i) => (float[] y) {{ {body} }}", **numbers)
    check_against_runtime(data, [np.int64([[0, 19, -1], [17, -20, 99]])])


@given(
    dtype=st.sampled_from(["int2", "uint2", "int4", "uint4", "int8", "uint16"]),
    axis=st.integers(0, 1),
    block_size=st.sampled_from([None, 0, 4, 5]),
)
def test_quantizing_and_back(dtype, axis, block_size):
    """A block size of None stands for one scale, and 0 for one along each slice."""
    shape = [8, 12]
    shape[axis] = math.ceil(shape[axis] / (block_size or 1))
    shape = tuple(shape if block_size else [] if block_size is None else [shape[axis]])
    options = f"<axis={axis}, block_size={block_size or 0}>"
    body = f"q = QuantizeLinear{options}(x, s, z) y = DequantizeLinear{options}(q, s, z)"
    numbers = {"s": np.abs(floats(*shape)) / 4 + np.float32(0.05), "z": integers(shape, dtype)}
    data = model_bytes(f"g (float[8,12] x) => (float[] y) {{ {body} }}", 25, **numbers)
    check_against_runtime(data, [floats(8, 12)])


def test_a_model_that_takes_4_bits_is_placed_but_unchecked():
    text = "g (int4[8] x) => (float[] y) { d = DequantizeLinear(x, s) y = Relu(d) }"
    plan = ol.partition(ol.load(model_bytes(text, s=np.float32(0.1))), "onnxruntime")
    assert len(plan.regions) == 1 and ol.compare(plan).verdict == "unchecked"

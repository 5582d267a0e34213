import numpy as np
import pytest

from offloadlab import ir, ops, reference


def quartered(op, arithmetic):
    x = ops.input("x", (6, 1, 1, 1), "int8", scale=1)
    w = ops.constant(np.ones((1, 1, 1, 1) if op is ops.conv2d else (1, 1)), "int8", scale=1)
    program = reference.prepare(ir.collect([op(x, w, [0], scale=4)]), arithmetic)
    return program.run([np.int8([1, 2, 5, 10, -2, -6]).reshape(x.shape)])[0].ravel().tolist()


@pytest.mark.parametrize(
    ("op", "arithmetic", "expected"),
    [
        (ops.conv2d, "litert", [1, 1, 2, 3, -1, -2]),
        (ops.dense, "litert", [0, 1, 1, 3, -1, -2]),
        (ops.dense, "tflite-micro", [1, 1, 2, 3, -1, -2]),
        (ops.conv2d, "onnx", [0, 0, 1, 2, 0, -2]),
        (ops.conv2d, "tvm", [0, 1, 1, 3, 0, -1]),
    ],
)
def test_each_arithmetic_rounds_in_its_own_way(op, arithmetic, expected):
    assert quartered(op, arithmetic) == expected


@pytest.mark.parametrize(("rounding", "expected"), [("UPWARD", [-2, 3, -128]), ("TONEAREST", [-3, 3, -128])])
def test_a_built_requantize_chooses_its_ties(rounding, expected):
    x = ops.constant([-5, 5, -9999], scale=1)
    assert ops.requantize(x, scale=2, rounding=rounding).data.tolist() == expected


# Input shape, outputs, kernel, SAME or not, and stride of TVM's Ethos-N trials. Then the output's zero point
# and sum from an independent replay: for an ordinary convolution, and for a depthwise one.
TVM_TRIALS = [
    ((1, 17, 20, 26), 4, (3, 1), True, 2, (77, 36080), (116, 271783)),
    ((1, 30, 27, 30), 5, (5, 3), False, 1, (89, 349649), (61, 290347)),
    ((1, 14, 28, 11), 6, (2, 2), True, 2, (136, 78285), (151, 161777)),
    ((1, 9, 20, 30), 7, (1, 5), False, 1, (164, 147993), (176, 947795)),
    ((1, 21, 21, 22), 8, (5, 1), True, 2, (141, 134647), (135, 359243)),
    ((1, 21, 25, 29), 9, (2, 5), True, 1, (45, 351602), (110, 456555)),
    ((1, 31, 28, 15), 10, (1, 2), True, 2, (216, 396163), (150, 1946565)),
    ((1, 21, 21, 8), 11, (3, 3), False, 1, (157, 569406), (24, 24304)),
    ((1, 5, 11, 6), 12, (5, 2), True, 2, (66, 18149), (44, 5177)),
    ((1, 12, 7, 18), 13, (1, 3), True, 1, (241, 208931), (90, 137155)),
    ((1, 24, 6, 26), 14, (3, 5), False, 2, (183, 24117), (89, 51208)),
    ((1, 19, 24, 16), 15, (2, 1), True, 1, (110, 786853), (119, 228866)),
]


def tvm_convolution(rng, shape, weights_shape, zero_point, **options):
    data = rng.randint(0, 255, shape, "uint8")
    (x_zero, x_scale), (w_zero, w_scale) = ((rng.randint(0, 255), rng.random() * 2) for _ in range(2))
    sums = w_scale * (np.array([0, 255]) - w_zero) * weights_shape[0] * weights_shape[1] * shape[3]
    ends = np.outer(sums, x_scale * (np.array([0, 255]) - x_zero))
    scale = np.ptp(ends) / 255
    w = ops.constant(rng.randint(0, 255, weights_shape, "uint8"), scale=w_scale, zero_point=w_zero)
    y = ops.conv2d(ops.constant(data, scale=x_scale, zero_point=x_zero), w, **options)
    y = ops.bias_add(y, rng.randint(0, 10, y.shape[3:], "int32"))
    return ops.requantize(y, scale=scale, zero_point=zero_point, dtype="uint8")


def test_the_tvm_arithmetic_reproduces_the_checkpoints():
    rng = np.random.RandomState(0)
    for shape, outputs, kernel, same, stride, (zero, expected), _ in TVM_TRIALS:
        options = {"strides": stride, "padding": "same" if same else "valid", "kernel_layout": "HWIO"}
        assert (
            tvm_convolution(rng, shape, (*kernel, shape[3], outputs), zero, **options).data.sum() == expected
        )
    for shape, _, (size, _), same, _, _, (zero, expected) in TVM_TRIALS:
        options = {"strides": min(size, 2), "padding": "same" if same else "valid", "kernel_layout": "HWOI"}
        assert (
            tvm_convolution(
                rng, shape, (size, size, shape[3], 1), zero, groups=shape[3], **options
            ).data.sum()
            == expected
        )


def test_sums_beyond_float32_stay_exact():
    rng = np.random.default_rng(0)
    data, weights = rng.integers(100, 128, (3, 4000)), rng.integers(100, 128, (5, 4000))
    y = ops.dense(
        ops.constant(data, "int8", scale=1, zero_point=-128), ops.constant(weights, "int8", scale=1)
    )
    np.testing.assert_array_equal(y.data, (data + 128) @ weights.T)


def test_the_accumulator_is_what_comes_before_requantizing():
    rng = np.random.default_rng(0)
    x = ops.constant(rng.integers(0, 256, (1, 3, 5, 5)), "uint8", scale=0.5, zero_point=7)
    w = ops.constant(rng.integers(0, 256, (2, 3, 5, 5)), "uint8", scale=0.5, zero_point=9)
    node = ops.conv2d(x, w, [10, -10], layout="NCHW", activation="relu", scale=999).made_by
    sums = ops.accumulator(node)(*(value.data for value in node.inputs))
    expected = ((x.data.astype(int) - 7) * (w.data.astype(int) - 9)).sum((1, 2, 3)) + np.array([10, -10])
    assert sums.shape == (1, 2, 1, 1) and sums.ravel().tolist() == expected.tolist()

"""Tolerances that follow the mathematics: sound runs pass, and faults of a size that matters do not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from offloadlab.comparison.limits import scale_of
from tests.support.onnx_models import floats, model_bytes


def on_onnx_runtime(text, opset=21, **constants):
    return ol.partition(ol.load(model_bytes(text, opset, **constants)), "onnxruntime")


def culprits(result):
    return [culprit.index for culprit in result.culprits]


def class_map(finish):
    return ol.graph(finish(ops.arg_max(ol.input("x", (1, 4, 4, 5), "int8", scale=0.1))))


FINISHES = {
    "plain": lambda y: y,
    "cast": lambda y: ops.cast(y, "uint8"),
    "moved": lambda y: ops.transpose(ops.reshape(ops.cast(y, "uint8"), (2, 8)), (1, 0)),
    "resized": lambda y: ops.resize(ops.reshape(ops.cast(y, "uint8"), (1, 4, 4, 1)), 8),
}


@pytest.mark.parametrize("finish", FINISHES)
def test_a_recorded_class_that_is_off_by_one_is_a_mismatch_unless_it_ties(finish):
    graph = class_map(FINISHES[finish])
    scores = np.zeros((1, 4, 4, 5), np.int8)
    scores[..., 2] = 50
    scores[0, 1, 2, 3] = 50
    tie_broken, wrong = scores.copy(), scores.copy()
    tie_broken[0, 1, 2, 3] = wrong[0, 2, 1, 3] = 51
    for bounds in ({}, {"atol": 1}):
        assert ol.compare(graph, scores, outputs=ol.run(graph, tie_broken), **bounds).verdict == "rounding"
        result = ol.compare(graph, scores, outputs=ol.run(graph, wrong), **bounds)
        assert result.verdict == "mismatch" and "holds indices" in result.answer


def test_a_large_index_that_is_cast_to_a_float_is_exact_too():
    graph = ol.graph(ops.cast(ops.arg_max(ol.input("x", (1, 30_000))), "float32"))
    scores = np.eye(1, 30_000, 29_000, np.float32)
    verdicts = [ol.compare(graph, scores, outputs=np.float32([n])).verdict for n in (29_000, 29_001)]
    assert verdicts == ["exact", "mismatch"]


def test_an_engines_index_is_exact_apart_from_ties():
    def result(kernel):
        target = ol.Target("t", "arg_max", engine=ol.ModelledEngine("npu", {"arg_max": kernel}))
        scores = np.random.default_rng(0).integers(0, 3, (1, 4, 4, 5), np.int8)
        return ol.compare(ol.partition(class_map(FINISHES["plain"]), target), scores)

    assert result(lambda node, x: 4 - x[..., ::-1].argmax(-1)).verdict == "rounding"
    one_step_below = result(lambda node, x: np.where(x == 2, 1, x).argmax(-1))
    assert one_step_below.verdict == "mismatch" and "must be exact" in one_step_below.answer


@pytest.mark.parametrize(
    "body", ["y = ArgMax(x)", "v, y = TopK(x, k)", "y = Cast<to=7>(x)", "y = NonZero(x)"]
)
def test_plain_integers_have_no_step_of_tolerance(body):
    plan = on_onnx_runtime(f"g (float[4,6] x) => (int64[] y) {{ {body} }}", k=np.int64([2]))
    assert ol.compare(plan, floats(4, 6) * 9).verdict == "exact"
    off_by_one = [ol.run(plan, floats(4, 6) * 9)[0] + 1]
    if "NonZero" not in body:
        assert ol.compare(plan.graph, floats(4, 6) * 9, outputs=off_by_one).verdict == "mismatch"


@pytest.mark.parametrize("mask", [-200, -1e4, -1e9, np.finfo(np.float32).min, -np.inf, 1e6])
@pytest.mark.parametrize("masked", [1, 32, 62])
def test_a_mask_widens_nobody_elses_limit(mask, masked):
    added = ol.constant(np.where(np.arange(64) < masked, mask, 0), "float32")
    plan = ol.partition(ol.graph(ops.softmax(ops.add(ol.input("x", (4, 64)), added))), "xnnpack")
    assert ol.compare(plan).passed
    faulty = ol.inject(plan, 0, lambda y: np.where(np.abs(y) < 100, y + 1e-3, y))
    assert culprits(ol.compare(faulty)) == [0]


def test_values_of_every_size_each_have_their_own_limit():
    plan = ol.partition(ol.graph(ops.exp(ol.input("x", (1, 200)))), "xnnpack")
    data = np.linspace(-20, 20, 200, dtype=np.float32)[None]
    assert ol.compare(plan, data).passed
    assert not ol.compare(ol.inject(plan, 0, lambda y: np.where(y < 100, 0, y)), data).passed


@given(st.integers(0, 99), st.floats(1e-3, 1e6))
def test_an_ordinary_tensor_has_one_limit(seed, size):
    values = floats(500, seed=seed) * size
    assert scale_of(values) == np.abs(values).max()


def test_the_zeros_of_a_mask_are_held_to_an_ordinary_limit():
    plan = ol.partition(
        ol.graph(ops.multiply(ol.input("x", (1, 8)), ol.constant(-1e9, "float32"))), "xnnpack"
    )
    assert not ol.compare(ol.inject(plan, 0, lambda y: y + 1), np.eye(1, 8, dtype=np.float32)).passed


def test_huge_terms_that_cancel_are_rounding():
    x = floats(8, 256) * 1e4
    weights = floats(64, 256)
    # Most results are near 0, so the others count as huge.
    weights[:48] -= np.linalg.lstsq(x.T, weights[:48].T, rcond=None)[0].T @ x
    plan = ol.partition(ol.graph(ops.dense(ol.input("x", (8, 256)), weights)), "xnnpack")
    assert ol.compare(plan, x).passed


@pytest.mark.parametrize("target", ["xnnpack", "onnxruntime"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric"])
def test_a_resize_to_a_long_line_is_rounding_and_a_shifted_one_is_not(target, coordinates):
    x = ol.input("x", (1, 2, 1277, 1))
    plan = ol.partition(ol.graph(ops.resize(x, (3, 3840), "bilinear", coordinates=coordinates)), target)
    assert ol.compare(plan).passed
    shifted = ol.inject(plan, 0, lambda y: 0.98 * y + 0.02 * np.roll(y, 1, 2))
    assert culprits(ol.compare(shifted)) == [0]


def photograph(*shape):
    """Pixels of 8 bits, with a wide, nearly flat sky."""
    rng = np.random.default_rng(0)
    pixels = np.linspace(230, 40, shape[-2])[:, None].clip(0, 200) + rng.normal(0, 2, shape)
    return (np.rint(pixels) / 255).astype(np.float32)


@pytest.mark.parametrize(
    "body",
    [
        "y = GlobalAveragePool(x)",
        "y = AveragePool<kernel_shape=[540,960], strides=[540,960]>(x)",
        "y = ReduceSum(x)",
        "y = ReduceL2(x)",
        "y = InstanceNormalization(x, one, one)",
        "f = Flatten(x) y = Softmax(f)",
        "f = Flatten(x) y = CumSum(f, axis)",
    ],
)
def test_a_long_sum_is_rounding_and_a_wrong_divisor_is_not(body):
    text = f"g (float[1,1,540,1920] x) => (float[] y) {{ {body} }}"
    plan = on_onnx_runtime(text, one=np.float32([1]), axis=np.int64(1))
    data = photograph(1, 1, 540, 1920)
    result = ol.compare(plan, data)
    assert not result.culprits and result.verdict != "mismatch", result.answer
    if "Softmax" not in body:
        last = len(plan.operators) - 1
        assert culprits(ol.compare(ol.inject(plan, last, lambda y: y * 1.02), data)) == [last]


LAYER_NORM = """g (float16[4,32] x) => (float16[4,32] y) {
    m = ReduceMean(x, axes) d = Sub(x, m) s = Pow(d, two) v = ReduceMean(s, axes)
    r = Sqrt(v) y = Div(d, r) }"""


def test_a_float16_overflow_is_named_where_it_happens():
    plan = on_onnx_runtime(LAYER_NORM, axes=np.int64([1]), two=np.float16(2))
    data = floats(4, 32).astype(np.float16)
    assert ol.compare(plan, data).passed
    data[1, 3] = 400
    result = ol.compare(plan, data)
    assert culprits(result) == [2] and "Operator 2 (Pow) overflows float16" in result.answer


def test_a_division_by_zero_is_no_overflow():
    plan = on_onnx_runtime("g (float16[4] x) => (float16[4] y) { y = Reciprocal(x) }")
    result = ol.compare(plan, np.float16([0, 1, 2, 3]))
    assert result.passed and "overflow" not in result.answer


def deep_float16(blocks):
    lines, constants = [], {"g": np.ones(32, np.float16)}
    for n in range(blocks):
        constants[f"w{n}"] = (floats(32, 32, seed=n) / 3).astype(np.float16)
        lines.append(
            f"m{n} = MatMul(x{n}, w{n}) t{n} = Tanh(m{n}) p{n} = Softmax(m{n}) s{n} = Sub(t{n}, p{n}) "
            f"a{n} = Add(s{n}, x{n}) x{n + 1} = LayerNormalization(a{n}, g)"
        )
    return on_onnx_runtime(
        f"g (float16[8,32] x0) => (float16[8,32] x{blocks}) {{ {' '.join(lines)} }}", **constants
    )


def test_a_deep_float16_model_passes_and_a_fault_in_it_does_not():
    plan = deep_float16(12)
    result = ol.compare(plan)
    assert result.passed, result.answer
    assert ol.compare(plan.graph, result.example.inputs, outputs=result.example.actual).passed
    assert culprits(ol.compare(ol.inject(plan, 30, lambda y: y * 1.02))) == [30]


def rounded(x, precision):
    """To nearest, keeping 10 fractional bits or, for bfloat16, 7."""
    if precision == "float16":
        with np.errstate(over="ignore"):
            return x.astype(np.float16).astype(np.float32)
    dropped = 16 if precision == "bfloat16" else 13
    bits = np.ascontiguousarray(x, np.float32).view(np.uint32)
    return ((bits + (1 << dropped - 1)) >> dropped << dropped).view(np.float32)


def computing_in(precision, declared):
    kernels = {
        "dense": lambda node, x, w: rounded(rounded(x, precision) @ rounded(w, precision).T, precision),
        "subtract": lambda node, a, b: rounded(rounded(a, precision) - rounded(b, precision), precision),
        "exp": lambda node, x: rounded(np.exp(rounded(x, precision)), precision),
    }
    engine = ol.ModelledEngine("npu", kernels)
    return ol.Target("t", list(kernels), engine=engine, tolerance=ol.Tolerance(precision=declared))


@pytest.mark.parametrize("precision", ["float16", "tf32", "bfloat16"])
def test_a_target_is_judged_by_the_precision_that_it_declares(precision):
    x = ol.input("x", (4, 512))
    near = ops.subtract(ops.dense(x, floats(16, 512) / 4), ops.dense(x, floats(16, 512) / 4.1))
    graph = ol.graph(near, ops.exp(ops.dense(x, floats(16, 512) / 8)))
    plan = ol.partition(graph, computing_in(precision, precision))
    result = ol.compare(plan)
    assert result.passed and f"computes floats in {precision}" in result.answer
    assert not ol.compare(ol.partition(graph, computing_in(precision, "float32"))).passed
    assert culprits(ol.compare(ol.inject(plan, 0, lambda y: y * 1.1))) == [0]


def test_an_overflow_of_a_declared_float16_is_named():
    plan = ol.partition(ol.graph(ops.exp(ol.input("x", (3,)))), computing_in("float16", "float16"))
    assert "Operator 0 (exp) overflows float16" in ol.compare(plan, np.float32([0, 1, 12])).answer


def test_an_unknown_precision_is_an_error():
    with pytest.raises(ol.Error, match="'tf32'"):
        ol.Tolerance(precision="half")


def test_8_bit_data_that_the_file_asks_for_is_rounding():
    body = "y = com.microsoft.MatMulNBits<K=64, N=16, bits=4, block_size=32, accuracy_level=4>(x, w, s)"
    weights = np.random.default_rng(0).integers(0, 256, (16, 2, 16), np.uint8)
    plan = on_onnx_runtime(f"g (float[4,64] x) => (float[] y) {{ {body} }}", w=weights, s=floats(32) / 20)
    assert ol.compare(plan).passed
    assert culprits(ol.compare(ol.inject(plan, 0, lambda y: y * 1.2))) == [0]

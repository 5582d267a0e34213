import contextlib
import itertools

import numpy as np
import onnx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import reference
from tests.support.needs import corpus
from tests.support.onnx_models import (
    check_against_runtime,
    classifier,
    floats,
    model_bytes,
    parsed,
    quantized,
)


@pytest.mark.parametrize(("name", "sample"), [("mnist", "digit7"), ("ultraface_rfb_320", "face")])
def test_float_models_give_what_onnx_runtime_gives(name, sample):
    data = corpus(f"{name}.onnx").read_bytes()
    graph = check_against_runtime(data, [np.load(corpus(f"samples/{name}/{sample}.input.npy"))])
    in_file = onnx.load_from_string(data).graph.node
    assert [(n.index, n.label, n.name) for n in graph.nodes] == [
        (i, n.op_type, n.name) for i, n in enumerate(in_file)
    ]


def test_shape_arithmetic_is_folded_and_keeps_its_rows():
    rows = ol.partition(ol.load(corpus("ultraface_rfb_320.onnx")), "bnns").operators
    assert len(rows) == 242
    assert {row.placement for row in rows if row.op in ("Shape", "Gather", "Unsqueeze", "Constant")} == {
        "folded"
    }
    assert {row.placement for row in rows if row.op == "Conv"} == {"accelerator"}


@pytest.mark.parametrize(
    ("form", "per_channel"), list(itertools.product(["QDQ", "QOperator", "dynamic"], [0, 1]))
)
def test_each_quantized_form_runs_on_our_kernels(tmp_path, form, per_channel):
    data = quantized(classifier(), tmp_path, form, per_channel=per_channel).read_bytes()
    check_against_runtime(data, [floats(1, 3, 16, 16)], steps=1.01 / 255)


@pytest.mark.parametrize(
    ("body", "op"),
    [
        ("y = Gemm(m, w, b)", "dense"),
        ("y = MatMul(x, w)", "dense"),
        ("y = MatMul(x, x)", "batch_matmul"),
        ("y = GlobalAveragePool(x)", "avg_pool2d"),
        (
            "y = AveragePool<kernel_shape=[2,2], dilations=[2,2], strides=[2,2], ceil_mode=1, "
            "count_include_pad=1>(x)",
            "avg_pool2d",
        ),
        ("y = Clip(x, zero, six)", "relu6"),
        ("y = InstanceNormalization(x, b, b)", "instance_norm"),
        ("y = LayerNormalization(x, b)", "layer_norm"),
        ("y = Resize(x, , twice)", "resize"),
        ('y = Resize<mode="linear">(x, , twice)', "resize"),
        ('y = Resize<mode="cubic">(x, , twice)', "resample"),
        ("y = Gemm<alpha=2.0>(m, w, b)", "composite"),
    ],
)
def test_operators_become_the_ones_that_rules_are_written_for(body, op):
    numbers = {"zero": np.float32(0), "six": np.float32(6), "twice": np.float32([1, 1, 2, 2])}
    text = f"g (float[1,4,4,4] x, float[3,4] m) => (float[] y) {{ {body} }}"
    data = model_bytes(text, w=floats(4, 4), b=floats(4), **numbers)
    assert check_against_runtime(data, [floats(1, 4, 4, 4), floats(3, 4)]).nodes[0].op == op


@pytest.mark.parametrize(("include_pad", "expected"), [(1, [1, 3, 2]), (0, [1.5, 3, 4])])
def test_cells_that_ceil_mode_adds_are_not_in_the_divisor(include_pad, expected):
    options = f"kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1, count_include_pad={include_pad}"
    graph = ol.load(model_bytes(f"g (float[1,1,4] x) => (float[] y) {{ y = AveragePool<{options}>(x) }}"))
    assert ol.run(graph, np.float32([[[1, 2, 3, 4]]]), fallback=False)[0].ravel().tolist() == expected


def test_log_of_a_running_tensor_has_a_kernel():
    data = model_bytes("g (float[2,8] x) => (float[] y) { y = Log(x) }")
    assert check_against_runtime(data, [np.abs(floats(2, 8))]).nodes[0].op == "log"


def pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


@given(
    st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]),
    st.sampled_from(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
    pairs(2, 3),
    pairs(1, 2),
    pairs(0, 1),
    st.integers(0, 1),
)
def test_windows_slide_as_in_onnx_runtime(op, auto_pad, kernel, strides, pads, switch):
    options = f'kernel_shape={kernel}, strides={strides}, auto_pad="{auto_pad}"'
    options += f", pads={pads + pads[::-1]}" if auto_pad == "NOTSET" else ""
    options += f", ceil_mode={switch}" if "Pool" in op else f", group={1 + switch}"
    body = f"y = {op}<{options}>(x{'' if 'Pool' in op else ', w'})"
    data = model_bytes(
        f"g (float[2,4,7,6] x) => (float[] y) {{ {body} }}", w=floats(4, 4 - 2 * switch, *kernel)
    )
    check_against_runtime(data, [floats(2, 4, 7, 6)])


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]),
    st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    pairs(2, 16),
)
def test_resizing_follows_onnx_runtime(mode, coordinates, rounding, size):
    options = f'mode="{mode}", coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
    text = f"g (float[1,2,4,8] x) => (float[] y) {{ y = Resize<{options}>(x, , , sizes) }}"
    check_against_runtime(model_bytes(text, sizes=np.int64([1, 2, *size])), [floats(1, 2, 4, 8)])


@given(
    st.sampled_from(["nearest", "linear"]),
    st.tuples(*[st.sampled_from([0.4, 0.5, 0.75, 1, 1.5, 2, 2.6])] * 2),
)
@example("nearest", (0.5, 2))
def test_opset_10_resizes_each_axis_by_its_own_direction(mode, scales):
    text = f'g (float[1,2,5,4] x) => (float[] y) {{ y = Resize<mode="{mode}">(x, scales) }}'
    check_against_runtime(model_bytes(text, 10, scales=np.float32([1, 1, *scales])), [floats(1, 2, 5, 4)])


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales=[1.0,1.0,2.0,3.0], mode="linear">(x)'),
        (9, "y = Slice<starts=[1], ends=[100], axes=[2]>(x)"),
        (9, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(x)"),
        (10, "y = Resize(x, scales)"),
        (10, "y = Clip<min=-0.5>(x)"),
        (11, "y = Softmax(x)"),
        (11, "a, y = Split<axis=3, split=[1,3]>(x)"),
        (12, "u = Unsqueeze<axes=[-1,0]>(x) y = Squeeze<axes=[1]>(u)"),
        (17, "y = ReduceMean<axes=[1,-1], keepdims=0>(x)"),
    ],
)
def test_older_opsets_keep_their_meaning(opset, body):
    text = f"g (float[1,2,3,4] x) => (float[] y) {{ {body} }}"
    check_against_runtime(model_bytes(text, opset, scales=np.float32([1, 1, 1.5, 2.5])), [floats(1, 2, 3, 4)])


def test_integers_are_plain_to_an_operator_that_knows_no_scales():
    body = "q = QuantizeLinear(x, s, z) y = Add(q, q) r = DequantizeLinear(q, other) j = Concat<axis=0>(q, y)"
    text = f"g (float[8] x) => (uint8[] y, float[] r, uint8[] j) {{ {body} }}"
    check_against_runtime(
        model_bytes(text, s=np.float32(0.1), z=np.uint8(50), other=np.float32(2)), [floats(8)]
    )


TWO_INPUTS = model_bytes("g (float[N,4] a, float[N,4] b) => (float[N,4] y) { y = Add(a, b) }")


def test_an_unbound_axis_becomes_1_and_the_graph_says_so():
    graph = ol.load(TWO_INPUTS)
    assert graph.outputs[0].shape == (1, 4)
    assert "Input 'a': dynamic axis 0 ('N') is bound to 1; shapes=" in graph.origin.notes[0]


def test_a_bound_axis_holds_for_every_input_that_has_it():
    assert [x.shape for x in ol.load(TWO_INPUTS, shapes={"b": (3, 4)}).inputs] == [(3, 4), (3, 4)]
    graph = ol.load(TWO_INPUTS, constants={"a": np.ones((2, 4))})
    assert ol.run(graph, np.ones((2, 4)))[0].tolist() == [[2] * 4] * 2


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"c": (1, 4)}, "no input 'c'; its inputs are 'a' and 'b'"),
        ({"a": (2, 5)}, r"\(any, 4\), not \(2, 5\)"),
    ],
)
def test_shapes_that_do_not_fit_are_explained(shapes, message):
    with pytest.raises(ol.Error, match=message):
        ol.load(TWO_INPUTS, shapes=shapes)


def test_constants_and_inputs_can_be_outputs():
    graph = ol.load(
        model_bytes(
            "g (float[2] x) => (float[2] y, float[2] c, float[2] x) { y = Relu(x) }", c=np.float32([0.5, 3])
        )
    )
    for model in (graph, ol.partition(graph, "onnxruntime")):
        ol.run(model, np.float32([-1, 2]))[1][:] = 0
        assert [y.tolist() for y in ol.run(model, np.float32([-1, 2]))] == [[0, 2], [0.5, 3], [-1, 2]]


@pytest.mark.parametrize(
    "body",
    [
        "y = Hardmax(r)",
        "big = ReduceMax<keepdims=0>(x) c = Greater(big, half) y = If(c) <"
        "then_branch = a () => (float[2,3] p) { "
        "s = SequenceConstruct(r) p = ConcatFromSequence<axis=0>(s) }, "
        "else_branch = b () => (float[2,3] q) { q = Add(x, half) }>",
        "found = NonZero(r) places = Cast<to=1>(found) y = Add(places, half)",
        "g = com.microsoft.FastGelu(r) y = Add(g, x)",
    ],
    ids=["unknown", "a branch with a sequence", "shape depends on data", "contributed"],
)
def test_opaque_operators_run_on_onnx_runtime_and_say_so(body):
    data = model_bytes(f"g (float[2,3] x) => (float[] y) {{ r = Relu(x) {body} }}", half=np.float32(0.5))
    graph = check_against_runtime(data, [floats(2, 3)], fallback=True)
    assert [reference.runtime_of(graph.nodes[i]) for i in (0, -1)] == ["numpy", "onnxruntime"]
    result = ol.compare(ol.partition(graph, "onnxruntime"), allow_unchecked=True)
    assert result.passed and bool(result.coverage.not_compared) == ("If" in body or "microsoft" in body)
    with pytest.raises(ol.Error, match="no NumPy kernel"):
        ol.run(graph, floats(2, 3), fallback=False)


def test_an_attribute_that_we_do_not_know_is_never_ignored():
    assert (
        ol.load(model_bytes("g (float[2] x) => (float[2] y) { y = Relu<slope=2>(x) }")).nodes[0].op
        == "opaque"
    )


def test_operators_out_of_order_keep_their_indices():
    graph = ol.load(model_bytes("g (float[2] x) => (float[2] y) { y = Neg(r) r = Relu(x) }"))
    assert [(node.index, node.label) for node in graph.nodes] == [(1, "Relu"), (0, "Neg")]


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("a = Add(x, y) y = Relu(a)", 21, "cycle"),
        ("y = Add(x, nothing)", 21, "Nothing in the model gives the tensor 'nothing'"),
        ("y = Relu(x) y = Neg(x)", 21, "given twice"),
        ("y = Add(x, three)", 21, r"operator 0 \(Add\).*broadcast"),
        ("q = QuantizeLinear(x, zero) y = Cast<to=1>(q)", 21, "scale must be positive"),
        ("y = Expand(x, huge)", 21, "above the limit"),
        ("y = Add(x, x)", 6, "version_converter"),
        ("y = Relu(x)", 1000, "Upgrade onnx"),
    ],
)
def test_models_without_meaning_are_refused(body, opset, message):
    numbers = {"three": floats(3), "zero": np.float32(0), "huge": np.int64([2**40, 2])}
    with pytest.raises(ol.Error, match=message):
        ol.load(model_bytes(f"g (float[2] x) => (float[] y) {{ {body} }}", opset, **numbers))


def test_a_terabyte_of_declared_weights_is_refused():
    model = parsed("g (float[2] x) => (float[] y) { y = Add(x, w) }", w=floats(2))
    model.graph.initializer[0].dims[:] = [2**20, 2**20]
    with pytest.raises(ol.Error, match="above the limit"):
        ol.load(model.SerializeToString())


def test_a_file_cut_anywhere_is_refused():
    data = classifier().SerializeToString()
    # The file ends in the opsets of two domains that it does not use.
    for size in range(0, len(data) - 40, 37):
        with pytest.raises(ol.Error, match=r"cut short|empty"):
            ol.load(data[:size])


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_damage_raises_nothing_but_our_errors(tmp_path, form):
    original, rng, ran = quantized(classifier(), tmp_path, form).read_bytes(), np.random.default_rng(0), 0
    for _ in range(60):
        data = bytearray(original)
        data[rng.integers(len(data))] = rng.choice([0, 1, 2, 7, 127, 255])
        with contextlib.suppress(ol.Error):
            ol.run(ol.partition(ol.load(bytes(data)), "onnxruntime"), floats(1, 3, 16, 16))
            ran += 1
    assert 0 < ran < 60


def test_a_default_size_that_does_not_fit_names_its_input_and_axis():
    pool = onnx.helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[3, 3])
    x, y = (onnx.helper.make_tensor_value_info(name, 1, [1, 2, "height", 8]) for name in "xy")
    data = onnx.helper.make_model(onnx.helper.make_graph([pool], "pool", [x], [y])).SerializeToString()
    with pytest.raises(ol.Error, match=r"Add --shape x=1x\dxNx"):
        ol.load(data)

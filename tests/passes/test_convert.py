"""Converted models are run on LiteRT, and held against their ONNX file on ONNX Runtime."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab.formats import TFLITE
from tests.support import onnx_models
from tests.support.needs import corpus
from tests.support.onnx_models import floats, model_bytes, on_runtime
from tests.support.oracles import assert_agrees, litert_outputs, micro_outputs


def net(body, shape="1,4,6,6", opset=20, dtype="float", **constants):
    return model_bytes(f"net ({dtype}[{shape}] x) => ({dtype} y) {{ {body} }}", opset, **constants)


def ints(*numbers):
    return np.array(numbers, np.int64)


def inputs_for(converted, arrays):
    moved = converted.origin.channels_moved
    given = {
        place: np.moveaxis(array, 1, -1) if value.name in moved else array
        for place, (value, array) in enumerate(zip(converted.inputs, arrays, strict=True))
    }
    return next(iter(ol.Dataset(given).samples(converted)))


def checked(data, steps=0, arrays=None, **options):
    source = ol.load(data)
    converted = ol.convert(source, "tflite", **options)
    arrays = arrays or [floats(*value.shape).astype(value.dtype) for value in source.inputs]
    stored = inputs_for(converted, arrays)
    found = litert_outputs(TFLITE.write(converted), stored)
    results = zip(converted.outputs, found, ol.run(converted, stored), on_runtime(data, arrays), strict=True)
    for value, theirs, ours, wanted in results:
        assert_agrees(ours, theirs)
        if value.quant and wanted.dtype.kind == "f":
            assert np.abs(value.type.real(theirs) - wanted).max() <= (steps + 0.01) * value.quant.scale
        else:
            assert_agrees(theirs, wanted)
    for node in converted.nodes:
        assert node.label in {source.by_index[index].label for index in node.stands_for}
        assert node.index in node.stands_for or node.index > max(source.by_index)
    assert len(converted.by_index) == len(converted.nodes)
    assert [value.name for value in converted.outputs] == [value.name for value in source.outputs]
    return converted


def kinds(graph):
    return Counter(node.op for node in graph.nodes)


W, B, POSITIVE = floats(4, 4, 3, 3) / 4, floats(4), np.abs(floats(4)) + 0.5
HALF, ONE, ROOT2, THREE, SIX = map(np.float32, (0.5, 1, 2**0.5, 3, 6))
CONV = "c = Conv<pads=[1,1,1,1]>(x, w)"
HEAD = "p = GlobalAveragePool(z) y = Flatten(p)"

# The model, and the operators that it must become: all of them, or how many transposes.
CASES = {
    "batch norm, bias and clip": (
        net(
            f"{CONV} a = Add(c, o) n = BatchNormalization(a, b, b, b, v) z = Clip(n, lo, hi) {HEAD}",
            w=W,
            o=B.reshape(4, 1, 1),
            b=B,
            v=POSITIVE,
            lo=np.float32(0),
            hi=SIX,
        ),
        {"conv2d": 1, "mean": 1, "reshape": 1},
    ),
    "a flatten before a dense layer": (
        net(
            f"{CONV} f = Flatten(c) m = MatMul(f, d) s = Sub(b, m) y = Div(s, v)",
            w=W,
            d=floats(144, 4),
            b=B,
            v=POSITIVE,
        ),
        {"conv2d": 1, "reshape": 1, "dense": 1},
    ),
    "an image as output": (net("y = Conv(x, w)", w=W), {"conv2d": 1, "transpose": 1}),
    "an input that has its channels last already": (
        net(f"t = Transpose<perm=[0,3,1,2]>(x) z = Conv(t, w) {HEAD}", "1,6,6,4", w=W),
        0,
    ),
    "an explicit pad": (
        net(f"q = Pad(x, s) z = Conv(q, w) {HEAD}", w=W, s=ints(0, 0, 1, 1, 0, 0, 1, 1)),
        {"conv2d": 1, "mean": 1, "reshape": 1},
    ),
    **{
        f"a pad by {mode}": (
            net(f'q = Pad<mode="{mode}">(x, s) z = Conv(q, w) {HEAD}', w=W, s=ints(0, 0, 2, -1, 0, 0, 1, 1)),
            0,
        )
        for mode in ("edge", "wrap", "reflect", "constant")
    },
    "a sequence": (
        net(
            "c = Conv<pads=[2,0], dilations=[2]>(x, w) m = MaxPool<kernel_shape=[2], strides=[2]>(c)"
            " t = ConvTranspose<strides=[2]>(m, w) a = AveragePool<kernel_shape=[3]>(t)"
            " f = Flatten(a) y = MatMul(f, d)",
            "1,4,12",
            w=W[:, :, 0],
            d=floats(36, 3),
        ),
        0,
    ),
    "a sequence that is resized": (
        net(
            f'c = Conv(x, w) z = Resize<mode="linear">(c, , s) {HEAD}',
            "1,4,9",
            w=W[:, :, 0],
            s=np.float32([1, 1, 2]),
        ),
        0,
    ),
    "a cubic resize": (net('y = Resize<mode="cubic">(x, , s)', s=np.float32([1, 1, 1.5, 2])), 2),
    "a resize that rounds up": (
        net('y = Resize<nearest_mode="ceil">(x, , s)', s=np.float32([1, 1, 1.5, 2])),
        0,
    ),
    "a mean that leaves out uneven padding": (
        net(f"z = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x) {HEAD}"),
        0,
    ),
    "a pool that rounds up": (
        net(f"z = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x) {HEAD}"),
        0,
    ),
    "a grouped and dilated transposed convolution": (
        net(f"z = ConvTranspose<group=2, dilations=[2,1], strides=[2,2], pads=[1,1,1,1]>(x, w) {HEAD}", w=W),
        0,
    ),
    "a pixel shuffle": (
        net(f'{CONV} z = DepthToSpace<blocksize=2, mode="CRD">(c) {HEAD}', w=floats(8, 4, 3, 3)),
        1,
    ),
    "a softmax over channels": (net(f"{CONV} z = Softmax<axis=1>(c) {HEAD}", w=W), 0),
    "a softmax over rows": (net("y = LogSoftmax<axis=2>(x)"), 2),
    "an instance norm": (
        net(f"{CONV} n = InstanceNormalization(c, b, v) z = Relu(n) {HEAD}", w=W, b=B, v=POSITIVE),
        0,
    ),
    "a group norm": (
        net(
            f"{CONV} g = Reshape(c, s) n = InstanceNormalization(g, b, b) r = Reshape(n, t)"
            f" z = Relu(r) {HEAD}",
            w=W,
            b=B[:2],
            s=ints(0, 2, -1),
            t=ints(1, 4, 6, 6),
        ),
        0,
    ),
    "a spelled-out GELU": (
        net(
            "d = Div(x, r) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)",
            r=ROOT2,
            one=ONE,
            half=HALF,
        ),
        {"gelu": 1},
    ),
    "a curve that only looks like GELU": (
        net(
            "d = Div(x, r) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)",
            r=np.float32(1.41),
            one=ONE,
            half=HALF,
        ),
        0,
    ),
    "a spelled-out hard swish": (
        net(
            "a = Add(x, three) c = Clip(a, lo, six) m = Mul(x, c) y = Div(m, six)",
            three=THREE,
            six=SIX,
            lo=np.float32(0),
        ),
        {"hard_swish": 1},
    ),
    "other activations": (
        net(
            "a = HardSigmoid(x) b = Softplus(x) c = Elu<alpha=0.3>(x) d = Mish(x)"
            " r = Reciprocal(b) y = Sum(a, r, c, d)"
        ),
        0,
    ),
    "a product with a vector": (net("y = MatMul(x, v)", v=floats(6)), 0),
    "a cumulative sum": (net("y = CumSum(x, a)", a=np.int64(3)), {"dense": 1}),
    "the last token": (net("y = Gather<axis=1>(x, i)", "1,5,8", i=np.int64(-1)), {"slice": 1, "reshape": 1}),
    "nothing": (net("d = Dropout(x) y = Identity(d)"), {"reshape": 1}),
    "attention": (
        net(
            "n = LayerNormalization(x, g, g) q = MatMul(n, w) h = Reshape(q, s)"
            " a = Transpose<perm=[0,2,1,3]>(h)"
            " k = Transpose<perm=[0,2,3,1]>(h) m = MatMul(a, k) d = Div(m, r) p = Softmax(d) o = MatMul(p, a)"
            " t = Transpose<perm=[0,2,1,3]>(o) f = Reshape(t, u) e = Gelu(f) y = Add(e, x)",
            "1,5,8",
            g=floats(8),
            w=floats(8, 8) / 3,
            s=ints(1, 5, 2, 4),
            u=ints(1, 5, 8),
            r=ROOT2,
        ),
        3,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_float_model_gives_what_onnx_runtime_gives_without_spare_operators(case):
    data, wanted = CASES[case]
    found = kinds(checked(data))
    assert found == wanted if isinstance(wanted, dict) else found["transpose"] <= wanted


@given(st.data())
def test_any_window_converts(data):
    rank, groups = data.draw(st.integers(1, 2)), data.draw(st.sampled_from([1, 2, 4]))

    def some(low, high, times=1):
        return data.draw(st.lists(st.integers(low, high), min_size=rank * times, max_size=rank * times))

    kernel, op = some(2, 3), data.draw(st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]))
    window = f"kernel_shape={kernel}, strides={some(1, 3)}, pads={some(0, 1, 2)}"
    if op.startswith("Conv"):
        body = f"y = {op}<{window}, dilations={some(1, 2)}, group={groups}>(x, w, b)"
    else:
        counted = f", count_include_pad={data.draw(st.integers(0, 1))}" * (op == "AveragePool")
        body = f"y = {op}<{window}, ceil_mode={data.draw(st.integers(0, 1))}{counted}>(x)"
    shape = ",".join(map(str, [data.draw(st.integers(1, 2)), 4, *some(5, 8)]))
    checked(net(body, shape, w=floats(4, 4 // groups, *kernel), b=B))


def test_the_layout_of_inputs_is_kept_on_request_and_data_for_either_fits():
    data = CASES["a flatten before a dense layer"][0]
    kept, moved = checked(data, keep_layout=True), checked(data)
    assert (kept.inputs[0].shape, kinds(kept)["transpose"]) == ((1, 4, 6, 6), 1)
    assert moved.inputs[0].shape == (1, 6, 6, 4) and "channels last" in moved.origin.notes[1]
    first = floats(3, 4, 6, 6)
    for samples in (first, first.transpose(0, 2, 3, 1)):
        assert_agrees(ol.run(moved, ol.Dataset(samples))[0], ol.run(kept, ol.Dataset(first))[0])


@pytest.mark.parametrize(
    "body",
    [
        "y = Attention(x, x, x)",
        "y = Attention<is_causal=1, scale=0.3>(x, x, x)",
        "y = RMSNormalization(x, g)",
        "y = GroupNormalization<num_groups=2>(x, b, b)",
        "s = Selu(x) c = Celu<alpha=2.0>(s) y = Softsign(c)",
        'y = Einsum<equation="bhid,bhjd->bihj">(x, x)',
        'y = Einsum<equation="bchw,oc->bohw">(x, m)',
    ],
)
def test_an_operator_without_a_kernel_converts_by_its_definition(body):
    data = net(body, opset=23, g=floats(6), b=B, m=floats(3, 4))
    assert ol.compare(checked(data), original=ol.load(data)).passed


@pytest.mark.parametrize("equation", ["bhii,bhij->bhj", "bhid,bhjd->bhi", "...d,...d->..."])
def test_an_einsum_that_is_no_plain_product_is_listed(equation):
    with pytest.raises(ol.UnsupportedError, match="Einsum, operator 0"):
        checked(net(f'y = Einsum<equation="{equation}">(x, x)', "2,4,6,6"))


@pytest.mark.parametrize(
    ("body", "activations"),
    [
        ("y = LayerNormalization(x, g)", "int8"),
        ("y = GroupNormalization<num_groups=2>(x, b, b)", "int8"),
        ("y = Gelu(x)", "int16"),
    ],
)
def test_norms_of_images_and_a_wide_gelu_go_whole_to_the_npu(body, activations):
    data, x = net(body, opset=21, g=floats(6), b=B), ol.Dataset(floats(4, 4, 6, 6))
    quantized = ol.quantize(checked(data), x, activations=activations)
    assert ol.compare(quantized, x, original=ol.load(data)).outputs[0].sqnr_db > 25
    assert {node.label for node in quantized.nodes} == {ol.load(data).nodes[0].label}
    assert {row.placement for row in ol.partition(quantized, "ethos-u85-256").operators} == {"accelerator"}


def test_half_precision_becomes_float32():
    data = net("c = Conv(x, w) y = Relu(c)", dtype="float16", w=W.astype(np.float16))
    converted, x = ol.convert(ol.load(data), "tflite"), floats(1, 4, 6, 6).astype(np.float16)
    (found,) = litert_outputs(TFLITE.write(converted), inputs_for(converted, [x]))
    np.testing.assert_allclose(found, on_runtime(data, [x])[0], atol=5e-3)
    assert "float16 tensors are now float32" in " ".join(converted.origin.notes)


def test_state_stays_paired():
    source = ol.load(net("y = Conv<pads=[1,1,1,1]>(x, w)", w=W), state={"x": "y"})
    converted = ol.convert(source, "tflite")
    assert [(state.before.shape, state.after.shape) for state in converted.state] == [((1, 4, 6, 6),) * 2]


def test_all_that_cannot_be_converted_is_listed_at_once():
    data = net(
        "a = Hardmax(x) b = Conv(a, w) c = Hardmax(b) d = MaxPool<kernel_shape=[2,2,2]>(c)"
        " e = Relu(d) y = Atan(e)",
        "1,2,4,4,4",
        w=floats(2, 2, 1, 1, 1),
    )
    with pytest.raises(ol.UnsupportedError, match="5 operators of the model") as caught:
        ol.convert(ol.load(data), "tflite")
    lines = [line.split(":")[0].strip() for line in str(caught.value).split("\n")[1:-1]]
    assert lines == [
        "Hardmax, operators 0 and 2",
        "Conv, operator 1",
        "MaxPool, operator 3",
        "Atan, operator 5",
    ]


def test_operators_behind_a_shape_that_depends_on_the_data_are_not_called_unknown():
    with pytest.raises(ol.UnsupportedError) as caught:
        ol.convert(ol.load(net("n = NonZero(x) y = Cast<to=1>(n)")), "tflite")
    assert "NonZero, operator 0: the shape of its result depends on the data" in str(caught.value)
    assert "Cast, operator 1: it reads a result whose shape" in str(caught.value)


def test_bad_arguments_are_named(tmp_path):
    source = ol.load(ol.examples.model("onnx"))
    for arguments, message in (
        ((source, "onnx"), "tflite. only"),
        (("model.onnx", "tflite"), "takes a graph"),
    ):
        with pytest.raises(ol.InputError, match=message):
            ol.convert(*arguments)
    dynamic = ol.load(onnx_models.quantized(onnx_models.classifier(), tmp_path, "dynamic"))
    with pytest.raises(ol.UnsupportedError, match="convert the float model"):
        ol.convert(dynamic, "tflite")


@pytest.mark.parametrize(
    ("form", "signed", "per_channel"),
    [("QDQ", False, False), ("QDQ", True, True), ("QOperator", False, True)],
)
def test_a_quantized_model_is_wholly_int8(form, signed, per_channel, tmp_path):
    path = onnx_models.quantized(onnx_models.classifier(), tmp_path, form, signed, per_channel)
    converted = checked(path.read_bytes(), steps=3)
    assert {value.dtype for value in (*converted.inputs, *converted.producer)} == {"int8"}
    assert not kinds(converted)["transpose"]
    x = inputs_for(converted, [floats(1, 3, 16, 16)])
    assert_agrees(
        micro_outputs(TFLITE.write(converted), x)[0], ol.run(converted, x, arithmetic="tflite-micro")[0]
    )


def qdq(body, dtype=np.uint8, zero=120, scale=0.03, **constants):
    """The body reads `d` and gives `r`, both of which have scales."""
    text = (
        "q = QuantizeLinear(x, xs, xz) d = DequantizeLinear(q, xs, xz)"
        " w = DequantizeLinear<axis=0>(ws, ww, wz) "
        f"{body} p = QuantizeLinear(r, ys, yz) y = DequantizeLinear(p, ys, yz)"
    )
    weights = {"ws": np.int8(W * 100), "ww": POSITIVE / 200, "wz": np.zeros(4, np.int8)}
    scales = {"xs": np.float32(scale), "xz": dtype(zero), "ys": np.float32(scale * 1.3), "yz": dtype(zero)}
    return net(text, opset=21, **weights | scales | constants)


# The model, by how many steps TFLite's rounding may move its result, and whether all of it is in integers.
QUANTIZED = {
    "a batch norm and a pool before the quantize": (
        qdq(
            "c = Conv(d, w) n = BatchNormalization(c, b, b, b, v) a = Relu(n)"
            " r = MaxPool<kernel_shape=[2,2]>(a)",
            b=B,
            v=POSITIVE,
        ),
        1,
        True,
    ),
    "a shuffle in floats": (
        qdq(
            "c = Concat<axis=1>(d, d) g = Reshape(c, s) t = Transpose<perm=[0,2,1,3]>(g) r = Flatten(t)",
            s=ints(1, 2, 4, 36),
        ),
        1,
        True,
    ),
    "a hard sigmoid": (qdq("r = HardSigmoid(d)"), 1, True),
    "a quotient": (qdq("r = Div(d, k)", k=ROOT2), 1, True),
    "a clip": (qdq("r = Clip(d, k, t)", k=-HALF, t=ROOT2), 1, True),
    "an exponential": (qdq("r = Exp(d)"), 1, True),
    "a pool with a new scale": (qdq("r = AveragePool<kernel_shape=[2,2]>(d)"), 1, True),
    "a layer norm": (qdq("r = LayerNormalization(d, g)", g=floats(6)), 1, False),
    "weights with a zero point": (
        qdq(
            "r = Conv(d, w)",
            ws=np.uint8((W * 200 + 100).clip(0, 255)),
            wz=np.full(4, 100, np.uint8),
            ww=POSITIVE / 400,
        ),
        2,
        True,
    ),
    "int16": (qdq("r = Conv(d, w, b)", np.int16, 0, 2e-4, b=B), 1, True),
    "uint16 whose range is a ReLU": (qdq("r = Conv(d, w, b)", np.uint16, 0, 1e-4, b=B), 4, True),
}


@pytest.mark.parametrize("case", QUANTIZED)
def test_float_operators_between_scales_become_integer_ones(case):
    data, steps, is_whole = QUANTIZED[case]
    converted = checked(data, steps, [np.abs(floats(1, 4, 6, 6))] if "uint16" in case else None)
    assert all(value.quant for value in converted.producer) == is_whole
    assert any(note.startswith("Left in floats") for note in converted.origin.notes) != is_whole


def test_stored_inputs_and_outputs_keep_their_type():
    text = """net (uint8[1,4,6,6] x) => (uint8 y) {
        y = QLinearConv(x, s, z, w, s, wz, t, z) }"""
    data = model_bytes(
        text, s=np.float32(0.02), t=np.float32(0.1), z=np.uint8(100), w=np.int8(W * 100), wz=np.int8(0)
    )
    converted = checked(data, arrays=[np.uint8(floats(1, 4, 6, 6) * 30 + 100)])
    assert (converted.inputs[0].dtype, converted.outputs[0].dtype) == ("uint8", "uint8")


@pytest.mark.parametrize(
    ("name", "transposes"), [("mnist", 0), ("ultraface_rfb_320", 0), ("shufflenet_v2_qlinear", 16)]
)
def test_the_corpus_runs_on_both_runtimes_and_goes_whole_to_the_npu(name, transposes):
    data = corpus(f"{name}.onnx").read_bytes()
    x = np.load(min(corpus(f"samples/{name}").glob("*.input.npy"))).reshape(ol.load(data).inputs[0].shape)
    converted = checked(data, steps=5, arrays=[x])
    assert kinds(converted)["transpose"] <= transposes
    int8 = converted if converted.inputs[0].quant else ol.quantize(converted, x)
    stored, file = inputs_for(int8, [x]), TFLITE.write(int8)
    for found, arithmetic in (
        (litert_outputs(file, stored), "litert"),
        (micro_outputs(file, stored, len(int8.outputs)), "tflite-micro"),
    ):
        for theirs, ours in zip(found, ol.run(int8, stored, arithmetic=arithmetic), strict=True):
            assert_agrees(theirs, ours)
    for target in ("ethos-u55-256", "ethos-u85-256"):
        plan = ol.partition(int8, target)
        assert len(plan.regions) == 1 and {row.placement for row in plan.operators} == {"accelerator"}
        assert ol.compare(plan, stored).passed

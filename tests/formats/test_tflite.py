"""Files that the writer would not make: option variants, opaque operators and oddities."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from hypothesis import given
from hypothesis import strategies as st

from offloadlab import formats, ir, ops, reference
from offloadlab.base.errors import InputError, ModelError, UnsupportedError
from offloadlab.formats import tflite
from offloadlab.formats.tflite.parsing import parse
from tests.support.needs import corpus
from tests.support.oracles import assert_agrees, litert_outputs, random_inputs
from tests.support.tflite_files import Sketch, pack, unpack


def check(data, fallback=False, inputs=None):
    """Our run, and LiteRT's of our copy, give what LiteRT gives for the file."""
    graph = formats.load(data)
    inputs = inputs or random_inputs(graph)
    expected = litert_outputs(data, inputs)
    ours = reference.prepare(graph, fallback=fallback).run(inputs)
    for outputs in (ours, litert_outputs(tflite.write(graph).data, inputs)):
        for found, wanted in zip(outputs, expected, strict=True):
            assert_agrees(found, wanted, graph)
    return graph


def single(name, shape, constants, table=None, outputs=1, **options):
    s = Sketch()
    inputs = [s.input(shape), *map(s.constant, constants)]
    return s.operator(name, inputs, [s.output(()) for _ in range(outputs)], table, **options).data


@given(
    st.lists(
        st.tuples(
            st.sampled_from("rrbesn."), st.integers(-3, 2), st.integers(-6, 6), st.sampled_from([1, 2, -1])
        ),
        min_size=1,
        max_size=3,
    )
)
def test_strided_slice_masks(axes):
    kinds = "".join(kind for kind, *_ in axes)
    kinds = kinds.replace(".", "r", kinds.count(".") - 1) if "." in kinds else kinds
    names = {"b": "beginMask", "e": "endMask", "s": "shrinkAxisMask", "n": "newAxisMask", ".": "ellipsisMask"}
    masks = {name: sum(1 << i for i, kind in enumerate(kinds) if kind == key) for key, name in names.items()}
    begin, end = [axis[1] for axis in axes], [axis[2] for axis in axes]
    strides = [axis[3] if kind in "rbe" else 1 for kind, axis in zip(kinds, axes, strict=True)]
    s = Sketch()
    inputs = [s.input((3, 4, 5) if kinds.count("n") < 3 else (3,)), *map(s.constant, (begin, end, strides))]
    s.operator("STRIDED_SLICE", inputs, [s.output(())], "StridedSlice", **masks)
    check(s.data)


@pytest.mark.parametrize(
    "data",
    [
        single("SQUEEZE", (1, 3, 1), [], "Squeeze"),
        single("SQUEEZE", (1, 3, 1), [], "Squeeze", squeezeDims=[-1]),
        single("EXPAND_DIMS", (2, 3), [-1]),
        single("RESHAPE", (2, 3), [], "Reshape", newShape=[-1, 2]),
        single("SLICE", (4, 5), [[1, 2], [-1, 2]]),
        single("SPLIT_V", (4, 5), [[1, -1], -1], "SplitV", outputs=2, numSplits=2),
        single("UNPACK", (4, 2), [], "Unpack", outputs=2, num=2, axis=-1),
        single("PACK", (4, 2), [], "Pack", valuesCount=1, axis=-1),
        single("TILE", (2, 3), [[2, 3]]),
        single("BROADCAST_TO", (1, 3), [[2, 2, 3]], version=2),
        single("REVERSE_V2", (2, 3), [[1]]),
        single("GATHER", (2, 3), [1], "Gather", axis=-1),
        single("GATHER_ND", (2, 3, 2), [[[1, 2], [0, 0]]]),
    ],
    ids=lambda data: formats.load(data).nodes[0].label,
)
def test_other_serializations(data):
    check(data)


def test_comparisons_and_selection():
    s = Sketch()
    a, b, less = s.input((4, 3)), s.input((3,)), s.tensor((4, 3), "bool")
    s.operator("LESS", [a, b], [less]).operator("SELECT_V2", [less, a, b], [s.output((4, 3))])
    s.operator("ARG_MIN", [a, s.constant([1])], [s.output((4,), "int32")], "ArgMin", outputType=2)
    s.operator("REDUCE_MIN", [a, s.constant([0, -2])], [s.output((3,))], "Reducer")
    s.operator("REDUCE_PROD", [a, s.constant(1)], [s.output((4, 1))], "Reducer", keepDims=True)
    check(s.data)


def test_boolean_reductions_and_the_first_select():
    s = Sketch()
    a, b, less = s.input((4, 3)), s.input((4, 3)), s.tensor((4, 3), "bool")
    s.operator("LESS", [a, b], [less]).operator("SELECT", [less, a, b], [s.output((4, 3))])
    s.operator("REDUCE_ANY", [less, s.constant([1])], [s.output((4,), "bool")], "Reducer")
    s.operator("REDUCE_ALL", [less, s.constant([-1])], [s.output((4, 1), "bool")], "Reducer", keepDims=True)
    check(s.data)


def test_a_select_of_whole_rows_is_not_broadcast():
    s = Sketch()
    rows = s.constant([True, False, True], "bool")
    s.operator("SELECT", [rows, s.input((3, 3)), s.input((3, 3))], [s.output((3, 3))])
    assert check(s.data, fallback=True).nodes[0].op == "opaque"


@pytest.mark.parametrize(("indices", "updates"), [([[2], [0], [2]], (3, 2)), ([[[1, 1], [3, 0]]], (1, 2))])
def test_scatter_sums_into_zeros(indices, updates):
    s = Sketch()
    s.operator("SCATTER_ND", [s.constant(indices), s.input(updates), s.constant([4, 2])], [s.output((4, 2))])
    check(s.data)


def test_shape_arithmetic_folds_and_follows_the_batch():
    s = Sketch()
    x = s.input((1, 2, 3), shapeSignature=[-1, 2, 3], name="x")
    shape, batch, packed = s.tensor((3,), "int32"), s.tensor((), "int32"), s.tensor((2,), "int32")
    s.operator("SHAPE", [x], [shape], "Shape", outType=2)
    s.operator(
        "STRIDED_SLICE", [shape, *map(s.constant, ([0], [1], [1]))], [batch], "StridedSlice", shrinkAxisMask=1
    )
    s.operator("PACK", [batch, s.constant(6)], [packed], "Pack", valuesCount=2)
    flat = s.tensor((1, 6))
    s.operator("RESHAPE", [x, packed], [flat]).operator(
        "RESHAPE", [flat, s.constant([1, 3, 2])], [s.output((1, 3, 2))]
    )
    assert [node.is_folded for node in check(s.data).nodes] == [True, True, True, False, False]

    graph = formats.load(s.data, shapes={"x": (4, 2, 3)})
    (array,) = random_inputs(graph)
    for version in (graph, graph.part(graph.nodes[3:])):
        assert_agrees(litert_outputs(tflite.write(version).data, [array])[0], array.reshape(4, 3, 2))
    with pytest.raises(InputError, match=r"can have shape \(any, 2, 3\), not \(1, 3, 2\)"):
        formats.load(s.data, shapes={"x": (1, 3, 2)})
    with pytest.raises(InputError, match="no input 'y'; its inputs are 'x'"):
        formats.load(s.data, shapes={"y": (1,)})


def test_an_input_bound_to_a_constant_makes_its_reader_canonical():
    s = Sketch()
    s.operator("RESHAPE", [s.input((6,)), s.input((2,), "int32", name="shape")], [s.output((2, 3))])
    assert formats.load(s.data).nodes[0].op == ir.OPAQUE
    graph = formats.load(s.data, constants={"shape": [3, 2]})
    assert litert_outputs(tflite.write(graph).data, random_inputs(graph))[0].shape == (3, 2)


def test_dynamic_range_weights_run_on_litert_and_say_so():
    s = Sketch()
    w = s.constant(np.arange(-8, 8).reshape(2, 8), "int8", scale=0.1)
    s.operator("FULLY_CONNECTED", [s.input((1, 8)), w, -1], [s.output((1, 2))], "FullyConnected")
    graph = check(s.data, fallback=True)
    assert (graph.nodes[0].op, reference.runtime_of(graph.nodes[0])) == ("dense", "litert")
    with pytest.raises(
        UnsupportedError, match=r"operator 0 \(FULLY_CONNECTED\) with float data and quantized"
    ):
        reference.prepare(graph, fallback=False)


def test_four_bit_weights():
    s = Sketch()
    w = s.tensor((2, 4), "int4", scale=0.5, buffer=s.buffer(bytes([0x21, 0xF9, 0x70, 0x3C])))
    x, y = s.input((3, 4), "int8", scale=0.5), s.output((3, 2), "int8", scale=4)
    s.operator("FULLY_CONNECTED", [x, w, -1], [y], "FullyConnected")
    assert check(s.data).nodes[0].input(1).data.tolist() == [[1, 2, -7, -1], [0, 7, -4, 3]]


def test_sparse_weights_fold():
    def level(size=0, segments=None, indices=None):
        vectors = [x and schema.Int32VectorT(x) for x in (segments, indices)]
        return schema.DimensionMetadataT(
            int(not size), size, int(not size), vectors[0], int(not size), vectors[1]
        )

    s = Sketch()
    sparsity = schema.SparsityParametersT(
        [0, 1, 2], [1], [level(2), level(0, [0, 1, 3], [1, 0, 2]), level(2)]
    )
    packed = s.tensor((2, 6), buffer=s.buffer(np.arange(1, 7, dtype="float32").tobytes()), sparsity=sparsity)
    dense = s.tensor((2, 6))
    s.operator("DENSIFY", [packed], [dense]).operator("ADD", [s.input((2, 6)), dense], [s.output((2, 6))])
    assert check(s.data).nodes[0].output.data.tolist() == [[0, 0, 1, 2, 0, 0], [3, 4, 0, 0, 5, 6]]


def test_an_unknown_builtin_runs_on_litert():
    s = Sketch()
    between = s.tensor((2, 3))
    s.operator("CUMSUM", [s.input((2, 3)), s.constant(1)], [between], "Cumsum", reverse=True)
    graph = check(s.operator("RELU", [between], [s.output((2, 3))]).data, fallback=True)
    assert [reference.runtime_of(node) for node in graph.nodes] == ["litert", "numpy"]
    assert graph.nodes[0].attrs["reverse"] is True


def test_a_custom_operator_that_nobody_has_is_kept():
    s = Sketch()
    x, scratch = s.input((2,)), s.tensor((64,), "uint8")
    s.operator("vendor-op", [x, scratch, scratch], [s.output((2,))], custom_options=b"abc", version=7)
    s.model.metadata = [schema.MetadataT("plan", s.buffer(b"1234"))]
    graph = formats.load(s.data)
    assert (graph.nodes[0].label, reference.runtime_of(graph.nodes[0])) == ("vendor-op", None)
    with pytest.raises(UnsupportedError, match="vendor-op"):
        reference.prepare(graph)
    copy = tflite.write(graph).data
    model = unpack(copy)
    operator = model.subgraphs[0].operators[0]
    assert (bytes(operator.customOptions), list(operator.inputs)) == (b"abc", [0, 1, 1])
    assert (model.operatorCodes[0].version, model.subgraphs[0].tensors[1].buffer) == (7, 0)
    assert formats.load(copy).origin.encoding.metadata == {"plan": b"1234"}


def test_a_detector_s_last_operator_gets_the_shapes_that_its_file_lacks():
    s = Sketch()
    anchors = s.constant(np.full((5, 4), 0.5), "float32")
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": -9.0, "nms_iou_threshold": 0.99, **{f"{k}_scale": 1.0 for k in "xywh"}}
    inputs, outputs = [s.input((1, 5, 4)), s.input((1, 5, 3)), anchors], [s.output(()) for _ in range(4)]
    s.operator("TFLite_Detection_PostProcess", inputs, outputs, custom_options=flexbuffers.Dumps(options))
    assert check(s.data, fallback=True).outputs[0].shape == (1, 3, 4)


def test_control_flow_keeps_its_subgraphs():
    s = Sketch()
    x, doubled = s.input((1,)), s.tensor((1,))
    s.operator("WHILE", [x], [doubled], "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    s.operator("NEG", [doubled], [s.output((1,))]).start_subgraph()
    s.operator(
        "LESS", [s.input((1,)), s.constant([20], "float32")], [s.output((1,), "bool")]
    ).start_subgraph()
    s.operator("MUL", [s.input((1,)), s.constant([2], "float32")], [s.output((1,))], "Mul")
    graph = check(s.data, fallback=True, inputs=[np.float32([3])])
    assert reference.prepare(graph).run([np.float32([3])])[0].tolist() == [-24]


def test_a_model_with_variables_starts_each_run_afresh():
    s = Sketch()
    x, handle, state, total = s.input((2,)), s.tensor((), "resource"), s.tensor((2,)), s.output((2,))
    s.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    s.operator("VAR_HANDLE", [], [handle], "VarHandle", sharedName="v").operator(
        "READ_VARIABLE", [handle], [state]
    )
    s.operator("ADD", [x, state], [total], "Add").operator(
        "ASSIGN_VARIABLE", [handle, total], []
    ).start_subgraph()
    handle = s.tensor((), "resource")
    s.operator("VAR_HANDLE", [], [handle], "VarHandle", sharedName="v")
    s.operator("ASSIGN_VARIABLE", [handle, s.constant([10, 20], "float32")], [])
    program = reference.prepare(check(s.data, fallback=True))
    assert [program.run([np.float32([1, 2])])[0].tolist() for _ in range(2)] == [[11, 22]] * 2


def test_harmless_oddities_load_with_a_note():
    s = Sketch()
    x, between = (
        s.input((1, 1, 1, 2), "int8", scale=0.5, name=""),
        s.tensor((9,), "int8", scale=1, name="same"),
    )
    w, bias = (
        s.constant([[[[1, 2]]]], "int8", scale=[1, 0.5]),
        s.constant([3, 4], scale=[0.5, 0.25], name="same"),
    )
    for index in (w, bias):
        s.graph.tensors[index].quantization.quantizedDimension = 3
    s.operator("DEPTHWISE_CONV_2D", [x, w, bias], [between], "DepthwiseConv2D", strideH=1, strideW=1)
    s.operator("RELU", [between], [s.output((1, 1, 1, 2), "int8", scale=1)])
    s.graph.operators.reverse()
    graph = formats.load(s.data)
    for expected in ("quantized axis", "same name", "empty", "another shape", "sorted"):
        assert any(expected in note for note in graph.origin.notes), expected
    assert [node.index for node in graph.nodes] == [1, 0]
    assert reference.prepare(graph).run([np.int8([[[[5, 6]]]])])[0].ravel().tolist() == [4, 4]


def test_odd_names_survive_and_can_be_made_plain():
    names = ["input.1", "x:0", "<b>x</b>&", 'a,"b"\n', "入力", "twice", "twice"]
    graph = ir.collect([ops.concatenate([ops.input(name, (1,)) for name in names])])
    assert [value.name for value in formats.load(tflite.write(graph).data).inputs] == names
    plain = tflite.write(graph, plain_names=True)
    assert [value.name for value in formats.load(plain.data).inputs] == [
        f"t{plain.tensors[x]}" for x in graph.inputs
    ]


def test_signatures_metadata_and_versions_survive():
    def described(data):
        model = unpack(data)
        codes = [model.operatorCodes[operator.opcodeIndex] for operator in model.subgraphs[0].operators]
        return (
            [(s.signatureKey, [vars(entry) for entry in s.inputs + s.outputs]) for s in model.signatureDefs],
            {entry.name: bytes(model.buffers[entry.buffer].data) for entry in model.metadata},
            [(code.deprecatedBuiltinCode, code.version) for code in codes],
            [tensor.name for tensor in model.subgraphs[0].tensors],
            list(model.subgraphs[0].tensors[0].shapeSignature),
        )

    data = corpus("yolo_face_int8.tflite").read_bytes()
    assert described(tflite.write(formats.load(data)).data) == described(data)


@pytest.mark.parametrize("name", ["kws_int8", "ds_cnn_small_int16x8", "blazeface_float16"])
def test_the_quick_parser_reads_what_the_generated_one_reads(name):
    data = corpus(f"{name}.tflite").read_bytes()
    assert pack(parse(data, name)) == pack(unpack(data))


def tangled(layout, repeats=1000):
    """A file in which each vector lists one table again and again. `layout` is by field number."""
    builder = flatbuffers.Builder()

    def built(part):
        if isinstance(part, str):
            return builder.CreateString(part * repeats)
        if isinstance(part, dict):
            children = {number: built(child) for number, child in part.items()}
            builder.StartObject(10)
            for number, child in children.items():
                builder.PrependUOffsetTRelativeSlot(number, child, 0)
            return builder.EndObject()
        child, times = built(part[0]), repeats if isinstance(part, list) else 1
        builder.StartVector(4, times, 4)
        for _ in range(times):
            builder.PrependUOffsetTRelative(child)
        return builder.EndVector()

    builder.Finish(built(layout), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param({7: [{0: [{}]}]}, id="signatures"),
        pytest.param({6: [{0: "name"}]}, id="metadata"),
        pytest.param({2: ({0: [{3: "name"}]},)}, id="tensor names"),
        pytest.param({2: ({0: [{9: [{}]}]},)}, id="variants"),
        pytest.param({2: ({0: [{6: {2: [{}]}}]},)}, id="sparsity"),
    ],
)
def test_a_small_file_cannot_ask_for_work_that_grows_with_the_square_of_its_size(layout):
    with pytest.raises(IndexError, match="than the file has room for"):
        parse(tangled(layout), "The model")


def test_an_unfused_convolution_is_written_as_one():
    rng = np.random.default_rng(0)
    x = ops.input("x", (1, 5, 5, 2), "uint8", scale=0.5, zero_point=100)
    w = ops.constant(rng.integers(0, 256, (3, 3, 2, 4)), "uint8", scale=0.25, zero_point=120)
    y = ops.bias_add(ops.conv2d(x, w, padding=(2, 0, 0, 1), kernel_layout="HWIO"), [1, 2, 3, 4])
    graph = ir.collect([ops.requantize(y, scale=90, zero_point=77, dtype="uint8")])
    written, inputs = tflite.write(graph), random_inputs(graph)
    assert [node.label for node in formats.load(written.data).nodes] == ["PAD", "CONV_2D"]
    assert written.operators == [graph.nodes] * 2
    assert_agrees(litert_outputs(written.data, inputs)[0], reference.prepare(graph, "litert").run(inputs)[0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.max_pool2d(x, 2, layout="NCHW"), "only NHWC"),
        (lambda x: ops.max_pool2d(x, 2, dilation=2), "dilation"),
        (lambda x: ops.avg_pool2d(x, 2, padding=1), "SAME or no padding"),
        (lambda x: ops.softmax(x, axis=1), "axis is 1"),
        (lambda x: ops.conv2d(x, ops.constant(np.ones((1, 1, 1, 4)), "int8", scale=1)), "int32; requantize"),
    ],
)
def test_what_tflite_cannot_express_is_an_error_and_no_file(build, message, tmp_path):
    graph = ir.collect([build(ops.input("x", (1, 4, 4, 4), "int8", scale=1))])
    with pytest.raises(ModelError, match=message):
        formats.save(graph, tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())

"""What a saved TFLite file keeps of the one that it came from, and the versions of its operators."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import offloadlab as ol
from offloadlab import ir, ops
from offloadlab.formats import tflite
from offloadlab.formats.tflite import versions
from offloadlab.formats.tflite.schema_values import numbers, operator_name
from offloadlab.passes.fusion import fuse_followers
from tests.support.needs import corpus
from tests.support.tflite_files import Sketch, unpack

RNG = np.random.default_rng(0)
IMAGE = (1, 8, 8, 2)


def stated_versions(data):
    """The highest for each operator, which is what a converter writes."""
    model, found = unpack(data), {}
    for operator in model.subgraphs[0].operators:
        code = model.operatorCodes[operator.opcodeIndex]
        found[operator_name(code)] = max(code.version, found.get(operator_name(code), 0))
    return found


def written_anew(graph):
    nodes = (replace(node, source=None) if node.op != ir.OPAQUE else node for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes), origin=ir.Origin())


@pytest.mark.parametrize(
    "name",
    ["kws_int8", "resnet8_float32", "yolo_face_int8", "deeplabv3_dm05_uint8", "movenet_lightning_int8"],
)
def test_versions_are_the_converter_s(name):
    graph = ol.load(corpus(f"{name}.tflite"))
    theirs, ours = map(stated_versions, (graph.origin.data, tflite.write(written_anew(graph)).data))
    assert ours == theirs
    stated = graph.origin.encoding.metadata["min_runtime_version"].rstrip(b"\0").decode()
    # Early converters worked this out before they quantized, so theirs can be too low.
    assert versions.oldest_runtime(theirs.items()) >= tuple(map(int, stated.split(".")))


def test_the_oldest_runtime_is_the_converter_s():
    for name in ("yolo_face_int8", "movenet_lightning_int8", "resnet8_float32"):
        graph = ol.load(corpus(f"{name}.tflite"))
        ours = ".".join(map(str, versions.oldest_runtime(stated_versions(graph.origin.data).items())))
        assert ours.encode() == graph.origin.encoding.metadata["min_runtime_version"].rstrip(b"\0")


def weights(*shape):
    return ops.constant(np.ones(shape), "float32")


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: ops.relu(ops.conv2d_transpose(x, weights(2, 3, 3, 2))), {"TRANSPOSE_CONV": 4}),
        (lambda x: ops.conv2d_transpose(x, weights(2, 3, 3, 2)), {"TRANSPOSE_CONV": 3}),
        (lambda x: ops.conv2d(ops.reshape(x, (1, 8, 4, 4)), weights(2, 1, 1, 2), groups=2), {"CONV_2D": 6}),
        (lambda x: ops.conv2d(x, weights(2, 3, 3, 1), groups=2, dilation=2), {"DEPTHWISE_CONV_2D": 2}),
        (lambda x: ops.transpose(ops.reshape(x, (2, 2, 2, 2, 8)), (4, 3, 2, 1, 0)), {"TRANSPOSE": 4}),
        (lambda x: ops.cast(x, "int8"), {"CAST": 3}),
    ],
)
def test_a_feature_raises_the_version(build, expected):
    graph = ir.collect([build(ops.input("x", IMAGE))])
    fused = fuse_followers(graph)
    assert stated_versions(tflite.write(fused).data).items() >= expected.items()


@pytest.mark.parametrize("resolver", [OpResolverType.BUILTIN, OpResolverType.BUILTIN_REF])
def test_litert_knows_every_version(resolver):
    unknown = []
    for name, (releases, needs) in versions._HISTORY.items():
        assert max(needs.values(), default=1) <= len(releases.split()), name
        for version in {needs.get("always", 1), *needs.values(), *[99] * (name == "ADD")}:
            s = Sketch()
            s.operator(name, [s.input((1,))], [s.output((1,))], version=version)
            try:
                Interpreter(model_content=s.data, experimental_op_resolver_type=resolver)
            except ValueError as error:
                unknown += [(name, version)] * ("Didn't find op" in str(error))
    # Only TFLite Micro has the LSTM with 16-bit activations, so LiteRT is right to refuse it.
    assert unknown == [("ADD", 99), ("UNIDIRECTIONAL_SEQUENCE_LSTM", 5)]


def described(signature=(-1, -1, -1, 2), padding=0, flatten=False):
    """A float model with two inputs and outputs in odd order, a second signature, metadata and a zip."""
    s = Sketch()

    def marked(**fields):
        return {"shapeSignature": list(signature), **fields}

    y, z = s.tensor(IMAGE, **marked(name="y")), s.tensor(IMAGE, **marked(name="z"))
    b, a = s.input(IMAGE, **marked(name="b:0")), s.input(IMAGE, **marked(name="a:0"))
    w, bias = s.constant(RNG.normal(size=(2, 3, 3, 2)), "float32"), s.constant([0, 0], "float32")
    s.operator("CONV_2D", [a, w, bias], [y], "Conv2D", strideH=1, strideW=1, padding=padding)
    s.operator("ADD", [y, b], [z], "Add")
    if flatten:
        square, z = z, s.tensor((1, 128), name="flat", shapeSignature=[-1, 128])
        s.operator("RESHAPE", [square, s.constant([-1, 128])], [z])
    s.graph.outputs += [z, y]
    s.start_subgraph()
    s.operator("NEG", [s.input((2,))], [s.output((2,))])
    names = schema.TensorMapT
    s.model.signatureDefs = [
        schema.SignatureDefT([names("a", a), names("b", b)], [names("y", y), names("z", z)], "main", 0),
        schema.SignatureDefT([names("x", 0)], [names("minus", 1)], "other", 1),
    ]
    entries = {"min_runtime_version": b"1.9.0".ljust(16, b"\0"), "TFLITE_METADATA": b"m", "author": b"x"}
    entries["OfflineMemoryAllocation"] = np.int32([0, 1, 1, -1]).tobytes()
    s.model.metadata = [schema.MetadataT(name, s.buffer(content)) for name, content in entries.items()]
    stream = io.BytesIO(s.data)
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    return stream.getvalue()


def quantized(graph):
    return ol.quantize(graph, [[RNG.normal(size=x.shape).astype("float32") for x in graph.inputs]] * 2)


def with_relu(graph):
    y = graph.nodes[0].output
    return ir.rewrite(graph, {y: ops.relu(y)})


def input_marks(data):
    main = unpack(data).subgraphs[0]
    return [numbers(main.tensors[index].shapeSignature) for index in main.inputs]


def run_signature(data, key, **arrays):
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    return interpreter.get_signature_runner(key)(**arrays)


@pytest.mark.parametrize("change", [quantized, with_relu])
def test_a_changed_model_keeps_what_is_still_true(change):
    graph = change(ol.load(described()))
    written = tflite.write(graph)
    saved = ol.load(written.data)
    assert [value.name for value in (*saved.inputs, *saved.outputs)] == ["b:0", "a:0", "z", "y"]

    b, a = (RNG.uniform(-50, 50, IMAGE).astype(x.dtype) for x in graph.inputs)
    found = run_signature(written.data, "main", a=a, b=b)
    np.testing.assert_allclose([found["z"], found["y"]], ol.run(graph, [b, a]), atol=1e-3)
    assert run_signature(written.data, "other", x=np.float32([1, 2]))["minus"].tolist() == [-1, -2]

    assert input_marks(written.data) == [[-1, -1, -1, 2]] * 2
    larger = np.ones((3, 5, 11, 2), a.dtype)
    assert run_signature(written.data, "main", a=larger, b=larger)["z"].shape == larger.shape

    metadata = saved.origin.encoding.metadata
    assert list(metadata) == ["min_runtime_version", "TFLITE_METADATA", "author"]
    assert metadata["min_runtime_version"].rstrip(b"\0") == (b"1.14.0" if change is quantized else b"1.9.0")
    assert zipfile.ZipFile(io.BytesIO(written.data)).read("labels.txt") == b"cat\ndog\n"
    (loss,) = written.lost
    assert "OfflineMemoryAllocation" in loss


def test_an_unchanged_model_loses_nothing():
    graph = ol.load(described())
    written = tflite.write(graph)
    assert not written.lost and zipfile.is_zipfile(io.BytesIO(written.data))
    assert ol.load(written.data).origin.encoding.metadata == graph.origin.encoding.metadata


def test_saving_warns_of_what_is_lost_and_only_then(tmp_path, recwarn):
    ol.save(graph := ol.load(described()), tmp_path / "copy.tflite")
    assert not recwarn
    with pytest.warns(UserWarning, match="this copy lacks the metadata OfflineMemoryAllocation") as caught:
        ol.save(with_relu(graph), tmp_path / "copy.tflite")
    assert caught[0].filename == __file__


def test_a_new_reshape_follows_the_batch_and_fixes_the_rest():
    written = tflite.write(quantized(ol.load(described(flatten=True))))
    assert input_marks(written.data) == [[-1, 8, 8, 2]] * 2
    assert sum("dynamic axis" in loss for loss in written.lost) == 4
    batch = RNG.integers(-128, 128, (3, 8, 8, 2)).astype("int8")
    together = run_signature(written.data, "main", a=batch, b=batch)["z"]
    np.testing.assert_array_equal(
        together[2:], run_signature(written.data, "main", a=batch[2:], b=batch[2:])["z"]
    )


def test_a_size_that_is_built_into_a_new_operator_ends_the_marks():
    graph = ol.load(described())
    z = graph.outputs[0]
    written = tflite.write(ir.rewrite(graph, {z: ops.add(z, weights(*IMAGE))}))
    assert input_marks(written.data) == [[-1, 8, 8, 2]] * 2
    written = tflite.write(ir.rewrite(graph, {z: ops.reshape(ops.reshape(z, (128,)), IMAGE)}))
    assert input_marks(written.data) == [[]] * 2


@pytest.mark.parametrize("shape", [IMAGE, (2, 4, 6, 2)])
def test_bound_axes_are_saved_as_static(shape):
    written = tflite.write(ol.load(described(), shapes={"a:0": shape, "b:0": shape}))
    assert not any(numbers(tensor.shapeSignature) for tensor in unpack(written.data).subgraphs[0].tensors)
    assert [value.shape for value in ol.load(written.data).outputs] == [shape] * 2
    assert any("OfflineMemoryAllocation" in loss for loss in written.lost) == (shape != IMAGE)


def test_other_outputs_change_the_signature_and_end_the_metadata_about_them():
    graph = ol.load(described())
    written = tflite.write(ir.rewrite(graph, {}, outputs=graph.outputs[:1]))
    ones = np.ones(IMAGE, "float32")
    assert list(run_signature(written.data, "main", a=ones, b=ones)) == ["z"]
    assert "TFLITE_METADATA" in " ".join(written.lost)


def test_an_output_under_another_name_keeps_its_place_in_the_signature():
    graph = ol.load(described())
    written = tflite.write(ir.rewrite(graph, {}, outputs=[graph.inputs[0], graph.outputs[1]]))
    ones = np.ones(IMAGE, "float32")
    np.testing.assert_array_equal(run_signature(written.data, "main", a=ones, b=2 * ones)["z"], 2 * ones)
    assert "the name of output 'z', which is now 'b:0'" in written.lost


def test_a_piece_of_a_model_goes_without_its_descriptions():
    graph = ol.load(described())
    written = tflite.write(graph.part(graph.nodes[1:]))
    model = unpack(written.data)
    assert (len(model.subgraphs), model.signatureDefs, model.metadata) == (1, None, None)
    assert {"the signature 'other'", "1 other subgraph", "the appended zip"} <= set(written.lost)


def test_a_damaged_zip_is_a_loss_and_no_error():
    written = tflite.write(ol.load(described().replace(b"cat\ndog", b"cow\ndog")))
    assert "the appended zip, which cannot be read" in written.lost[0]


def test_constants_that_share_a_buffer_still_do():
    s = Sketch()
    first, between = s.constant(np.ones(1000), "float32"), s.tensor((1000,))
    second = s.tensor((1000,), buffer=s.graph.tensors[first].buffer)
    s.operator("ADD", [s.input((1000,)), first], [between], "Add")
    s.operator("MUL", [between, second], [s.output((1000,))], "Mul")
    assert len(tflite.write(with_relu(ol.load(s.data))).data) < 5000

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import Builder

from offloadlab.base.errors import WorkerError
from offloadlab.workers import litert
from tests.support.needs import corpus
from tests.support.tflite_files import Sketch

IMAGE = np.random.default_rng(0).integers(-128, 128, (1, 32, 32, 3), np.int8)


@pytest.fixture(scope="module")
def resnet():
    return corpus("resnet8_int8.tflite").read_bytes()


@pytest.mark.parametrize("place", [None, "remote", "tracker"])
def test_tensors_are_those_of_litert_in_this_process(resnet, place, request):
    direct = Interpreter(
        model_content=resnet,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    direct.allocate_tensors()
    direct.set_tensor(0, IMAGE)
    direct.invoke()
    indices = [operator["outputs"][0] for operator in direct._get_ops_details()]

    model = litert.load(resnet, keep_tensors=True, device=place and request.getfixturevalue(place))
    for index, tensor in zip(indices, model.tensors([IMAGE], indices), strict=True):
        np.testing.assert_array_equal(tensor, direct.get_tensor(index), strict=True)
    np.testing.assert_array_equal(model.run([IMAGE])[0], direct.get_tensor(indices[-1]), strict=True)


def test_only_xnnpack_makes_regions(resnet):
    assert litert.load(resnet, "xnnpack").delegated() == [list(range(12)), [13, 14]]
    assert litert.load(resnet, "optimized").delegated() == []


def test_unpacked_weights_belong_to_one_region():
    operators = [
        {"index": 0, "name": "DEQUANTIZE", "inputs": [1], "outputs": [2]},
        {"index": 1, "name": "ADD", "inputs": [0, 2], "outputs": [3]},
        {"index": 2, "name": "COS", "inputs": [3], "outputs": [4]},
        {"index": 3, "name": "ADD", "inputs": [4, 2], "outputs": [5]},
        {"index": 4, "name": "DELEGATE", "inputs": [0, 1], "outputs": [3]},
        {"index": 5, "name": "DELEGATE", "inputs": [1, 4], "outputs": [5]},
    ]
    assert litert._regions(operators) == [[0, 1], [3]]


def test_a_model_that_aborts_litert_is_an_error_and_others_still_run(resnet):
    healthy = litert.load(resnet)
    expected = healthy.run([IMAGE])
    model = schema.ModelT.InitFromPackedBuf(resnet, 0)
    graph = model.subgraphs[0]
    first_add = graph.operators[3]
    graph.tensors[first_add.outputs[0]].quantization.scale = [1e-12]
    builder = Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    with pytest.raises(WorkerError, match="LiteRT was killed by SIGABRT"):
        litert.load(bytes(builder.Output()))
    np.testing.assert_array_equal(healthy.run([IMAGE]), expected)


def test_wrong_inputs_are_errors(resnet):
    with pytest.raises(WorkerError, match="takes 1 inputs, not 0"):
        litert.load(resnet).run([])
    with pytest.raises(WorkerError, match="FLOAT32"):
        litert.load(resnet).run([IMAGE.astype(np.float32)])


def test_running_out_of_memory_is_called_that():
    s = Sketch()
    # No address space holds a petabyte.
    shape = (2**16,) * 3
    model = s.operator("NEG", [s.input(shape)], [s.output(shape)]).data
    with pytest.raises(WorkerError, match="LiteRT failed: it ran out of memory"):
        litert.load(model)

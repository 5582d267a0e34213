import io
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from offloadlab import formats, reference
from offloadlab.base.errors import InputError, LimitError, ModelError
from tests.support.needs import corpus
from tests.support.tflite_files import Sketch


def zipped(*members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for member in members:
            archive.writestr(member, "content")
    return stream.getvalue()


def addition(dtype="int8", scale=0.5, result_scale=0.5, shape=(4,), zero_point=0):
    s = Sketch()
    x = s.input(shape, dtype, scale, zero_point)
    return s.operator("ADD", [x, x], [s.output(shape, dtype, result_scale)], "Add").data


def cyclic():
    s = Sketch()
    x, a, b = s.input((1,)), s.tensor((1,)), s.output((1,))
    return s.operator("ADD", [x, b], [a]).operator("RELU", [a], [b]).data


def with_operand(**fields):
    s = Sketch()
    fields = {key: s.buffer(value) for key, value in fields.items()}
    return s.operator("ADD", [s.input((4,)), s.tensor((4,), **fields)], [s.output((4,))]).data


def misfit():
    s = Sketch()
    return s.operator("ADD", [s.input((4,)), s.input((3,))], [s.output((4,))]).data


BAD = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 98496\n",
    "saved web page": b"\n\n<!DOCTYPE html>\n<html><body>model.tflite</body></html>",
    "zip archive": zipped("model.tflite"),
    "PyTorch file": zipped("model/data.pkl", "model/version"),
    "PyTorch checkpoint": b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.",
    "Keras file": zipped("metadata.json", "config.json", "model.weights.h5"),
    r"Keras \(HDF5\)": b"\x89HDF\r\n\x1a\n" + bytes(64),
    "is text, starting with .*404": b"404: Not Found",
    "cut short: it has only 6 bytes": addition()[:6],
    "cut short or damaged": addition()[:-20],
    "has a cycle": cyclic(),
    "Operator 0 .* scale is missing": addition(scale=None, result_scale=None),
    "scales are absurd": addition(result_scale=1e-9),
    "set by infinity or the lowest float": addition(scale=1.3e36),
    "absurd quantization scale nan": addition(scale=np.nan),
    "absurd quantization scale -1": addition(scale=-1.0),
    "absurd zero point 999": addition(zero_point=999),
    "no data, and nothing gives it": with_operand(),
    "holds 3 bytes, too few": with_operand(buffer=b"abc"),
    r"cannot broadcast shapes \(4,\) and \(3,\)": misfit(),
}


@pytest.mark.parametrize("message", BAD)
def test_each_bad_file_gets_its_own_message(message, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(BAD[message])
    with pytest.raises(ModelError, match=rf"model\.tflite.*{message}"):
        formats.load(path)


def test_a_folder_or_no_file(tmp_path):
    (tmp_path / "net.onnx").touch()
    with pytest.raises(InputError, match=r"is a folder.*net\.onnx"):
        formats.load(tmp_path)
    with pytest.raises(InputError, match="There is no file"):
        formats.load(tmp_path / "absent.tflite")


def test_a_model_is_known_by_its_content_and_read_once(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(addition())
    graph = formats.load(path)
    path.write_bytes(b"")
    assert graph.origin.format == "tflite"
    assert reference.prepare(graph).run([np.int8([1, 2, 3, 4])])[0].tolist() == [2, 4, 6, 8]


def test_limits_can_be_met_and_moved(monkeypatch):
    with pytest.raises(LimitError, match="1,000,000,000,000 bytes"):
        formats.load(addition(shape=(10**6, 10**6)))
    for variable, message in (
        ("OFFLOADLAB_MAX_OPERATORS", "2 operators"),
        ("OFFLOADLAB_MAX_FILE_BYTES", "bytes"),
    ):
        monkeypatch.setenv(variable, "1")
        with pytest.raises(LimitError, match=f"{message}, above the limit of 1.*{variable}"):
            formats.load(cyclic())


def test_a_small_file_that_lists_one_table_millions_of_times_is_not_decoded():
    builder = flatbuffers.Builder(0)

    def repeated(table, times=2000):
        builder.StartVector(4, times, 4)
        for _ in range(times):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()

    tensors = repeated(schema.TensorT().Pack(builder))
    schema.SubGraphStart(builder)
    schema.SubGraphAddTensors(builder, tensors)
    subgraphs = repeated(schema.SubGraphEnd(builder))
    schema.ModelStart(builder)
    schema.ModelAddSubgraphs(builder, subgraphs)
    builder.Finish(schema.ModelEnd(builder), b"TFL3")
    with pytest.raises(ModelError, match="cut short or damaged"):
        formats.load(bytes(builder.Output()))


def test_a_real_model_cut_anywhere_is_refused():
    data = corpus("resnet8_int8.tflite").read_bytes()
    for length in (8, 100, len(data) // 2, len(data) * 99 // 100, len(data) - 8):
        with pytest.raises(ModelError, match="cut short"):
            formats.load(data[:length])
    with pytest.raises(ModelError, match="damaged"):
        formats.load(data[: len(data) // 2].ljust(len(data), b"\0"))

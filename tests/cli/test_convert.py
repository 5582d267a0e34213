import json
import shlex

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.cli import main
from offloadlab.tools import conversion
from tests.support import onnx_models
from tests.support.onnx_models import floats, model_bytes

ONNX = str(ol.examples.model("onnx"))


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(list(map(str, words)))
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


def test_a_float_model_is_given_the_one_command_that_leads_to_a_pass(command, capsys):
    digits = ol.examples.dataset(12)
    np.save("my digits.npy", np.stack([x for (x,) in digits.samples(ol.load(ONNX))]) * 16)
    flags = ["--target", "ethos-u55-128", "--inputs", "my digits.npy", "--std", "16"]
    assert main(["check", ONNX, *flags]) == 2
    (line,) = (line for line in capsys.readouterr().err.split("\n") if "offloadlab convert" in line)
    status, said = command(*shlex.split(line)[1:])
    assert status == 0 and "Quantized to int8 on 12 samples" in said and "on ONNX Runtime" in said
    assert ol.load("digits_float32_int8.tflite").inputs[0].quant.scale == pytest.approx(1 / 255)
    assert command("check", "digits_float32_int8.tflite", *flags)[0] == 0


def test_nothing_is_quantized_unasked(command):
    status, said = command("convert", ONNX, "--out", "float.tflite", "--keep-layout")
    assert status == 0 and "still a float model" in said
    assert ol.load("float.tflite").inputs[0].type.brief == "float32[1×1×8×8]"
    status, said = command("check", ONNX, "--target", "xnnpack")
    assert status == 0 and "Converted from ONNX to TFLite" in said and "Quantized" not in said


def test_a_quantized_model_is_converted_and_checked_under_its_own_indices(command, tmp_path):
    path = onnx_models.quantized(onnx_models.classifier(), tmp_path, "QDQ")
    np.savez("data.npz", x=floats(3, 3, 16, 16), labels=[1, 2, 3])
    status, said = command(
        "check", path, "--target", "ethos-u55-128", "--inputs", "data.npz", "--limit", 2, "--json", "r.json"
    )
    assert status == 0 and "Converted from ONNX to TFLite. No operator differs" in said
    result, source = json.loads((tmp_path / "r.json").read_text()), ol.load(path)
    assert result["accuracy"]["samples"] == 2 and result["model"]["sha256"] == source.origin.sha256
    convolutions = [node.index for node in source.nodes if node.label == "Conv"]
    assert [row["index"] for row in result["operators"] if row["op"] == "Conv"] == convolutions


def test_samples_are_read_as_for_the_source_where_shapes_do_not_tell():
    source = ol.load(model_bytes("net (float[1,4,4] x) => (float y) { y = Conv(x, w) }", w=floats(2, 4, 3)))
    converted, data = ol.convert(source, "tflite"), ol.Dataset(floats(3, 4, 4))
    (found,), (wanted,) = (
        ol.run(converted, conversion.for_converted(data, source, converted)),
        ol.run(source, data),
    )
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_conversion_that_went_wrong_is_not_saved(command, monkeypatch, tmp_path):
    monkeypatch.setattr("offloadlab.passes.decompositions._ERF", (0.1, 1.1))
    (tmp_path / "erf.onnx").write_bytes(model_bytes("net (float[1,8] x) => (float y) { y = Erf(x) }"))
    status, said = command("convert", "erf.onnx", "--out", "erf.tflite")
    assert status == 2 and "went wrong" in said and "operator 0 (Erf)" in said
    assert not (tmp_path / "erf.tflite").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([ONNX, "--out", "m.onnx"], "must end in .tflite"),
        ([ONNX, "--out", "m.tflite", "--activations", "int16"], "--activations needs --calibrate"),
        ([ONNX, "--out", "m.tflite", "--calibrate", "none.npy"], "none.npy"),
        ([ol.examples.model(), "--out", "m.tflite"], "quantized already"),
        ([ol.examples.model("float32"), "--out", "m.tflite"], "TFLite model already"),
        ([ONNX, "--out", ol.examples.model()], "would overwrite a model"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(command, tmp_path, words, message):
    status, said = command("convert", *words)
    assert status == 2 and message in said and not list(tmp_path.iterdir())


def test_a_saved_model_still_names_its_original_and_takes_its_samples(command, tmp_path):
    (tmp_path / "net.onnx").write_bytes(onnx_models.classifier().SerializeToString())
    np.save("x.npy", floats(3, 3, 16, 16))
    assert command("convert", "net.onnx", "--out", "float.tflite")[0] == 0
    assert command("convert", "float.tflite", "--out", "int8.tflite", "--calibrate", "x.npy")[0] == 0
    assert command("convert", "net.onnx", "--out", "direct.tflite", "--calibrate", "x.npy")[0] == 0
    source = ol.load("net.onnx")
    for path in ("int8.tflite", "direct.tflite"):
        status, said = command("check", path, "--inputs", "x.npy", "--json", "r.json")
        assert status == 0 and "converted from net.onnx" in said
        rows = json.loads((tmp_path / "r.json").read_text())["operators"]
        assert {row["original"] for row in rows} <= {f"{node.label} {node.index}" for node in source.nodes}
        convolutions = [f"Conv {node.index}" for node in source.nodes if node.label == "Conv"]
        assert [row["original"] for row in rows if "CONV" in row["op"]] == convolutions
        assert convolutions[0] in said


def test_an_input_whose_shape_hides_its_new_layout_gets_a_note():
    source = ol.load(model_bytes("net (float[1,4,4] x) => (float y) { y = Conv(x, w) }", w=floats(2, 4, 3)))
    assert 'samples need layout="NCHW"' in " ".join(ol.convert(source, "tflite").origin.notes)


@pytest.mark.parametrize("shape", [(1, 4, 4), (1, 4, 4, 4)])
def test_a_shape_that_fits_both_layouts_is_never_read_silently(shape, command):
    text = f"net (float[{','.join(map(str, shape))}] x) => (float y) {{ y = Conv(x, w) }}"
    source = ol.load(model_bytes(text, w=floats(2, 4, *[3] * (len(shape) - 2))))
    converted, first = ol.convert(source, "tflite"), floats(3, *shape[1:])
    (wanted,) = ol.run(source, ol.Dataset(first))
    for data in (ol.Dataset(first, layout="NCHW"), ol.Dataset(np.moveaxis(first, 1, -1), layout="NHWC")):
        np.testing.assert_allclose(ol.run(converted, data)[0], wanted, atol=1e-5)
        assert "both layouts" not in " ".join(ol.quantize(converted, data).origin.notes)
    with pytest.warns(UserWarning, match="fits both layouts"):
        assert "fits both layouts" in " ".join(ol.quantize(converted, first).origin.notes)
    ol.save(converted, "net.tflite")
    np.save("x.npy", first)
    check = ("check", "net.tflite", "--target", "xnnpack")
    assert (
        "both layouts" not in command(*check)[1] + command(*check, "--inputs", "x.npy", "--layout", "NCHW")[1]
    )
    with pytest.raises(ol.InputError, match="layout applies to images"):
        ol.Dataset(first, layout="NCHW").samples(source)


def test_an_axis_of_size_one_tells_the_layouts_apart():
    source = ol.load(
        model_bytes("net (float[1,4,1,4] x) => (float y) { y = Conv(x, w) }", w=floats(2, 4, 1, 3))
    )
    data = ol.Dataset(floats(3, 4, 1, 4))
    np.testing.assert_allclose(
        ol.run(ol.convert(source, "tflite"), data)[0], ol.run(source, data)[0], atol=1e-5
    )

"""Sizes that a model's file leaves open come from the inputs."""

import numpy as np
import pytest
from PIL import Image

import offloadlab as ol
from tests.support.onnx_models import floats, model_bytes
from tests.support.tflite_files import Sketch


def checked(tmp_path, text, inputs, constants=None, **options):
    (tmp_path / "m.onnx").write_bytes(model_bytes(text, **(constants or {})))
    if isinstance(inputs, dict):
        np.savez(tmp_path / "x.npz", **inputs)
    result = ol.check(
        tmp_path / "m.onnx", inputs=tmp_path / "x.npz" if isinstance(inputs, dict) else inputs, **options
    ).result
    assert result.passed, result.answer
    return [value.shape for value in result.plan.graph.inputs], result.samples


@pytest.mark.parametrize(
    ("declared", "given", "shape", "samples"),
    [
        ("[N,T]", (1, 16), (1, 16), 1),
        ("[N,T]", (5, 16), (1, 16), 5),
        ("[N,T]", (5, 2, 16), (2, 16), 5),
        ("[N,4]", (5, 4), (1, 4), 5),
        ("[2,T]", (2, 16), (2, 16), 1),
        ("[]", (3, 16), (3, 16), 1),
    ],
)
def test_an_array_gives_its_sizes(tmp_path, declared, given, shape, samples):
    text = f"g (float{declared} x) => (float[] y) {{ y = Relu(x) }}"
    assert checked(tmp_path, text, {"x": floats(*given)}) == ([shape], samples)


def test_inputs_of_one_sample_need_no_common_first_axis(tmp_path):
    text = """g (float[N,T] x, float[2,N,3] state, float gain) => (float[] y, float[] z) {
        y = Mul(x, gain) z = Neg(state) }"""
    inputs = {"state": floats(2, 1, 3), "x": floats(1, 8), "gain": np.float32(2)}
    assert checked(tmp_path, text, inputs) == ([(1, 8), (2, 1, 3), ()], 1)


def test_a_folder_of_arrays_or_images_gives_its_first_samples_sizes(tmp_path):
    text = "g (float[N,3,H,W] x) => (float[] y) { y = Conv(x, w) }"
    for kind in ("arrays", "images"):
        (tmp_path / kind).mkdir()
    for n in range(2):
        np.save(tmp_path / "arrays" / f"{n}.npy", floats(3, 6, 9, seed=n))
        Image.fromarray(np.uint8(floats(6, 9, 3, seed=n) * 20 + 99)).save(tmp_path / "images" / f"{n}.png")
    for kind in ("arrays", "images"):
        assert checked(tmp_path, text, tmp_path / kind, {"w": floats(2, 3, 3, 3)}) == ([(1, 3, 6, 9)], 2)


def test_a_shape_that_the_caller_gives_wins(tmp_path):
    text = "g (float[N,T] x) => (float[] y) { y = Relu(x) }"
    assert checked(tmp_path, text, {"x": floats(5, 16)}, shapes={"x": (5, 16)}) == ([(5, 16)], 1)
    with pytest.raises(ol.Error, match=r"has shape \(1, 8\)"):
        checked(tmp_path, text, {"x": floats(5, 16)}, shapes={"x": (1, 8)})


def test_tflite_takes_them_too_but_not_for_a_fixed_axis(tmp_path):
    sketch = Sketch()
    x, y = (make((1, 1, 4), shapeSignature=[1, -1, 4]) for make in (sketch.input, sketch.output))
    (tmp_path / "m.tflite").write_bytes(sketch.operator("TANH", [x], [y]).data)
    np.save(tmp_path / "good.npy", floats(3, 1, 7, 4))
    np.save(tmp_path / "bad.npy", floats(3, 1, 7, 5))
    result = ol.check(tmp_path / "m.tflite", "xnnpack", inputs=tmp_path / "good.npy").result
    assert (result.plan.graph.inputs[0].shape, result.samples) == ((1, 7, 4), 3)
    with pytest.raises(ol.Error, match="has shape"):
        ol.check(tmp_path / "m.tflite", "xnnpack", inputs=tmp_path / "bad.npy")

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import offloadlab as ol
from offloadlab import ops
from tests.support.oracles import litert_outputs


def model(shape=(1, 2, 3), dtype="float32", **quant):
    return ol.graph(ops.reshape(ol.input("x", shape, dtype, **quant), -1))


def read(dataset, graph):
    return np.stack([x for (x,) in dataset.samples(graph)])


STACK = np.arange(24, dtype=np.float32).reshape(4, 2, 3)


def in_folder(path):
    for name, sample in zip(("s1", "s2", "S10", "s11"), STACK, strict=True):
        np.save(path / name, sample[None])
    (path / "._s1.npy").write_bytes(b"a resource fork")
    (path / "README.txt").write_text("about")
    return path


def saved(write, name):
    def make(path):
        write(path / name)
        return path / name

    return make


FORMS = {
    "array": lambda _: STACK,
    "with the batch axis": lambda _: STACK[:, None],
    "dict": lambda _: {"x": STACK},
    "list": lambda _: list(STACK),
    "generator of lists": lambda _: ([sample[None]] for sample in STACK),
    "npy": saved(lambda path: np.save(path, STACK), "a.npy"),
    "big-endian float64": saved(lambda path: np.save(path, STACK.astype(">f8")), "a.npy"),
    "column-major": saved(lambda path: np.save(path, np.asfortranarray(STACK)), "a.npy"),
    "npz by name": saved(lambda path: np.savez_compressed(path, x=STACK), "a.npz"),
    "npz by position": saved(lambda path: np.savez(path, STACK), "a.npz"),
    "folder in natural order": in_folder,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples_every_time(form, tmp_path):
    dataset = ol.Dataset(FORMS[form](tmp_path))
    assert len(dataset) == 4
    for _ in range(2):
        found = read(dataset, model())
        assert found.dtype == np.float32
        np.testing.assert_array_equal(found, STACK[:, None])
    assert str(tmp_path.parent) not in dataset.samples(model()).source + repr(dataset)


def test_an_array_of_the_inputs_own_shape_is_one_sample():
    assert read(ol.Dataset(STACK[0], labels=[1]), model()).shape == (1, 1, 2, 3)
    assert read(ol.Dataset(STACK), model((4, 2, 3))).shape == (1, 4, 2, 3)


def test_inputs_are_found_by_name_whatever_their_order():
    a, b = ol.input("a", (1, 2)), ol.input("b", (1, 2))
    graph, ones = ol.graph(ops.subtract(a, b)), np.ones((3, 2))
    samples = ol.Dataset({"b": ones, "a": 5 * ones}).samples(graph)
    assert [ol.run(graph, sample)[0].tolist() for sample in samples] == [[[4, 4]]] * 3
    with pytest.raises(ol.Error, match=r"'a' has shape \(3, 2\) and 'b' has shape \(2, 2\)"):
        list(ol.Dataset({"a": ones, "b": ones[:2]}).samples(graph))
    with pytest.raises(ol.Error, match="'a' and 'b', but the data has 'a' and 'c'"):
        ol.Dataset({"a": ones, "c": ones}).samples(graph)


@pytest.mark.parametrize("compressed", [False, True])
def test_a_stacked_file_is_never_held_whole(compressed, tmp_path):
    data = np.ones((400, 10_000), np.float32)
    path = tmp_path / ("a.npz" if compressed else "a.npy")
    (np.savez_compressed if compressed else np.save)(path, data)
    graph = model((1, 10_000))
    tracemalloc.start()
    total = sum(x.sum() for (x,) in ol.Dataset(path).samples(graph))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == data.size and peak < data.nbytes / 10


@given(st.floats(1e-3, 10), st.integers(-128, 127), st.integers(0, 99))
def test_floats_are_quantized_as_litert_does(tmp_path_factory, scale, zero_point, seed):
    steps = np.random.default_rng(seed).integers(-256, 255, (1, 64)) / 2
    real = ((steps - zero_point) * scale).astype(np.float32)
    path = tmp_path_factory.getbasetemp() / "quantize.tflite"
    ol.save(ol.graph(ops.quantize(ol.input("x", (1, 64)), scale=scale, zero_point=zero_point)), path)
    found = read(ol.Dataset(real), model((1, 64), "int8", scale=scale, zero_point=zero_point))
    np.testing.assert_array_equal(found, litert_outputs(path.read_bytes(), [real]))


def test_clipping_warns_once_with_its_share():
    samples = ol.Dataset(STACK).samples(model(dtype="uint8", scale=17 / 255))
    with pytest.warns(
        UserWarning, match=r"6 values \(25%\) clipped at input 'x', which holds 0 to 17"
    ) as seen:
        assert max(x.max() for (x,) in samples) == 255
    assert len(seen) == 1 and samples.notes == (str(seen[0].message),)


@pytest.mark.parametrize(
    ("data", "graph", "message"),
    [
        (
            STACK.swapaxes(1, 2),
            model(),
            r"has shape \(1, 2, 3\), not \(3, 2\). The axes are in another order",
        ),
        (STACK[:, :1], model(), "first axis counts samples"),
        (STACK.astype("uint8"), model(dtype="int8", scale=1), "is int8, but the data is uint8.*stored"),
        (STACK.astype("int8"), model(), "is float32, but the data is int8"),
        (STACK, model(dtype="int32"), "is int32, but the data is float32"),
        (STACK.astype(int) * 20, model(dtype="int8"), "Sample 1 .* cannot hold 140"),
        (STACK * np.nan, model(dtype="int8", scale=1), "NaN"),
        (STACK[:0], model(), "no sample"),
        (5, model(), "not int"),
    ],
)
def test_data_that_does_not_fit_says_how(data, graph, message):
    with pytest.raises(ol.Error, match=message):
        read(ol.Dataset(data), graph)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-5], "cut short"),
        (lambda data: data[:20], "cut short"),
        (lambda data: b"PK\3\4" + data, "damaged"),
        (lambda data: pickle.dumps([1]), "pickle"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (lambda data: b"1,2,3", "not a NumPy file"),
        (lambda data: data.replace(b"'<f4'", b"'|O' "), "never unpickled"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(spoil, message, tmp_path):
    np.save(tmp_path / "a.npy", STACK)
    (tmp_path / "a.npy").write_bytes(spoil((tmp_path / "a.npy").read_bytes()))
    with pytest.raises(ol.Error, match=rf"a\.npy.*{message}"):
        ol.Dataset(tmp_path / "a.npy")


PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


@pytest.fixture
def photos(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.PNG")
    return tmp_path


def test_image_options_are_applied_and_repeated(photos):
    dataset = ol.Dataset(photos, channels="bgr", mean=(1, 2, 3), std=2)
    wanted = ((PIXELS[..., ::-1] - np.array([1, 2, 3])) / 2).transpose(2, 0, 1)
    np.testing.assert_array_equal(read(dataset, model((1, 3, 6, 8)))[0, 0], wanted)
    source = dataset.samples(model((1, 3, 6, 8))).source
    assert source.endswith("(stretched to 8×6, bilinear, BGR, NCHW, mean 1/2/3, std 2)")


def test_cropping_keeps_the_centre_and_none_refuses_to_resize(photos):
    graph = model((1, 6, 6, 3), "uint8", scale=1 / 255)
    np.testing.assert_array_equal(read(ol.Dataset(photos, resize="crop"), graph)[0, 0], PIXELS[:, 1:7])
    with pytest.raises(ol.Error, match="is 8×6, but the model takes 6×6"):
        read(ol.Dataset(photos, resize="none"), graph)


def test_the_clipping_warning_gives_a_normalisation_that_works(photos):
    graph = model((1, 6, 8, 3), "int8", scale=1 / 127.5, zero_point=-1)
    with pytest.warns(UserWarning, match=r"mean=127 and std=127\.5"):
        read(ol.Dataset(photos), graph)
    np.testing.assert_array_equal(read(ol.Dataset(photos, mean=127, std=127.5), graph)[0, 0], PIXELS - 128.0)


def test_photos_are_turned_upright_and_sixteen_bits_are_scaled(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(PIXELS[::-1, ::-1, 0]).save(tmp_path / "1.png", exif=exif)
    Image.fromarray(PIXELS[..., 0] * np.uint16(257)).save(tmp_path / "2.png")
    np.testing.assert_array_equal(read(ol.Dataset(tmp_path), model((1, 6, 8)))[:, 0], [PIXELS[..., 0]] * 2)


def test_what_is_unclear_about_images_is_an_error_or_a_note(photos):
    with pytest.raises(ol.Error, match="first or last"):
        ol.Dataset(photos).samples(model((1, 3, 3, 3)))
    with pytest.raises(ol.Error, match="apply to images"):
        ol.Dataset(STACK, channels="BGR")
    (photos / "b.heic").write_bytes(b"...")
    assert "b.heic" in ol.Dataset(photos).samples(model((1, 6, 8, 3))).notes[0]
    (photos / "c.jpg").write_bytes(b"<html>")
    with pytest.raises(ol.Error, match=r"c\.jpg as an image"):
        read(ol.Dataset(photos), model((1, 6, 8, 3)))
    np.save(photos / "d.npy", STACK)
    with pytest.raises(ol.Error, match="both arrays"):
        ol.Dataset(photos)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_ink_on_a_transparent_ground_is_laid_over_white(mode, tmp_path):
    ink = PIXELS[..., 0] > 128
    if mode == "P":
        image = Image.fromarray(ink.astype(np.uint8))
        image.putpalette([0] * 6)
        image.save(tmp_path / "a.png", transparency=0)
    else:
        image = Image.new(mode, (8, 6))
        image.putalpha(Image.fromarray(ink * np.uint8(255)))
        image.save(tmp_path / "a.png")
    Image.new("RGBA", (8, 6), "black").save(tmp_path / "opaque.png")
    samples = ol.Dataset(tmp_path).samples(model((1, 6, 8)))
    np.testing.assert_array_equal([x[0] for (x,) in samples], [255 * ~ink, 0 * ink])
    assert samples.notes == ("Transparent pixels were laid over white: a.png.",)


@pytest.mark.parametrize("brightest", [1020, 65535])
def test_a_pgm_of_more_than_8_bits_is_scaled_by_its_own_range(brightest, tmp_path):
    deep = (PIXELS[..., 0].astype(int) * (brightest // 255)).astype(">u2")
    (tmp_path / "a.pgm").write_bytes(b"P5 8 6 %d\n" % brightest + deep.tobytes())
    np.testing.assert_array_equal(read(ol.Dataset(tmp_path), model((1, 6, 8)))[0, 0], PIXELS[..., 0])


@pytest.mark.parametrize("name", ["a.tif", "a.gif"])
def test_further_pages_get_a_note(name, tmp_path):
    first, *others = (Image.fromarray(PIXELS[..., channel]) for channel in range(3))
    first.save(tmp_path / name, save_all=True, append_images=others)
    samples = ol.Dataset(tmp_path / name).samples(model((1, 6, 8)))
    np.testing.assert_array_equal([x[0] for (x,) in samples], [PIXELS[..., 0]])
    assert samples.notes == (f"Only the first of several pages or frames was read: {name}.",)

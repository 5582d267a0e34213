import numpy as np
import pytest

import offloadlab as ol
from offloadlab import cli, ops

A = np.arange(18, dtype=np.int8).reshape(3, 1, 2, 3)
B = np.arange(6, dtype=np.float32).reshape(3, 1, 2) / 4
ONE = ol.graph(ops.relu(ol.input("x", (1, 2, 3), "int8", scale=0.5)))
TWO = ol.graph([ops.relu(ol.input("x:0", (1, 2, 3), "int8", scale=0.5)), ops.relu(ol.input("x:0_1", (1, 2)))])


def written(folder, files):
    """The path to give: the only file, or else their folder."""
    for name, arrays in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"".join(array.tobytes() for array in arrays))
    return folder / name if len(files) == 1 else folder


def columns(path, graph, **options):
    return [np.stack(arrays) for arrays in zip(*ol.Dataset(path, **options).samples(graph), strict=True)]


@pytest.mark.parametrize("files", [{"all.BIN": A}, {"s1.raw": A[0], "s2.raw": A[1], "s10.raw": A[2]}])
def test_one_input(files, tmp_path):
    path = written(tmp_path, files)
    np.testing.assert_array_equal(columns(path, ONE), [A], strict=True)
    assert ol.Dataset(path).samples(ONE).source.endswith(", read as int8[1×2×3]")


def each(first, second):
    return {name.format(n): [data[n]] for name, data in ((first, A), (second, B)) for n in range(3)}


@pytest.mark.parametrize(
    "files",
    [
        {"all.bin": [data[n] for n in range(3) for data in (A, B)]},
        {f"input_{n}.bin": [A[n], B[n]] for n in range(3)},
        {"input_0.bin": A, "input_1.bin": B},
        {"x_0.bin": A, "x_0_1.bin": B},
        each("run{}/input0.bin", "run{}/input1.bin"),
        each("{}_in0.bin", "{}_in1.bin"),
        each("x-0/s{}.bin", "x-0-1/s{}.bin"),
    ],
)
def test_several_inputs(files, tmp_path):
    path = written(tmp_path, files)
    for found, wanted in zip(columns(path, TWO), (A, B), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert ol.Dataset(path).samples(TWO).labels is None


@pytest.mark.parametrize(
    ("files", "graph", "message"),
    [
        ({"a.bin": A.ravel()[:-1]}, ONE, r"17 bytes, which is not a whole number of samples of 6 \(int8"),
        ({"a.bin": []}, ONE, "0 bytes"),
        ({"a.bin": A[0], "b.bin": A[1].astype("f")}, ONE, r"b\.bin has 24 bytes, which is not one sample"),
        ({"a.bin": A, "b.bin": B}, TWO, r"call them input_0\.bin"),
        ({"input_0.bin": A, "input_1.bin": B[:2]}, TWO, "3 of 'x:0' and 2 of 'x:0_1'"),
        (
            {"input_0.bin": B[:2], "input_1.bin": B[:2]},
            ol.graph(ops.add(ol.input("a", (1, 2)), ol.input("b", (1, 2)))),
            "could be one sample of every input, or several samples of one",
        ),
    ],
)
def test_sizes_that_do_not_fit_are_an_error(files, graph, message, tmp_path):
    with pytest.raises(ol.InputError, match=message):
        columns(written(tmp_path, files), graph)


def test_labels_and_a_limit_count_the_samples_in_the_file(tmp_path):
    path = written(tmp_path, {"all.bin": A})
    assert len(ol.Dataset(path, [2, 0, 1], limit=2).samples(ONE)) == 2
    with pytest.raises(ol.Error, match=r"3 samples .* but 2 labels"):
        ol.Dataset(path, [2, 0]).samples(ONE)
    with pytest.raises(ol.Error, match="mean and std do not apply"):
        ol.Dataset(path, mean=128).samples(ONE)


def test_bytes_that_start_like_a_zip_and_an_array_that_is_called_bin(tmp_path):
    assert columns(written(tmp_path, {"a.bin": np.int8(list(b"PKabcd"))}), ONE)[0].size == 6
    np.save(tmp_path / "b.npy", A)
    np.testing.assert_array_equal(columns((tmp_path / "b.npy").rename(tmp_path / "b.bin"), ONE), [A])


def test_a_boards_dumps_are_checked(tmp_path):
    graph = ol.load(ol.examples.model())
    inputs = [x for (x,) in ol.examples.dataset(limit=3).samples(graph)]
    outputs = [ol.run(graph, x)[0] for x in inputs]
    command = ["check", str(ol.examples.model()), "--target", "xnnpack"]
    command += [
        "--inputs",
        str(written(tmp_path, {"in.bin": inputs})),
        "--outputs",
        str(tmp_path / "out.bin"),
    ]
    for order, status in ((outputs, 0), (outputs[::-1], 1)):
        written(tmp_path, {"out.bin": order})
        assert cli.main(command) == status

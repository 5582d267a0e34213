"""Reading ExecuTorch programs, their host kernels, and damage to them and to TOSA files."""

import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import offloadlab as ol
from tests.support.executorch_files import Program
from tests.support.tosa_files import file, table, tensor

STORED = Path(__file__).parents[1] / "stored/executorch"
PROGRAM, TOSA = ol.examples.model("executorch"), ol.examples.model("tosa") / "tag0.tosa"


def test_host_kernels_give_what_pytorch_does():
    graph = ol.load(STORED / "kernels.pte")
    x, *expected = np.load(STORED / "kernels.npz").values()
    assert len({node.label for node in graph.nodes}) > 60
    for value, found, wanted in zip(graph.outputs, ol.run(graph, x), expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), graph.producer[value]
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-6, err_msg=str(graph.producer[value]))


def test_a_buffer_that_the_method_changes_is_state():
    graph, frames = ol.load(STORED / "state.pte"), np.ones((3, 1, 4), np.float32)
    assert ol.run(graph, ol.Dataset(frames, sequence=True))[0][:, 0, 0].tolist() == [2, 4, 6]
    assert ol.run(graph, ol.Dataset(frames))[0][:, 0, 0].tolist() == [2, 2, 2]


def test_quantizing_multiplies_by_the_reciprocal_and_keeps_to_its_range():
    program, scale = Program(), 0.3
    settings = map(program.number, (scale, 1, -127, 127, 1))
    x = program.input((300,), "float32")
    y = program.kernel("quantized_decomposed::quantize_per_tensor", [x, *settings], program.tensor((300,)))
    ties = (np.arange(-150, 150, dtype=np.float32) + 0.5) * np.float32(scale)
    found = ol.run(ol.load(program.file(y)), ties)[0]
    np.testing.assert_array_equal(found, (np.rint(ties * (1 / np.float32(scale))) + 1).clip(-127, 127))
    assert (found != (np.rint(ties / np.float32(scale)) + 1).clip(-127, 127)).any()


def test_a_channels_last_tensor_has_the_shape_that_it_has_in_memory():
    program = Program()
    x = program.input((1, 3, 4, 5), "float32", order=(0, 2, 3, 1))
    graph = ol.load(program.file(program.kernel("aten::relu", [x], program.tensor((1, 3, 4, 5), "float32"))))
    image = np.arange(60, dtype=np.float32).reshape(1, 4, 5, 3)
    np.testing.assert_array_equal(ol.run(graph, image)[0], image.transpose(0, 3, 1, 2))
    assert "Input 0 lies in memory" in graph.origin.notes[0]


def test_a_view_is_a_delegates_input_and_a_reused_address_its_output():
    program = Program()
    x = program.input((2, 6))
    negated = program.kernel("aten::neg", [x], program.tensor((2, 6)))
    view, first, second = (
        program.tensor((3, 4), at=negated),
        program.tensor((12,), at=x),
        program.tensor((5,)),
    )
    program.delegate(b"", [view], first, second, backend="OtherBackend")
    _, reshape, call = ol.load(program.file(first, second)).nodes
    assert (reshape.op, call.inputs, len(call.outputs)) == ("reshape", reshape.outputs, 2)


def test_an_unknown_kernel_is_drawn_and_named_when_it_would_run():
    program = Program()
    graph = ol.load(program.file(program.kernel("mine::relu", [program.input((2,))], program.tensor((2,)))))
    assert "mine::relu" in ol.draw(graph).svg
    with pytest.raises(ol.UnsupportedError, match=r"operator 0 \(mine::relu\)"):
        ol.run(graph, np.zeros(2, np.int8))


def test_a_program_is_read_from_the_header_that_firmware_has(tmp_path):
    numbers = ", ".join(map(hex, PROGRAM.read_bytes()))
    (tmp_path / "model_pte.h").write_text(f"__attribute__((aligned(16))) char model_pte[] = {{\n{numbers}}};")
    assert ol.structural_equal(ol.load(tmp_path / "model_pte.h"), ol.load(PROGRAM))


@pytest.mark.parametrize("path", [PROGRAM, TOSA], ids=["program", "TOSA"])
def test_a_file_cut_anywhere_is_refused(path):
    data = path.read_bytes()
    for size in np.linspace(8, len(data) - 16, 60).astype(int):
        with pytest.raises(ol.ModelError, match="cut short"):
            ol.load(data[:size])


def mutated(data, rng):
    """Most of a file is weights, so the damage goes where small numbers and offsets are."""
    words = np.frombuffer(data[: len(data) // 4 * 4], "<i4").copy()
    places = rng.choice(np.flatnonzero((words != 0) & (np.abs(words >> 16) < 64)), rng.integers(1, 4))
    words[places] = rng.choice(
        [0, 1, 2, 3, 7, -1, 255, 1 << 16, 2**31 - 1, *(words[places] + 4)], len(places)
    )
    return words.tobytes()


@pytest.mark.parametrize("path", [PROGRAM, TOSA, STORED / "kernels.pte"], ids=["program", "TOSA", "kernels"])
def test_a_mutated_file_runs_or_gets_one_of_our_errors(path, monkeypatch):
    monkeypatch.setenv("OFFLOADLAB_MAX_TENSOR_BYTES", "1e7")
    data, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(40):
        refused += 1
        with suppress(ol.Error):
            graph = ol.load(mutated(data, rng))
            ol.run(graph, ol.examples.random_dataset(graph, 1))
            refused -= 1
    assert 0 < refused < 40


def test_sizes_are_held_to_the_limits(monkeypatch):
    program = Program()
    with pytest.raises(ol.LimitError, match="OFFLOADLAB_MAX_TENSOR_BYTES"):
        ol.load(program.file(program.input((2**20, 2**11 + 1), at=program.tensor((1,)))))
    with pytest.raises(ol.LimitError, match="OFFLOADLAB_MAX_TENSOR_BYTES"):
        ol.load(file(table(tensor((2**20, 2**20)))))
    monkeypatch.setenv("OFFLOADLAB_MAX_OPERATORS", "3")
    for path in (PROGRAM, TOSA):
        with pytest.raises(ol.LimitError, match="OFFLOADLAB_MAX_OPERATORS"):
            ol.load(path)


def test_a_small_file_that_lists_one_long_table_again_and_again_is_not_read_through():
    entries = 20_000
    # A graph and its version; then every region is one table, whose blocks are that very list again.
    head = struct.pack("<I4s4HiII4Hii", 16, b"TOSA", 8, 12, 4, 8, 8, 16, 20, 8, 8, 4, 0, 8, 1)
    end = len(head) + 4 + 4 * entries
    offsets = (end + 8 - np.arange(len(head) + 4, end, 4)).astype("<u4").tobytes()
    name = struct.pack("<4HiII", 8, 12, 4, 8, 8, 8, 0) + struct.pack("<I", 100_000) + bytes(100_000)
    with pytest.raises(ol.ModelError, match="more than it has room for"):
        ol.load(head + struct.pack("<I", entries) + offsets + name)

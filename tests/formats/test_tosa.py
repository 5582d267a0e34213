"""Reading TOSA, and its arithmetic on the reference."""

import json
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import reference
from offloadlab.formats import tosa
from offloadlab.formats.tosa import reader, schema
from offloadlab.ops.tosa import UnpredictableError
from tests.support import needs
from tests.support.tosa_files import (
    CASES,
    DOUBLE_ROUND,
    const,
    conv,
    convolution,
    file,
    op,
    rescale,
    table,
    tensor,
)

SOUND = (
    "et141_cnn_u55",
    "et141_mix_u55_FAULT",
    "et160_block_u55",
    "et160_cnn16_u55",
    "et160_relu6_u55_FAULT",
)


@pytest.mark.parametrize("name", SOUND)
def test_the_reference_equals_arms_reference_model(name):
    graph = ol.load(needs.shared(f"programs/{name}.0.tosa"))
    arrays = np.load(needs.shared(f"programs/{name}.npz"))
    found = ol.run(graph, ol.Dataset(arrays["d0_in0"]))
    for position, output in enumerate(found):
        np.testing.assert_array_equal(output, arrays[f"d0_out{position}"])


def test_every_operator_of_the_integer_profile_has_a_kernel_and_survives_being_written():
    labels = set()
    for make in CASES.values():
        graph = ol.load(file(make()))
        assert all(reference.runtime_of(node) == "numpy" for node in graph.nodes)
        assert ol.structural_equal(graph, ol.load(tosa.write(graph, plain_names=True)))
        labels.update(node.label for node in graph.nodes)
    floats = {
        "FFT2D",
        "RFFT2D",
        "ERF",
        "SIGMOID",
        "TANH",
        "POW",
        "CEIL",
        "COS",
        "EXP",
        "FLOOR",
        "LOG",
        "RECIPROCAL",
        "RSQRT",
        "SIN",
        "REDUCE_PRODUCT",
    }
    extensions = {"CUSTOM", "COND_IF", "WHILE_LOOP", "VARIABLE", "VARIABLE_WRITE", "VARIABLE_READ"}
    assert labels == set(schema.OPERATORS) - floats - extensions - {"CONST", "CONST_SHAPE"}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(-(2**31), 2**31 - 1), st.integers(2**16, 2**31 - 1), st.integers(32, 62))
def test_double_rounding_is_that_of_the_specification_in_pythons_integers(x, multiplier, shift):
    graph = ol.load(
        file(rescale(tensor((1,), "int32"), shift, "int32", multiplier=multiplier, rounding=DOUBLE_ROUND))
    )
    expected = (x * multiplier + 2 ** (shift - 1) + (2**30 if x >= 0 else -(2**30))) // 2**shift
    assert ol.run(graph, np.array([x], np.int32))[0].item() == expected


def _wide():
    return tensor((1, 2), "int32")


def _summing():
    sums = convolution(
        "CONV2D", tensor((1, 1, 1, 2)), const(np.ones((1, 1, 1, 2))), (1, 1, 1, 1), zero=0
    ).made_by
    x, weights, _, *zeros = sums.inputs
    fields = sums.source.encoding.fields
    return op(
        "CONV2D", x, weights, const(2**31 - 11, "int32"), *zeros, sizes=(1, 1, 1, 1), dtype="int32", **fields
    )


# Each with the last sample that fits, and the first that does not.
OVERFLOWS = {
    "ADD": (lambda: op("ADD", _wide(), const([[1, 1]], "int32")), [0, 2**31 - 2], [0, 2**31 - 1]),
    "SUB": (lambda: op("SUB", _wide(), const([[1, 1]], "int32")), [0, 1 - 2**31], [0, -(2**31)]),
    "ABS": (lambda: op("ABS", _wide()), [0, 1 - 2**31], [0, -(2**31)]),
    "MUL": (lambda: op("MUL", _wide(), const([[4, 4]], "int32"), const(1)), [0, 2**30 - 1], [0, 2**30]),
    "RESCALE": (lambda: rescale(_wide(), 20), [-(2**19), 2**19 - 1], [0, 2**19]),
    "REDUCE_SUM": (
        lambda: op("REDUCE_SUM", _wide(), sizes=(1, 1), axis=1),
        [2**30, 2**30 - 1],
        [2**30, 2**30],
    ),
    "CONV2D": (_summing, [5, 5], [5, 6]),
}


@pytest.mark.parametrize("name", OVERFLOWS)
def test_an_overflow_is_reported_at_its_operator(name):
    make, fitting, overflowing = OVERFLOWS[name]
    graph = ol.load(file(make()))
    x, (node,) = graph.inputs[0], graph.nodes
    ol.run(graph, np.array(fitting, x.dtype).reshape(x.shape))
    with pytest.raises(UnpredictableError, match=rf"Operator {node.index} \({name}\) overflows"):
        ol.run(graph, np.array(overflowing, x.dtype).reshape(x.shape))


def test_an_index_is_the_position_in_the_file_and_a_name_the_module():
    graph = ol.load(file(conv(tensor((1, 4, 4, 3)), module="features.0")))
    assert [(node.index, node.label, node.name) for node in graph.nodes] == [
        (8, "CONV2D", "features.0"),
        (9, "RESCALE", "features.0"),
    ]


@pytest.mark.parametrize(
    "location",
    [
        'loc("/home/me/model.py":3:1)',
        json.dumps({"torch_info": {"nn_module_stack": "No module stack trace available"}}),
        json.dumps({"torch_info": {"nn_module_stack": {"a": ["/home/me/model.py", "Net"]}}}),
        json.dumps({"torch_info": {"nn_module_stack": {"a": ["", "Net"]}}}),
        "[" * 100_000,
    ],
    ids=["MLIR", "none", "a path", "the root", "deep"],
)
def test_a_location_that_names_no_module_is_dropped(location):
    assert reader._module(location) == ""


def test_what_is_not_the_integer_profile_is_drawn_but_not_run():
    graph = ol.load(file(op("EXP", tensor((2, 3), "float32"))))
    assert (graph.nodes[0].op, graph.nodes[0].label) == ("opaque", "EXP")
    with pytest.raises(ol.UnsupportedError, match="EXP"):
        ol.run(graph, np.zeros((2, 3), np.float32))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: op("ADD", _wide(), _wide(), sizes=(1, 3)),
            r"operator 0 \(ADD\). It gives int32\[1×2\], where",
        ),
        (lambda: op("ADD", tensor((2,)), tensor((2,))), "takes int32, not int8"),
        (lambda: op("TABLE", tensor((2,)), const([1, 2])), r"A table for int8 is int8\[256\]"),
        (lambda: op("MUL", _wide()), "operands or attributes do not fit"),
    ],
)
def test_an_invalid_graph_is_refused_at_its_operator(make, message):
    with pytest.raises(ol.ModelError, match=message):
        ol.load(file(make()))


def test_an_older_version_is_refused_by_name():
    data = file(table(tensor((4,))))
    version = struct.pack("<3i", 0, 0, 1)
    with pytest.raises(ol.UnsupportedError, match=r"TOSA 0\.80, and only TOSA 1\.0"):
        ol.load(data.replace(version, struct.pack("<3i", 0, 80, 0), 1))


def test_saving_gives_the_same_file_and_converts_nothing(tmp_path):
    data = file(conv(tensor((1, 4, 4, 3))))
    ol.save(ol.load(data), tmp_path / "copy.tosa")
    assert (tmp_path / "copy.tosa").read_bytes() == data
    with pytest.raises(ol.ModelError, match="read from TOSA"):
        ol.save(ol.load(ol.examples.model()), tmp_path / "other.tosa")
    for suffix in ("tflite", "onnx", "pte"):
        with pytest.raises(ol.Error):
            ol.save(ol.load(data), tmp_path / f"other.{suffix}")

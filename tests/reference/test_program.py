import gc
import weakref

import numpy as np
import pytest

from offloadlab import formats, ir, ops, reference
from offloadlab.base.errors import InputError, UnsupportedError
from offloadlab.datasets.binding import bind_inputs
from offloadlab.formats import tflite
from tests.support.oracles import litert_outputs


def run(graph, inputs, **options):
    return reference.prepare(graph, **options).run(bind_inputs(graph, inputs))


def test_duplicated_outputs_come_in_order_and_apart():
    x = ops.input("x", (2,))
    a = ops.add(x, x)
    graph = ir.collect([a, ops.add(a, x), a])
    outputs = run(graph, [1, 2])
    assert np.array(outputs).tolist() == [[2, 4], [3, 6], [2, 4]]
    assert not np.shares_memory(outputs[0], outputs[2])
    np.testing.assert_array_equal(litert_outputs(tflite.write(graph).data, [np.float32([1, 2])]), outputs)


def test_a_constant_or_an_input_as_output_is_a_copy():
    x, given = ops.input("x", (2,)), np.float32([-1, 2])
    graph = ir.collect([ops.relu(x), ops.constant([0.5, 3]), x])
    for _ in range(2):
        outputs = run(graph, given)
        assert np.array(outputs).tolist() == [[0, 2], [0.5, 3], [-1, 2]]
        for array in outputs:
            array[:] = 99


def test_a_call_runs_its_graph_and_is_written_inline():
    a, b = ops.input("a", (2,)), ops.input("b", (2,))
    body = ir.collect([ops.subtract(a, b), a], [a, b])
    x = ops.input("x", (2,))
    difference, same = ops.call(body, x, ops.relu(x), name="f")
    graph = ir.collect(list(ops.call(body, same, difference, name="f")))
    assert np.array(run(graph, [-1, 2])).tolist() == [[0, 2], [-1, 2]]
    assert np.array(litert_outputs(tflite.write(graph).data, [np.float32([-1, 2])])).tolist() == [
        [0, 2],
        [-1, 2],
    ]


def test_a_program_is_made_once_and_dies_with_its_graph():
    graph = ir.collect([ops.relu(ops.input("x", (2,)))])
    program = weakref.ref(reference.prepare(graph))
    assert reference.prepare(graph) is program()
    del graph
    gc.collect()
    assert program() is None


def test_missing_weights_stop_a_run_but_not_the_graph():
    w = ir.Value(ir.TensorType((2,), "float32"), "w", missing="w.data is absent")
    graph = ir.collect([ops.add(ops.input("x", (2,)), ops.relu(w))])
    assert reference.runtime_of(graph.nodes[-1]) is None
    with pytest.raises(UnsupportedError, match=r"w\.data is absent"):
        reference.prepare(graph)


def test_a_long_chain_is_written_loaded_compared_and_run():
    length, y = 2000, ops.input("x", (1,))
    one = ops.constant([1.0])
    for _ in range(length):
        y = ops.add(y, one)
    built = ir.collect([y])
    loaded = formats.load(tflite.write(built).data)
    assert ir.structural_equal(built, loaded)
    assert run(loaded, [0])[0].tolist() == [length]


def test_an_unknown_arithmetic_lists_the_known_ones():
    with pytest.raises(InputError, match="litert, tflite-micro, onnx or tvm"):
        reference.check_arithmetic("exact")


IMAGE = ir.collect([ops.relu(ops.input("image", (1, 4, 5, 3), "int8", scale=0.5, zero_point=-3))])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((4, 5, 3), "int8"), r"expects shape \(1, 4, 5, 3\), but found \(4, 5, 3\).*batch axis"),
        (np.zeros((1, 3, 4, 5), "int8"), "NCHW where NHWC is expected"),
        (np.zeros((7, 4, 5, 3), "int8"), "Dataset"),
        (np.zeros((1, 4, 5, 3), "float32"), r"expects dtype int8, but found float32.*x / 0.5\) - 3"),
        (np.zeros((1, 4, 5, 3), "uint8"), "expects dtype int8, but found uint8"),
        (np.full((1, 4, 5, 3), 200), "expects dtype int8, but found int64"),
        ({"picture": 0}, "expects 'image'; found 'picture'"),
        ([np.zeros(1), np.zeros(1)], "takes 1 input, 'image' .* got 2 arrays"),
        ("cat.png", "found str"),
    ],
)
def test_wrong_inputs_say_what_was_expected_and_found(inputs, message):
    with pytest.raises(InputError, match=message):
        bind_inputs(IMAGE, inputs)


def test_inputs_come_alone_listed_or_named():
    array = np.ones((1, 4, 5, 3), "int8")
    for inputs in (array, [array], array.tolist(), [array.tolist()], {"image": array, "other": None}):
        (bound,) = bind_inputs(IMAGE, inputs)
        assert bound.dtype == np.int8 and np.array_equal(bound, array)

import dataclasses

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.ir import Graph, Node, Quant, TensorType, Value, topological
from tests.support.graphs import conv_chain


def x(name="x", shape=(2,)):
    return ol.input(name, shape, "float32")


def test_text_form_shows_each_operator_with_its_types():
    a = ol.input("a", (1, 4), "int8", scale=0.5, zero_point=-3)
    lines = str(ol.graph(ops.reshape(ops.relu(a), (2, 2)))).splitlines()
    assert lines == [
        "graph main(%a: int8[1×4] (scale 0.5, zero point -3)):",
        "  %0 = relu(%a) -> int8[1×4] (scale 0.5, zero point -3)",
        "  %1 = reshape(%0, shape=(2, 2)) -> int8[2×2] (scale 0.5, zero point -3)",
        "  return %1",
    ]


def test_text_form_keeps_inputs_with_equal_names_apart():
    assert "add(%x, %in.1" in str(ol.graph(ops.add(x(), x())))


def test_inputs_and_operators_are_numbered_as_they_were_made():
    a, b = x("a"), x("b")
    first, second = ops.tanh(b), ops.relu(a)
    graph = ol.graph(ops.add(second, first))
    assert graph.inputs == (a, b)
    assert [(node.index, node.op) for node in graph.nodes] == [(0, "tanh"), (1, "relu"), (2, "add")]


def test_graphs_are_immutable_and_own_their_constants():
    data = np.ones(2, np.float32)
    graph = ol.graph(ops.add(x(), ol.constant(data)))
    data[:] = 7
    assert graph.constants[0].data.tolist() == [1, 1]
    with pytest.raises(ValueError, match="read-only"):
        graph.constants[0].data[0] = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph.nodes[0].op = "relu"


def test_a_cycle_or_a_loose_value_is_an_error():
    a, b = (Value(TensorType((2,), "float32")) for _ in range(2))
    with pytest.raises(ol.Error, match="cycle"):
        topological([Node("relu", (a,), (b,), index=0), Node("relu", (b,), (a,), index=1)])
    with pytest.raises(ol.Error, match="Nothing gives"):
        Graph((), (b,), (Node("relu", (a,), (b,)),))


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf, 1e60, "wide", []])
def test_a_scale_must_be_positive_and_finite(scale):
    with pytest.raises(ol.Error, match="scale"):
        Quant.of(scale)


def test_a_part_brings_the_folded_nodes_that_it_reads():
    weights = ops.negative(ol.constant(np.ones(2, np.float32)))
    graph = ol.graph(ops.tanh(ops.add(ops.relu(x()), weights)))
    part = graph.part([graph.nodes[2]])
    assert [node.op for node in part.nodes] == ["negative", "add"]
    assert (part.inputs, part.outputs) == (graph.nodes[1].outputs, graph.nodes[2].outputs)


def test_structural_equality_ignores_names_and_the_order_of_independent_nodes():
    a, b = x("a"), x("b")
    left, right = ops.relu(a), ops.tanh(b)
    p, q = x("p"), x("q")
    late, early = ops.tanh(q), ops.relu(p)
    assert ol.structural_equal(ol.graph(ops.add(left, right)), ol.graph(ops.add(early, late)))
    assert ol.structural_equal(conv_chain(), conv_chain())


def shared():
    y = ops.relu(x())
    return ops.add(y, y)


def copied():
    a = x()
    return ops.add(ops.relu(a), ops.relu(a))


def swapped():
    a, b = x(), x()
    return ops.subtract(b, a)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (shared, copied),
        (copied, shared),
        (lambda: ops.subtract(x(), x()), swapped),
        (lambda: ops.relu(x()), lambda: ops.tanh(x())),
        (lambda: ops.relu(x()), lambda: ops.relu(x(shape=(3,)))),
        (lambda: ops.leaky_relu(x(), 0.1), lambda: ops.leaky_relu(x(), 0.2)),
        (
            lambda: ops.add(x(), ol.constant(np.float32([1, 2]))),
            lambda: ops.add(x(), ol.constant(np.float32([1, 3]))),
        ),
        (lambda: ops.split(x(), 2, axis=0)[0], lambda: ops.split(x(), 2, axis=0)[1]),
    ],
)
def test_structural_equality_sees_a_difference(one, other):
    assert ol.structural_equal(ol.graph(one()), ol.graph(one()))
    assert not ol.structural_equal(ol.graph(one()), ol.graph(other()))

import numpy as np

import offloadlab as ol
from offloadlab import ops
from offloadlab.units import Search, base_units, chain, fuse_graph, op, operand
from tests.support.graphs import conv_chain, quantized_conv


def matches(graph, tree):
    units = base_units(graph)
    return Search(graph, units, units).take(tree)


def spelled(units):
    return sorted([node.op for node in unit.nodes] for unit in units)


def x():
    return ol.input("x", (2,), "float32")


def test_optional_steps_match_at_full_length_where_they_can():
    graph = ol.graph(ops.tanh(ops.sin(ops.relu(ops.tanh(ops.negative(x()))))))
    found = matches(graph, chain("negative?", "tanh", "relu?"))
    assert spelled(found) == [["negative", "tanh", "relu"], ["tanh"]]


def test_a_value_read_elsewhere_or_returned_ends_the_chain():
    inner = ops.tanh(x())
    for graph in (ol.graph(ops.relu(inner), inner), ol.graph(ops.add(ops.relu(inner), inner))):
        assert spelled(matches(graph, chain("tanh", "relu?"))) == [["tanh"]]
        assert not matches(graph, chain("tanh", "relu"))


def test_one_subtree_used_twice_demands_one_value_in_either_operand_order():
    same = operand(capture="input")
    swish = op("multiply", same, op("sigmoid", same))
    a, b = x(), x()
    (unit,) = matches(ol.graph(ops.multiply(ops.sigmoid(a), a)), swish)
    assert unit.captures == {"input": a}
    assert unit.inputs == (a,)
    assert not matches(ol.graph(ops.multiply(ops.sigmoid(a), b)), swish)


def test_the_fused_view_carries_pad_bias_and_result_type():
    data = ol.input("x", (1, 6, 6, 2), "int8", scale=0.02, zero_point=1)
    y = quantized_conv(ops.pad(data, ((0, 0), (1, 1), (1, 1), (0, 0))), padding="valid")
    (unit,) = matches(ol.graph(y), chain("pad?", "conv2d", "bias_add?", "requantize"))
    assert (unit.op, unit.outer_pad.op, unit.data, unit.view.output) == ("conv2d", "pad", data, y)
    assert unit.bias.shape == (4,)
    assert [node.op for node in unit.nodes] == ["pad", "conv2d", "bias_add", "requantize"]


def test_fusing_a_graph_keeps_its_results():
    graph = conv_chain()
    fused = fuse_graph(graph)
    data = np.random.default_rng(0).integers(-128, 128, (1, 8, 8, 4), dtype=np.int8)
    assert [(node.index, node.op) for node in fused.nodes] == [(0, "conv2d"), (3, "conv2d"), (6, "conv2d")]
    np.testing.assert_array_equal(ol.run(fused, data)[0], ol.run(graph, data)[0])

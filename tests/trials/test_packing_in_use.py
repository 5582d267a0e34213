"""What the four pack_io trials leave out: several callers, mixed dtypes, and scales that differ."""

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from tests.support.rules import assert_really_compared, floats, quantized_input


def test_a_graph_with_several_callers_is_packed_once_and_every_call_is_mended():
    a, b = ol.input("a", (2, 3)), ol.input("b", (3,))
    callee = ol.graph(ops.add(a, b), ops.tanh(b))
    x, y = ol.input("x", (2, 3)), ol.input("y", (3,))
    first = ops.call(callee, x, y, name="f", target="ethos-u")
    graph = ol.graph(*ops.call(callee, *first, name="f", target="ethos-u"), first[1])
    packed = ol.pack_io(graph)
    calls = [node for node in packed.nodes if node.op == "call"]
    assert [(node.input(0).shape, node.output.shape, len(node.inputs)) for node in calls] == [
        ((9,), (9,), 1)
    ] * 2
    assert calls[0].attrs["graph"] is calls[1].attrs["graph"]
    inputs = [floats(2, 3), floats(3)]
    ol.verify([ol.run(graph, inputs), ol.run(packed, inputs)])


def test_mixed_input_dtypes_are_an_error_that_names_them():
    x, y = ol.input("x", (4,)), ol.input("y", (4,), "int32")
    plan = ol.partition(ol.graph(ops.add(x, ops.cast(y, "float32"))), ol.Target("npu", ["add", "cast"]))
    with pytest.raises(ol.Error, match=r"inputs .* mixed dtypes \(int32 and float32\)"):
        ol.pack_io(plan)


def test_mixed_output_dtypes_are_an_error_that_names_them():
    y = ops.relu(ol.input("x", (4,)))
    plan = ol.partition(ol.graph(y, ops.cast(y, "int8")), ol.Target("npu", ["relu", "cast"]))
    with pytest.raises(ol.Error, match=r"outputs .* mixed dtypes \(float32 and int8\)"):
        ol.pack_io(plan)


def test_tensors_with_different_scales_keep_their_values():
    x, y = quantized_input(), quantized_input(scale=0.011, zero_point=7, name="y")
    total = ops.add(x, y, scale=0.07, zero_point=90)
    plan = ol.partition(ol.graph(total, ops.sigmoid(total)), "ethos-n78")
    packed = ol.pack_io(plan)
    assert [(len(region.inputs), len(region.outputs)) for region in packed.regions] == [(1, 1)]
    inputs = list(np.random.default_rng(0).integers(0, 256, (2, *x.shape), np.uint8))
    ol.verify([ol.run(plan, inputs), ol.run(packed, inputs)])
    ol.verify([ol.run(plan.graph, inputs), ol.run(packed.main, inputs)])
    assert_really_compared(packed)

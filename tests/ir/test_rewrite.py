import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.ir import rewrite
from tests.support.oracles import random_inputs


def rows(graph):
    return [(node.index, node.op, node.source_indices) for node in graph.nodes]


@pytest.fixture
def chain():
    x = ol.input("x", (2, 3))
    return ol.graph(ops.relu(ops.transpose(ops.transpose(ops.abs(x)))))


@pytest.mark.parametrize("kind", ["int8", "onnx"])
def test_an_inserted_node_renumbers_nothing_and_the_graph_is_no_longer_the_file(kind, tmp_path):
    graph = ol.load(ol.examples.model(kind))
    value = graph.by_index[2].output
    changed = rewrite(graph, {value: ops.reshape(value, value.shape)})
    assert (changed.origin.sha256, changed.origin.data) == (None, None)
    *old, new = ol.partition(changed, "acl").operators
    assert [(row.index, row.op) for row in old] == [(node.index, node.label) for node in graph.nodes]
    assert (new.index, new.op, new.node.stands_for) == (len(graph.nodes), "reshape", (2,))
    assert ol.structural_equal(ol.graph(*changed.outputs), changed)
    assert not ol.structural_equal(changed, graph)
    path = tmp_path / ol.examples.model(kind).name
    ol.save(changed, path)
    inputs = random_inputs(graph)
    ol.verify([ol.run(version, inputs) for version in (graph, changed, ol.load(path))])
    assert [value.name for value in ol.load(path).outputs] == [value.name for value in graph.outputs]


def test_what_is_bypassed_goes(chain):
    changed = rewrite(chain, {chain.nodes[2].output: chain.nodes[0].output})
    assert rows(changed) == [(0, "abs", (0,)), (3, "relu", (3,))]
    assert changed.nodes[0] is chain.nodes[0]
    assert len(ol.graph(*chain.outputs).nodes) == 4


def test_a_new_node_says_what_it_stands_for_and_can_be_pinned_by_any_of_them(chain):
    start, end = chain.nodes[0].output, chain.nodes[2].output
    changed = rewrite(chain, {end: ops.reshape(ops.reshape(start, 6), (2, 3))})
    assert rows(changed) == [
        (0, "abs", (0,)),
        (4, "reshape", (1, 2)),
        (2, "reshape", (1, 2)),
        (3, "relu", (3,)),
    ]
    plan = ol.partition(changed, ol.Target("all", ["abs", "reshape", "relu"]), host=[1])
    assert [row.index for row in plan.host_rows] == [4]


def test_replacements_build_on_one_another(chain):
    first, last = chain.nodes[0].output, chain.nodes[3].output
    changed = rewrite(chain, {first: ops.add(first, 1.0), last: ops.multiply(last, first)})
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(ol.run(changed, x)[0], (x + 1) ** 2)


def test_an_input_or_a_constant_can_be_replaced():
    x, w = ol.input("x", (3,)), ol.constant([1.0, 2.0, 3.0])
    graph, flat = ol.graph(ops.multiply(x, w)), ol.input("flat", (1, 3))
    changed = rewrite(graph, {x: ops.reshape(flat, 3), w: ops.negative(w)}, inputs=[flat])
    assert ol.run(changed, np.ones((1, 3), np.float32))[0].tolist() == [-1, -2, -3]


def test_a_replacement_of_another_type_or_from_later_values_is_an_error(chain):
    with pytest.raises(ol.ModelError, match="another type"):
        rewrite(chain, {chain.nodes[1].output: chain.nodes[0].output})
    with pytest.raises(ol.ModelError, match="Nothing gives"):
        rewrite(chain, {chain.nodes[0].output: chain.nodes[3].output})


def test_quantizing_keeps_the_indices_of_the_file():
    graph = ol.load(ol.examples.model("onnx"))
    int8 = ol.quantize(graph, ol.examples.dataset(limit=5))
    kept = [node for node in int8.nodes if node.op not in ("quantize", "dequantize")]
    assert all(node.label == graph.by_index[node.index].label for node in kept)
    assert all(node.stands_for and set(node.stands_for) <= set(graph.by_index) for node in int8.nodes)

"""Error that the next operator, or the caller's metric, discards blames no layer."""

from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.ir import Graph, Value

DATA = np.random.default_rng(0).normal(size=(64, 16)).astype(np.float32)
CLIPPED = {"logits": (-12, 8)}


def detector(ending):
    """As in a real one, most logits lie hundreds below 0, and the few that matter lie near it."""
    rng, x = np.random.default_rng(1), ol.input("x", (1, 16))
    bias = np.where(np.arange(32) < 24, -rng.uniform(50, 600, 32), 0).astype(np.float32)
    (dense,) = ol.graph(ops.dense(x, rng.normal(0, 0.3, (32, 16)).astype(np.float32), bias)).nodes
    logits = Value(dense.output.type, "logits")
    rest = ol.graph(ending(logits), inputs=[logits])
    nodes = [replace(dense, outputs=(logits,)), *rest.nodes]
    return Graph((x,), rest.outputs, tuple(replace(node, index=i) for i, node in enumerate(nodes)))


def faults(original, ranges, metric=None):
    result = ol.compare(ol.quantize(original, DATA, ranges=ranges), DATA, original=original, metric=metric)
    return [layer.fault for layer in result.culprits if layer.name == "logits"]


@pytest.mark.parametrize("ending", [ops.sigmoid, ops.tanh, ops.softmax, ops.hard_swish, ops.relu6])
def test_clipping_what_the_next_operator_discards_is_the_repair(ending):
    original = detector(lambda y: ending(ops.reshape(y, (32,))))
    assert faults(original, {}) == ["too wide"]
    assert faults(original, CLIPPED) == []
    assert faults(original, {"logits": (-0.5, 0.5)}) == ["too narrow"]


def test_it_is_a_fault_if_another_reader_needs_those_values():
    assert faults(detector(lambda y: [ops.sigmoid(y), ops.abs(y)]), CLIPPED) == ["too narrow"]


def same_anchors(expected, actual):
    return np.mean((expected[0] > 0) == (actual[0] > 0))


def test_a_metric_says_what_the_application_discards():
    original = detector(lambda y: ops.reshape(y, (32,)))
    assert faults(original, CLIPPED) == ["too narrow"]
    assert faults(original, CLIPPED, same_anchors) == []
    assert faults(original, CLIPPED, lambda a, b: -np.abs(a[0] - b[0]).max()) == ["too narrow"]


def test_a_metric_excuses_no_output_that_it_does_not_read():
    original = detector(lambda y: [ops.sigmoid(y), ops.reshape(y, (32,))])
    assert faults(original, CLIPPED, lambda a, b: -np.abs(a[0] - b[0]).max()) == ["too narrow"]

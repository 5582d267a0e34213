import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.comparison.noise import sensitivity


@pytest.mark.parametrize(("value", "moved"), [(2.5, True), (3.5, True), (2.2, False)])
def test_a_value_on_the_edge_of_a_step_is_always_flipped(value, moved):
    graph = ol.graph(ops.dequantize(ops.quantize(ops.abs(ol.input("x", (1,))), scale=1.0)))
    inputs = [np.float32([value])]
    (output,) = ol.run(graph, inputs, arithmetic="onnx")
    one_step = 1 / (1e-4 * output.item() + 1e-6)
    assert sensitivity(graph, "onnx", inputs, [output], ol.Tolerance()) == [pytest.approx(moved * one_step)]


def test_a_shallow_float32_model_is_allowed_nothing():
    graph, inputs = ol.graph(ops.exp(ops.abs(ol.input("x", (1,))))), [np.float32([2.5])]
    (moved,) = sensitivity(graph, "onnx", inputs, ol.run(graph, inputs), ol.Tolerance())
    assert 2 * moved < 1

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.comparison.noise import sensitivity


@pytest.mark.parametrize(("value", "moved"), [(2.5, 1), (3.5, 1), (2.2, 0)])
def test_a_value_on_the_edge_of_a_step_is_always_flipped(value, moved):
    graph = ol.graph(ops.dequantize(ops.quantize(ops.abs(ol.input("x", (1,))), scale=1.0)))
    inputs = [np.float32([value])]
    assert sensitivity(graph, "onnx", inputs, ol.run(graph, inputs, arithmetic="onnx")) == [moved]


def test_a_float_model_is_allowed_nothing():
    graph, inputs = ol.graph(ops.exp(ops.abs(ol.input("x", (1,))))), [np.float32([2.5])]
    assert sensitivity(graph, "onnx", inputs, ol.run(graph, inputs)) == [0]

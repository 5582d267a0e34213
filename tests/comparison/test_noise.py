import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.comparison.noise import with_allowance
from offloadlab.comparison.stats import measure


def is_allowed(graph, value, error):
    inputs, tolerance = [np.float32([value])], ol.Tolerance()
    (output,) = ol.run(graph, inputs, arithmetic="onnx")
    stats = measure(output + np.float32(error), output, graph.outputs[0].type, tolerance)
    return with_allowance([stats], graph, "onnx", inputs, [output], tolerance)[0].within_tolerance


@pytest.mark.parametrize(("value", "flips"), [(2.5, True), (3.5, True), (2.2, False)])
def test_a_value_on_the_edge_of_a_step_is_always_flipped(value, flips):
    graph = ol.graph(ops.dequantize(ops.quantize(ops.abs(ol.input("x", (1,))), scale=1.0)))
    assert (is_allowed(graph, value, 1), is_allowed(graph, value, 3)) == (flips, False)


def test_a_shallow_float32_model_is_allowed_nothing():
    assert not is_allowed(ol.graph(ops.exp(ops.abs(ol.input("x", (1,))))), 2.5, 1.01e-4 * np.exp(2.5))

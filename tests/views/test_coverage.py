"""Every view of a result says what was not exercised and what was not compared."""

from functools import cache

import numpy as np
import onnx.parser
from matplotlib import pyplot

import offloadlab as ol
from offloadlab import ops
from offloadlab.views.terminal import result_text
from tests.support.views import groups, soup, table_rows, words

SAID = "2 offloaded operators compared, 1 not exercised (2), 1 not compared (3)"


@cache
def gappy():
    """The ReLU gets only negative numbers, and nothing but ONNX Runtime knows the last operator."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        gappy (float[1, 16] x) => (float[1, 16] idle, float[1, 16] foreign) {
            positive = Abs(x)
            negative = Neg(positive)
            idle = Relu(negative)
            foreign = com.microsoft.QuickGelu(x)
        }""")
    plan = ol.partition(ol.load(model.SerializeToString()), "onnxruntime")
    return ol.compare(plan, np.linspace(-1, 1, 16, dtype=np.float32)[None], allow_unchecked=True)


def test_the_panel_and_its_table():
    page = soup(gappy())
    assert SAID in page.dl.text
    why = [row["Why"] for row in table_rows(page, "#")]
    assert ["not exercised" in text for text in why] == [False, False, True, False]
    assert gappy().operators[3].why_not_compared in why[3]
    assert [row.td.text for row in page.select("tr.gap")] == ["2", "3"]


def test_the_picture():
    picture = ol.draw(gappy())
    boxes = groups(picture.svg)
    assert "not exercised" in words(boxes["op-2"]) and "not compared" in words(boxes["op-3"])
    assert "not" not in words(boxes["op-1"]) + words(boxes["before-op-2"])
    assert SAID in soup(picture).text


def test_the_layer_plot():
    ax = ol.plot.layers(gappy())
    marks = {line.get_label(): list(line.get_xdata()) for line in ax.lines}
    pyplot.close(ax.figure)
    assert (marks["not exercised"], marks["not compared"]) == ([2], [3])
    assert "at any operator" not in ax.get_title("left")


def test_the_terminal():
    lines = result_text(gappy().to_dict()).split("\n")
    assert f"Coverage: {SAID}" in lines
    assert "not exercised" in lines[-2] and "not compared" in lines[-1]


def test_the_explorer_shows_it_and_keeps_the_allowance():
    explorer = ol.explore(gappy())
    assert SAID in explorer._verdict
    assert [row["gap"] for row in explorer._rows] == ["", "", "not exercised", "not compared"]
    assert explorer._detail["index"] == 3
    explorer.set(colour="local error", seed=1)
    assert "not exercised" in explorer._paint["legend"]
    assert explorer._paint["fills"]["op-2"] != explorer._paint["fills"]["op-1"]
    assert explorer.result.passed


def test_the_explorer_generates_the_inputs_that_a_check_would():
    # On noise, every large window's maximum saturates.
    x = ol.input("x", (1, 32, 32, 1), "int8", scale=0.1, zero_point=0)
    explorer = ol.explore(ol.graph(ops.max_pool2d(x, 16, strides=16)), target="xnnpack")
    assert explorer.result.source == ol.compare(explorer.result.plan).source != "random (seed 0)"
    explorer.set(seed=1)
    explorer.set(sample="all")
    assert explorer.result.samples > 1

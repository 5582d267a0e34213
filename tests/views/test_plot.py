from functools import cache

import numpy as np
import pytest
from matplotlib import pyplot

import offloadlab as ol
from offloadlab import ops
from tests.support.views import chain, digits_result, relu_target

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def labelled(ax, label):
    return dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))[label]


def bar_heights(collection):
    corners = [path.vertices for path in collection.get_paths()]
    return {round(box[:4, 0].mean()): box[:, 1].max() for box in corners}


@cache
def faulty():
    return digits_result(faulty=2)


def with_nan():
    return ol.compare(ol.partition(chain(3).graph, relu_target("$\\x$", lambda node, x: x * np.nan)))


def mixed():
    x = ol.input("x", (1, 64), "int8", scale=0.1, zero_point=0)
    y = ops.relu(ops.dequantize(ops.relu(x)))
    return ol.compare(ol.partition(ol.graph(y), relu_target(kernel=lambda node, x: x.clip(0) + 1)))


def nothing_offloaded():
    return ol.compare(chain(2, host_every=1))


def long():
    return ol.compare(chain(500, host_every=50))


def test_layers_plots_the_result_s_own_errors():
    result = faulty()
    ax = ol.plot.layers(result)
    local = {op.index: op.local_error for op in result.operators if op.local}
    assert bar_heights(labelled(ax, "local, too large")) == {2: local.pop(2)}
    assert bar_heights(labelled(ax, "local")) == local
    assert list(labelled(ax, "accumulated").get_ydata()) == [op.accumulated_error for op in result.operators]


def test_histogram_counts_every_value_once():
    ax = ol.plot.histogram(faulty(), operator=2)
    bars = labelled(ax, "local")
    assert sum(bar.get_height() for bar in bars) == 2 * 8 * 8 * 16
    assert round(max(bars, key=lambda bar: bar.get_height()).get_center()[0]) == 5


@pytest.mark.parametrize("share", [0.99, 1.01])
def test_a_float_error_is_on_the_side_of_the_limit_that_the_verdict_says(share):
    graph, x = ol.graph(ops.relu(ol.input("x", (8,), "float32"))), np.arange(8, dtype=np.float32)
    allowed = ol.compare(ol.partition(graph, relu_target()), x).operators[0].local.tolerance
    target = relu_target(kernel=lambda node, x: x + np.float32(share * allowed) * (x == 0))
    result = ol.compare(ol.partition(graph, target), x)
    ax = ol.plot.histogram(result)
    (limit,) = labelled(ax, "limit").get_segments()
    assert result.passed == (share < 1) == all(bar.get_x() < limit[0, 0] for bar in ax.containers[0])


def test_a_wrong_index_is_not_plotted_as_an_inf():
    y = ops.relu(ol.input("x", (1, 8), "float32"))
    plan = ol.partition(ol.graph(ops.arg_max(y, 1)), relu_target(kernel=lambda node, x: -x))
    result = ol.compare(plan, np.arange(8, dtype=np.float32)[None])
    assert (result.operators[1].accumulated_error, result.operators[1].accumulated.tolerance) == (7, 0)
    assert "NaN or Inf" not in ol.plot.layers(result).get_legend_handles_labels()[1]


def test_the_host_s_band_is_hatched_and_empty():
    band = labelled(ol.plot.layers(ol.compare(chain(4, host_every=2))), "on the host")
    assert band.get_hatch() and not len(band.get_facecolor())


def test_scatter_has_the_reference_across_and_the_accelerator_up():
    points = labelled(ol.plot.scatter(faulty(), operator=2), "beyond tolerance").get_offsets()
    assert np.ma.median(points[:, 1] - points[:, 0]) == 5


def test_scatter_keeps_the_one_wrong_value_among_many():
    graph = ol.graph(ops.relu(ol.input("x", (100_000,), "float32")))
    target = relu_target(kernel=lambda node, x: x.clip(0) + 3 * (np.arange(x.size) == 77_777))
    points = ol.plot.scatter(ol.compare(ol.partition(graph, target))).collections[0].get_offsets()
    assert len(points) <= 4000
    assert np.max(points[:, 1] - points[:, 0]) == pytest.approx(3)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (with_nan, "NaN or Inf on one side"),
        (mixed, "Not shown: "),
        (nothing_offloaded, "Nothing goes to the accelerator"),
        (long, "Over 1 sample"),
    ],
)
def test_each_plot_draws_on_the_axes_given_and_names_the_evidence(make, said):
    result = make()
    figure, axes = pyplot.subplots(2, 2, figsize=(14, 8))
    plots = (ol.plot.histogram, ol.plot.scatter, ol.plot.layers, ol.plot.cycles)
    texts = []
    for plot, ax in zip(plots, axes.flat, strict=True):
        assert plot(result, ax=ax) is ax
        texts.append(" ".join(" ".join(text.get_text() for text in ax.texts).split()))
        assert "toy 7.1 (evidence: modelled)" in texts[-1]
    figure.canvas.draw()
    assert said in texts[0]
    assert pyplot.get_fignums() == [figure.number]


def test_nan_is_not_counted_as_no_error():
    assert not ol.plot.histogram(with_nan(), operator=0).patches


def test_cost_plots_show_vela_s_estimates():
    pytest.importorskip("ethosu")
    graph = ol.load(ol.examples.model())
    plans = [
        ol.partition(graph, ol.target("ethos-u55-128", optimise=goal)) for goal in ("Performance", "Size")
    ]
    assert bar_heights(labelled(ol.plot.cycles(plans[0]), "on the accelerator")) == plans[0].cost.cycles
    ax = ol.plot.memory([*plans, ol.partition(graph, "xnnpack")])
    cost = plans[1].cost
    assert labelled(ax, "ethos-u55-128, Size").get_xydata().tolist() == [
        [cost.npu_cycles, cost.sram_bytes / 1024]
    ]
    assert "No estimate for xnnpack" in ax.texts[0].get_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ol.plot.layers(chain(1)), "takes a result"),
        (lambda: ol.plot.histogram(faulty(), operator=99), "no operator 99"),
        (lambda: ol.plot.scatter(faulty(), output=1), "no output 1"),
        (lambda: ol.plot.cycles(chain(1).graph), "takes a plan"),
        (lambda: ol.plot.memory([]), "at least one"),
    ],
)
def test_wrong_arguments_are_explained_and_leave_no_empty_figure(call, message):
    with pytest.raises(ol.Error, match=message):
        call()
    assert not pyplot.get_fignums()

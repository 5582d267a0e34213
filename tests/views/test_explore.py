import json
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ops
from offloadlab.views import style
from offloadlab.views.plots import chart
from offloadlab.views.widgets.explorer.heat_map import as_cube, extremes, heat_map
from tests.support.explorer_models import long_plan


@pytest.fixture(scope="module")
def plan():
    return ol.partition(ol.load(ol.examples.model()), "ethos-n78")


@pytest.fixture
def explorer(plan):
    return ol.explore(ol.compare(plan, ol.examples.dataset(limit=3)))


def shown(explorer):
    """All that the browser is sent, but for messages."""
    state = explorer.get_state()
    return {name: value for name, value in state.items() if name not in ("_message", "_answered")}


def request(explorer, *buffers, **content):
    """As the browser sends it. Gives the message that appears."""
    explorer._handle_custom_msg({"id": str(content), **content}, [memoryview(b) for b in buffers])
    assert explorer._answered == str(content)
    return explorer._message


def test_it_takes_a_path_a_graph_a_plan_a_result_or_nothing(plan):
    result = ol.compare(plan)
    assert ol.explore(result).result is result
    assert ol.explore(plan).result.plan is plan
    assert ol.explore(plan.graph, target="xnnpack").result.plan.targets[0].name == "xnnpack"
    assert ol.explore(ol.examples.model("onnx")).result.plan.targets[0].name == "onnxruntime"
    assert "digits_test.npz" in ol.explore(target="ethos-n78").result.source
    with pytest.raises(ol.Error, match="not int"):
        ol.explore(3)


def test_a_program_opens_as_it_was_compiled_and_stays_so(explorer):
    program = ol.examples.model().with_name("digits_u55.pte")
    explorer.set(model=program)
    assert (explorer.result.verdict, explorer.result.plan.targets[0].name) == ("unchecked", "ethos-u55-128")
    explorer = ol.explore(ol.load(program, tosa=program.with_name("digits_tosa")))
    assert explorer.result.verdict == "exact"
    offloaded = explorer.result.coverage.compared[0]
    for change in ({"host": [offloaded]}, {"target": "ethos-u85-256"}):
        with pytest.raises(ol.TargetError, match="placement is fixed"):
            explorer.set(**change)


def test_an_operator_shows_its_facts(explorer, plan):
    explorer.set(select=4)
    text, node = unescape(explorer._detail["html"]), plan.graph.by_index[4]
    for fact in ("ethos-n78, region 0", "strides", str(node.output.quant), "16 scales", "9,216 MACs", "<img"):
        assert fact in text
    explorer.set(select=6)
    assert str(plan.operators[6].reasons[0]) in unescape(explorer._detail["html"])
    json.dumps(shown(explorer), allow_nan=False)


def test_a_sample_is_the_datasets_own(explorer, plan):
    first = explorer.result
    explorer.set(sample=2)
    wanted = list(ol.examples.dataset(limit=3).samples(plan.graph))[2]
    assert np.array_equal(explorer.result.example.inputs[0], wanted[0])
    assert "number 2 of" in explorer._verdict
    explorer.set(seed=5)
    assert "random (seed 5)" in explorer._verdict
    explorer.set(sample="all")
    assert explorer.result is first


def test_a_target_keeps_its_options_and_the_callers_bounds(plan):
    own = ol.target("ethos-n78", driver="21.08")
    explorer = ol.explore(ol.compare(ol.partition(plan.graph, own), atol=3, arithmetic="tvm"))
    explorer.set(target="xnnpack", host=[2])
    assert (explorer.result.atol, explorer.result.arithmetic) == (3, "tvm")
    assert "XNNPACK" in explorer._verdict and "evidence: library" in explorer._verdict
    explorer.set(target="ethos-n78")
    assert explorer.result.plan.targets == (own,)
    assert explorer._rows[2]["place"] == "host"


def test_only_pinning_the_faulty_operator_cures_a_fault(plan):
    explorer = ol.explore(ol.inject(plan, 4, lambda y: y + 9))
    assert explorer._detail["index"] == 4
    explorer.set(host=[1], colour="local error")
    assert [operator.index for operator in explorer.result.culprits] == [4]
    assert explorer._paint["fills"]["op-4"][0] == explorer._paint["fills"]["region-1"][0] == style.FAULT
    explorer.set(host=[4])
    assert explorer.result.passed
    explorer.set(host=[])
    assert explorer.result.verdict == "mismatch"


def test_cycles_are_shaded_by_size_or_called_unknown(explorer):
    explorer.set(colour="cycles")
    assert "no estimate" in explorer._paint["legend"]
    explorer.set(target="ethos-u55-128", sample=0)
    cycles = explorer.result.plan.cost.cycles
    assert explorer._paint["fills"][f"op-{max(cycles, key=cycles.get)}"][0] == style.PATH
    assert f"{max(cycles.values()):,} cycles" in explorer._paint["legend"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": "ethos-x"}, "no target"),
        ({"target": "onnxruntime"}, "quantized"),
        ({"model": "absent.tflite"}, "no file"),
        ({"sample": 3}, "3 samples"),
        ({"sample": ""}, "no sample"),
        ({"seed": -1}, "whole number"),
        ({"host": [99]}, "0 to 12"),
        ({"select": "x"}, "0 to 12"),
        ({"host": [1], "colour": "pink"}, "'cycles'"),
    ],
)
def test_an_error_is_a_message_and_changes_nothing(explorer, changes, message):
    before, result = shown(explorer), explorer.result
    assert message in request(explorer, changes=changes)
    assert shown(explorer) == before and explorer.result is result
    with pytest.raises(ol.Error, match=message):
        explorer.set(**changes)
    assert request(explorer, changes={"colour": "cycles"}) == ""


def test_an_upload_arrives_in_pieces_and_writes_nothing(explorer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = ol.examples.model("onnx").read_bytes()
    about = {"name": "../mine.onnx", "size": len(data)}
    assert "lost" in request(explorer, data[100:], upload=about | {"start": 100})
    assert request(explorer, data[:100], upload=about | {"start": 0}) == ""
    assert request(explorer, data[100:], upload=about | {"start": 100}) == ""
    assert (explorer._choices["model"], explorer._choices["target"]) == ("../mine.onnx", "onnxruntime")
    for content, start in ((b"some text", "“some text”"), (bytes(9), "the bytes 00 00")):
        message = request(explorer, content, upload={"name": "a.txt", "size": 9, "start": 0})
        assert message.startswith("a.txt is not a") and start in message
    assert explorer._choices["model"] == "../mine.onnx"
    assert not list(tmp_path.iterdir())


def test_recorded_outputs_can_be_explored_and_then_run(plan):
    inputs = np.zeros((1, 8, 8, 1), np.int8)
    explorer = ol.explore(ol.compare(plan.graph, inputs, outputs=ol.run(plan.graph, inputs)))
    assert "evidence: recorded" in explorer._verdict
    assert "Choose a target" in request(explorer, changes={"seed": 1})
    explorer.set(target="ethos-n78")
    assert np.array_equal(explorer.result.example.inputs[0], inputs)
    assert "evidence: modelled" in explorer._verdict


def test_a_large_graph_collapses_and_opens_where_asked():
    explorer = ol.explore(long_plan(1200, host_every=600))
    assert explorer._svg.count('class="node"') < 10
    request(explorer, changes={"region": 1})
    assert 'id="op-600"' in explorer._svg and 'id="op-3"' not in explorer._svg
    for index in (3, 1100):
        explorer.set(select=index)
        assert f'id="op-{index}"' in explorer._svg
        assert explorer._svg.count('class="node"') < 530
    assert len(explorer._rows) == 1200


def test_what_was_open_stays_open_when_the_plan_changes():
    explorer = ol.explore(long_plan(150, host_every=50))
    request(explorer, changes={"region": 1})
    for host in ([60], [], [3]):
        explorer.set(host=host)
        assert all(f'id="op-{index}"' in explorer._svg for index in (52, 60, 98))
        assert 'id="op-120"' not in explorer._svg


def test_pinning_is_not_spoken_of_as_a_keyword(explorer, monkeypatch):
    explorer.set(host=[4], select=4)
    sent = json.dumps([shown(explorer)[part] for part in ("_svg", "_rows", "_detail")])
    assert "pinned to the host" in sent and "host=" not in sent

    def refuse(*_, **__):
        raise ol.TargetError("With host=[1, 2], the rest is checked here.")

    monkeypatch.setattr("offloadlab.views.widgets.explorer.experiment.compare_plan", refuse)
    assert request(explorer, changes={"seed": 1}) == "With 1, 2 pinned to the host, the rest is checked here."


def test_an_interruption_is_said_in_words(explorer, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("offloadlab.views.widgets.explorer.experiment.compare_plan", interrupted)
    assert request(explorer, changes={"seed": 1}) == "The run was interrupted."


def test_names_stay_text_live_and_static():
    name = "<script>alert(1)</script>\ud800"
    graph = ol.graph(ops.relu(ol.input(name, (2, 3), "float32")))
    graph = replace(
        graph, nodes=(replace(graph.nodes[0], name=name),), origin=replace(graph.origin, name=name)
    )
    explorer = ol.explore(graph, target=ol.Target(name, ["relu"]))
    static = explorer._repr_mimebundle_()[0]["text/html"]
    for markup in (static, explorer._svg, explorer._verdict, explorer._detail["html"]):
        assert "&lt;script&gt;" in markup and "<script" not in markup
    assert "<script" not in explorer._paint["legend"]
    json.dumps(shown(explorer), ensure_ascii=False).encode()


def test_the_static_view_has_the_graph_the_table_and_the_selection(explorer):
    explorer.set(select=4)
    data, _ = explorer._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in data
    for part in ("<svg", "wide_pool", "4 DEPTHWISE_CONV_2D", "<img", "evidence: modelled"):
        assert part in data["text/html"]


def test_the_heat_map_points_at_the_fault(plan):
    def dent(y):
        y[0, 2, 5, 3] += 40 if y[0, 2, 5, 3] < 0 else -40
        return y

    result = ol.compare(ol.inject(plan, 4, dent))
    figure, ax = chart.subplots()
    heat_map(result, result.operators[4], ax, "")
    image = np.abs(ax.images[0].get_array())
    chart.pyplot.close(figure)
    assert np.argwhere(image > 1).tolist() == [[2, 5]]


@given(st.lists(st.sampled_from([1, 2, 3, 70]), max_size=4).filter(lambda s: s.count(70) < 3), st.data())
def test_no_single_error_is_lost_in_a_heat_map(shape, data):
    error = np.zeros(shape, np.int16)
    size = data.draw(st.sampled_from([-7, 7]))
    error.flat[data.draw(st.integers(0, error.size - 1))] = size
    image = extremes(as_cube(error, data.draw(st.booleans()))[0])
    assert image.ndim == 2 and max(image.shape) <= 64
    assert image[image != 0].tolist() == [size]

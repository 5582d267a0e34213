import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.reports import course, running
from tests.support.graphs import float_chain, target_of
from tests.support.needs import corpus


def notebook(model, **parameters):
    """The names that the notebook binds for that model. Its own assertions run too, without a kernel."""
    names = {}
    for cell in running.read(course.find(["advise"])[0]).cells:
        if cell.cell_type == "code":
            exec(cell.source, names)
        if "parameters" in running.tags(cell):
            names.update(parameters, model=corpus(model))
    return names


def test_the_cause_that_splits_the_model_comes_before_the_one_at_its_end():
    y = ol.input("x", (1, 8), "float32")
    for step in (ops.relu, ops.sin, ops.relu, ops.sin, ops.relu, ops.cos, ops.cos, ops.cos):
        y = step(y)
    graph = ol.graph(y)
    plan = ol.partition(graph, target_of("a"))
    first, second = ol.advise(plan)
    assert (first.operators, second.operators) == ((1, 3), (5, 6, 7))
    mended = ol.partition(graph, ol.Target("a", ["relu", "sin"]))
    assert first.regions_saved == len(plan.regions) - len(mended.regions) == 2
    assert first.boundary_bytes_saved == plan.boundary_bytes - mended.boundary_bytes == 4 * 32
    assert second.gain == "nothing by itself"


def test_movenet_is_told_to_leave_its_post_processing_to_the_host():
    names = notebook("movenet_lightning_int8.tflite", interface=True)
    plan, advice, plans = names["plan"], names["advice"], names["plans"]
    assert "post-processing" in advice[0].problem
    assert "Float islands" in advice[1].problem
    assert "GATHER_ND" in advice[2].problem
    assert f"host={list(advice[0].pin)}" in str(advice[0])
    host = [row.index for row in plan.operators if row.placement == "host"]
    assert sorted(index for item in advice.suggestions[1:] for index in item.operators) == host
    assert plans.after.host == advice[0].pin
    assert plans.figures["Regions"] == (13, 1)
    assert advice[0].regions_saved == 12
    assert advice[0].boundary_bytes_saved == plan.boundary_bytes - plans.after.boundary_bytes
    # Vela makes five regions more than it has to, and mending the model's two ends joins none of them.
    assert next(item for item in advice if item.operators == (0, 1, 156)).regions_saved == 0
    assert plans.figures["Multiply-accumulates on the host"] == (0, 0)
    assert ol.compare(plans.after).verdict == "exact"
    assert advice[0].automatic == "ol.fix can do this with interface=True."
    fixed = names["fixed"]
    assert (len(fixed.plan.regions), fixed.plan.host_rows, fixed.result.verdict) == (1, (), "exact")
    assert fixed.evidence.startswith("Model and tail in a row give the original's outputs to the bit")


@pytest.mark.parametrize("target", ["ethos-u55-128", "xnnpack", "ethos-n78"])
def test_variables_belong_on_the_host(target):
    plan = ol.partition(ol.load(corpus("okay_nabu_streaming.tflite")), target)
    *others, last = ol.advise(plan)
    variables = [row.index for row in plan.host_rows if "VAR" in row.op or row.op == "CALL_ONCE"]
    assert list(last.operators) == variables
    assert "only keep the state" in last.remedy
    assert "train" not in str(last)
    assert last.gain == "nothing by itself"
    assert not any(set(variables) & set(item.operators) for item in others if not item.pin)


@pytest.mark.parametrize("name", ["ultraface_rfb_320.onnx", "mnist.onnx"])
def test_the_notebook_holds_for_other_models(name):
    names = notebook(name)
    assert names["plan"].graph.origin.name == name


def test_advice_says_what_fix_can_do():
    pool, softmax = ol.advise(ol.partition(ol.load(ol.examples.model()), "ethos-n78"))
    assert (pool.fixable, pool.movable, softmax.fixable, softmax.movable) == ((6,), (), (), (12,))
    assert str(pool).endswith("ol.fix can do this.")


def test_a_float_model_is_told_to_quantize():
    (only,) = ol.advise(ol.partition(ol.load(ol.examples.model("float32")), "ethos-u55-128"))
    assert "ol.quantize" in only.remedy
    assert only.compute_gained == 1


def test_what_if_keeps_earlier_pins_and_shows_unknown_cost_as_unknown():
    plans = ol.advise(ol.partition(float_chain(), target_of("a"), host=[1])).what_if([4])
    assert (plans.after.host, plans.figures["Regions"]) == ((1, 4), (2, 3))
    assert "Accelerator cycles: unknown → unknown" in str(plans)


def test_a_model_that_is_offloaded_whole_needs_no_advice():
    advice = ol.advise(ol.partition(float_chain(), target_of("a")))
    assert (len(advice), len(advice.to_frame()), str(advice)) == (0, 0, "Nothing is left on the host.")

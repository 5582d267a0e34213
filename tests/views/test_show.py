import pandas
import pytest
from bs4 import BeautifulSoup

import offloadlab as ol
from tests.support.views import digits_result


@pytest.fixture(scope="module")
def graph():
    return ol.load(ol.examples.model())


def test_the_answer_of_a_check_counts_its_objections():
    checked = ol.check(ol.examples.model(), "xnnpack", require_evidence="recorded")
    assert repr(ol.show.answer(checked.result)).startswith("✓ Passed")
    assert repr(ol.show.answer(checked)).startswith("✗ Not passed: evidence of kind recorded")
    page = checked._repr_mimebundle_()["text/html"]
    assert "✗ Not passed" in page
    assert "Local error" in page


def test_a_brief_answer_still_says_what_ran(graph):
    result = ol.compare(ol.partition(graph, "xnnpack"))
    brief, whole = (ol.show.answer(result, brief=brief).html for brief in (True, False))
    assert "Passed" in brief and "evidence: library" in brief
    assert "SHA-256" in whole and "SHA-256" not in brief


def test_flipped_samples_are_drawn_from_the_dataset_that_ran(graph):
    digits = ol.examples.dataset(limit=6)
    result = ol.compare(ol.inject(ol.partition(graph, "xnnpack"), 0, lambda y: -y), digits)
    assert result.accuracy.flipped
    assert "<img" in ol.show.flipped_samples(result, digits).html
    with pytest.raises(ol.InputError, match="ran on 6 samples"):
        ol.show.flipped_samples(result, ol.examples.dataset(limit=1))


def test_a_plan_without_a_command_stream_says_so():
    assert repr(ol.show.commands(digits_result())).startswith("There is no command stream")


def test_plans_side_by_side_are_compared_in_time(graph):
    plans = [ol.partition(graph, name) for name in ("ethos-u55-128", "ethos-u85-128", "ethos-n78")]
    page = BeautifulSoup(ol.show.side_by_side([ol.compare(plans[0]), *plans[1:]]).html, "html.parser")
    rows = {first.text: [cell.text for cell in rest] for first, *rest in page.select("tr")}
    assert rows[""] == ["ethos-u55-128", "ethos-u85-128", "ethos-n78"]
    assert rows["Verdict"] == ["exact", "unknown", "unknown"]
    assert rows["Regions"] == ["2", "1", "2"]
    assert rows["Time"] == [
        f"at least {plans[0].cost.npu_cycles / 5e5:.4g} ms at 500 MHz",
        f"{plans[1].cost.npu_cycles / 1e6:.4g} ms at 1 GHz",
        "unknown",
    ]
    assert "&lt;b&gt;" in ol.show.side_by_side({"<b>": plans[2]}).html
    with pytest.raises(ol.InputError, match="side_by_side needs at least one plan"):
        ol.show.side_by_side([])


def test_text_stays_text():
    for panel in (ol.show.warning("<b>"), ol.show.table(pandas.DataFrame({"name": ["<b>"]}))):
        assert "&lt;b&gt;" in panel.html


@pytest.mark.parametrize("name", sorted(set(ol.show.__all__) - {"warning"}))
def test_a_wrong_argument_is_named(name):
    arguments = ["model.tflite"] * (2 if "samples" in name else 1)
    with pytest.raises(ol.InputError, match="not str"):
        getattr(ol.show, name)(*arguments)

from html import unescape

import numpy as np
import pytest
from bs4 import BeautifulSoup

import offloadlab as ol
from offloadlab.views.widgets.playground import requantization
from offloadlab.views.widgets.playground.convolution import CONTROLS, build
from tests.support.views import table_rows

DEFAULTS = {control.name: control.default for control in CONTROLS}


@pytest.fixture(autouse=True)
def without_emulation(monkeypatch):
    """ACL under qemu takes seconds to start, and has tests of its own."""
    monkeypatch.delitem(requantization.KERNELS, "acl")


def text(playground):
    return unescape(playground._view["html"])


def move(playground, **settings):
    """As the browser does."""
    playground.set_state({"_settings": playground._settings | settings})


def test_each_target_says_whether_why_not_and_how_far_off():
    playground = ol.playground.convolution(["ethos-n78", "xnnpack", "bnns", "onnxruntime"], stride=3)
    results = playground.results
    assert results["xnnpack"].passed and "XNNPACK" in text(playground)
    assert str(results["ethos-n78"].operators[0].reasons[0]) in text(playground)
    assert str(results["onnxruntime"]) in text(playground)
    playground.set(dtype="float32", layout="NCHW", stride=1)
    assert playground.results["bnns"].passed and "evidence: stand-in" in text(playground)


@pytest.mark.parametrize("control", CONTROLS, ids=lambda control: control.name)
def test_every_control_changes_the_convolution(control):
    other = next(stop for stop in control.choices[::-1] if stop != control.default)
    assert not ol.structural_equal(build(DEFAULTS), build(DEFAULTS | {control.name: other}))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float32"])
def test_every_dtype_runs_on_vela_or_xnnpack(dtype):
    results = ol.playground.convolution(["ethos-u55-128", "xnnpack"], dtype=dtype).results
    assert any(getattr(result, "passed", False) for result in results.values())


def test_a_view_holds_nothing_of_earlier_settings():
    playground = ol.playground.convolution(["ethos-n78", "xnnpack"])
    assert text(playground).count("✓ yes") == 2
    move(playground, stride=3)
    assert playground._view["settings"]["stride"] == 3 and not playground._view["last"]
    assert text(playground).count("asking…") == 2
    playground._handle_custom_msg({}, [])
    assert text(playground).count("asking…") == 1 and "✗ no" in text(playground)
    move(playground, stride=2)
    assert "✗ no" not in text(playground)
    assert all(r.plan.graph.outputs[0].shape == (1, 8, 8, 8) for r in playground.results.values())


def test_an_impossible_convolution_is_a_message():
    playground = ol.playground.convolution(["ethos-n78"], padding="valid")
    move(playground, height=1)
    assert "banner fault" in text(playground) and playground.results == {}
    move(playground, height=8)
    assert playground.results["ethos-n78"].passed


def test_saturated_agreement_is_called_out():
    assert "saturate" in text(ol.playground.convolution(["ethos-n78"], output_scale=0.001))


def test_a_large_convolution_is_placed_but_not_run():
    playground = ol.playground.convolution(["ethos-n78"], height=128, width=128, channels=64, filters=64)
    assert "✓ yes" in text(playground) and "not run" in text(playground)


def test_each_family_of_ethos_u_has_one_row(monkeypatch):
    monkeypatch.setattr("offloadlab.views.widgets.playground.convolution._attempt", lambda *_: ol.Error(""))
    for rows in (ol.playground.convolution().results, requantization.KERNELS):
        assert [name for name in rows if "u85" in name] == ["ethos-u85-256"]


def test_a_target_without_its_extra_says_so_in_its_own_row(monkeypatch):
    monkeypatch.setattr("offloadlab.backends.hexagon.find_spec", lambda name: None)
    monkeypatch.setattr(
        "offloadlab.views.widgets.playground.convolution.all_factories", lambda: ["hexagon", "ethos-n78"]
    )
    playground = ol.playground.convolution()
    assert isinstance(playground.results["hexagon"], ol.SetupError) and playground.results["ethos-n78"].passed
    assert "not installed" in text(playground) and "pip install" in text(playground)
    with pytest.raises(ol.SetupError):
        ol.playground.convolution(["hexagon"])


def test_one_target_can_appear_with_two_sets_of_options():
    targets = [ol.target("ethos-n78"), ol.target("ethos-n78", driver="21.08")]
    assert len(ol.playground.convolution(targets).results) == 2


@pytest.mark.parametrize("settings", [{"strides": 2}, {"stride": 99}, {"height": 1, "padding": "valid"}])
def test_a_bad_setting_raises_and_changes_nothing(settings):
    playground = ol.playground.convolution(["ethos-n78"])
    before = playground.get_state()
    with pytest.raises(ol.Error):
        playground.set(**settings)
    assert playground.get_state() == before


@pytest.mark.parametrize(
    ("operator", "reference", "rule"),
    [
        ("convolution", [1, 1, 2, 3, -1, -2], "twice, ties away"),
        ("dense", [0, 1, 1, 3, -1, -2], "once, ties away"),
    ],
)
def test_litert_kernels_round_as_they_are_known_to(operator, reference, rule):
    rows = ol.playground.rounding(operator=operator).results
    places = np.array([1, 2, 5, 10, -2, -6]) + 128
    assert rows["LiteRT reference"].values[places].tolist() == reference
    assert rows["LiteRT reference"].rules == (rule,)
    assert rows["xnnpack"].values[places].tolist() == [0, 0, 1, 2, 0, -2]
    assert rows["xnnpack"].rules == ("once, ties to even",)
    for arithmetic, kernel in [("litert", "LiteRT reference"), ("onnx", "onnxruntime")]:
        assert np.array_equal(rows[arithmetic].values, rows[kernel].values)


def test_no_rule_for_ties_is_named_where_the_multiplier_misses_them():
    playground = ol.playground.rounding(output_scale=10, values="5")
    rows = {row[""].split()[0]: row for row in table_rows(BeautifulSoup(text(playground), "html.parser"), "")}
    assert (rows["tvm"]["x=5"].split()[-1], rows["tvm"]["Rounds"]) == ("0", "once, inexact multiplier")
    assert rows["litert"]["Rounds"] == "twice, ties away"
    assert "1 ÷ 10 has no exact binary form" in text(playground)


def test_a_layout_that_tflite_lacks_is_a_plain_no_from_every_target_that_needs_tflite():
    playground = ol.playground.convolution(
        ["ethos-u55-128", "xnnpack", "armnn"], dtype="float32", layout="NCHW"
    )
    assert text(playground).count("✗ no") == text(playground).count('<tr class="warning">') == 3


def test_rounding_says_when_all_agree_and_keeps_bad_values_as_text():
    playground = ol.playground.rounding(output_scale=1)
    static = playground._repr_mimebundle_()[0]["text/html"]
    assert "all agree" in static and "Output scale: 1" in static and "evidence: simulated" in static
    move(playground, values="<b>")
    assert "&lt;b&gt;" in playground._view["html"]

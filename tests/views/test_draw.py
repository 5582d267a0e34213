import re
from xml.etree import ElementTree

import pytest
from hypothesis import given

import offloadlab as ol
from offloadlab import ops
from offloadlab.partitioning import Refusal
from offloadlab.views import style
from offloadlab.views.pictures.boxes import MOST_BOXES
from offloadlab.views.pictures.diagram import diagram
from tests.support.graphs import dags, target_of
from tests.support.views import (
    ODD_NAMES,
    SVG,
    chain,
    digits_result,
    encloses,
    groups,
    relu_target,
    soup,
    words,
)


def operators_in(boxes):
    """How many operators the boxes of a drawing stand for."""
    runs = [words(box) for name, box in boxes.items() if name.startswith("run-")]
    single = sum(name.startswith("op-") for name in boxes)
    return single + sum(int(re.match(r"[\d,]+", text)[0].replace(",", "")) for text in runs)


def thick_edges(svg):
    edges = (g for g in ElementTree.fromstring(svg).iter(f"{SVG}g") if g.get("class") == "edge")
    return sum(edge.find(f"{SVG}path").get("stroke") == style.PATH.lower() for edge in edges)


def test_before_and_after_show_types_reasons_and_evidence():
    plan = chain(5, host_every=3)
    picture = ol.draw(plan.graph, plan)
    boxes = groups(picture.svg)
    assert words(boxes["before-op-2"]) == "2 sin"
    assert words(boxes["op-2"]) == "2 sin · host npu has no rule for sin"
    assert picture.svg.count("float32[1×4]</text>") == 2 * 6
    for shown in (picture.svg, soup(picture).text):
        assert "toy 7.1 (evidence: modelled)" in " ".join(re.sub("<[^>]*>", " ", shown).split())


@given(dags())
def test_each_operator_is_drawn_inside_its_own_region_and_no_other(graph):
    plan = ol.partition(graph, target_of("a"))
    boxes = groups(diagram(plan).svg)
    for row in plan.operators:
        around = [
            r.index for r in plan.regions if encloses(boxes[f"region-{r.index}"], boxes[f"op-{row.index}"])
        ]
        assert around == ([] if row.region is None else [row.region])


def test_only_the_path_that_keeps_regions_apart_is_marked():
    a = ops.relu(ol.input("x", (4,), "float32"))
    plan = ol.partition(ol.graph(ops.add(a, ops.sin(a))), relu_target())
    assert thick_edges(diagram(plan).svg) == 2
    assert thick_edges(diagram(chain(3)).svg) == 0


def test_a_packed_plan_shows_its_glue_on_both_sides_of_the_border():
    x, y = (ol.input(name, (2, 3), "float32") for name in "xy")
    total = ops.add(x, y)
    plan = ol.pack_io(ol.partition(ol.graph(total, ops.relu(total)), relu_target()))
    boxes = groups(diagram(plan).svg)
    glue = [box for name, box in boxes.items() if name.startswith("glue")]
    inside = sorted(words(box) for box in glue if encloses(boxes["region-0"], box))
    outside = sorted(words(box) for box in glue if not encloses(boxes["region-0"], box))
    assert inside == outside == ["concatenate", *["reshape"] * 4, "split"]


def test_at_500_operators_hosts_and_their_neighbours_stay_visible():
    boxes = groups(diagram(chain(500, host_every=100)).svg)
    assert {f"op-{host + step}" for host in (99, 199, 299, 399) for step in (-1, 0, 1)} <= set(boxes)
    assert len(boxes) < 50
    assert operators_in(boxes) == 500


def test_a_graph_too_large_for_one_picture_is_drawn_around_the_operator_asked_for():
    boxes = groups(diagram(chain(5000, host_every=3), show=[4000]).svg)
    assert sum(box.get("class") == "node" for box in boxes.values()) <= MOST_BOXES
    assert "op-4000" in boxes
    assert operators_in(boxes) == 5000
    assert sum("not drawn" in words(box) for box in boxes.values()) == 2


def test_thousands_of_outputs_share_a_box():
    x = ol.input("x", (4,), "float32")
    boxes = groups(diagram(ol.graph([ops.relu(x) for _ in range(2000)])).svg)
    assert words(boxes["outputs"]) == "1,976 more outputs"


def test_too_many_long_edges_become_stubs_that_name_their_origin():
    first = value = ops.relu(ol.input("x", (4,), "float32"))
    for _ in range(100):
        value = ops.add(value, first)
    svg = diagram(ol.graph(value)).svg
    assert 50 < svg.count(">from operator 0<") < 100
    assert svg.count('class="edge"') == 1 + 1 + 2 * 99 + 1


def test_the_caller_chooses_fills_and_collapsed_regions():
    boxes = groups(diagram(chain(100, host_every=51), fills={70: "#123456"}, collapsed={0}).svg)
    assert boxes["region-0"].get("class") == "node"
    assert "50 operators" in words(boxes["region-0"])
    assert {name for name in boxes if name.startswith("op-")} == {f"op-{index}" for index in range(50, 100)}
    assert boxes["op-70"].find(f"{SVG}path").get("fill") == "#123456"


def test_a_fault_is_named_in_its_box():
    boxes = groups(ol.draw(digits_result(faulty=2)).svg)
    assert [name for name, box in boxes.items() if "limit 1 step" in words(box)] == ["op-2"]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_names_stay_text(name):
    x = ol.input(name, (4,), "float32")
    target = ol.Target(f"t{name}", ["relu", ol.pattern("sin", lambda unit: [Refusal(f"no {name}")])])
    picture = ol.draw(ol.partition(ol.graph(ops.relu(ops.sin(x))), target))
    boxes = groups(picture.svg)
    readable = name.replace("\x00\x1b", "\ufffd\ufffd")
    assert readable in boxes["input-0"].find(f"{SVG}title").text
    assert readable.replace("\n", "↵") in words(boxes["input-0"]) or len(name) > 24
    assert " ".join(readable.split()) in words(boxes["op-0"])
    assert not soup(picture).find_all(["script", "b"])


def test_constant_repeated_and_passed_through_outputs_are_drawn():
    x = ol.input("x", (2,), "float32")
    y = ops.relu(x)
    plan = ol.partition(ol.graph(y, ol.constant([0.5, 3.0]), x, y), relu_target())
    boxes = groups(ol.draw(plan).svg)
    assert "constant" in words(boxes["output-1"])
    assert "output-3" in boxes


def test_save_writes_the_picture_and_refuses_other_formats(tmp_path):
    picture = ol.draw(chain(2).graph)
    picture.save(tmp_path / "a.svg")
    assert "op-1" in groups((tmp_path / "a.svg").read_text("utf-8"))
    with pytest.raises(ol.Error, match=r"ends in \.svg"):
        picture.save(tmp_path / "a.png")


def test_wrong_arguments_are_explained():
    with pytest.raises(ol.Error, match="another graph"):
        ol.draw(chain(2).graph, chain(3))
    with pytest.raises(ol.Error, match="not str"):
        ol.draw("model.tflite")

import numpy as np
import pytest
from bs4 import BeautifulSoup

import offloadlab as ol
from offloadlab import ops
from offloadlab.base.display import Displayable
from offloadlab.base.errors import SetupError
from offloadlab.base.words import index_ranges
from offloadlab.partitioning import NoEngine
from offloadlab.views import captions, html
from offloadlab.views.tables import comparison
from offloadlab.views.tables.commands import command_table
from offloadlab.views.tables.operators import MOST_ROWS
from tests.support.views import ODD_NAMES, chain, digits_result, relu_target, soup, table_rows


def test_a_result_opens_with_the_answer_and_its_table_agrees_with_the_json():
    result = digits_result(faulty=2, host=[4])
    page, record = soup(result), result.to_dict()
    assert page.div.text.startswith("✗ Not passed (mismatch)")
    assert record["model"]["sha256"] in page.text
    for row, operator in zip(table_rows(page, "#"), record["operators"], strict=True):
        assert (row["#"], row["Operator"], row["Name"]) == (
            str(operator["index"]),
            operator["op"],
            operator["name"],
        )
        assert row["Accum. error"] == str(operator["accumulated_error"])
        assert all(reason in row["Why"] for reason in operator["reasons"])
        assert ("✗" in row["Local error"]) == (operator["index"] == 2)
        assert ("biased" in row["Local error"]) == bool(operator["biased"])
    assert table_rows(page, "Output")[0]["Largest error"].startswith(str(record["outputs"][0]["error"]))


def test_unknown_cost_is_never_zero_and_host_operators_show_their_work():
    rows = table_rows(soup(digits_result(host=[0])), "#")
    assert rows[0]["Cycles"] == f"time unknown {8 * 8 * 16 * 3 * 3:,} MACs"
    assert rows[0]["Local error"] == "not compared"
    assert rows[1]["Cycles"] == "unknown"


def test_vela_s_cycles_and_commands_are_shown():
    pytest.importorskip("ethosu")
    plan = ol.partition(ol.load(ol.examples.model()), "ethos-u55-128")
    page = soup(plan)
    assert table_rows(page, "#")[0]["Cycles"] == f"{plan.cost.cycles[0]:,}"
    assert "(evidence: simulated)" in page.find("p", class_="note").text
    commands = table_rows(BeautifulSoup(command_table(plan, most=1000).html, "html.parser"), "Region")
    assert len(commands) == sum(len(region.artifact.lines) for region in plan.regions)


def test_an_objection_overrules_a_passed_comparison():
    result = ol.compare(chain(2))
    assert repr(comparison.answer(result)).startswith("✓ Passed")
    assert repr(comparison.answer(result, ["it is slower."])).startswith("✗ Not passed: it is slower.")


def test_a_long_table_keeps_what_matters_and_says_what_it_leaves_out():
    page = soup(chain(2000, host_every=1000))
    rows = table_rows(page, "#")
    assert len(rows) == MOST_ROWS
    assert [row["#"] for row in rows if row["Placement"] == "host"] == ["999", "1999"]
    assert f"{MOST_ROWS} of 2,000 operators are listed" in page.text
    assert table_rows(page, "Why it stays on the host")[0]["Indices"] == "999 and 1999"


def test_nan_on_one_side_is_said_in_words():
    graph = ol.graph(ops.relu(ol.input("x", (4,), "float32")))
    result = ol.compare(ol.partition(graph, relu_target(kernel=lambda node, x: x * np.nan)))
    assert "NaN or Inf" in table_rows(soup(result), "#")[0]["Local error"]


def test_a_plan_shows_itself_where_its_engine_is_missing():
    class Absent(NoEngine):
        def info(self, device=None):
            raise SetupError("Install it.")

    plan = ol.partition(chain(1).graph, ol.Target("npu", ["relu"], engine=Absent()))
    assert "no engine here (Install it.)" in soup(plan).text


@pytest.mark.parametrize("name", [name for name in ODD_NAMES if name.isprintable() or "\n" in name])
def test_names_stay_text(name):
    x = ol.input(name, (4,), "float32")
    graph = ol.graph(ops.relu(x), x)
    result = ol.compare(ol.partition(graph, relu_target(f"t{name}")))
    assert table_rows(soup(result), "Output")[1]["Name"] == name
    for value in (graph, result.plan, result):
        assert name in soup(value).text
        assert not soup(value).find_all(["script", "b"])


def test_attributes_are_escaped_too():
    span = BeautifulSoup(html.clipped('" onclick="x'), "html.parser").span
    assert span.attrs == {"class": ["clipped"], "title": '" onclick="x'}


def test_a_type_without_a_view_shows_its_repr():
    value = type("Bare", (Displayable,), {})()
    assert value._repr_mimebundle_() == {"text/plain": repr(value)}


def test_the_scope_that_names_share_is_set_aside_but_kept():
    names = ["net/block_1/conv;net/block_1/bias", "net/block_2/conv", "head/conv", "Identity", "net/", ""]
    short = captions.short_names(names)
    assert list(short.values()) == ["block_1/conv", "block_2/conv", "head/conv", "Identity", "net/", ""]
    cell = BeautifulSoup(html.clipped(names[0], short[names[0]]), "html.parser").span
    assert cell.text == cell["title"] == names[0]
    assert "".join(cell.find_all(string=True, recursive=False)) == "block_1/conv"


def test_index_ranges():
    assert index_ranges([9, 1, 4, 5, 6, 5]) == "1, 4–6 and 9"
    assert index_ranges(range(0, 10, 2), most=2) == "0, 2 …"

import json
import shutil

import pytest
from bs4 import BeautifulSoup

import offloadlab as ol
from offloadlab.base.errors import ModelError
from offloadlab.reports.check import check_report
from tests.support.browser import browser, page, watch  # noqa: F401
from tests.support.needs import ROOT, corpus


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return path, check_report({"model": corpus("mobilenet_v2_224_int8.tflite"), "target": "xnnpack"}, path)


def test_the_report_opens_with_the_answer_then_says_what_ran(mobilenet):
    path, result = mobilenet
    document = BeautifulSoup(path.read_text("utf-8"), "html.parser")
    engine = result["regions"][0]["engine"]
    wanted = [
        "Passed (rounding)",
        "Coverage",
        result["model"]["sha256"],
        engine["name"],
        "Versions",
        "Processor",
        "Where does each",
    ]
    places = [document.main.text.index(text) for text in wanted]
    assert places == sorted(places)
    assert places[0] < 100
    assert len(document.find_all("img")) == 2
    assert "import offloadlab" not in document.text
    assert str(ROOT.parent / "shared") not in str(document)
    assert path.stat().st_size < 3_000_000


def test_a_browser_shows_it_without_a_request_or_an_error(mobilenet, page):  # noqa: F811
    path, _ = mobilenet
    traffic = watch(page)
    page.goto(path.as_uri(), wait_until="networkidle")
    assert (traffic.requests, traffic.errors) == ([path.as_uri()], [])
    assert page.get_by_text("Passed (rounding)").bounding_box()["y"] < 200
    assert page.locator("#region-0").is_visible()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    overflowing = (
        "[...document.querySelectorAll('html, .scroll')].filter(e => e.scrollWidth > e.clientWidth).length"
    )
    for width in (1366, 1024, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(overflowing) == 0
    names = page.locator("td[data-column=Name]").all_inner_texts()
    assert len(set(names)) > 0.9 * len(names)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})  # A4 within the page's margins
    assert page.evaluate(overflowing) == 0


def test_a_verdict_that_does_not_pass_still_gives_a_finished_report(tmp_path, monkeypatch):
    name = 'it\'s {a} "模型" \\n.tflite'
    shutil.copy(ol.examples.model(), tmp_path / name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "graphviz.py").write_text("raise SystemExit('a file of the user was imported')")
    host_only = {"model": name, "target": "bnns", "result_file": "out/result.json"}
    result = check_report(host_only, "out/report.html")
    assert result == json.loads((tmp_path / "out/result.json").read_bytes())
    assert (result["verdict"], result["model"]["name"]) == ("not-offloaded", name)
    text = BeautifulSoup((tmp_path / "out/report.html").read_bytes(), "html.parser").text
    assert "Not passed (not-offloaded)" in text
    assert "Operator by operator" in text
    assert not any(word in text for word in ("AssertionError", "Traceback", "Failed in", "assert"))


def test_an_error_comes_out_as_it_was_and_the_earlier_report_stays(tmp_path):
    (tmp_path / "empty.tflite").touch()
    (tmp_path / "report.html").write_text("earlier")
    with pytest.raises(ModelError) as direct:
        ol.load(tmp_path / "empty.tflite")
    with pytest.raises(ModelError) as reported:
        check_report({"model": tmp_path / "empty.tflite"}, tmp_path / "report.html")
    assert str(reported.value) == str(direct.value)
    assert (tmp_path / "report.html").read_text() == "earlier"


def test_an_argument_that_the_notebook_does_not_name_still_reaches_the_check(tmp_path):
    with pytest.raises(ol.Error, match=r"check\(\) got an unexpected keyword argument 'of_the_future'"):
        check_report({"of_the_future": 1}, tmp_path / "report.html")

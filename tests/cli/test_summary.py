import shutil

import mistune
import pytest
from markupsafe import Markup

import offloadlab as ol
from offloadlab import cli
from offloadlab.views import markdown


def summary_of(tmp_path, *arguments):
    status = cli.main(["check", *map(str, arguments), "--summary", str(tmp_path / "summary.md")])
    return status, (tmp_path / "summary.md").read_text("utf-8")


def test_the_heading_agrees_with_the_exit_status(tmp_path):
    common = [ol.examples.model(), "--target", "xnnpack"]
    status, text = summary_of(tmp_path, *common, "--json", tmp_path / "good.json")
    assert status == 0 and text.startswith("### ✅ Passed: digits_int8.tflite on xnnpack\n")
    assert "evidence: library" in text and len(text.splitlines()) < 25

    status, text = summary_of(tmp_path, *common, "--host", "1", "--baseline", tmp_path / "good.json")
    assert status == 1 and text.startswith("### ❌ Not passed") and "Passed" not in text
    assert "worse than the baseline" in text and "against the baseline" in text


@pytest.mark.parametrize(
    "name", ["<b>a</b>", "[a](b) ![c](d)", "*a* _b_ `c` ~~d~~ __e__", "a | b", "# a &amp; $x$", "- a\\"]
)
def test_text_stays_text(name):
    render = mistune.create_markdown(escape=False, plugins=["table", "strikethrough", "math"])
    for text in (markdown.bullets([name]), markdown.table(["x"], [[name]])):
        assert Markup(render(text)).striptags().endswith(name)


def test_a_name_neither_notifies_anyone_nor_becomes_a_link(tmp_path):
    model = shutil.copy(ol.examples.model(), tmp_path / "@someone #1 www.a.tflite")
    text = summary_of(tmp_path, model, "--target", "xnnpack")[1]
    assert not any(word in text for word in ("@someone", "#1", "www."))

"""The widgets in a real JupyterLab, in Debian's Chromium."""

import re
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

import offloadlab as ol
from tests.support.browser import browser, page, watch  # noqa: F401
from tests.support.lab import PATIENCE, lab, write_notebook

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def server(folder):
    with lab(folder) as running:
        yield running


@pytest.fixture
def tab(page, server):  # noqa: F811
    """A page that must never ask for anything beyond the server, nor raise in a script."""
    # Tall enough for the whole notebook, since JupyterLab does not render cells that are out of sight.
    page.set_viewport_size({"width": 1280, "height": 2200})
    traffic, crashes = watch(page), []
    page.on("websocket", lambda socket: traffic.requests.append(socket.url.replace("ws:", "http:", 1)))
    page.on("pageerror", lambda error: crashes.append(error.stack or ""))
    yield page
    assert traffic.requests
    assert [url for url in traffic.requests if not url.startswith(f"{server.address}/")] == []
    # A widget's code runs from a blob. JupyterLab's own errors are not ours to judge.
    assert [stack for stack in crashes if "blob:" in stack] == []


def settled(widget):
    expect(widget).to_have_attribute("aria-busy", "false")


def test_the_explorer_notebook(server, tab, folder):
    server.run(tab, "02_explore.ipynb")
    explorer = tab.locator(".explorer")
    verdict, detail = explorer.locator(".verdict"), explorer.locator(".detail")
    expect(verdict).to_contain_text("Ethos-U simulator")
    expect(verdict).to_contain_text("evidence: simulated")
    expect(tab.locator(".jp-OutputArea .banner")).to_have_count(3)

    explorer.locator("[data-box=op-4]").click()
    expect(explorer.locator("h4")).to_contain_text("4 DEPTHWISE_CONV_2D")
    expect(detail).to_contain_text("ethos-u55-128, region 0")
    expect(detail).to_contain_text("cycles (estimated)")
    expect(detail.locator("img")).to_have_attribute("alt", re.compile("heat map of operator 4"))
    expect(explorer.locator("[aria-selected=true]")).to_contain_text("depthwise")

    explorer.locator("[name=target]").select_option("ethos-n78")
    expect(verdict).to_contain_text("evidence: modelled")
    expect(detail).to_contain_text("ethos-n78, region 0")
    explorer.get_by_role("button", name="Pin to host").click()
    expect(explorer.locator("[data-box=op-4]")).to_contain_text("pinned to the host")
    explorer.locator("[name=inputs]").select_option("sample")
    expect(verdict).to_contain_text("number 0 of")
    explorer.locator("[name=colour]").select_option("local error")
    expect(explorer.locator(".legend")).to_contain_text("beyond tolerance")

    explorer.locator("[name=search]").fill("pool")
    expect(explorer.locator(".rows [role=row]")).to_have_count(1)
    expect(explorer.locator("[data-box=op-5]")).to_have_class(re.compile("faded"))
    explorer.locator(".rows [role=row]").click()
    expect(detail).to_contain_text("strides must be")
    explorer.locator("[name=search]").fill("")

    explorer.locator("[name=target]").select_option("onnxruntime")
    expect(explorer.get_by_role("alert")).to_contain_text("quantized")
    expect(explorer.locator("[name=target]")).to_have_value("ethos-n78")
    expect(verdict).to_contain_text("evidence: modelled")

    explorer.locator("[name=file]").set_input_files(awkward_model(folder))
    expect(verdict).to_contain_text("awkward.onnx")
    expect(explorer.get_by_role("alert")).to_be_hidden()
    explorer.locator("[name=search]").fill("<img")
    explorer.locator("[name=search]").press("Enter")
    expect(explorer.locator("h4")).to_contain_text("<img src=x>")
    settled(explorer)
    expect(explorer.locator("img[src=x]")).to_have_count(0)


def awkward_model(folder):
    """Markup for a name, and more bytes than Jupyter's server takes in one message."""
    model = onnx.load(ol.examples.model("onnx"))
    model.graph.node[0].name = "<img src=x>"
    model.doc_string = " " * 11_000_000
    onnx.save(model, folder / "awkward.onnx")
    return folder / "awkward.onnx"


def test_a_large_graph_and_a_playground(server, tab, folder):
    write_notebook(
        folder / "large.ipynb",
        f"import sys\nsys.path.append({str(Path(__file__).parents[2])!r})\nimport offloadlab as ol\n"
        "from tests.support.explorer_models import long_plan\nol.explore(long_plan(1000, 400))",
        "ol.playground.convolution(['ethos-n78', 'xnnpack'])",
    )
    server.run(tab, "large.ipynb")
    explorer, playground = tab.locator(".explorer"), tab.locator(".playground")
    settled(playground)

    explorer.locator(".node[data-box=region-1]").click()
    expect(explorer.locator("[data-box=op-401]")).to_be_visible()
    settled(explorer)
    assert explorer.locator(".rows [role=row]").count() < 50
    drawing, canvas = explorer.locator(".canvas svg"), explorer.locator(".canvas")
    _, top, width, _ = view_box(drawing)
    canvas.drag_to(canvas, source_position={"x": 20, "y": 300}, target_position={"x": 20, "y": 100})
    assert view_box(drawing)[1] > top
    explorer.locator("[name=in]").click()
    assert view_box(drawing)[2] < width
    explorer.locator("[name=regions]").click()
    expect(explorer.locator(".node[data-box^=region]")).to_have_count(0)
    explorer.locator("[name=fit]").click()
    rest = explorer.locator("[data-box^=run-]").last
    first_undrawn = rest.get_attribute("data-box").split("-")[1]
    rest.dispatch_event("pointerdown", {"button": 0})
    rest.dispatch_event("pointerup")
    expect(explorer.locator(f".node.selected[data-box=op-{first_undrawn}]")).to_be_in_viewport()
    explorer.locator("[name=search]").fill("987")
    explorer.locator("[name=search]").press("Enter")
    expect(explorer.locator(".node.selected[data-box=op-987]")).to_be_in_viewport()

    # All in one turn of the browser's loop, so that the kernel cannot have answered in between.
    dimmed = playground.locator("[name=stride]").evaluate(
        """slider => [1, 4, 2].map(stop => {
            slider.value = stop;
            slider.dispatchEvent(new Event("input"));
            return slider.closest(".playground").classList.contains("stale");
        })"""
    )
    assert dimmed == [True] * 3
    settled(playground)
    expect(playground).not_to_have_class(re.compile("stale"))
    expect(playground.locator(".banner")).to_contain_text("→ int8[1×6×6×8]")
    expect(playground.locator("tr", has_text="ethos-n78")).to_contain_text("strides=[3, 3]")
    expect(playground.locator("tr", has_text="xnnpack")).to_contain_text("✓ yes")


def view_box(drawing):
    return [float(number) for number in drawing.get_attribute("viewBox").split()]

"""The widgets in a real JupyterLab, in Debian's Chromium."""

import re
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

import offloadlab as ol
from tests.support.browser import browser, choose, page, type_over, watch  # noqa: F401
from tests.support.lab import PATIENCE, from_menu, lab, write_notebook
from tests.support.views import until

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


def control(widget, name):
    return widget.locator(f"[name={name}]")


def saved_by_keys(tab, path):
    before = path.stat().st_mtime_ns
    tab.keyboard.press("ControlOrMeta+s")
    until(lambda: path.stat().st_mtime_ns != before)
    expect(tab.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)


def test_the_explorer_notebook(server, tab, folder):
    """One sitting, since starting a kernel costs more than all the steps do."""
    server.run(tab, "02_explore.ipynb")
    explorer = tab.locator(".explorer")
    expect(explorer.locator(".verdict")).to_contain_text("Ethos-U simulator")
    expect(explorer.locator(".verdict")).to_contain_text("evidence: simulated")
    expect(tab.locator(".jp-InputPrompt").last).to_contain_text("[5]")
    expect(tab.locator(".jp-OutputArea .banner:visible")).to_have_count(2)

    look_at_operators(explorer)
    saved_by_keys(tab, folder / "02_explore.ipynb")
    sort_and_search(explorer)
    type_while_it_runs(explorer)
    be_refused(explorer)
    open_other_models(explorer, folder)

    tab.locator(".jp-Cell", has_text="shown = explorer.result").locator(".cm-content").click()
    for prompt in ("[6]", "[7]"):
        tab.keyboard.press("Shift+Enter")
        expect(tab.locator(".jp-InputPrompt", has_text=prompt)).to_have_count(1)
    expect(tab.locator(".jp-OutputArea dl:visible").last).to_contain_text("awkward.onnx")
    expect(tab.get_by_text("AssertionError")).to_have_count(0)


def look_at_operators(explorer):
    detail, keys = explorer.locator(".detail"), explorer.page.keyboard
    explorer.locator("[data-box=op-4]").click()
    expect(explorer.locator("h4")).to_contain_text("4 DEPTHWISE_CONV_2D")
    expect(detail).to_contain_text("ethos-u55-128, region 0")
    expect(detail).to_contain_text("cycles (estimated)")
    expect(detail.locator("img")).to_have_attribute("alt", re.compile("heat map of operator 4"))
    explorer.locator("[aria-selected=true]", has_text="depthwise").click()
    for key, index in (("End", 12), ("Home", 0), *(("ArrowDown", n) for n in range(1, 5))):
        keys.press(key)
        expect(explorer.locator("[aria-selected=true]")).to_have_attribute("data-index", str(index))
    settled(explorer)


def sort_and_search(explorer):
    rows, keys = explorer.locator(".rows [role=row]"), explorer.page.keyboard
    explorer.get_by_role("columnheader", name="Cycles").get_by_role("button").click()
    downwards = rows.locator(":scope > :last-child").all_inner_texts()
    keys.press("Enter")
    upwards = rows.locator(":scope > :last-child").all_inner_texts()
    cycles = [int(text.replace(",", "")) for text in upwards[:-1]]
    assert cycles == sorted(cycles) and upwards == [*downwards[-2::-1], "–"]

    type_over(control(explorer, "search"), "pool")
    expect(rows).to_have_count(1)
    expect(explorer.locator("[data-box=op-5]")).to_have_class(re.compile("faded"))
    keys.press("Enter")
    expect(explorer.locator(".detail")).to_contain_text("stride must be")
    keys.press("Tab")
    expect(explorer.get_by_role("grid")).to_be_focused()
    explorer.locator("[data-box=op-4]").click()


def type_while_it_runs(explorer):
    verdict, number, keys = explorer.locator(".verdict"), control(explorer, "number"), explorer.page.keyboard
    choose(control(explorer, "inputs"), "one sample")
    type_over(number, "12")
    keys.press("Enter")
    expect(verdict).to_contain_text("number 12 of")

    # The answer to the pin comes between the two digits, however fast or slow the kernel is.
    type_over(number, "3")
    control(explorer, "pin").evaluate("button => button.click()")
    expect(explorer.locator("[data-box=op-4]")).to_contain_text("pinned to the host")
    settled(explorer)
    keys.type("1")
    keys.press("Enter")
    expect(verdict).to_contain_text("number 31 of")

    choose(control(explorer, "target"), "ethos-n78")
    expect(verdict).to_contain_text("evidence: modelled")
    settled(explorer)
    control(explorer, "pin").press("Enter")
    expect(explorer.locator(".detail")).to_contain_text("ethos-n78, region 0")
    expect(control(explorer, "pin")).to_be_focused()


def be_refused(explorer):
    choose(control(explorer, "target"), "onnxruntime")
    expect(explorer.get_by_role("alert")).to_contain_text("quantized")
    expect(control(explorer, "target")).to_have_value("ethos-n78")
    choose(control(explorer, "colour"), "local error")
    expect(explorer.locator(".legend")).to_contain_text("beyond tolerance")
    expect(explorer.get_by_role("alert")).to_contain_text("still that of digits_int8.tflite on ethos-n78")


def open_other_models(explorer, folder):
    verdict, keys = explorer.locator(".verdict"), explorer.page.keyboard
    type_over(control(explorer, "path"), str(ol.examples.model("float32")))
    keys.press("Enter")
    expect(verdict).to_contain_text(ol.examples.model("float32").name)
    expect(explorer.get_by_role("alert")).to_be_hidden()
    expect(control(explorer, "search")).to_have_value("")

    with explorer.page.expect_file_chooser() as dialog:
        control(explorer, "upload").press("Enter")
    dialog.value.set_files(awkward_model(folder))
    expect(verdict).to_contain_text("awkward.onnx")
    type_over(control(explorer, "search"), "<img")
    keys.press("Enter")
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
    type_over(control(explorer, "search"), "987")
    tab.keyboard.press("Enter")
    expect(explorer.locator(".node.selected[data-box=op-987]")).to_be_in_viewport()

    # Noted as the key lands, since the kernel may have answered by the time that this test looks.
    playground.evaluate("root => root.oninput = () => root.dataset.dimmed = root.matches('.stale')")
    control(playground, "stride").focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowUp", "ArrowLeft"):
        tab.keyboard.press(key)
    expect(control(playground, "stride")).to_be_focused()
    expect(playground.locator(".banner")).to_contain_text("→ int8[1×6×6×8]")
    settled(playground)
    expect(playground).not_to_have_class(re.compile("stale"))
    expect(playground.locator("tr", has_text="ethos-n78")).to_contain_text("strides=[3, 3]")
    expect(playground.locator("tr", has_text="xnnpack")).to_contain_text("✓ yes")
    tab.keyboard.press("ArrowDown")
    expect(playground).to_have_attribute("data-dimmed", "true")


def view_box(drawing):
    return [float(number) for number in drawing.get_attribute("viewBox").split()]


# What a busy machine does now and then: the page stands still just as the widgets' state arrives.
STALL = """
const onmessage = Object.getOwnPropertyDescriptor(WebSocket.prototype, "onmessage");
Object.defineProperty(WebSocket.prototype, "onmessage", { set(handle) {
  onmessage.set.call(this, (event) => {
    const text = typeof event.data === "string" ? event.data : new TextDecoder().decode(event.data);
    for (const end = Date.now() + (text.includes("update_states") ? 2100 : 0); Date.now() < end; );
    handle(event);
  });
} });
"""
CUT_SHORT = """root =>
  [...root.querySelectorAll("button, [role=columnheader], [role=cell]:not(:nth-child(3))")]
    .filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.textContent)"""


def test_a_small_window_a_reload_a_restart_and_reopening(server, tab, folder):
    write_notebook(
        folder / "lasting.ipynb",
        "import offloadlab as ol\nol.explore(target='ethos-n78')",
        "ol.playground.convolution(['ethos-n78'])",
    )
    server.run(tab, "lasting.ipynb")
    explorer, playground = tab.locator(".explorer"), tab.locator(".playground")
    static = tab.get_by_text("A static view")
    settled(playground)
    expect(static.locator("visible=true")).to_have_count(0)
    tab.set_viewport_size({"width": 1024, "height": 2200})
    until(lambda: explorer.bounding_box()["width"] < 700)
    assert explorer.evaluate(CUT_SHORT) == []
    saved_by_keys(tab, folder / "lasting.ipynb")

    tab.add_init_script(STALL)
    tab.reload()
    explorer.locator("[data-box=op-4]").click()
    expect(explorer.locator(".detail")).to_contain_text("9,216 MACs")
    control(playground, "stride").press("ArrowRight")
    expect(playground.locator(".banner")).to_contain_text("→ int8[1×8×8×8]")

    from_menu(tab, "Kernel", "Restart Kernel…")
    tab.get_by_role("button", name="Confirm Kernel Restart").click()
    for widget in (explorer, playground):
        expect(widget.get_by_role("alert")).to_contain_text("Run the cell again")
    choose(control(explorer, "target"), "xnnpack")
    expect(control(explorer, "target")).to_have_value("ethos-n78")
    control(playground, "stride").press("ArrowRight")
    expect(control(playground, "stride")).to_have_attribute("aria-valuetext", "2")

    tab.reload()
    expect(tab.get_by_text("model not found")).to_have_count(2)
    expect(tab.get_by_text("model not found").locator("visible=true")).to_have_count(0)
    expect(static.locator("visible=true")).to_have_count(2)

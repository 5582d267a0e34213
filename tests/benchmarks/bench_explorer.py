"""How long the explorer takes to answer in JupyterLab, at 50 and at 5,000 operators.

Run `python -m tests.benchmarks.bench_explorer` from the repository's root. Times are wall-clock seconds,
from the action to the answer on screen: the median of three, but for the first view.
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.browser import LAPTOP
from tests.support.lab import lab, write_notebook

GRAPHS = [(50, 10), (5000, 1000), (5000, 10)]
"""Operators, and how often one is on the host."""
PAINTED = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
PAN = """async canvas => {
    canvas.focus();
    for (let frame = 0; frame < 30; frame++) {
        canvas.dispatchEvent(new WheelEvent("wheel", {deltaY: frame < 15 ? 20 : -20}));
        await new Promise(requestAnimationFrame);
    }
}"""


def measure(page, length):
    def timed(action):
        started = time.perf_counter()
        action()
        page.wait_for_function("document.querySelector('.explorer')?.ariaBusy === 'false'")
        page.evaluate(PAINTED)
        return time.perf_counter() - started

    def find(index):
        page.fill("[name=search]", str(index))
        page.press("[name=search]", "Enter")

    times = {"first view, with start-up and comparison": timed(lambda: None)}
    actions = {
        "go to a distant operator": lambda turn: find(length * (turn + 1) // 4 + 1),
        "select a neighbour": lambda turn: find(length * 3 // 4 + 3 + turn),
        "search": lambda turn: page.fill("[name=search]", ["conv", "host", ""][turn]),
        "colour": lambda turn: page.select_option("[name=colour]", index=(turn + 1) % 3),
        "pan for 30 frames": lambda turn: page.locator(".canvas").evaluate(PAN),
        "pin or unpin": lambda turn: page.click("[name=pin]"),
    }
    for name, action in actions.items():
        times[name] = statistics.median(timed(lambda a=action, t=turn: a(t)) for turn in range(3))
    return times


def main():
    results = []
    with (
        tempfile.TemporaryDirectory() as folder,
        lab(Path(folder)) as server,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for length, host_every in GRAPHS:
            name = f"graph_{length}_{host_every}.ipynb"
            write_notebook(
                Path(folder) / name,
                f"import sys\nsys.path.append({str(Path(__file__).parents[2])!r})\nimport offloadlab as ol\n"
                f"from tests.support.explorer_models import long_plan\n"
                f"ol.explore(long_plan({length}, {host_every}))",
            )
            page = browser.new_page(viewport=LAPTOP)
            server.run(page, name)
            results.append(measure(page, length))
            page.close()
    print("| Seconds |", *(f"{n:,} operators, {n // every} regions |" for n, every in GRAPHS))
    for action, base in results[0].items():
        print(f"| {action} |", *(f"{times[action]:.2f} ({times[action] / base:.1f}×) |" for times in results))


if __name__ == "__main__":
    main()

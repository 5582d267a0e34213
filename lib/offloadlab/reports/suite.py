"""Several notebooks as one regression run: a report each, an index, and JUnit XML."""

import textwrap
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from offloadlab.base.files import write_atomically
from offloadlab.base.words import count
from offloadlab.reports import export, running
from offloadlab.reports.running import Run
from offloadlab.views import html, style

_AT_ONCE = 2
_CELL_SECONDS = 1800


def run_all(paths: Sequence[Path], out: Path) -> Iterator[Run]:
    """Each run in order, once its report is written. As in Jupyter, a notebook works in its own folder."""
    for path in paths:
        running.read(path)
    # Before minutes are spent, this shows that the folder can be written, and removes an earlier verdict.
    write_atomically(
        out / "index.html", export.page("Notebooks", html.tag("p", "This run has not finished."))
    )
    siblings = {path.stem for path in paths} | {page.stem for page in out.glob("*.html")}
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for run in pool.map(_run, paths):
            write_atomically(out / f"{run.name}.html", export.report(run, code=True, siblings=siblings))
            yield run
    finally:
        pool.shutdown(cancel_futures=True)


def _run(path: Path) -> Run:
    with running.private_folder() as private:
        return running.run(path, private, folder=path.parent, cell_seconds=_CELL_SECONDS)


def summary(runs: Sequence[Run]) -> str:
    failed = sum(run.failure is not None for run in runs)
    return f"{failed or len(runs)} of {count(len(runs), 'notebook')} {'failed' if failed else 'passed'}."


def index(runs: Sequence[Run]) -> str:
    failed = any(run.failure for run in runs)
    rows = (
        [
            html.tag("a", run.name, href=f"{quote(run.name)}.html"),
            html.sentences([run.title, *([html.tag("code", _brief_cause(run))] if run.failure else [])]),
            html.swatch(style.FAULT, "failed") if run.failure else html.swatch(style.GOOD, "passed"),
            f"{run.seconds:.1f} s",
        ]
        for run in runs
    )
    tones: list[html.Tone] = ["fault" if run.failure else "" for run in runs]
    table = html.table(["Notebook", "Question", "Result", "Time"], rows, right={"Time"}, tones=tones)
    banner = html.banner(f"{'✗' if failed else '✓'} {summary(runs)}", tone="fault" if failed else "good")
    return export.page("Notebooks", html.tag("h1", "Notebooks"), html.tag("div", banner, table, class_="ol"))


def junit(runs: Sequence[Run]) -> bytes:
    totals = {
        "tests": str(len(runs)),
        "failures": str(sum(run.failure is not None for run in runs)),
        "errors": "0",
        "time": f"{sum(run.seconds for run in runs):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="offloadlab notebooks")
    for run in runs:
        named = {"classname": "notebooks", "name": html.printable(run.name), "time": f"{run.seconds:.3f}"}
        case = ElementTree.SubElement(suite, "testcase", named)
        if run.failure:
            failure = ElementTree.SubElement(case, "failure", type=run.failure.kind, message=_cause(run))
            failure.text = html.printable(run.failure.cell.source)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def _brief_cause(run: Run) -> str:
    return textwrap.shorten(_cause(run), 260, placeholder=" …")


def _cause(run: Run) -> str:
    return html.printable(export.without_local_paths(str(run.failure)))

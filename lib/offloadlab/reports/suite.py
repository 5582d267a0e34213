"""Several notebooks as one regression run: a report each, an index, and JUnit XML."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from offloadlab.base.files import write_atomically
from offloadlab.reports import export, index, running
from offloadlab.reports.running import Run
from offloadlab.views import html

_AT_ONCE = 2
_CELL_SECONDS = 1800


def run_all(paths: Sequence[Path], out: Path) -> Iterator[Run]:
    """Each run in order, once its report is written. As in Jupyter, a notebook works in its own folder."""
    for path in paths:
        running.read(path)
    # Before minutes are spent, this shows that the folder can be written, and hides earlier verdicts.
    unfinished = {path.stem for path in paths}
    index.write(out, unfinished)
    siblings = unfinished | {page.stem for page in out.glob("*.html")}
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for run in pool.map(_run, paths):
            report = export.report(run, code=True, siblings=siblings, label=index.label(run))
            write_atomically(out / f"{run.name}.html", report)
            unfinished.remove(run.name)
            index.write(out, unfinished)
            yield run
    finally:
        pool.shutdown(cancel_futures=True)


def _run(path: Path) -> Run:
    with running.private_folder() as private:
        return running.run(path, private, folder=path.parent, cell_seconds=_CELL_SECONDS)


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
            failure = ElementTree.SubElement(
                case, "failure", type=run.failure.kind, message=export.cause(run)
            )
            failure.text = html.printable(run.failure.cell.source)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)

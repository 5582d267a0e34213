"""Several notebooks as one regression run: a report each, an index, and JUnit XML."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from offloadlab.base.files import write_atomically
from offloadlab.base.junit import Test, report
from offloadlab.reports import export, index, running
from offloadlab.reports.running import Run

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
            page = export.report(run, code=True, siblings=siblings, label=index.label(run))
            write_atomically(out / f"{run.name}.html", page)
            unfinished.remove(run.name)
            index.write(out, unfinished)
            yield run
    finally:
        pool.shutdown(cancel_futures=True)


def _run(path: Path) -> Run:
    with running.private_folder() as private:
        return running.run(path, private, folder=path.parent, cell_seconds=_CELL_SECONDS)


def junit(runs: Sequence[Run]) -> bytes:
    return report("offloadlab notebooks", list(map(_test, runs)))


def _test(run: Run) -> Test:
    if run.failure is None:
        return Test("notebooks", run.name, None, seconds=run.seconds)
    source = run.failure.cell.source
    return Test("notebooks", run.name, "failure", run.failure.kind, export.cause(run), source, run.seconds)

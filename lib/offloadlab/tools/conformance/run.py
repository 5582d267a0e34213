"""All of a target's generated tests, as one table."""

from __future__ import annotations

import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offloadlab import backends
from offloadlab.base import junit
from offloadlab.base.errors import InputError, SetupError, WorkerError, message_of
from offloadlab.base.files import PathLike, new_folder, write_atomically
from offloadlab.base.progress import progress
from offloadlab.base.version import __version__
from offloadlab.base.words import count
from offloadlab.partitioning import BaseTarget
from offloadlab.tools import executors
from offloadlab.tools.conformance import judging
from offloadlab.tools.conformance.drawing import drawn_cases
from offloadlab.tools.conformance.findings import FAILURES, OPERATOR_COLUMNS
from offloadlab.tools.conformance.judging import Case, Row
from offloadlab.tools.conformance.limits import Survey, WithinLimits, survey

if TYPE_CHECKING:
    import pandas

_TEXT = ("kind", "model", "verdict", "reason", "cause", "limit", "side", "reduced", "folder")
COLUMNS = ("case", *_TEXT, *OPERATOR_COLUMNS)
_JUNIT = {"mismatch": "failure", "error": "error", "not-offloaded": "skipped", "unchecked": "skipped"}


def conformance(
    target: str | BaseTarget,
    cases: int = 200,
    seed: int = 0,
    *,
    folder: PathLike | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
) -> pandas.DataFrame:
    """Generate small models that test a backend, and compare each with the reference, in parallel.

    They are single operators and short chains, on inputs that span each type's whole range. A rule target
    also gets cases on both sides of each limit. Failures are reduced, tensors too, and grouped by cause.

    Args:
        target: A target, or its name.
        cases: How many models to run. There are more if those at the limits would leave less than a quarter
            of that number for the others.
        seed: The same seed gives the same models and inputs.
        folder: A new or empty folder for junit.xml, and a bug report for each cause.
        executor: A `concurrent.futures` executor to run on, in place of local processes.
        scheduler: The address of a Dask scheduler to run on, in place of local processes.

    Returns:
        One row for each case, with its `verdict`: that of `ol.compare`, or "error". `ol.show.conformance`
        shows it by operator and by cause.

    Example:
        >>> wrong = ol.ModelledEngine("my NPU", {"relu": lambda node, x: x})
        >>> table = ol.conformance(ol.Target("my-npu", ["relu"], engine=wrong), cases=4)
        >>> "mismatch" in set(table["verdict"])
        True
    """
    for name, number, least in (("cases", cases, 1), ("seed", seed, 0)):
        if not isinstance(number, Integral) or number < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {number!r}.")
    if executor and scheduler:
        raise InputError("Give executor= or scheduler=, not both.")
    out = None if folder is None else new_folder(folder)
    chosen = target if isinstance(target, BaseTarget) else backends.target(target)
    engine = chosen.engine.info()
    if out:
        # Before minutes are spent, this shows that the folder can be written.
        write_atomically(out / "junit.xml", b"").unlink()
    limits = survey(chosen, int(seed))
    planned = _planned(chosen, limits, int(cases), int(seed))

    def outcomes(jobs: Mapping[int, executors.Job], doing: str) -> Iterator[tuple[int, Any]]:
        running = executors.outcomes(jobs, executor, scheduler)
        with closing(running), progress(running, len(jobs), doing, "case") as watched:
            yield from watched

    rows = [_first_columns(number, case) for number, case in enumerate(planned)]
    jobs = {number: partial(judging.judge, case, chosen) for number, case in enumerate(planned)}
    for number, outcome in outcomes(jobs, "Testing"):
        rows[number] |= (
            _lost(planned[number], chosen, outcome) if isinstance(outcome, BaseException) else outcome
        )

    examples = _examples(rows)
    titles = {n: _title(rows[n], len(alike), chosen, seed) for n, alike in examples.items()}
    reductions = {
        n: partial(judging.evidence, planned[n], chosen, titles[n]) for n in examples if "size" in rows[n]
    }
    reports = dict(outcomes(reductions, "Reducing")) if reductions else {}
    for place, (number, alike) in enumerate(examples.items(), 1):
        if not isinstance(reports.get(number), tuple):
            reports[number] = judging.as_it_is(
                planned[number], chosen, [rows[number]["reason"], titles[number]]
            )
        reduced, files = reports[number]
        saved = _saved(files, out, place, rows[number]["cause"]) if out else ""
        for row in alike:
            row |= {"reduced": reduced, "folder": saved}
    if out:
        write_atomically(
            out / "junit.xml", junit.report(f"offloadlab conformance {chosen.name}", list(map(_test, rows)))
        )
    about = {"target": chosen.name, "engine": str(engine), "engine_note": engine.note, "seed": int(seed)}
    return _frame(rows, about | {"notes": tuple(limits.notes)})


def _planned(target: BaseTarget, limits: Survey, cases: int, seed: int) -> list[Case]:
    """After those at the limits, a rule target gets its own patterns for every other case."""
    chance, drawn = random.Random(seed), drawn_cases(target, seed)
    starts = itertools.cycle(chance.sample(limits.starts, len(limits.starts)))
    others: list[Case] = [
        WithinLimits(*next(starts), chance.getrandbits(32))
        if limits.starts and number % 2 == 0
        else next(drawn)
        for number in range(max(cases - len(limits.at_limits), cases // 4))
    ]
    return [*limits.at_limits, *others]


def _first_columns(number: int, case: Case) -> Row:
    limit = {"limit": "; ".join(getattr(case, "limits", ())), "side": getattr(case, "side", "")}
    return (
        dict.fromkeys(_TEXT, "")
        | dict.fromkeys(OPERATOR_COLUMNS, ())
        | {"case": number, "kind": case.kind, **limit}
    )


def _lost(case: Case, target: BaseTarget, error: BaseException) -> Row:
    """For a case that took its process down with it, or could not be sent there."""
    if isinstance(error, SetupError):
        raise error
    model = judging.description(case.graph(target), target)
    cause = "error that ends the process" if isinstance(error, WorkerError) else "error in running the case"
    return {"model": model, "verdict": "error", "reason": message_of(error), "cause": cause}


def _examples(rows: Sequence[Row]) -> dict[int, list[Row]]:
    """For each cause, the number of its smallest case, and all its rows. The commonest comes first."""
    by_cause: dict[str, list[Row]] = {}
    for row in rows:
        if row["verdict"] in FAILURES:
            by_cause.setdefault(row["cause"], []).append(row)
    groups = sorted(by_cause.values(), key=len, reverse=True)
    return {min(alike, key=lambda row: row.get("size", ()))["case"]: alike for alike in groups}


def _title(row: Row, alike: int, target: BaseTarget, seed: int) -> str:
    return (
        f"Cause: {row['cause']}, in {count(alike, 'case')}. This is reduced from case {row['case']}, "
        f"{row['model']}, of offloadlab {__version__}'s conformance run on {target.name} with seed {seed}."
    )


def _saved(files: Mapping[str, bytes], out: Path, place: int, cause: str) -> str:
    folder = out / f"{place:02}-{re.sub('[^a-z0-9_]+', '-', cause.lower())[:60].strip('-')}"
    for name, content in files.items():
        write_atomically(folder / name, content)
    return str(folder)


def _test(row: Row) -> junit.Test:
    name = f"case {row['case']}: {row['model']}" + (f", {row['side']} {row['limit']}" if row["limit"] else "")
    details = "\n".join(
        f"{column}: {row[column]}" for column in ("cause", "reduced", "folder") if row[column]
    )
    return junit.Test(row["kind"], name, _JUNIT.get(row["verdict"]), row["verdict"], row["reason"], details)


def _frame(rows: Sequence[Row], about: Mapping[str, Any]) -> pandas.DataFrame:
    import pandas

    frame = pandas.DataFrame(rows, columns=COLUMNS)
    frame.attrs.update(about)
    return frame

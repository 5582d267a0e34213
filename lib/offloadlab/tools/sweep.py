"""Many models on many targets, as one table."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offloadlab import backends, formats
from offloadlab.backends.planning import plan_for
from offloadlab.base.errors import Error, InputError, message_of
from offloadlab.base.files import PathLike, cache_dir, user_path, write_atomically
from offloadlab.base.progress import progress
from offloadlab.base.version import __version__
from offloadlab.base.words import listing
from offloadlab.comparison import answer
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.datasets import Arrays, Dataset
from offloadlab.datasets.inputs import samples_for
from offloadlab.ir import Graph
from offloadlab.partitioning import BaseTarget
from offloadlab.tools import executors

if TYPE_CHECKING:
    import pandas

Model = PathLike | Graph
Row = dict[str, Any]

_COUNTS = ("operators", "offloaded", "regions", "npu_cycles", "sram_bytes", "flash_bytes", "boundary_bytes")
_ERRORS = ("local_error", "output_error")
_ON_A_BOARD = {"ram_bytes": "Int64", "file_bytes": "Int64", "npu_ms": "Float64"}
COLUMNS = (
    "model",
    "target",
    "options",
    "verdict",
    "passed",
    *_COUNTS,
    *_ERRORS,
    *_ON_A_BOARD,
    "engine",
    "evidence",
    "reason",
)


@dataclass(frozen=True, eq=False)
class _Cell:
    model: str
    graph: Graph | Error
    target: str | BaseTarget
    options: Mapping[str, Any]
    fingerprint: str | None
    """Of the model and its inputs. None if a later run could not tell that they are the same."""

    @property
    def labels(self) -> Row:
        named = self.target if isinstance(self.target, str) else self.target.name
        options = self.options if isinstance(self.target, str) else self.target.settings
        return {
            "model": self.model,
            "target": named,
            "options": ", ".join(f"{k}={v}" for k, v in options.items()),
        }

    @property
    def key(self) -> str | None:
        # Somebody else's target may have been edited since the interruption.
        is_built_in = isinstance(self.target, str) and self.target in backends.all_factories()
        if self.fingerprint is None or not is_built_in:
            return None
        try:
            files = [user_path(v).read_bytes() for v in self.options.values() if _is_file(v)]
        except OSError:
            # The target will say so, in this cell's row.
            return None
        return _digest(__version__, self.fingerprint, self.labels, *files)


def sweep(
    models: Model | Iterable[Model] | Mapping[str, Model],
    targets: str | BaseTarget | Sequence[str | BaseTarget],
    options: Mapping[str, Any] | None = None,
    *,
    inputs: Arrays | Dataset | PathLike | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    state: Mapping[str, str] | None = None,
    signature: str | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
) -> pandas.DataFrame:
    """Partition and compare every model on every target, in parallel.

    After an interruption, the same call resumes where it stopped.

    Args:
        models: Paths or graphs: one, a list, or a dict of them by name.
        targets: Target names or targets: one, or a list.
        options: For each option, the values to try. A target that is given by name runs with every
            combination of the options that it has.
        inputs: The samples for every model, as for `ol.compare`. By default, one seeded random sample.
        shapes: As for `ol.load`, for every model that is given as a path.
        state: Likewise.
        signature: Likewise.
        executor: A `concurrent.futures` executor to run on, in place of local processes.
        scheduler: The address of a Dask scheduler to run on, in place of local processes.

    Returns:
        One row for each model, target and combination of options, with its verdict, counts, errors and
        cost. One that cannot run has the verdict "error", and its `reason`.

    Example:
        >>> ol.sweep([ol.examples.model()], ["xnnpack"])["passed"].tolist()
        [True]
    """
    if executor and scheduler:
        raise InputError("Give executor= or scheduler=, not both.")
    variants = _variants(_as_list(targets), options or {})
    load = partial(formats.load, shapes=shapes, state=state, signature=signature)
    cells = [
        _Cell(name, graph, target, chosen, fingerprint)
        for name, graph, fingerprint in _loaded(models, inputs, load)
        for target, chosen in variants
    ]
    if not cells:
        raise InputError("A sweep needs at least one model and one target.")
    journal = _Journal(cells)
    rows = journal.finished()
    resumed = len(rows)
    rows |= {cell: _failed(cell.graph) for cell in cells if isinstance(cell.graph, Error)}
    jobs = {
        cell: partial(_run, cell.graph, cell.target, cell.options, inputs)
        for cell in cells
        if isinstance(cell.graph, Graph) and cell not in rows
    }
    outcomes = executors.outcomes(jobs, executor, scheduler)
    with closing(outcomes), progress(outcomes, len(jobs), "Sweeping", "cell") as watched:
        for cell, outcome in watched:
            rows[cell] = _failed(outcome) if isinstance(outcome, BaseException) else outcome
            journal.record(cell, rows[cell])
    journal.discard()
    return _frame([cell.labels | rows[cell] for cell in cells], resumed)


def _as_list(items: Any) -> list[Any]:
    single = isinstance(items, str | bytes | os.PathLike) or not hasattr(items, "__iter__")
    return [items] if single else list(items)


def _variants(
    targets: Sequence[str | BaseTarget], options: Mapping[str, Any]
) -> list[tuple[str | BaseTarget, dict[str, Any]]]:
    variants: list[tuple[str | BaseTarget, dict[str, Any]]] = []
    for target in targets:
        accepted = [] if isinstance(target, BaseTarget) else backends.option_names(backends.factory(target))
        names = [name for name in options if name in accepted]
        combinations = itertools.product(*(_as_list(options[name]) for name in names))
        variants += [(target, dict(zip(names, values, strict=True))) for values in combinations]
    if unused := [name for name in options if not any(name in chosen for _, chosen in variants)]:
        raise InputError(
            f"No target of this sweep that is given by name has the option {listing(unused, 'or')}."
        )
    return variants


def _loaded(
    models: Any, inputs: Any, load: Callable[[PathLike], Graph]
) -> Iterator[tuple[str, Graph | Error, str | None]]:
    """Models are read here, once, so that a cluster's workers need none of the files."""
    for name, model in models.items() if isinstance(models, Mapping) else _named(_as_list(models)):
        try:
            graph = model if isinstance(model, Graph) else load(model)
            # A caller's graph may have been bound or changed since it was read, which its hash does not show.
            is_the_file = graph is not model or graph.origin.data is not None
            yield name, graph, _fingerprint(graph, inputs) if is_the_file else None
        except Error as error:
            yield name, error, None


def _named(models: Sequence[Any]) -> list[tuple[str, Any]]:
    """By file name, with the path where two files have the same."""
    paths = [Path(model) if isinstance(model, str | os.PathLike) else None for model in models]
    names = [
        path.name if path else model.origin.name if isinstance(model, Graph) else ""
        for path, model in zip(paths, models, strict=True)
    ]
    return [
        (name if name and names.count(name) == 1 else str(path or f"{name or 'model'} {place}"), model)
        for place, (name, path, model) in enumerate(zip(names, paths, models, strict=True))
    ]


def _fingerprint(graph: Graph, inputs: Any) -> str:
    digest = hashlib.sha256(
        repr((graph.origin.sha256, graph.origin.signature, [x.shape for x in graph.inputs])).encode()
    )
    samples = samples_for(graph, inputs)
    if graph.state:
        digest.update(repr((samples.sequence, [(s.before.name, s.after.name) for s in graph.state])).encode())
    for sample in samples:
        for array in sample:
            digest.update(array.tobytes())
    return digest.hexdigest()


def _run(graph: Graph, target: str | BaseTarget, options: Mapping[str, Any], inputs: Any) -> Row:
    try:
        resolved = target if isinstance(target, BaseTarget) else backends.target(target, **options)
        result = compare_plan(plan_for(graph, [resolved], {}), inputs)
    except Error as error:
        return _failed(error)
    record, engine = result.to_dict(), result.engines[result.plan.targets[0]]
    running = [row for row in record["operators"] if row["placement"] != "folded"]
    refusal = next((row["reasons"][0] for row in running if row["reasons"]), None)
    obstacle = result.plan.host_support and result.plan.host_support.obstacle
    failure = None if result.passed else next(answer.findings(result)) if record["regions"] else refusal
    return {
        "verdict": result.verdict,
        "passed": result.passed,
        "operators": len(running),
        "offloaded": sum(row["placement"] == "accelerator" for row in running),
        "regions": len(record["regions"]),
        **record["cost"],
        "local_error": _largest(row["local_error"] for row in running),
        "output_error": _largest(output["error"] for output in record["outputs"]),
        "engine": f"{engine.name} {engine.version}",
        "evidence": engine.evidence,
        "reason": (obstacle or "") if result.passed else failure,
    }


def _largest(errors: Iterator[float | None]) -> float | None:
    return max((error for error in errors if error is not None), default=None)


def _failed(error: BaseException) -> Row:
    return {"verdict": "error", "passed": False, "reason": message_of(error)}


def _frame(rows: Sequence[Row], resumed: int) -> pandas.DataFrame:
    import pandas

    types = dict.fromkeys(_COUNTS, "Int64") | dict.fromkeys(_ERRORS, "Float64") | _ON_A_BOARD
    frame = pandas.DataFrame(rows, columns=COLUMNS).astype(types)
    frame.attrs["resumed"] = resumed
    return frame


class _Journal:
    """Finished cells, kept in the cache only until their sweep is complete, so that none goes stale."""

    def __init__(self, cells: Sequence[_Cell]) -> None:
        self._keys = {cell: key for cell in cells if (key := cell.key)}
        self._folder = cache_dir() / "sweeps" / _digest(*self._keys.values())

    def finished(self) -> dict[_Cell, Row]:
        rows = {}
        for cell, key in self._keys.items():
            with suppress(OSError, ValueError):
                rows[cell] = json.loads((self._folder / f"{key}.json").read_bytes())
        return rows

    def record(self, cell: _Cell, row: Row) -> None:
        # An error may be the interruption's own doing. A cache that is not writable only costs time.
        if cell in self._keys and row["verdict"] != "error":
            with suppress(InputError):
                write_atomically(self._folder / f"{self._keys[cell]}.json", json.dumps(row))

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and os.path.isfile(user_path(value))  # noqa: PTH113


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

"""A reduced case as a folder that can be attached to a bug report."""

from __future__ import annotations

import io
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from offloadlab import backends, formats
from offloadlab.base.errors import Error, InputError, ModelError
from offloadlab.base.files import write_atomically
from offloadlab.comparison import answer
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Graph
from offloadlab.partitioning import BaseTarget

_OPENING = '''\
"""Shows the mismatch that README.txt describes. Exits with 1 for as long as it is there."""

from pathlib import Path

import numpy as np

import offloadlab as ol

here = Path(__file__).parent
graph = ol.load(here / {model!r})
inputs = [np.load(here / f"input_{{i}}.npy") for i in range(len(graph.inputs))]
'''
_RUN_AGAIN = """\
plan = {plan}
result = ol.compare(plan, inputs, atol={atol!r}, rtol={rtol!r}, arithmetic={arithmetic!r})
print(result)
raise SystemExit(0 if result.passed else 1)
"""
_CHECK_RECORDING = """\
# {why}, so this checks the recorded outputs and runs no accelerator.
recorded = [np.load(here / f"actual_{{i}}.npy") for i in range(len(graph.outputs))]
ol.verify([recorded, ol.run(graph, inputs, arithmetic={arithmetic!r})], atol={atol!r})
"""


def save(result: Comparison, summary: str, folder: Path) -> Path:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} already exists and is not an empty folder. Choose another: none is overwritten."
        )
    graph, example = result.plan.graph, result.example
    assert example is not None, "a mismatch has run"
    # A reduced model has no use for the full one's signatures and metadata, whose loss the writer warns of.
    with warnings.catch_warnings(action="ignore"):
        model = _save_model(graph, folder)
    for stem, arrays in (
        ("input", example.inputs),
        ("expected", example.expected),
        ("actual", example.actual),
    ):
        for place, array in enumerate(arrays):
            content = io.BytesIO()
            np.save(content, array, allow_pickle=False)
            write_atomically(folder / f"{stem}_{place}.npy", content.getvalue())
    write_atomically(folder / "reproduce.py", _OPENING.format(model=model) + _check(result))
    lines = [
        *result.answer.split("\n"),
        *answer.engines(result),
        "",
        summary,
        "",
        f"{model}: the reduced model",
        "input_N.npy: its inputs, in order",
        f"expected_N.npy: its outputs on the reference, with {result.arithmetic} arithmetic",
        "actual_N.npy: its outputs on the engine above",
        "reproduce.py: shows the mismatch; needs offloadlab",
        "",
        str(graph),
    ]
    write_atomically(folder / "README.txt", "\n".join(lines) + "\n")
    return folder


def _save_model(graph: Graph, folder: Path) -> str:
    """In the model's own format; a built graph in whichever can express it."""
    own = formats.of(graph)
    *others, last = [own] if own in formats.FORMATS.values() else formats.FORMATS.values()
    for format in others:
        with suppress(ModelError):
            return write_atomically(folder / f"model{format.suffix}", format.write(graph)).name
    return write_atomically(folder / f"model{last.suffix}", last.write(graph)).name


def _check(result: Comparison) -> str:
    plan = result.plan
    if plan.faults or not all(map(_is_built_in, plan.targets)):
        why = "The fault was injected on purpose" if plan.faults else "The target cannot be made by name"
        limit = min((output.stats.tolerance for output in result.outputs if output.stats), default=0)
        atol = limit if result.atol is None else result.atol
        return _CHECK_RECORDING.format(why=why, arithmetic=result.arithmetic, atol=atol)
    calls = ", ".join(
        f"ol.target({target.name!r}{''.join(f', {k}={v!r}' for k, v in target.settings.items())})"
        for target in plan.targets
    )
    made = f"ol.partition(graph, [{calls}])"
    made = f"ol.pack_io({made})" if plan.is_packed else made
    return _RUN_AGAIN.format(plan=made, atol=result.atol, rtol=result.rtol, arithmetic=result.arithmetic)


def _is_built_in(target: BaseTarget) -> bool:
    try:
        rebuilt = backends.target(target.name, **target.settings)
    except Error:
        return False
    return type(rebuilt) is type(target) and type(rebuilt.engine) is type(target.engine)

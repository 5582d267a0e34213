"""A reduced case as a folder that can be attached to a bug report."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from offloadlab import backends, formats
from offloadlab.backends.outside import recipe_of
from offloadlab.base.errors import Error, ModelError
from offloadlab.base.files import new_folder, write_atomically
from offloadlab.comparison import answer
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Array, Graph
from offloadlab.partitioning import BaseTarget

_OPENING = '''\
"""Shows the {failure} that README.txt describes. Exits with 1 for as long as it is there."""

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
_BY_HAND = """\
raise SystemExit("The target cannot be made by name: make it here, then partition and compare.")
"""


def save(result: Comparison, summary: str, folder: Path) -> Path:
    new_folder(folder)
    graph, example = result.plan.graph, result.example
    assert example is not None, "a mismatch has run"
    model = _save_model(graph, folder)
    _save_arrays(folder, input=example.inputs, expected=example.expected, actual=example.actual)
    opening = _OPENING.format(model=model, failure="mismatch")
    write_atomically(folder / "reproduce.py", opening + _check(result))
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


def save_error(
    graph: Graph, inputs: Sequence[Array], target: BaseTarget, description: Sequence[str], folder: Path
) -> Path:
    """For a model on which the toolchain or the engine fails, so that there are no outputs to compare."""
    if not has_file_form(graph):
        return _save_as_text(graph, inputs, description, folder)
    new_folder(folder)
    model, call = _save_model(graph, folder), _call_for(target)
    _save_arrays(folder, input=inputs)
    again = _RUN_AGAIN.format(plan=f"ol.partition(graph, {call})", atol=None, rtol=None, arithmetic=None)
    opening = _OPENING.format(model=model, failure="error")
    write_atomically(folder / "reproduce.py", opening + (again if call else _BY_HAND))
    files = [f"{model}: the reduced model", "input_N.npy: its inputs, in order"]
    lines = [*description, "", *files, "reproduce.py: shows the error; needs offloadlab", "", str(graph)]
    write_atomically(folder / "README.txt", "\n".join(lines) + "\n")
    return folder


def has_file_form(graph: Graph) -> bool:
    """A built graph may have none, such as an integer convolution whose bias is an input."""
    try:
        _as_file(graph)
    except ModelError:
        return False
    return True


def _save_as_text(graph: Graph, inputs: Sequence[Array], description: Sequence[str], folder: Path) -> Path:
    """For a graph that no format can express."""
    new_folder(folder)
    constants = dict.fromkeys(value for node in graph.nodes for value in node.operands if value.is_constant)
    _save_arrays(folder, input=inputs, constant=[np.asarray(value.data) for value in constants])
    files = [
        "Neither TFLite nor ONNX can express this graph, so there is no model file and no script.",
        "input_N.npy: its inputs, in order",
        "constant_N.npy: its constants, in the order of their first use below",
    ]
    write_atomically(folder / "README.txt", "\n".join([*description, "", *files, "", str(graph)]) + "\n")
    return folder


def _save_arrays(folder: Path, **by_stem: Sequence[Array]) -> None:
    for stem, arrays in by_stem.items():
        for place, array in enumerate(arrays):
            content = io.BytesIO()
            np.save(content, array, allow_pickle=False)
            write_atomically(folder / f"{stem}_{place}.npy", content.getvalue())


def _save_model(graph: Graph, folder: Path) -> str:
    suffix, content = _as_file(graph)
    return write_atomically(folder / f"model{suffix}", content).name


def _as_file(graph: Graph) -> tuple[str, bytes]:
    """In the model's own format; a built graph in whichever can express it."""
    own = formats.of(graph)
    *others, last = [own] if own in formats.FORMATS.values() else (formats.TFLITE, formats.ONNX)
    # A reduced model has no use for the full one's signatures and metadata, whose loss the writer warns of.
    with warnings.catch_warnings(action="ignore"):
        for format in others:
            with suppress(ModelError):
                return format.suffix, format.write(graph)
        return last.suffix, last.write(graph)


def _check(result: Comparison) -> str:
    plan = result.plan
    calls = [call for target in plan.targets if (call := _call_for(target))]
    if plan.faults or len(calls) < len(plan.targets):
        why = "The fault was injected on purpose" if plan.faults else "The target cannot be made by name"
        limit = min((output.stats.tolerance for output in result.outputs if output.stats), default=0)
        atol = limit if result.atol is None else result.atol
        return _CHECK_RECORDING.format(why=why, arithmetic=result.arithmetic, atol=atol)
    made = f"ol.partition(graph, [{', '.join(calls)}])"
    made = f"ol.pack_io({made})" if plan.is_packed else made
    return _RUN_AGAIN.format(plan=made, atol=result.atol, rtol=result.rtol, arithmetic=result.arithmetic)


def _call_for(target: BaseTarget) -> str | None:
    """Python that makes the target again. None for one that was made in a cell or a script."""
    recipe = recipe_of(target)
    if recipe is None and not _is_built_in(target):
        return None
    name, options = (recipe.name, recipe.settings) if recipe else (target.name, target.settings)
    return f"ol.target({name!r}{''.join(f', {key}={value!r}' for key, value in options.items())})"


def _is_built_in(target: BaseTarget) -> bool:
    if target.name not in backends.all_factories():
        return False
    try:
        rebuilt = backends.target(target.name, **target.settings)
    except Error:
        return False
    return type(rebuilt) is type(target) and type(rebuilt.engine) is type(target.engine)

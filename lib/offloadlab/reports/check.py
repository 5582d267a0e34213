"""The report of `offloadlab check`: the check notebook, run on the caller's model."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import papermill

from offloadlab.base.errors import Error
from offloadlab.base.files import PathLike, shipped, write_atomically
from offloadlab.reports import export, running


def check_report(parameters: Mapping[str, Any], report_path: PathLike) -> dict[str, Any]:
    """Run the notebook, write its report whatever the verdict, and give the result as `to_dict` does.

    `parameters` are those of `ol.check`, and `result_file`. An error that the user can mend is raised as it
    was in the notebook, and nothing is written.
    """
    notebook = shipped("notebooks") / "01_check.ipynb"
    with running.private_folder() as private:
        saved = Path(parameters.get("result_file") or private / "result.json")
        given = _for_notebook(notebook, {**parameters, "result_file": saved})
        run = running.run(notebook, private, _plain(given))
        _raise_unless_finished(run)
        result: dict[str, Any] = json.loads(saved.read_bytes())
    write_atomically(report_path, export.report(replace(run, failure=None), code=False))
    return result


def _for_notebook(notebook: Path, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A parameter that the notebook does not name would be ignored, so those go in its `check_options`."""
    named = papermill.inspect_notebook(str(notebook))
    others = {name: value for name, value in parameters.items() if name not in named}
    return {name: parameters[name] for name in named if name in parameters} | {"check_options": others}


def _raise_unless_finished(run: running.Run) -> None:
    failure = run.failure
    if failure and failure.error:
        raise failure.error(failure.message)
    # The last cell asserts the verdict. A report that says "not passed" is complete all the same.
    if failure and not (failure.kind == "AssertionError" and "verdict" in running.tags(failure.cell)):
        raise Error(f"The check notebook stopped in {failure}")


def _plain(value: Any) -> Any:
    """What papermill can write into a cell."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value

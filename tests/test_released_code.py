"""The notebooks and the manual's examples of an earlier release keep working, inner imports and all."""

import ast
import json
import warnings

import matplotlib.pyplot as plt
import pytest
from IPython.core.formatters import DisplayFormatter

from offloadlab.ops import registry
from tests.support.needs import ROOT

RELEASED = json.loads((ROOT / "tests/stored/release_0.1.0_code.json").read_text("utf-8"))
"""The code cells of each notebook, and the examples of each page that runs without the reader's own files."""


def run_and_display(cell, names):
    """As a kernel does: the value of a last expression is shown."""
    statements = ast.parse(cell).body
    last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
    exec(compile(ast.Module(statements, []), "<cell>", "exec"), names)
    value = eval(compile(ast.Expression(last.value), "<cell>", "eval"), names) if last else None
    if hasattr(value, "_repr_mimebundle_"):
        assert value._repr_mimebundle_()
    elif value is not None:
        assert DisplayFormatter().format(value)[0]


@pytest.mark.parametrize("name", RELEASED)
def test_it_still_runs_and_its_assertions_hold(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    # One example registers an operator, which must not outlive it. The lookup imports every family first.
    registry.lookup("no such operator")
    monkeypatch.setattr(registry, "_OPS", dict(registry._OPS))
    names = {}
    with warnings.catch_warnings():
        for cell in RELEASED[name]:
            run_and_display(cell, names)
    plt.close("all")

"""Type checkers and editors see the public names, although the package imports them lazily."""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import jedi

import offloadlab as ol

LIBRARY = Path(ol.__file__).parents[1]
PROGRAM = """\
import offloadlab as ol

graph = ol.load("model.tflite")
plan = ol.partition(graph, ol.target("xnnpack"))
reveal_type(graph)
reveal_type(ol.compare(plan))
reveal_type(ol.compare(graph, "inputs.npy", outputs="board.npy"))
reveal_type(ol.compare(graph, "inputs.npy", original=graph))
reveal_type(ol.show.answer(ol.check()))
ol.lod("model.tflite")
ol.partition(plan)
"""


def test_mypy_types_a_program_and_rejects_its_mistakes(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # An empty environment spares mypy the dependencies. On its path, the package counts as installed, and so
    # is read only if it has py.typed.
    venv.create(tmp_path / "env", symlinks=True)
    command = [sys.executable, "-m", "mypy", "--python-executable", "env/bin/python", "program.py"]
    environment = os.environ | {"PYTHONPATH": str(LIBRARY)}
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    revealed = re.findall(r'Revealed type is "[\w.]*?(\w+)"', report)
    assert revealed == ["Graph", "Comparison", "Comparison", "Fidelity", "Panel"], report
    errors = re.findall(r"program.py:(\d+): error: .*\[([\w-]+)\]", report)
    assert errors == [("10", "attr-defined"), ("11", "arg-type")], report


def test_completion_offers_the_public_names_without_running_anything(monkeypatch, tmp_path):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    project = jedi.Project(tmp_path, added_sys_path=[str(LIBRARY)])

    def complete(code):
        script = jedi.Script(
            f"import offloadlab as ol\n{code}", project=project, environment=jedi.InterpreterEnvironment()
        )
        return {completion.name: completion for completion in script.complete()}

    assert list(complete("ol.lo")) == ["load"]
    assert "Args:" in complete("ol.lo")["load"].docstring()
    assert "inputs" in complete("ol.load('model.tflite').")
    assert "answer" in complete("ol.show.")

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import psutil
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from offloadlab.cli import main
from offloadlab.reports import course
from tests.support.views import until


def notebook(path, *sources):
    cells = [new_markdown_cell(s) if s.startswith("#") else new_code_cell(s) for s in sources]
    nbformat.write(new_notebook(cells=cells), path)
    return str(path)


def read(path):
    return BeautifulSoup(path.read_bytes(), "html.parser")


def test_a_planted_fault_fails_the_run_names_the_cell_and_still_gets_its_report(tmp_path, capsys):
    planted = nbformat.read(course.find(["check"])[0], 4)
    cell = next(cell for cell in planted.cells if cell.id == "compare")
    cell.source = (
        "plan = ol.inject(ol.partition(ol.load(ol.examples.model()), 'xnnpack'), 2, lambda y: y + 3)\n"
        "result = ol.compare(plan)\n"
        "checked = ol.Check(result, None, ())"
    )
    nbformat.write(planted, tmp_path / "planted.ipynb")
    sound = notebook(
        tmp_path / "sound.ipynb", "# Fine?\nSee [it](planted.ipynb), not [that](gone.ipynb).", "1"
    )
    out, junit = tmp_path / "out", tmp_path / "junit.xml"

    assert (
        main(["notebooks", str(tmp_path / "planted.ipynb"), sound, "--out", str(out), "--junit", str(junit)])
        == 1
    )

    suite = ElementTree.parse(junit).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    failure = suite.find("testcase[@name='planted']/failure").get("message")
    for said in (
        capsys.readouterr().out,
        failure,
        read(out / "index.html").text,
        read(out / "planted.html").text,
    ):
        assert "(id verdict)" in said
        assert "Operator 2 (CONV_2D) adds error beyond tolerance" in said
    assert [link["href"] for link in read(out / "index.html").select("a")] == ["planted.html", "sound.html"]
    assert [link["href"] for link in read(out / "sound.html").select("p a")] == ["planted.html"]

    (tmp_path / "beside.py").write_text("WORD = 'neighbour'")
    again = notebook(tmp_path / "sound.ipynb", "# Again?", "import beside\nprint(beside.WORD)")
    assert main(["notebooks", again, "--out", str(out)]) == 0
    assert "neighbour" in read(out / "sound.html").text
    assert read(out / "sound.html").nav.a["href"] == "index.html"
    index = read(out / "index.html").text
    assert all(said in index for said in ("1 of 2 notebooks failed", "(id verdict)", "Again?"))


def test_reports_carry_no_noise_and_survive_a_dead_kernel(tmp_path):
    noisy = "import os, warnings\nwarnings.warn('care' + 'ful')\nprint(os.path.abspath('a/<i>.txt'))"
    path = notebook(tmp_path / "dies.ipynb", noisy, "## Doom", "os._exit(3)", "print('not ' + 'reached')")
    assert main(["notebooks", path, "--out", str(tmp_path)]) == 1
    text = read(tmp_path / "dies.html").text
    assert "Failed in code cell 2" in text
    assert "under “Doom”" in text
    assert "the kernel died" in text
    assert text.count("<i>.txt") == 2
    assert not any(word in text for word in ("careful", str(tmp_path), "reached"))


def test_the_kernel_is_this_python_stays_on_loopback_and_ends_with_a_killed_parent(tmp_path):
    impostor = tmp_path / "jupyter/kernels/python3"
    impostor.mkdir(parents=True)
    (impostor / "kernel.json").write_text(
        json.dumps({"argv": ["false"], "display_name": "", "language": "python"})
    )
    tell = "open('draft', 'w').write(f'{os.getpid()} {sys.prefix}')\nos.rename('draft', 'ready')"
    path = notebook(tmp_path / "waits.ipynb", "import os, sys, time", tell, "time.sleep(120)")
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"TMPDIR": scratch, "JUPYTER_PATH": str(tmp_path / "jupyter")}
        command = [sys.executable, "-m", "offloadlab", "notebooks", path, "--out", str(tmp_path)]
        with subprocess.Popen(command, env=environment) as parent:
            try:
                until(lambda: (tmp_path / "ready").exists() or parent.poll() is not None)
                pid, _, prefix = (tmp_path / "ready").read_text().partition(" ")
                kernel = psutil.Process(int(pid))
                assert prefix == sys.prefix
                assert {connection.laddr.ip for connection in kernel.net_connections("inet")} <= {"127.0.0.1"}
                assert list(Path(scratch).iterdir())
            finally:
                parent.kill()
        until(lambda: has_ended(kernel))
        assert not list(Path(scratch).iterdir())


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "content", ["", "[]", "{}", '{"nbformat": 4, "nbformat_minor": 5, "cells": 3}', "\x89PNG"]
)
def test_a_file_that_is_no_notebook_is_bad_input(content, tmp_path, capsys):
    (tmp_path / "bad.ipynb").write_text(content, "latin-1")
    assert main(["notebooks", str(tmp_path / "bad.ipynb"), "--out", str(tmp_path / "out")]) == 2
    assert "is not a valid Jupyter notebook" in capsys.readouterr().err


def test_an_unknown_name_lists_the_notebooks(capsys):
    assert main(["notebooks", "01_chek"]) == 2
    assert "Did you mean 01_check?" in capsys.readouterr().err

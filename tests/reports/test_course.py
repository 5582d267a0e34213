"""Every notebook of the course runs, and keeps to the course's conventions."""

import ast
import inspect
import re
import shutil
import sys

import nbformat
import pytest

import offloadlab as ol
from offloadlab.reports import course, export, running
from tests.support.needs import ROOT
from tests.support.notebooks import finished

START, *LESSONS = course.notebooks()
each_notebook = pytest.mark.parametrize("path", course.notebooks(), ids=lambda path: path.stem)
IN_A_KERNEL = ("02_explore", "10_sweep")
"""Widgets and pools of processes work differently there. `test_check.py` runs the check in one too."""


def cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


@each_notebook
@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_it_runs_in_any_folder_and_leaves_nothing(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with running.private_folder() as private:
        if path.stem in IN_A_KERNEL:
            run = running.run(path, private, folder=tmp_path, cell_seconds=600)
        else:
            run = running.Run(path.stem, finished(path.name).notebook, 0, None)
    assert run.failure is None, f"{path.name} failed in {run.failure}"
    assert not list(tmp_path.iterdir())
    outputs = [output for cell in run.notebook.cells for output in cell.get("outputs", ())]
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    page = export.report(run, code=True)
    for local in (ROOT, tmp_path, private, sys.prefix):
        assert f"{local}/" not in page
    assert "<script" not in page
    assert not re.search(r"""(src|<link[^>]*href)=["']?(https?:)?//""", page)
    assert not re.search(r"<pre>&lt;(Axes|Figure)", page), "end a plot's line with a semicolon"
    widgets = [o for o in outputs if "application/vnd.jupyter.widget-view+json" in o.get("data", ())]
    assert page.count("A static view") == len(widgets), "a widget must leave one static view"


@each_notebook
def test_it_is_stored_clean(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert notebook.metadata.kernelspec.name == "python3"
    assert not any(cell.outputs or cell.execution_count for cell in cells(path, "code"))
    assert sum("parameters" in running.tags(cell) for cell in notebook.cells) == 1
    assert not any(re.search(r"\$[^$\s][^$]*\$", cell.source) for cell in cells(path, "markdown")), "no LaTeX"


@each_notebook
def test_it_asks_one_question_and_ends_with_the_answer_and_assertions(path):
    prose = "\n".join(cell.source for cell in cells(path, "markdown"))
    assert re.match(r"# .+\?\n", prose)
    assert re.findall(r"^## (.+)", prose, re.MULTILINE)[-1] == "Answer"
    last = ast.parse(cells(path, "code")[-1].source)
    assert any(isinstance(node, ast.Assert) for node in ast.walk(last))


@each_notebook
def test_no_cell_rebinds_a_name_of_another(path):
    bound = set()
    for cell in cells(path, "code"):
        assignments = (node for node in ast.parse(cell.source).body if isinstance(node, ast.Assign))
        targets = (part for node in assignments for target in node.targets for part in ast.walk(target))
        names = {
            part.id for part in targets if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
        }
        assert not names & bound
        bound |= names - {"_"}


def private_names(code):
    """What the code imports from inside the package, or reads from it, that is not public."""
    modules, found = {}, []
    nodes = list(ast.walk(ast.parse(code)))

    def resolve(node):
        """The module of ours that the expression names, if it does."""
        if isinstance(node, ast.Attribute):
            parent = resolve(node.value)
            member = getattr(parent, node.attr) if parent and node.attr in parent.__all__ else None
            return member if inspect.ismodule(member) else None
        return modules.get(node.id) if isinstance(node, ast.Name) else None

    for node in nodes:
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names if alias.name.startswith("offloadlab.")]
            modules |= {alias.asname or alias.name: ol for alias in node.names if alias.name == "offloadlab"}
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("offloadlab"):
            for alias in node.names:
                if node.module != "offloadlab" or alias.name not in ol.__all__:
                    found.append(f"{node.module}.{alias.name}")
                elif inspect.ismodule(member := getattr(ol, alias.name)):
                    modules[alias.asname or alias.name] = member
    for node in (node for node in nodes if isinstance(node, ast.Attribute)):
        module = resolve(node.value)
        is_private = node.attr not in module.__all__ if module else node.attr.startswith("_")
        if is_private:
            found.append(ast.unparse(node))
    return found


@each_notebook
def test_it_uses_only_public_names(path):
    assert private_names("\n".join(cell.source for cell in cells(path, "code"))) == []


@pytest.mark.parametrize(
    "line",
    [
        "import offloadlab.views",
        "from offloadlab import views",
        "from offloadlab.views import html",
        "ol.views.html",
        "ol.show.html",
        "from offloadlab import ops; ops.registry",
        "ol.explore()._state",
    ],
)
def test_a_private_name_would_be_noticed(line):
    assert len(private_names(f"import offloadlab as ol\n{line}")) == 1


def test_the_start_page_links_every_lesson_by_its_question():
    prose = "\n".join(cell.source for cell in cells(START, "markdown"))
    links = {name: text for text, name in re.findall(r"\[([^\]]+)\]\((\w+\.ipynb)\)", prose)}
    titles = {path.name: cells(path, "markdown")[0].source.partition("\n")[0][2:] for path in LESSONS}
    assert links == titles


@each_notebook
def test_its_links_lead_to_notebooks_that_exist(path):
    prose = "\n".join(cell.source for cell in cells(path, "markdown"))
    assert set(re.findall(r"\]\(([^)#]+\.ipynb)", prose)) <= {other.name for other in course.notebooks()}


def test_notebooks_are_found_by_number_name_or_path(tmp_path):
    check = START.with_name("01_check.ipynb")
    assert course.find(["1", "01", "check", "01_check", "01_check.ipynb"]) == [check]
    own = shutil.copy(check, tmp_path / "mine.ipynb")
    assert course.find([str(own)]) == [own]


def test_copying_never_overwrites(tmp_path):
    (tmp_path / START.name).write_text("my edits")
    assert course.copy_missing(tmp_path) == [tmp_path / path.name for path in LESSONS]
    assert (tmp_path / START.name).read_text() == "my edits"
    assert course.copy_missing(tmp_path) == []


def test_every_function_of_the_library_is_used_in_a_lesson():
    text = "\n".join(cell.source for path in LESSONS for cell in nbformat.read(path, 4).cells)
    functions = re.findall(r"^### (ol\..+)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert functions
    assert [name for name in functions if not re.search(rf"{re.escape(name)}\b", text)] == []


def test_a_report_has_the_answer_between_the_introduction_and_the_rest():
    new = nbformat.v4.new_markdown_cell
    cells = [new("# Why?\n\nOpening."), new("## Body"), new("## Answer", metadata={"tags": ["answer"]})]
    page = export.report(running.Run("why", nbformat.v4.new_notebook(cells=cells), 0, None), code=False)
    assert re.findall(r">(Opening|Answer|Body)\b", page) == ["Opening", "Answer", "Body"]

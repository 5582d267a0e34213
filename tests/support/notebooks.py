"""Running a notebook's cells in this process, which spares the start of a kernel and its imports."""

import ast
import contextlib
import io
from dataclasses import dataclass, field

from bs4 import BeautifulSoup
from IPython.core.formatters import DisplayFormatter
from matplotlib import pyplot
from matplotlib.text import Text
from nbformat import NotebookNode
from nbformat.v4 import new_output

from offloadlab.reports import course, running


@dataclass
class Reading:
    """What a reader finds in a notebook that has run."""

    notebook: NotebookNode
    """With its outputs. In place of a plot there is its text."""
    names: dict = field(default_factory=dict)
    stop: Exception | None = None
    """What a cell raised. The later ones did not run."""

    @property
    def cells(self):
        """The text of each cell's prose or outputs, by the cell's id."""
        return {
            cell.id: "\n".join(map(_text, cell.outputs)) if cell.cell_type == "code" else cell.source
            for cell in self.notebook.cells
        }

    @property
    def text(self):
        return "\n".join(self.cells.values())

    @property
    def answer(self):
        return self.text.rpartition("## Answer")[2]


def read(name, **parameters):
    reading = Reading(running.read(course.find([name])[0]))
    for cell in (cell for cell in reading.notebook.cells if cell.cell_type == "code"):
        try:
            cell.outputs = _run(cell.source, reading.names)
        except Exception as error:
            reading.stop = error
            break
        finally:
            pyplot.close("all")
        if "parameters" in running.tags(cell):
            assert set(parameters) <= set(reading.names)
            reading.names.update(parameters)
    return reading


def finished(name, **parameters):
    reading = read(name, **parameters)
    if reading.stop:
        raise reading.stop
    return reading


def _run(source, names):
    """As a kernel does: the value of a last expression is shown, unless a semicolon follows it."""
    statements = ast.parse(source).body
    last = statements.pop() if isinstance(statements[-1], ast.Expr) and not source.endswith(";") else None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(ast.Module(statements, []), "<cell>", "exec"), names)
        value = eval(compile(ast.Expression(last.value), "<cell>", "eval"), names) if last else None
    bundles = [] if value is None else [_bundle(value)]
    for plot in map(pyplot.figure, pyplot.get_fignums()):
        plot.draw_without_rendering()
        bundles.append({"text/plain": "\n".join(text.get_text() for text in plot.findobj(Text))})
    streams = [new_output("stream", text=printed.getvalue())] if printed.getvalue() else []
    return [*streams, *(new_output("display_data", data) for data in bundles)]


def _bundle(value):
    own = getattr(value, "_repr_mimebundle_", None)
    bundle = own() if own else DisplayFormatter().format(value)
    return bundle[0] if isinstance(bundle, tuple) else bundle


def _text(output):
    data = output.get("data") or {"text/plain": output.text}
    page = data.get("text/html")
    return " ".join(
        (BeautifulSoup(page, "html.parser").get_text(" ") if page else data["text/plain"]).split()
    )

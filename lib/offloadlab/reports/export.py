"""A notebook that has run, as one HTML file with no script and no request.

Cell tags: `answer` moves a cell up, below the title and its introduction, `notebook-only` leaves it out, and
`show-code` keeps its code in sight.
"""

import base64
import os
import re
import site
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from markupsafe import Markup
from nbconvert.filters import markdown2html_mistune, strip_ansi
from nbformat import NotebookNode
from pygments import highlight
from pygments.lexers import get_lexer_by_name

from offloadlab.base.files import shipped
from offloadlab.reports.page import CODE_STYLE, page
from offloadlab.reports.running import Failure, Run, tags
from offloadlab.views import html
from offloadlab.views.html import tag

_NOTEBOOK_LINK = re.compile(r'<a href="([\w.-]+)\.ipynb(#[^"]*)?">(.*?)</a>', re.DOTALL)
_WIDGET = "application/vnd.jupyter.widget-view+json"


def report(run: Run, *, code: bool, siblings: Collection[str] = (), label: Markup | None = None) -> str:
    """With `code`, a switch shows it. Links to the notebooks in `siblings` lead to their reports.

    With the `label` by which an index knows it, it links to that index.
    """
    cells = [cell for cell in _reached(run) if "notebook-only" not in tags(cell)]
    introduction = [cell for cell in cells[:1] if cell.source.startswith(f"# {run.title}\n")]
    rest = cells[len(introduction) :]
    # Straight under the title, the answer needs no heading.
    answer = [c for c in rest if "answer" in tags(c) and (introduction or c.source.strip() != "## Answer")]
    others = [cell for cell in rest if "answer" not in tags(cell)]
    switch = Markup('<label class="switch"><input type="checkbox"> Show the code</label>')
    return page(
        run.title,
        switch if code else None,
        tag("nav", tag("a", "← All notebooks", href="index.html")) if label else None,
        tag("h1", run.title),
        _failure(run.failure) if run.failure else None,
        *(part for cell in (*introduction, *answer, *others) for part in _cell(cell, run, code, siblings)),
        label=label,
    )


def cause(run: Run) -> str:
    return html.printable(without_local_paths(str(run.failure)))


def _reached(run: Run) -> Iterator[NotebookNode]:
    for cell in run.notebook.cells:
        yield cell
        if run.failure and cell is run.failure.cell:
            return


def _failure(failure: Failure) -> Markup:
    why = tag("pre", without_local_paths(f"{failure.kind}: {failure.message}".removesuffix(": ")))
    where = tag("a", "The report ends at that cell.", href="#failure")
    return _own(html.banner(f"✗ Failed in {failure.place}", [why, where], "fault"))


def _own(*children: object) -> Markup:
    return tag("div", *children, class_="ol")


def _cell(cell: NotebookNode, run: Run, code: bool, siblings: Collection[str]) -> Iterable[Markup]:
    if cell.cell_type == "markdown":
        return [_prose(cell.source.removeprefix(f"# {run.title}"), siblings)]
    if cell.cell_type != "code" or "injected-parameters" in tags(cell):
        return []
    failed = run.failure is not None and cell is run.failure.cell
    parts = []
    if code or failed:
        source = Markup(highlight(cell.source, get_lexer_by_name("python"), CODE_STYLE))
        always = failed or "show-code" in tags(cell)
        parts.append(tag("div", source, class_="code always" if always else "code", id=failed and "failure"))
    parts += [tag("div", shown, class_="output") for output in cell.outputs if (shown := _output(output))]
    if run.failure and failed:
        parts.append(_own(html.banner(f"✗ This cell raised {run.failure.kind}.", tone="fault")))
    return parts


def _prose(source: str, siblings: Collection[str]) -> Markup:
    def link(found: re.Match[str]) -> str:
        name, anchor, text = found.groups("")
        return f'<a href="{name}.html{anchor}">{text}</a>' if name in siblings else text

    return tag("div", Markup(_NOTEBOOK_LINK.sub(link, markdown2html_mistune(source))), class_="prose")


def _output(output: NotebookNode) -> Markup | None:
    """Standard error holds warnings and progress bars, and a traceback holds paths. Both are left out."""
    if output.output_type == "stream":
        return _plain(output.text) if output.name == "stdout" else None
    data = output.get("data", {})
    if "text/html" in data:
        return Markup(data["text/html"].replace(f"<style>{html.stylesheet()}</style>", ""))
    if "text/markdown" in data:
        return _prose(data["text/markdown"], ())
    if "image/svg+xml" in data:
        return _image("image/svg+xml", base64.b64encode(data["image/svg+xml"].encode()).decode(), output)
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            return _image(kind, "".join(data[kind].split()), output)
    return _plain(data["text/plain"]) if "text/plain" in data and _WIDGET not in data else None


def _plain(text: str) -> Markup:
    return tag("pre", without_local_paths(strip_ansi(text)))


def _image(kind: str, encoded: str, output: NotebookNode) -> Markup:
    width = output.metadata.get(kind, {}).get("width", "")
    return Markup('<img src="data:{};base64,{}" width="{}" alt="A plot">').format(kind, encoded, width)


def without_local_paths(text: str) -> str:
    """Paths below this machine's usual folders are cut to their last part."""
    roots = [Path.cwd(), Path.home(), tempfile.gettempdir(), sys.prefix, shipped("notebooks").parent]
    folders = {str(root) for root in (*roots, *site.getsitepackages())} - {os.sep}
    choice = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
    return re.sub(rf"(?<![\w/])(?:{choice})/(?:[^\s/'\"]+/)*", "", text)

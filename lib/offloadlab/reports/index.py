"""The index of a folder of reports. It is made from the reports themselves, whichever runs wrote them."""

import json
import re
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from html import unescape
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from offloadlab.base.files import write_atomically
from offloadlab.base.words import count
from offloadlab.reports import export
from offloadlab.reports.page import page
from offloadlab.reports.running import Run
from offloadlab.views import html, style

_LABEL = re.compile(rb'<meta name="offloadlab-run" content="([^"]*)">')


@dataclass(frozen=True)
class Entry:
    name: str
    title: str = ""
    result: str = "not finished"
    cause: str = ""
    seconds: float | None = None
    ended: str = ""


def label(run: Run) -> Markup:
    """For the head of that run's report."""
    cause = textwrap.shorten(export.cause(run), 260, placeholder=" …") if run.failure else ""
    ended = f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
    entry = Entry(run.name, run.title, "failed" if run.failure else "passed", cause, run.seconds, ended)
    return Markup('<meta name="offloadlab-run" content="{}">').format(json.dumps(asdict(entry)))


def write(folder: Path, unfinished: Collection[str] = ()) -> Path:
    """The notebooks named in `unfinished` are listed as that, whatever an earlier report of theirs says."""
    entries = {name: Entry(name) for name in unfinished}
    for file in folder.glob("*.html"):
        if file.stem not in entries and file.is_file() and (found := _LABEL.search(file.read_bytes())):
            entries[file.stem] = Entry(**json.loads(unescape(found[1].decode())) | {"name": file.stem})
    return write_atomically(folder / "index.html", _page([entries[name] for name in sorted(entries)]))


def summary(results: Sequence[str]) -> str:
    """Of results that are each "passed", "failed" or "not finished"."""
    worst = next((result for result in ("failed", "not finished") if result in results), "passed")
    return f"{results.count(worst)} of {count(len(results), 'notebook')} {worst}."


def _page(entries: Sequence[Entry]) -> str:
    colours = {"passed": style.GOOD, "failed": style.FAULT, "not finished": style.HOST}
    rows = (
        [
            html.swatch(colours[entry.result], entry.result),
            html.tag("a", entry.name, href=f"{quote(entry.name)}.html") if entry.ended else entry.name,
            html.sentences([entry.title, *([html.tag("code", entry.cause)] if entry.cause else [])]),
            "" if entry.seconds is None else html.tight(f"{entry.seconds:.1f} s"),
            html.tight(entry.ended),
        ]
        for entry in entries
    )
    results = [entry.result for entry in entries]
    tones: list[html.Tone] = ["fault" if result == "failed" else "" for result in results]
    table = html.table(["Result", "Notebook", "Question", "Time", "Ended"], rows, right={"Time"}, tones=tones)
    passed = set(results) <= {"passed"}
    tone: html.Tone = "good" if passed else "fault" if "failed" in results else "warning"
    banner = html.banner(f"{'✓' if passed else '✗'} {summary(results)}", tone=tone)
    return page("Notebooks", html.tag("h1", "Notebooks"), html.tag("div", banner, table, class_="ol"))

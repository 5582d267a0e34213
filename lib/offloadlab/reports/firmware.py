"""Exporting a result for a board, with its report."""

from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from offloadlab.base.errors import InputError
from offloadlab.base.files import PathLike, new_folder
from offloadlab.comparison.result import Comparison
from offloadlab.reports.page import page
from offloadlab.tools.check import Check
from offloadlab.tools.export import folder as folders
from offloadlab.tools.export.firmware import Firmware
from offloadlab.views import html
from offloadlab.views.plots import arena, cost, errors
from offloadlab.views.tables import comparison
from offloadlab.views.tables.firmware import details


def export(
    result: Comparison | Check, folder: PathLike, *, name: str | None = None, samples: int | None = None
) -> Firmware:
    """Write a new folder with all that a firmware team needs to put a model on a board, and test it there.

    It holds the compiled model as a file and a C array, the arena's size, an operator resolver, a self-test
    with vectors from the simulator, the result, a report, and the command that gives the same bytes.

    Args:
        result: What `ol.compare` or `ol.check` returned. It must have passed, and TFLite Micro must be able
            to run the model.
        folder: Where to write. It must be new or empty.
        name: What the files' names and the identifiers in the code start with. By default, the model's name.
        samples: The most test vectors to take from the compared samples. By default 4, or 64 frames of a
            sequence, and fewer where they would take more than 128 KiB.

    Returns:
        The folder, with the arena's size and any warnings.

    Example:
        >>> import tempfile
        >>> result = ol.compare(ol.partition(ol.load(ol.examples.model()), "ethos-u55-128"))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ol.export(result, folder).model.name
        'digits_int8_vela.tflite'
    """
    if isinstance(result, Check):
        if result.objections:
            raise InputError(f"Nothing was exported: {' Also, '.join(result.objections)}")
        result = result.result
    if not isinstance(result, Comparison):
        raise InputError(f"export takes a result from ol.compare(plan), not {type(result).__name__}.")
    firmware = folders.prepare(result, new_folder(folder), name, samples)
    folders.write(firmware.folder, folders.contents(firmware) | {"report.html": _report(firmware)})
    return firmware


def _report(firmware: Firmware) -> str:
    """Of this very result. The check notebook could only run another, and only on a model that is a file."""
    result = firmware.result
    title = f"{firmware.name}, for {result.plan.targets[0].name}"

    def drawn(plot: Callable[[Comparison], Any], description: str) -> Markup:
        return html.figure(plot(result).figure, description)

    sections = {
        "On the board": html.join(*map(html.note, firmware.warnings), details(firmware)),
        "Memory": drawn(arena.arena, "Each tensor's place and lifetime"),
        "Time": drawn(cost.cycles, "Estimated cycles for each operator"),
        "Errors": drawn(errors.layers, "The error at each operator"),
        "Operators and outputs": comparison.all_tables(result),
    }
    body = [html.tag("div", comparison.answer(result), class_="ol")]
    for heading, content in sections.items():
        body += [html.tag("h2", heading), html.tag("div", content, class_="ol")]
    return page(title, html.tag("h1", title), *body)

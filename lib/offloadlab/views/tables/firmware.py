"""An exported folder: what to set up on the board, and what each file is."""

from offloadlab.tools.export.firmware import Firmware
from offloadlab.views import html


def panel(firmware: Firmware) -> html.Panel:
    tone: html.Tone = "warning" if firmware.warnings else "good"
    return html.panel(
        html.banner(firmware.summary(firmware.folder.absolute().name), firmware.warnings, tone),
        details(firmware),
    )


def details(firmware: Firmware) -> html.Panel:
    files = ((html.tag("code", name), what) for name, what in firmware.files.items())
    return html.panel(
        html.facts({**firmware.facts, "On the board": html.sentences(firmware.notes)}),
        html.tag("h4", "Inputs and outputs"),
        html.table(firmware.tensor_columns, firmware.tensor_rows, right=("Scale", "Zero point")),
        html.tag("h4", "Files"),
        html.table(("File", "Holds"), files, caption="README.md says how to use them."),
    )

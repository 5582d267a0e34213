"""Each way of computing a model, against outputs recorded on hardware."""

from offloadlab.comparison.recording import Candidate, Recording
from offloadlab.comparison.stats import amount
from offloadlab.views import html


def candidate_table(recording: Recording) -> html.Panel:
    def row(candidate: Candidate) -> list[object]:
        worst = candidate.worst
        return [
            f"{candidate.name} arithmetic" if candidate.is_arithmetic else candidate.name,
            f"{candidate.identical:,} of {recording.samples:,}",
            amount(worst.largest, worst.integer) if worst else "",
            html.tag("b", "✓ exactly") if candidate.identical == recording.samples else html.muted("no"),
        ]

    numbers = ["Identical samples", "Largest difference"]
    return html.panel(
        html.table(
            ["Computed by", *numbers, "Reproduces the recording"],
            map(row, recording.candidates),
            right=numbers,
            caption=f"Against recorded outputs: {recording.source}.",
        )
    )

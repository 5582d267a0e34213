"""Accuracy on both sides, and the samples that flipped."""

from offloadlab.base.words import count
from offloadlab.comparison.accuracy import Accuracy
from offloadlab.views import html

_MOST_ROWS = 20


def accuracy_tables(accuracy: Accuracy) -> html.Panel:
    expected, actual = (side.removeprefix("the ").capitalize() for side in accuracy.sides)
    scores = [
        [f"{expected} is right", f"{accuracy.expected:.1%}", f"{accuracy.expected_correct:,}"],
        [f"{actual} is right", f"{accuracy.actual:.1%}", f"{accuracy.actual_correct:,}"],
        ["Both name the same class", f"{accuracy.agreement:.1%}", f"{accuracy.agreed:,}"],
    ]
    caption = f"Of {count(accuracy.samples, 'sample')}, with labels from {accuracy.labels}."
    summary = html.table(["Top-1", "Share", "Samples"], scores, right={"Share", "Samples"}, caption=caption)
    if not accuracy.flipped:
        return html.panel(summary)

    def named(number: int | None, label: int | None = None) -> str:
        if number is None:
            return "NaN"
        name = f" {accuracy.classes[number]}" if 0 <= number < len(accuracy.classes) else ""
        return f"{number}{name}{' ✓' * (number == label)}"

    shown, flips = accuracy.flipped[:_MOST_ROWS], accuracy.samples - accuracy.agreed
    rows = (
        [
            flip.file or flip.sample,
            named(flip.label),
            named(flip.expected, flip.label),
            named(flip.actual, flip.label),
        ]
        for flip in shown
    )
    rest = (
        f"The first {len(shown)} of {flips:,}; result.accuracy.flipped has more."
        if flips > len(shown)
        else None
    )
    return html.panel(summary, html.table(["Flipped sample", "Label", expected, actual], rows, caption=rest))

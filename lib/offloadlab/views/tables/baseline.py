"""What changed since a baseline."""

from offloadlab.tools.baseline import Changes
from offloadlab.views import html


def panel(changes: Changes) -> html.Panel:
    sentences = [*changes.worse, *(html.muted(f"Note: {line}") for line in changes.other)]
    return html.panel(html.banner(changes.headline, sentences, "good" if changes.passed else "fault"))

"""A conformance run: the answer, the causes of its failures, and each operator's counts."""

import textwrap

from offloadlab.tools.conformance.findings import OPERATOR_COLUMNS, Findings
from offloadlab.views import html, markdown, terminal

_OPERATORS = ("operator", *OPERATOR_COLUMNS)
_CAUSES = ("cause", "cases", "smallest model")
_COUNTED = (
    "Each operator of each case counts once. One that is taken, but neither right nor wrong, was not "
    "compared or not exercised."
)


def _brief(reason: str) -> str:
    return textwrap.shorten(reason, 240, placeholder="…")


def panel(found: Findings) -> html.Panel:
    causes = [
        (
            html.sentences([html.tag("b", cause.name), html.muted(_brief(cause.reason))]),
            cause.cases,
            html.sentences([cause.reduced, *([html.muted(cause.folder)] if cause.folder else [])]),
        )
        for cause in found.causes
    ]
    operators = found.by_operator
    tones: list[html.Tone] = [
        "fault" if wrong else "" if taken else "muted" for _, taken, _, _, wrong in operators
    ]
    return html.panel(
        html.banner(
            found.headline, found.sentences, "good" if found.passed else "fault" if causes else "warning"
        ),
        *([html.tag("h4", "By cause"), html.table(_CAUSES, causes, right=["cases"])] if causes else []),
        html.tag("h4", "By operator"),
        html.table(_OPERATORS, operators, right=OPERATOR_COLUMNS, tones=tones, caption=_COUNTED),
    )


def text(found: Findings) -> str:
    causes = [
        terminal.wrapped(
            [
                f"[{place}] {cause.name}, in {cause.cases:,} of the cases. {_brief(cause.reason)}",
                f"  Smallest model: {cause.reduced}",
                *([f"  Saved in {cause.folder}"] if cause.folder else []),
            ]
        )
        for place, cause in enumerate(found.causes, 1)
    ]
    operators = terminal.table(_OPERATORS, found.by_operator, right=OPERATOR_COLUMNS)
    blocks = [operators, "\n".join(causes), terminal.wrapped([found.headline, *found.sentences])]
    return "\n\n".join(filter(None, blocks))


def summary(found: Findings) -> str:
    causes = [(cause.name, cause.cases, cause.reduced) for cause in found.causes]
    return markdown.page(
        found.passed,
        f"conformance of {found.target}",
        markdown.escaped(found.headline),
        markdown.bullets(found.sentences),
        markdown.table(_CAUSES, causes[:20], right=["cases"]) if causes else "",
    )

"""Short verdicts in Markdown, for a pull request or a CI job's summary."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from offloadlab.base.words import count, one_line
from offloadlab.tools.check import Gates
from offloadlab.views import terminal

Record = Mapping[str, Any]

_MOST_ITEMS = 8
_MARKUP = re.compile(r"[\\`*\[\]<>|~$&!#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
# A code host would turn these into links, notifications or pictures, even when they are escaped.
_LINKED = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//|\w+:)|(?<=www)(?=\.)", re.IGNORECASE)
_WORD_JOINER = "\u2060"


def escaped(text: object) -> str:
    """Names come from the user's file, and must stay text."""
    return _MARKUP.sub(r"\\\g<0>", _LINKED.sub(_WORD_JOINER, one_line(text)))


def bullets(sentences: Sequence[str], noun: str = "finding") -> str:
    rest = sentences[_MOST_ITEMS:]
    shown = [*sentences[:_MOST_ITEMS], *([f"And {count(len(rest), f'more {noun}')}."] if rest else [])]
    return "\n".join(f"- {escaped(sentence)}" for sentence in shown)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> str:
    rule = ["---:" if column in right else "---" for column in header]
    lines = [map(escaped, header), rule, *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def page(passed: bool, title: str, *blocks: str) -> str:
    heading = f"### {'✅ Passed' if passed else '❌ Not passed'}: {escaped(title)}"
    return "\n\n".join(filter(None, (heading, *blocks))) + "\n"


def check_summary(result: Record, gates: Gates) -> str:
    """From a result's `to_dict()`. The heading agrees with the exit status, so it counts the gates too."""
    targets = " + ".join(target["name"] for target in result["targets"]) or "recorded outputs"
    headline, *findings = result["answer"]
    if result["passed"] and gates.objections:
        headline = f"The verdict is {result['verdict']}, but {' Also, '.join(gates.objections)}"
    changes = gates.changes
    return page(
        result["passed"] and not gates.objections,
        f"{result['model']['name'] or 'the model'} on {targets}",
        escaped(headline),
        bullets([*(() if result["passed"] else (f"Also, {end}" for end in gates.objections)), *findings]),
        escaped(changes.headline) if changes else "",
        bullets(changes.worse, "regression") if changes else "",
        "\\\n".join(map(escaped, terminal.facts_of(result))),
    )

"""Test results as JUnit XML, which CI services display."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

_TOTALS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


@dataclass(frozen=True)
class Test:
    group: str
    name: str
    outcome: str | None
    """One of "failure", "error" and "skipped". None if it passed, and the texts are then left out."""
    kind: str = ""
    message: str = ""
    details: str = ""
    seconds: float | None = None


def report(title: str, tests: Sequence[Test]) -> bytes:
    totals = {"tests": str(len(tests))}
    totals |= {
        total: str(sum(test.outcome == outcome for test in tests)) for outcome, total in _TOTALS.items()
    }
    totals |= _time(sum(test.seconds or 0 for test in tests) or None)
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=_allowed(title))
    for test in tests:
        named = {"classname": test.group, "name": _allowed(test.name), **_time(test.seconds)}
        case = ElementTree.SubElement(suite, "testcase", named)
        if test.outcome:
            found = ElementTree.SubElement(case, test.outcome, type=test.kind, message=_allowed(test.message))
            found.text = _allowed(test.details)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def _time(seconds: float | None) -> dict[str, str]:
    return {} if seconds is None else {"time": f"{seconds:.3f}"}


def _allowed(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text)

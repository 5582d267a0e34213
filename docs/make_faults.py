"""Writes the tables of docs/ethos-u.md from the library's own list: `python docs/make_faults.py`."""

import re
from pathlib import Path

from offloadlab.backends.ethos_u.faults import FAULTS

PAGE = Path(__file__).with_name("ethos-u.md")
_TABLE = re.compile(r"(<!-- make_faults: (\w+) -->\n)(?:\|.*\n)*")


def table(outcome: str) -> str:
    rows = (
        f"| `{fault.name}` | {fault.npus.words} | {fault.pattern} | "
        f"{fault.effect[0].upper()}{fault.effect[1:]}. |\n"
        for fault in FAULTS
        if fault.outcome == outcome
    )
    return "| Name | NPUs | Pattern | What happens |\n|---|---|---|---|\n" + "".join(rows)


def page() -> str:
    return _TABLE.sub(lambda found: found[1] + table(found[2]), PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

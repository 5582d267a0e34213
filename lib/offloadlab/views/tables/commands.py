"""The command streams of a plan's compiled regions, operation by operation."""

from offloadlab.base.words import count
from offloadlab.partitioning import Plan
from offloadlab.partitioning.toolchain import Listing, ListingLine
from offloadlab.views import captions, html


def command_table(plan: Plan, most: int = 40) -> html.Panel:
    """The first `most` operations of the plan's regions, in running order."""
    streams = {r.index: r.artifact.lines for r in plan.regions if isinstance(r.artifact, Listing)}
    lines = [(region, line) for region, stream in streams.items() for line in stream]
    if not lines:
        return html.panel(
            html.note("There is no command stream: no region of this plan was compiled to one.")
        )
    shown = f"The first {most} of " if len(lines) > most else ""
    return html.panel(
        html.table(
            ["Region", "Offset", "For operator", "Operation", "Reads", "Writes", "Details"],
            (_row(region, line) for region, line in lines[:most]),
            right={"Region"},
            caption=f"{captions.evidence(plan)}. {shown}{count(len(lines), 'operation')}; "
            "print(plan.regions[0].artifact) lists all of a region's.",
        )
    )


def _row(region: int, line: ListingLine) -> list[object]:
    def tensor(text: str) -> object:
        kind, _, address = text.rpartition(" ")
        return html.join(html.tag("div", kind), html.tag("code", html.muted(address)))

    offset = html.tag("code", f"{line.offset:#06x}")
    return [
        region,
        offset,
        line.operator,
        line.operation,
        tensor(line.reads),
        tensor(line.writes),
        line.details,
    ]

"""Makes the README's picture from real runs of the bundled model: `python docs/make_picture.py`."""

import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

import offloadlab as ol
from offloadlab.views import captions, style

TARGET = "ethos-u55-128"
FAULTY_OPERATOR, FAULT_STEPS = 8, 3
SHORT_NAMES = {
    "DEPTHWISE_CONV_2D": "DW CONV",
    "FULLY_CONNECTED": "DENSE",
    "MAX_POOL_2D": "POOL",
}
# Heights on the canvas. Across it, each operator stands at its index.
GRAPH_Y, ERROR_Y, FAULT_Y, FIXED_Y, EXPORT_Y = 4.15, 3.2, 2.72, 1.6, 0.45
LEFT, HALF_WIDTH, HALF_HEIGHT = -2.75, 0.37, 0.27


def write(ax, x, y, text, size=10, colour=style.INK, align="center", **look):
    ax.text(x, y, text, fontsize=size, color=colour, ha=align, va="center", **look)


def box(ax, left, right, y, half_height, colour, strength):
    corner, size = (left, y - half_height), (right - left, 2 * half_height)
    fill = style.tint(colour, strength)
    ax.add_patch(FancyBboxPatch(corner, *size, "round,pad=0,rounding_size=0.07", fc=fill, ec=colour, lw=1))


def arrow(ax, start, end, colour=style.MUTED, bend=0.0):
    look = {"arrowstyle": "-|>", "mutation_scale": 9, "shrinkA": 0, "shrinkB": 0, "color": colour}
    ax.add_patch(FancyArrowPatch(start, end, connectionstyle=f"arc3,rad={bend}", **look))


def columns(plan, original):
    """The operators in each column. A new one shares that of the original's operator that follows it."""
    found, waiting = {}, []
    for node in plan.graph.nodes:
        waiting.append(node)
        if node.index in original.by_index:
            found[node.index], waiting = waiting, []
    return found


def draw_graph(ax, plan, original, y):
    for region in plan.regions:
        first, last = region.nodes[0].index, region.nodes[-1].index
        box(ax, first - 0.46, last + 0.46, y + 0.02, 0.56, style.ACCELERATOR, 0.06)
        title = f"region {region.index} · {TARGET}"
        write(ax, first - 0.36, y + 0.43, title, 9, style.ACCELERATOR, "left", weight="bold")
    rows = {row.index: row for row in plan.operators}
    for x, nodes in columns(plan, original).items():
        row, is_new = rows[x], len(nodes) > 1
        colour = style.HOST if row.placement == "host" else style.GOOD if is_new else style.ACCELERATOR
        name = SHORT_NAMES.get(row.op, row.op.removesuffix("_2D"))
        box(ax, x - HALF_WIDTH, x + HALF_WIDTH, y, HALF_HEIGHT, colour, 0.25)
        write(ax, x, y + 0.11, ", ".join(str(node.index) for node in nodes), 9, weight="bold")
        write(ax, x, y - 0.11, f"{len(nodes)} {name}S" if is_new else name, 7.5)
        for source in (plan.graph.producer[v].index for v in nodes[0].operands if v in plan.graph.producer):
            if source == x - 1:
                arrow(ax, (source + HALF_WIDTH, y), (x - HALF_WIDTH, y))
            else:
                arrow(ax, (source, y - HALF_HEIGHT), (x, y - HALF_HEIGHT), bend=0.14)
        if row.placement == "host":
            reason = str(row.reasons[0]).partition(" (")[0]
            paper = {"boxstyle": "round,pad=0.45", "fc": style.tint(colour, 0.25), "ec": colour}
            write(ax, x, y + 0.9, f"Operator {x} stays on the host: {reason}", bbox=paper)
            arrow(ax, (x, y + 0.73), (x, y + HALF_HEIGHT), colour)


def draw_errors(ax, result, y):
    for operator in result.operators:
        if operator.beyond_tolerance:
            box(ax, operator.index - HALF_WIDTH, operator.index + HALF_WIDTH, y, 0.16, style.FAULT, 1)
            write(ax, operator.index, y, f"✗ {operator.local_error}", colour="white", weight="bold")
        else:
            write(ax, operator.index, y, "–" if operator.local is None else operator.local_error)


def draw_export(ax, result, right):
    with tempfile.TemporaryDirectory() as folder:
        firmware = ol.export(result, Path(folder, "firmware"))
    cost = result.plan.cost
    figures = (
        f"{captions.size(cost.file_bytes)} of flash, an arena of {captions.size(firmware.arena_bytes)}, "
        f"and {cost.npu_ms:.2f} ms by Vela's estimate"
    )
    box(ax, -0.46, right, EXPORT_Y, 0.3, style.GOOD, 0.12)
    write(ax, -0.3, EXPORT_Y + 0.11, f"✓ {firmware.model.name}: {figures}", align="left", weight="bold")
    write(ax, -0.3, EXPORT_Y - 0.13, "As a C array, with an operator resolver and a self-test", align="left")


def main():
    graph, samples = ol.load(ol.examples.model()), ol.examples.dataset()
    plan = ol.partition(graph, TARGET)
    result = ol.compare(plan, samples)
    faulty = ol.compare(ol.inject(plan, FAULTY_OPERATOR, lambda y: y + FAULT_STEPS), samples)
    fixed = ol.fix(plan)
    mended = ol.compare(fixed.plan, samples)

    right = len(plan.operators) - 0.54
    figure = Figure(figsize=(12.4, 4.5), facecolor="white")
    ax = figure.add_axes((0.012, 0, 0.976, 1), xlim=(LEFT, right + 0.09), ylim=(-0.3, 5.4))
    ax.set_axis_off()
    draw_graph(ax, plan, graph, GRAPH_Y)
    draw_errors(ax, result, ERROR_Y)
    draw_errors(ax, faulty, FAULT_Y)
    draw_graph(ax, fixed.plan, graph, FIXED_Y)
    draw_export(ax, mended, right)
    steps = {
        GRAPH_Y: ("check", "where each operator runs,\nand why"),
        FIXED_Y: ("fix", f"the same outputs\nverdict: {mended.verdict}"),
        EXPORT_Y: ("export", "what to flash"),
    }
    for y, (name, detail) in steps.items():
        write(ax, LEFT, y + 0.2, f"offloadlab {name}", 12, align="left", weight="bold")
        write(ax, LEFT, y - 0.06 - 0.09 * detail.count("\n"), detail, 9, style.MUTED, "left")
    runs = {ERROR_Y: ("Error added, in steps", result), FAULT_Y: ("With a planted fault", faulty)}
    for y, (name, run) in runs.items():
        write(ax, LEFT, y + 0.09, name, 9.5, align="left")
        write(ax, LEFT, y - 0.11, f"verdict: {run.verdict}", 8.5, style.MUTED, "left")
    ax.hlines([FAULT_Y - 0.35, EXPORT_Y + 0.46], *ax.get_xlim(), color=style.RULE, lw=0.8)
    source = f"{graph.origin.name} and {result.samples} digits, on {captions.evidence(result)}"
    write(ax, LEFT, -0.1, source, 8.5, style.MUTED, "left")
    figure.savefig(Path(__file__).with_name("result.png"), dpi=150, metadata={"Software": None})


if __name__ == "__main__":
    main()

"""Makes the README's picture from real runs of the bundled model: `python docs/make_picture.py`."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

import offloadlab as ol
from offloadlab.comparison.answer import headline
from offloadlab.views import captions, style

TARGET = "ethos-u55-128"
FAULTY_OPERATOR, FAULT_STEPS = 8, 3
SHORT_NAMES = {
    "DEPTHWISE_CONV_2D": "DW CONV",
    "FULLY_CONNECTED": "DENSE",
    "MAX_POOL_2D": "POOL",
}
# Heights on the canvas. Across it, each operator stands at its index.
GRAPH_Y, CYCLES_Y, ERROR_Y, FAULT_Y = 2.75, 1.3, 0.8, 0.3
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


def draw_graph(ax, plan):
    for region in plan.regions:
        first, last = region.nodes[0].index, region.nodes[-1].index
        box(ax, first - 0.46, last + 0.46, GRAPH_Y + 0.02, 0.58, style.ACCELERATOR, 0.06)
        title = f"region {region.index} · {TARGET}"
        write(ax, first - 0.36, GRAPH_Y + 0.44, title, 9, style.ACCELERATOR, "left", weight="bold")
    for row in plan.operators:
        colour = style.HOST if row.placement == "host" else style.ACCELERATOR
        box(ax, row.index - HALF_WIDTH, row.index + HALF_WIDTH, GRAPH_Y, HALF_HEIGHT, colour, 0.25)
        write(ax, row.index, GRAPH_Y + 0.11, row.index, 9, weight="bold")
        write(ax, row.index, GRAPH_Y - 0.11, SHORT_NAMES.get(row.op, row.op.removesuffix("_2D")), 7.5)
        for source in (plan.graph.producer[v].index for v in row.node.operands if v in plan.graph.producer):
            if source == row.index - 1:
                arrow(ax, (source + HALF_WIDTH, GRAPH_Y), (row.index - HALF_WIDTH, GRAPH_Y))
            else:
                arrow(ax, (source, GRAPH_Y - HALF_HEIGHT), (row.index, GRAPH_Y - HALF_HEIGHT), bend=0.14)
        if row.placement == "host":
            reason = str(row.reasons[0]).partition(" (")[0]
            paper = {"boxstyle": "round,pad=0.45", "fc": style.tint(colour, 0.25), "ec": colour}
            write(
                ax, row.index, GRAPH_Y + 0.95, f"Operator {row.index} stays on the host: {reason}", bbox=paper
            )
            arrow(ax, (row.index, GRAPH_Y + 0.78), (row.index, GRAPH_Y + HALF_HEIGHT), colour)


def draw_cycles(ax, result):
    most = max(operator.cycles or 0 for operator in result.operators)
    for operator in result.operators:
        if operator.cycles is None:
            write(ax, operator.index, CYCLES_Y + 0.12, "unknown", 9, style.MUTED)
        else:
            height = 0.55 * operator.cycles / most
            ax.bar(operator.index, height, 2 * HALF_WIDTH, CYCLES_Y, color=style.ACCELERATOR)
            write(ax, operator.index, CYCLES_Y + height + 0.12, f"{operator.cycles:,}", 9)


def draw_errors(ax, result, y):
    for operator in result.operators:
        if operator.beyond_tolerance:
            box(ax, operator.index - HALF_WIDTH, operator.index + HALF_WIDTH, y, 0.16, style.FAULT, 1)
            write(ax, operator.index, y, f"✗ {operator.local_error}", colour="white", weight="bold")
        else:
            write(ax, operator.index, y, "–" if operator.local is None else operator.local_error)


def main():
    plan = ol.partition(ol.load(ol.examples.model()), TARGET)
    samples = ol.examples.dataset()
    result = ol.compare(plan, samples)
    faulty = ol.compare(ol.inject(plan, FAULTY_OPERATOR, lambda y: y + FAULT_STEPS), samples)

    figure = Figure(figsize=(12.4, 4.1), facecolor="white")
    ax = figure.add_axes((0.012, 0, 0.976, 1), xlim=(LEFT, len(plan.operators) - 0.45), ylim=(-0.35, 4.85))
    ax.set_axis_off()
    mark, colour = ("✓", style.GOOD) if result.passed else ("✗", style.FAULT)
    write(ax, LEFT, 4.55, mark, 16, colour, "left", weight="bold")
    write(ax, LEFT + 0.35, 4.55, headline(result), 13.5, align="left", weight="bold")
    accuracy = f"Top-1 accuracy {result.accuracy.actual:.1%} on {result.samples} digits."
    write(ax, LEFT + 0.35, 4.22, f"{plan.summary} {accuracy}", 10.5, style.MUTED, "left")
    draw_graph(ax, plan)
    draw_cycles(ax, result)
    draw_errors(ax, result, ERROR_Y)
    draw_errors(ax, faulty, FAULT_Y)
    rows = {
        GRAPH_Y: ("Where it runs", "and why"),
        CYCLES_Y + 0.3: ("Cycles", "Vela's estimates"),
        ERROR_Y + 0.09: ("Error it adds", "largest, in steps"),
        FAULT_Y + 0.09: ("With a planted fault", f"verdict: {faulty.verdict}"),
    }
    for y, (name, detail) in rows.items():
        write(ax, LEFT, y, name, align="left", weight="bold")
        write(ax, LEFT, y - 0.2, detail, 8.5, style.MUTED, "left")
    ax.hlines([ERROR_Y + 0.26, FAULT_Y + 0.25, FAULT_Y - 0.25], *ax.get_xlim(), color=style.RULE, lw=0.8)
    write(
        ax, LEFT, -0.15, f"{plan.graph.origin.name} on {captions.evidence(result)}", 8.5, style.MUTED, "left"
    )
    figure.savefig(Path(__file__).with_name("result.png"), dpi=150, metadata={"Software": None})


if __name__ == "__main__":
    main()

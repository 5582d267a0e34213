"""Tables and panels for notebooks. Each returns a panel, which displays itself as a cell's last line.

A graph, a plan and a result also display themselves whole. These functions show one part at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from offloadlab._arguments import expect
from offloadlab.base.errors import InputError
from offloadlab.comparison.fidelity.fidelity import Fidelity
from offloadlab.comparison.result import Comparison
from offloadlab.datasets import Dataset
from offloadlab.ir import Graph
from offloadlab.partitioning import Plan
from offloadlab.tools.check import Check
from offloadlab.views import captions, html
from offloadlab.views.html import Panel
from offloadlab.views.tables import comparison, fidelity
from offloadlab.views.tables import side_by_side as columns
from offloadlab.views.tables.commands import command_table
from offloadlab.views.tables.graph import summary as graph_summary
from offloadlab.views.tables.operators import operator_table, reason_table

if TYPE_CHECKING:
    import pandas

__all__ = [
    "answer",
    "commands",
    "conformance",
    "flipped_samples",
    "layers",
    "operators",
    "outputs",
    "reasons",
    "samples",
    "side_by_side",
    "summary",
    "table",
    "warning",
]


def summary(graph: Graph) -> Panel:
    """A model's inputs and outputs, its operator counts, its multiply-accumulates and its weights' size.

    Args:
        graph: The model.

    Returns:
        A short list of those facts.
    """
    expect(graph, "show.summary", Graph)
    return graph_summary(graph)


def answer(result: Comparison | Fidelity | Check, *, brief: bool = False) -> Panel:
    """The verdict, and the findings that explain it.

    Args:
        result: What `ol.compare` or `ol.check` returned. A check's objections count against the verdict.
        brief: Whether to name only the engine below the banner.

    Returns:
        A coloured banner. For a run on a target, the engine, versions and cost are listed below it.

    Example:
        >>> plan = ol.partition(ol.load(ol.examples.model()), "xnnpack")
        >>> "Passed" in ol.show.answer(ol.compare(plan)).html
        True
    """
    expect(result, "show.answer", Comparison, Fidelity, Check)
    if isinstance(result, Check):
        return comparison.answer(result.result, result.objections, brief)
    return fidelity.answer(result) if isinstance(result, Fidelity) else comparison.answer(result, brief=brief)


def reasons(plan: Plan | Comparison) -> Panel:
    """Why operators stay on the host, the commonest reason first.

    Args:
        plan: A plan, or a result of running one.

    Returns:
        A table with a row for each reason. It is empty if everything is offloaded.
    """
    return reason_table(plan)


def operators(plan: Plan | Comparison) -> Panel:
    """Where each operator runs, why, and its estimated cycles.

    Args:
        plan: A plan, or a result of running one, which adds each operator's local and accumulated error.

    Returns:
        A table with a row for each operator. Above 600, it keeps faulty and host operators first.
    """
    return operator_table(plan)


def side_by_side(plans: Iterable[Plan | Comparison] | Mapping[str, Plan | Comparison]) -> Panel:
    """Placement, cycles, time and memory of several plans, such as one model's on two accelerators.

    Args:
        plans: Plans, or results, which add their verdicts. In a dict, the keys name the columns.

    Returns:
        A table with a column for each.
    """
    return columns.panel(captions.named_plans(plans, "ol.show.side_by_side"))


def outputs(result: Comparison) -> Panel:
    """How far each output of the model is from the reference's.

    Args:
        result: What `ol.compare` returned for a plan or for recorded outputs.

    Returns:
        A table of each output's largest and mean error, bias, SQNR, cosine similarity and saturation.
        It is empty if nothing ran.
    """
    expect(result, "show.outputs", Comparison)
    return comparison.output_table(result)


def layers(result: Fidelity) -> Panel:
    """What quantization costs at each tensor.

    Args:
        result: What `ol.compare` returned with `original=`.

    Returns:
        A table of each tensor's quantized range, float range, clipping and SQNR, with the faults marked.
    """
    expect(result, "show.layers", Fidelity)
    return fidelity.layer_table(result)


def commands(plan: Plan | Comparison, limit: int = 40) -> Panel:
    """The command streams that the target's compiler made of the regions, disassembled.

    Args:
        plan: A plan, or a result of running one.
        limit: How many operations to list, from the first on.

    Returns:
        A table with a row for each operation, or a note if no region has a command stream.
    """
    if not isinstance(limit, int) or limit < 1:
        raise InputError(f"limit must be a number of operations, 1 or more, not {limit!r}.")
    return command_table(captions.plan_of(plan), limit)


def samples(graph: Graph, dataset: Dataset) -> Panel:
    """The first samples as the model receives them, where wrong colours or a wrong range are easy to see.

    Args:
        graph: The model. Its first input is the one shown.
        dataset: The samples.

    Returns:
        A row of up to eight small pictures.
    """
    from offloadlab.views.pictures import gallery

    expect(graph, "show.samples", Graph)
    expect(dataset, "show.samples", Dataset)
    return gallery.first_samples(graph, dataset)


def flipped_samples(result: Comparison | Fidelity, dataset: Dataset) -> Panel:
    """The samples to which the two sides of a comparison give different classes.

    Args:
        result: What `ol.compare` returned.
        dataset: The labelled samples that it ran on.

    Returns:
        A row of up to eight small pictures, or a note if no sample flipped or there are no labels.
    """
    from offloadlab.views.pictures import gallery

    expect(result, "show.flipped_samples", Comparison, Fidelity)
    expect(dataset, "show.flipped_samples", Dataset)
    graph = result.graph if isinstance(result, Fidelity) else result.plan.graph
    if result.accuracy and len(dataset.samples(graph)) < result.samples:
        raise InputError(f"The comparison ran on {result.samples:,} samples, and this dataset has fewer.")
    return gallery.flipped_samples(graph, dataset, result.accuracy)


def table(frame: pandas.DataFrame) -> Panel:
    """A DataFrame in the style of the other tables, with no text cut short.

    Args:
        frame: Any DataFrame, such as some rows of `ol.sweep`'s. Its index is not shown.

    Returns:
        The table. A missing value reads "unknown".
    """
    import pandas

    from offloadlab.views.tables.frames import frame_table

    if not isinstance(frame, pandas.DataFrame):
        raise InputError(f"ol.show.table takes a pandas DataFrame, not {type(frame).__name__}.")
    return frame_table(frame)


def conformance(table: pandas.DataFrame) -> Panel:
    """A conformance run: its failures by cause, and by operator what was taken, refused, right and wrong.

    Args:
        table: What `ol.conformance` returned, or some of its rows.

    Returns:
        A banner with the answer, and the two tables.
    """
    import pandas

    from offloadlab.tools.conformance.findings import Findings
    from offloadlab.views.tables.conformance import panel

    if not isinstance(table, pandas.DataFrame):
        raise InputError(f"ol.show.conformance takes a pandas DataFrame, not {type(table).__name__}.")
    if not {"cause", "taken", "verdict"} <= set(table.columns):
        raise InputError("ol.show.conformance takes the table that ol.conformance returns, with its columns.")
    return panel(Findings(table))


def warning(text: str) -> Panel:
    """A caveat that stays in an exported report, unlike Python's warnings.

    Args:
        text: What to say, as plain text.

    Returns:
        A banner in the colour of warnings.
    """
    return html.panel(html.banner(text, tone="warning"))

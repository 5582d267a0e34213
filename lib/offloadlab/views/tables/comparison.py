"""A comparison: the answer, what it rests on, and the tables."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

from offloadlab.base.words import count
from offloadlab.comparison.answer import findings, headline
from offloadlab.comparison.measurements import OutputResult
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import amount
from offloadlab.views import captions, html, processor
from offloadlab.views.tables.accuracy import accuracy_tables
from offloadlab.views.tables.plan import cost_facts, tables, target_facts
from offloadlab.views.tables.recording import candidate_table

_PACKAGES = {"offloadlab": "offloadlab", "NumPy": "numpy"}


def panel(result: Comparison) -> html.Panel:
    return html.panel(answer(result), all_tables(result))


def all_tables(result: Comparison) -> html.Panel:
    operators = tables(result) if result.plan.targets else None
    return html.panel(operators, output_table(result), data_tables(result))


def data_tables(result: Comparison) -> html.Panel:
    """What reproduces a recording, and the accuracy. Empty without recorded outputs or labels."""
    return html.panel(
        candidate_table(result.recording) if result.recording else None,
        accuracy_tables(result.accuracy) if result.accuracy else None,
    )


def answer(result: Comparison, objections: Sequence[str] = (), brief: bool = False) -> html.Panel:
    """The verdict and its grounds, then all that is needed to repeat the run or, if `brief`, only what ran.

    `objections` are grounds beyond the comparison for not passing, such as a regression.
    """
    tone = captions.tone_of(result)
    origin = result.plan.graph.origin
    versions = [f"{name} {version(package)}" for name, package in _PACKAGES.items()]
    system = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    notes = [engine.note for engine in result.engines.values() if engine.note]
    named = {
        "Coverage": captions.coverage_of(result),
        "Model": captions.model_name(result.plan),
        "SHA-256": origin.sha256 and html.tag("code", origin.sha256),
        **(target_facts(result) if result.plan.targets else {"Engine": captions.evidence(result)}),
        "About the engine": html.sentences(notes) if notes else None,
        "Versions": ", ".join([*versions, system]),
        "Processor": processor.description() + (" (the engine ran on a device)" if result.device else ""),
        **cost_facts(result.plan, result.budget),
    }
    title, grounds = headline(result), [*findings(result), *(f"Also: {text}" for text in objections)]
    if objections and result.passed:
        title, tone = f"Not passed: {' Also, '.join(objections)}", "fault"
        grounds = [f"The comparison alone: {headline(result)}", *findings(result)]
    mark = "✓" if result.passed and not objections else "✗"
    below = html.note(f"{captions.evidence(result)}.") if brief else html.facts(named)
    return html.panel(html.banner(f"{mark} {title}", grounds, tone), below)


def output_table(result: Comparison) -> html.Panel:
    """How far each output of the model is from the reference's. Empty if nothing ran."""
    if not result.samples:
        return html.panel()
    numbers = ["Largest error", "Mean error", "Bias", "SQNR", "Cosine", "Saturated"]
    return html.panel(
        html.table(
            ["Output", "Name", "Type", *numbers],
            (
                [place, html.clipped(output.name), output.value.type.brief, *_statistics(output)]
                for place, output in enumerate(result.outputs)
            ),
            right={"Output", *numbers},
            tones=["fault" if output.misses or not output.explained else "" for output in result.outputs],
            caption=f"{captions.evidence(result)}. Over {count(result.samples, 'sample')}.",
        )
    )


def _statistics(output: OutputResult) -> list[object]:
    stats, blank = output.stats, html.muted("–")
    if stats is None:
        return [html.muted("unknown")] * 6
    no_ratio = blank if stats.largest else "no error"
    return [
        amount(stats.largest, stats.integer),
        f"{stats.mean:.3g}",
        f"{stats.bias:+.3g}" if stats.bias else "0",
        no_ratio if stats.sqnr_db is None else f"{stats.sqnr_db:.1f} dB",
        blank if stats.cosine is None else f"{stats.cosine:.6f}",
        blank if stats.saturation is None else f"{stats.saturation:.0%}",
    ]

"""The rounding playground: one requantization, as each named arithmetic and each real kernel rounds it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from offloadlab.base.errors import Error, InputError
from offloadlab.base.words import count
from offloadlab.ir import Array
from offloadlab.views import html, style
from offloadlab.views.widgets.playground.playground import Control, Playground, Settings, Update
from offloadlab.views.widgets.playground.requantization import (
    ARITHMETICS,
    KERNELS,
    RULES,
    VALUES,
    Problem,
    Rounded,
)

_SCALES = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 50, 64, 100, 128, 256)
_MOST_VALUES = 12
_PLOTTED = slice(128 - 16, 128 + 17)

CONTROLS = (
    Control("operator", "Operator", "menu", "convolution", ("convolution", "dense")),
    Control("weight", "Weight", "slider", 1, (*range(1, 17), 25, 32, 50, 64, 100, 127)),
    Control("output_scale", "Output scale", "slider", 4, _SCALES),
    Control("values", "Values of x", "text", "-6, -2, 1, 2, 5, 10"),
)

Outcome = Rounded | Error


def rounding(**settings: Any) -> Playground:
    """Show how the named arithmetics and the real kernels round x × weight ÷ output scale.

    Args:
        **settings: Where the controls start: `operator` ("convolution" or "dense"), `weight`,
            `output_scale`, and `values` (those of x to list, as text).

    Returns:
        The widget. Its `results` has a Rounded for each row, or the Error that the kernel gave.
    """
    return Playground(CONTROLS, _work, settings)


def _work(settings: Settings) -> Iterator[Update]:
    problem = Problem(settings["operator"] == "dense", settings["weight"], settings["output_scale"])
    shown = _parsed(settings["values"])
    outcomes: dict[str, Outcome] = {name: source(problem) for name, source in ARITHMETICS.items()}
    for name, source in KERNELS.items():
        yield Update(_view(problem, shown, outcomes), dict(outcomes))
        try:
            outcomes[name] = source(problem)
        except Error as error:
            outcomes[name] = error
    yield Update(_view(problem, shown, outcomes), outcomes, last=True)


def _parsed(text: str) -> list[int]:
    words = text.replace(",", " ").replace("−", "-").split()
    fitting = all(re.fullmatch(r"[-+]?[0-9]{1,3}", word) and -128 <= int(word) <= 127 for word in words)
    if not fitting or not 1 <= len(words) <= _MOST_VALUES:
        raise InputError(f"Give 1 to {_MOST_VALUES} whole numbers from -128 to 127, not {text!r}.")
    return [int(word) for word in words]


def _view(problem: Problem, shown: Sequence[int], outcomes: Mapping[str, Outcome]) -> html.Panel:
    places = [x + 128 for x in shown]
    exact = problem.exact
    heads = [f"x={_signed(x)}" for x in shown]
    rows: list[list[object]] = [
        [html.tag("b", "Before rounding"), *(html.tag("b", _signed(exact[at])) for at in places), "", "", ""]
    ]
    for name in (*ARITHMETICS, *KERNELS):
        outcome = outcomes.get(name)
        if isinstance(outcome, Rounded):
            cells = [_cell(outcome.values[at], exact[at]) for at in places]
            rows.append(
                [_named(name, outcome), *cells, _rules(problem, outcome), *_errors(outcome.values, exact)]
            )
        else:
            why = html.muted("running…" if outcome is None else outcome)
            rows.append([html.tight(name), *[""] * len(shown), why, "", ""])
    caption = html.join(
        html.swatch(style.HOST, "▴ rounded up"),
        " ",
        html.swatch(style.ACCELERATOR, "▾ rounded down"),
        ". Bold: not a nearest whole number. The bars are result − exact for x from −16 to 16. The bias is "
        "their mean over every int8 x that does not saturate. "
        "A rule is named if it gives all 256 results.",
    )
    columns = ["", *heads, "Rounds", "Error by x", "Bias"]
    return html.panel(
        html.banner(_headline(problem, outcomes), _remarks(problem, outcomes)),
        html.table(columns, rows, right={*heads, "Bias"}, caption=caption),
    )


def _headline(problem: Problem, outcomes: Mapping[str, Outcome]) -> str:
    formula = f"y = x × {problem.weight} ÷ {problem.output_scale:g}"
    if len(outcomes) < len(ARITHMETICS) + len(KERNELS):
        return f"{formula}: running the kernels…"
    results = np.array([o.values for o in outcomes.values() if isinstance(o, Rounded)], np.int64)
    spread = np.ptp(results, axis=0)
    if not spread.any():
        return f"{formula}: all agree, on each of the 256 int8 values."
    disputed, most = np.count_nonzero(spread), count(spread.max(), "step")
    return f"{formula}: they disagree on {disputed} of the 256 int8 values, by up to {most}."


def _remarks(problem: Problem, outcomes: Mapping[str, Outcome]) -> list[str]:
    if not any(_misses_ties(problem, o) for o in outcomes.values() if isinstance(o, Rounded)):
        return []
    return [
        f"1 ÷ {problem.output_scale:g} has no exact binary form. Where a row says “inexact multiplier”, the "
        "product falls just beside each half, so that the rule for ties never applies."
    ]


def _misses_ties(problem: Problem, rounded: Rounded) -> bool:
    """Whether a rule gives its results, but only because the ties were none by the time they were rounded."""
    return bool(rounded.rules) and not any(problem.breaks_ties_by(r, rounded.values) for r in rounded.rules)


def _signed(number: float) -> str:
    return f"{number:.5g}".replace("-", "−")


def _named(name: str, rounded: Rounded) -> Markup:
    if rounded.engine is None:
        return html.tight(name, html.muted(" · named arithmetic"))
    return html.join(name, html.tag("div", html.muted(rounded.engine), style="font-size:0.88em"))


def _cell(value: int, exact: float) -> Markup:
    error = value - np.clip(exact, -128, 127)
    mark, colour = ("▴", style.HOST) if error > 0 else ("▾", style.ACCELERATOR) if error < 0 else ("", "")
    look = "display:inline-block;min-width:2.4em;padding:0 4px;border-radius:3px;"
    look += f"background:{colour}44" if colour else ""
    return html.tag("b" if abs(error) > 0.5 else "span", mark, " ", _signed(value), style=look)


def _rules(problem: Problem, rounded: Rounded) -> object:
    rules = [rule for rule in rounded.rules if problem.breaks_ties_by(rule, rounded.values)]
    if len(rules) == len(RULES):
        return html.muted("all rules agree")
    once = [name for name in RULES if name.startswith("once")]
    lines = ["once, any ties", *(r for r in rules if r not in once)] if set(once) <= set(rules) else rules
    if _misses_ties(problem, rounded):
        lines = [f"{rounded.rules[0].partition(',')[0]}, inexact multiplier"]
    return html.join(*(html.tag("div", html.tight(line)) for line in lines)) or html.muted("in its own way")


def _errors(values: Array, exact: Array) -> list[object]:
    """A bar for each x near zero, and the mean."""
    errors = values - np.clip(exact, -128, 127)
    bars = [
        html.tag(
            "path",
            d="".join(
                f"M{3 * x + 1.5} 0v{-11 * e:.1f}" for x, e in enumerate(errors[_PLOTTED]) if e * sign > 0
            ),
            stroke=colour,
            **{"stroke-width": 2.2},
        )
        for sign, colour in ((1, style.HOST), (-1, "#2E96D6"))
    ]
    axes = html.tag("path", d="M0 0H99M49.5 -11V11", stroke="#8888", **{"stroke-width": 0.6})
    chart = html.tag(
        "svg", axes, *bars, viewBox="0 -11 99 22", width=99, height=22, style="vertical-align:middle"
    )
    bias = errors[np.abs(exact) <= VALUES.max()].mean()
    return [chart, f"{bias:+.3f}".replace("-", "−") if round(bias, 3) else "0"]

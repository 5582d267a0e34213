"""The convolution playground: one convolution, offered to every target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from markupsafe import Markup

from offloadlab import ir, ops, partitioning
from offloadlab.backends import all_factories, target
from offloadlab.base.errors import Error, InputError, ModelError, SetupError, TargetError
from offloadlab.base.words import count
from offloadlab.comparison.compare_plan import compare_plan
from offloadlab.comparison.result import Comparison
from offloadlab.comparison.stats import amount
from offloadlab.ir import Graph
from offloadlab.ops.kernel_steps import dtype_range
from offloadlab.partitioning import BaseTarget, Plan
from offloadlab.views import captions, html
from offloadlab.views.widgets.playground.playground import Control, Playground, Settings, Update

_SIZES = (*range(1, 17), 20, 24, 28, 32, 48, 64, 96, 128)
_CHANNELS = (1, 2, 3, 4, 8, 12, 16, 24, 32, 48, 64)
_KERNELS = (*range(1, 12), 15)
_SCALES = tuple(float(f"{digit}e{power}") for power in range(-5, 3) for digit in (1, 2, 5))

CONTROLS = (
    Control("height", "Height", "slider", 16, _SIZES),
    Control("width", "Width", "slider", 16, _SIZES),
    Control("batch", "Batch", "slider", 1, (1, 2, 3, 4)),
    Control("channels", "Channels in", "slider", 8, _CHANNELS),
    Control("filters", "Channels out", "slider", 8, _CHANNELS),
    Control("padding", "Padding", "menu", "same", ("same", "valid")),
    Control("kernel_height", "Kernel height", "slider", 3, _KERNELS),
    Control("kernel_width", "Kernel width", "slider", 3, _KERNELS),
    Control("layout", "Layout", "menu", "NHWC", ("NHWC", "NCHW")),
    Control("stride", "Stride", "slider", 1, tuple(range(1, 9))),
    Control("dilation", "Dilation", "slider", 1, tuple(range(1, 9))),
    Control("dtype", "Data type", "menu", "int8", ("int8", "uint8", "int16", "float32")),
    Control("input_scale", "Input scale", "slider", 0.02, _SCALES),
    Control("weight_scale", "Weight scale", "slider", 0.01, _SCALES),
    Control("output_scale", "Output scale", "slider", 0.2, _SCALES),
)

# By default one size of each of these NPUs is shown, since the others would repeat its row.
_ETHOS_U = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256")

# A kernel cannot be interrupted, and under emulation a larger one would hold up the next move for long.
_MOST_MACS = 20_000_000

# A target says no in one of these ways if the convolution cannot even be put to it, or written for it.
_REFUSALS = (TargetError, ModelError)

Outcome = Plan | Comparison | Error
Rows = Mapping[str, BaseTarget | Error]
Result = TypeVar("Result")


def convolution(targets: Sequence[str | BaseTarget] | None = None, **settings: Any) -> Playground:
    """Sliders for one convolution, and for each target whether it takes it, why not, and the error.

    Args:
        targets: Targets or their names, a row each. By default every target, in one size per NPU.
        **settings: Where the controls start: `batch`, `height`, `width`, `channels`, `filters`,
            `kernel_height`, `kernel_width`, `stride`, `dilation`, `padding`, `layout`, `dtype`,
            `input_scale`, `weight_scale` and `output_scale`.

    Returns:
        The widget. Its `results` has each target's Comparison; or its Plan, if nothing ran; or its Error.

    Example:
        >>> ol.playground.convolution(["xnnpack"], stride=2).results["xnnpack"].passed
        True
    """
    if targets is None:
        names = [name for name in all_factories() if not name.startswith("ethos-u") or name in _ETHOS_U]
        # A target that needs an extra says so in its own row, and costs the others nothing.
        return Playground(
            CONTROLS, partial(_work, {name: _attempt(target, name) for name in names}), settings
        )
    listed = [targets] if isinstance(targets, str) or not isinstance(targets, Iterable) else targets
    resolved = [item if isinstance(item, BaseTarget) else target(item) for item in listed]
    if not resolved:
        raise InputError("Give at least one target, or leave targets= out to have them all.")
    return Playground(CONTROLS, partial(_work, _by_name(resolved)), settings)


def _by_name(targets: Sequence[BaseTarget]) -> dict[str, BaseTarget]:
    """One target may be given twice, with different options."""
    names = [item.name for item in targets]
    return {item.name if names.count(item.name) == 1 else repr(item)[8:-1]: item for item in targets}


def build(settings: Settings) -> Graph:
    """With seeded random weights, and zero points in the middle of each type's range."""
    dtype, layout, rng = settings["dtype"], settings["layout"], np.random.default_rng(0)
    sizes = {
        "N": settings["batch"],
        "H": settings["height"],
        "W": settings["width"],
        "C": settings["channels"],
    }
    shape = tuple(sizes[letter] for letter in layout)
    weights = rng.integers(
        -127, 128, (settings["filters"], settings["kernel_height"], settings["kernel_width"], sizes["C"])
    )
    weights = weights if layout == "NHWC" else weights.transpose(0, 3, 1, 2)
    bias = rng.integers(-1000, 1000, settings["filters"])
    input_scale, weight_scale = settings["input_scale"], settings["weight_scale"]
    options = {name: settings[name] for name in ("padding", "dilation", "layout")}
    options["strides"] = settings["stride"]
    if dtype == "float32":
        x = ops.input("x", shape, dtype)
        w = ops.constant((weights * weight_scale).astype(dtype))
        bias = (bias * input_scale * weight_scale).astype(dtype)
    else:
        middle = 128 if dtype == "uint8" else 0
        x = ops.input("x", shape, dtype, scale=input_scale, zero_point=middle)
        stored = (weights + middle).astype("uint8" if middle else "int8")
        w = ops.constant(stored, scale=weight_scale, zero_point=middle)
        bias = bias.astype("int64" if dtype == "int16" else "int32")
        options |= {"scale": settings["output_scale"], "zero_point": middle, "dtype": dtype}
    return ir.collect([ops.conv2d(x, w, bias, **options)])


def _work(targets: Rows, settings: Settings) -> Iterator[Update]:
    """Every target's answer comes before any of them runs, since asking is the quicker of the two."""
    graph = build(settings)
    outcomes: dict[str, Outcome] = {}

    def update(last: bool = False) -> Update:
        return Update(_view(graph, settings, targets, outcomes), dict(outcomes), last)

    for name, item in targets.items():
        yield update()
        outcomes[name] = item if isinstance(item, Error) else _attempt(partitioning.partition, graph, [item])
    for name, plan in outcomes.items():
        if isinstance(plan, Plan) and plan.regions and _is_quick(graph):
            yield update()
            outcomes[name] = _attempt(compare_plan, plan)
    yield update(last=True)


def _attempt(function: Callable[..., Result], *arguments: Any) -> Result | Error:
    try:
        return function(*arguments)
    except Error as error:
        return error


def _is_quick(graph: Graph) -> bool:
    return (ops.macs(graph.nodes[0]) or 0) <= _MOST_MACS


def _view(graph: Graph, settings: Settings, targets: Rows, outcomes: Mapping[str, Outcome]) -> html.Panel:
    (node,) = graph.nodes
    title = f"{node.input(0).type.brief} ∗ {node.input(1).type.brief} → {node.output.type.brief}"
    results = [outcome for outcome in outcomes.values() if isinstance(outcome, Comparison)]
    facts = [count(ops.macs(node) or 0, "MAC")]
    if node.output.quant:
        ratio = settings["input_scale"] * settings["weight_scale"] / settings["output_scale"]
        facts.append(f"input scale × weight scale ÷ output scale = {ratio:.4g}")
    else:
        facts.append("floats are not quantized, so the scales only size the weights and the bias")
    warning = next(filter(None, map(_weak_test_warning, results)), None)
    if not _is_quick(graph):
        warning = f"Above {_MOST_MACS:,} MACs the targets are asked, but nothing is run."
    rows = [[html.tight(name), *_cells(outcomes.get(name))] for name in targets]
    return html.panel(
        html.banner(title, [" · ".join(facts), *filter(None, [warning])], "warning" if warning else ""),
        html.table(
            ["Target", "Takes\u00a0it?", "Why not, or its engine", "Error", "Cycles"],
            rows,
            right={"Cycles"},
            tones=[_tone(outcomes.get(name)) for name in targets],
            caption="The error is the largest difference from the reference, on one random input (seed 0). "
            "Cycles are the toolchain's estimates.",
        ),
    )


def _weak_test_warning(result: Comparison) -> str | None:
    """Why agreement on these outputs would say little."""
    if result.example is None or result.example.expected[0].dtype.kind == "f":
        return None
    values = result.example.expected[0]
    saturated = np.isin(values, dtype_range(values.dtype.name)).mean()
    if saturated > 0.5:
        return f"{saturated:.0%} of the results saturate, which hides errors. Raise the output scale."
    if values.size > 1 and values.min() == values.max():
        return "All results are the same, which hides errors. Lower the output scale."
    return None


def _cells(outcome: Outcome | None) -> list[object]:
    if outcome is None:
        return [html.muted("asking…"), "", "", ""]
    if isinstance(outcome, SetupError):
        return [html.tight("not installed"), str(outcome), "", ""]
    if isinstance(outcome, Error):
        return [html.tight("✗ no") if isinstance(outcome, _REFUSALS) else "failed", str(outcome), "", ""]
    plan = captions.plan_of(outcome)
    if not plan.regions:
        return [html.tight("✗ no"), html.sentences(plan.operators[0].reasons), "", ""]
    engine = html.muted(captions.engine_of(outcome, plan.targets[0]))
    cycles = html.muted("unknown") if plan.cost.npu_cycles is None else f"{plan.cost.npu_cycles:,}"
    return [html.tight(html.tag("b", "✓ yes")), engine, _error(outcome), cycles]


def _error(outcome: Plan | Comparison) -> Markup:
    if isinstance(outcome, Plan):
        return html.muted("running…" if _is_quick(outcome.graph) else "not run")
    stats = outcome.operators[0].local
    if stats is None:
        return html.muted("not compared")
    size = amount(stats.largest, stats.integer) if stats.largest else "exact"
    against = html.tag("div", html.tight(html.muted(f"vs {outcome.arithmetic}")))
    return html.join(html.tight(size if stats.within_tolerance else html.tag("b", f"✗ {size}")), against)


def _tone(outcome: Outcome | None) -> html.Tone:
    if outcome is None or isinstance(outcome, SetupError):
        return "muted"
    if isinstance(outcome, _REFUSALS):
        return "warning"
    if isinstance(outcome, Error) or (isinstance(outcome, Comparison) and outcome.verdict == "mismatch"):
        return "fault"
    return "" if captions.plan_of(outcome).regions else "warning"

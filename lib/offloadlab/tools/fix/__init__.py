"""Rewrites a model until its target runs more of it, runs it right, or runs it faster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from offloadlab import formats
from offloadlab.base.errors import InputError
from offloadlab.base.progress import progress
from offloadlab.base.words import count, listing
from offloadlab.datasets import Dataset, SampleData
from offloadlab.datasets.inputs import generated_samples, samples_for
from offloadlab.ir import missing_weights
from offloadlab.partitioning import Plan, repartition
from offloadlab.tools.fix import hosting
from offloadlab.tools.fix.changes import Version
from offloadlab.tools.fix.interface import Cut, behind, cut_off_processing, images_channels_last
from offloadlab.tools.fix.result import Fixed
from offloadlab.tools.fix.search import Search
from offloadlab.tools.remedies import evidence
from offloadlab.tools.remedies.choosing import Chooser
from offloadlab.tools.remedies.processing import around_the_network
from offloadlab.tools.remedies.saving import has_a_file, saved_nodes, written
from offloadlab.tools.remedies.standing import Outcome

Results = Mapping[str, evidence.Outputs | None]

_ROUNDS = 3
"""One change can open the way for another, so the steps are taken again while any helps."""
_GENERATED_SAMPLES = 3


def fix(plan: Plan, inputs: SampleData | Dataset | None = None, interface: bool = False) -> Fixed:
    """Rewrite a model so that its target takes more of it, and show that its outputs are the same.

    Each rewrite is compiled with the target's own toolchain, and kept only if it helps: first a right result,
    then fewer host operators and regions, then fewer cycles. Integer outputs stay identical to the bit, and
    floats within tolerance.

    Args:
        plan: The plan to improve. Operators that it pins to the host are left as they are.
        inputs: A Dataset or its path, or one sample, on which each version is compared. By default they are
            generated.
        interface: Whether the model's inputs and outputs may change. Conversions, transposes and pre- and
            post-processing at its ends then move into the result's `head` and `tail`.

    Returns:
        The mended `graph`, its `plan`, the `changes` that led to it, and what is left to do.

    Example:
        >>> fixed = ol.fix(ol.partition(ol.load(ol.examples.model()), "ethos-n78"))
        >>> len(fixed.before.regions), len(fixed.plan.regions), fixed.changes[0].operators
        (2, 1, (6,))
    """
    plan = _checked(plan)
    start = Version(plan, Outcome.of(plan, inputs))
    history = [Cut(start)]
    steps = _steps(plan, inputs, interface)
    with progress(steps, len(steps), "Fixing", unit="step") as watched:
        for step in watched:
            if (after := step(history[-1])) is not history[-1]:
                history.append(after)
    best, agreement, notes = _confirmed(history, inputs)
    last = best.version
    return Fixed(
        plan,
        last.plan,
        last.changes,
        best.head,
        best.tail,
        last.outcome.result,
        (start.outcome.verdict, last.outcome.verdict),
        agreement,
        (*notes, *_remarks(last)),
        last.kept_on_host,
    )


def _checked(plan: Plan) -> Plan:
    if not isinstance(plan, Plan):
        raise InputError(f"ol.fix takes a plan (from ol.partition), not {type(plan).__name__}.")
    if (format := formats.of(plan.graph)).is_lowered:
        raise InputError(
            f"{format.title} files cannot be mended here. Change the PyTorch model, and export it again."
        )
    if plan.no_reference or any("compiled" in target.settings for target in plan.targets):
        raise InputError(
            "A compiled file cannot be mended. Give ol.fix a plan of the model it was compiled from."
        )
    if missing := missing_weights(plan.graph.constants):
        raise InputError(f"A model cannot be mended without its weights: {missing.rstrip('.')}.")
    # A forced plan hides the refusals that there are to go by.
    return repartition(plan) if any(region.refusals for region in plan.regions) else plan


def _steps(plan: Plan, inputs: Any, interface: bool) -> list[Callable[[Cut], Cut]]:
    chooser = Chooser()
    if interface:
        # What is going to be cut off anyway is better left as the user wrote it.
        stuck = {row.node for row in plan.host_rows} - chooser.mendable(plan)
        outside = set().union(*around_the_network(plan, stuck))
        chooser = replace(chooser, untouchable=frozenset(i for node in outside for i in node.source_indices))
    rewrites = [_unless_done(step) for step in Search(inputs, chooser).steps] * _ROUNDS
    rewrites.append(partial(hosting.keep_faults_on_the_host, inputs))
    steps: list[Callable[[Cut], Cut]] = [partial(_on_the_body, step) for step in rewrites]
    if interface:
        steps += [partial(cut_off_processing, inputs), partial(images_channels_last, inputs)]
    return [*steps, partial(_giving_up, inputs)]


def _on_the_body(step: Callable[[Version], Version], cut: Cut) -> Cut:
    version = step(cut.version)
    return cut if version is cut.version else replace(cut, version=version)


def _giving_up(inputs: Any, cut: Cut) -> Cut:
    return _on_the_body(partial(hosting.give_up_small_regions, behind(cut.head, inputs)), cut)


def _unless_done(step: Callable[[Version], Version]) -> Callable[[Version], Version]:
    """The step, skipped where it has found nothing in that very version before."""
    done: list[Version] = []

    def once(version: Version) -> Version:
        if version in done:
            return version
        done.append(version)
        return step(version)

    return once


def _confirmed(history: Sequence[Cut], inputs: Any) -> tuple[Cut, str, list[str]]:
    """The latest version that gives the original's outputs, with that finding in words, and any notes."""
    start, notes = history[0], list[str]()
    original = start.version.plan.graph
    if len(history) == 1 or history[-1].graphs == [original]:
        return history[-1], "", notes
    generated = (arrays for _, arrays in islice(generated_samples(original), _GENERATED_SAMPLES))
    samples = list(generated) if inputs is None else samples_for(original, inputs)
    if inputs is None and original.state:
        # A value that goes into a buffer of past frames may take dozens of them to reach an output.
        samples = [*samples, *samples_for(original, None)]
    judges = evidence.judges(original, evidence.arithmetics_of(start.version.plan))
    every = {name: evidence.results(load, [original], samples) for name, load in judges.items()}
    expected = {name: outputs for name, outputs in every.items() if outputs}
    for cut in reversed(history[1:]):
        found = {name: evidence.results(judges[name], cut.graphs, samples) for name in expected}
        if all(evidence.agree(found[name], expected[name]) for name in expected):
            return cut, _agreement(cut, expected, found, len(samples), inputs is None), notes
        notes.append(
            f"Undone, since the whole model's outputs differed: {cut.version.changes[-1].description}"
        )
    return start, "", notes


def _agreement(cut: Cut, expected: Results, found: Results, samples: int, are_generated: bool) -> str:
    if not expected:
        return "Nothing here can run the whole model, so only the places that changed were tested."
    is_exact = all(evidence.agree(found[name], expected[name], exactly=True) for name in expected)
    subject = "Head, model and tail in a row give" if cut.head and cut.tail else "The model gives"
    if bool(cut.head) != bool(cut.tail):
        subject = "Head and model in a row give" if cut.head else "Model and tail in a row give"
    return (
        f"{subject} the original's outputs {'to the bit' if is_exact else 'within float tolerance'} on "
        f"{count(samples, 'generated sample' if are_generated else 'sample')}, on {listing(expected)}."
    )


def _remarks(version: Version) -> Iterator[str]:
    plan, outcome = version.plan, version.outcome
    if outcome.faults or outcome.verdict == "unchecked":
        yield outcome.result.answer if outcome.result else outcome.error
    elif plan.host_support and plan.host_support.obstacle:
        yield plan.host_support.obstacle
    if not version.changes or not has_a_file(plan.graph):
        return
    yield from written(plan.graph)[1]
    if plan.host and (saved := saved_nodes(plan.graph)):
        pins = [new.index for node, new in saved.items() if node.index in plan.host]
        yield f"A file holds no pins. Once the model is saved and loaded again, they are host={pins}."

"""What `ol.fix` hands back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from offloadlab.base.display import Displayable
from offloadlab.base.docstrings import public
from offloadlab.base.words import count, listing
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Graph, Value
from offloadlab.partitioning import Plan
from offloadlab.tools.advise import Advice, advice_on, figures_of
from offloadlab.tools.fix.changes import Change
from offloadlab.tools.remedies.standing import WRONG


@public
@dataclass(frozen=True, eq=False, repr=False)
class Fixed(Displayable):
    """A model after `ol.fix`, with what was changed and why that is safe.

    Attributes:
        graph: The mended model, for `ol.save`. If nothing helped, it is the model as it was.
        plan: Its plan, with any option or pin that a change needs.
        changes: What was done, in order. Each has `description`, `operators`, `gain` and `evidence`.
        head: With `interface=True`, the model to run before `graph`; otherwise, or if none is needed, None.
        tail: Likewise, the model to run on the outputs of `graph`.
        before: The plan as it was.
        result: The comparison of `plan` with the reference. None if it could not be run; `notes` say why.
        figures: (before, after) by name, for the verdict, regions, cycles and so on. None is unknown.
        evidence: On what, and on how many samples, the whole model was found to give the outputs it gave.
        advice: What is left for a person to do.
        notes: What else the user should know.
        summary: The outcome, as a sentence.
    """

    before: Plan
    plan: Plan
    changes: tuple[Change, ...]
    head: Graph | None
    tail: Graph | None
    result: Comparison | None
    verdicts: tuple[str, str]
    evidence: str
    notes: tuple[str, ...]
    kept_on_host: frozenset[int]

    @property
    def graph(self) -> Graph:
        return self.plan.graph

    @property
    def is_wrong(self) -> bool:
        return self.verdicts[1] in WRONG

    @property
    def cannot_start(self) -> bool:
        """Whether the runtime on the device lacks an operator that is left to it."""
        return self.plan.host_support is not None and bool(self.plan.host_support.refused)

    @property
    def figures(self) -> dict[str, tuple[int | str | None, int | str | None]]:
        before, after = figures_of(self.before), figures_of(self.plan)
        return {"Verdict": self.verdicts} | {name: (before[name], after[name]) for name in before}

    @property
    def pieces(self) -> dict[str, str]:
        """What each model takes and gives, if there are several."""

        def types(values: Sequence[Value]) -> str:
            return listing(value.type.brief for value in values)

        def described(graph: Graph) -> str:
            running = count(len(graph.running), "operator")
            cost = "" if graph is self.graph else f" ({running} for the host, in no figure here)"
            return f"{types(graph.inputs)} → {types(graph.outputs)}{cost}"

        graphs = {"Head": self.head, "Model": self.graph, "Tail": self.tail} if self.head or self.tail else {}
        return {name: described(each) for name, each in graphs.items() if each}

    @cached_property
    def advice(self) -> Advice:
        advice = advice_on(self.plan, mendable=set())
        # What a change has put on the host is there for a reason, which that change gives.
        left = (item for item in advice if item.pin or not self.kept_on_host.issuperset(item.operators))
        return replace(advice, suggestions=tuple(left))

    @property
    def summary(self) -> str:
        if self.changes:
            opening = f"After {count(len(self.changes), 'change')}:"
        else:
            opening = (
                "No rewrite helps:" if self.plan.host_rows or self.is_wrong else "There is nothing to mend:"
            )
        verdict = self.verdicts[1]
        still = "Its result is still wrong." if verdict == "mismatch" else f"It still {verdict}."
        sentences = [f"{opening} {self.plan.summary}", *[still] * self.is_wrong]
        if self.cannot_start and (support := self.plan.host_support):
            sentences.append(f"But {support.host.name} cannot run the model.")
        return " ".join(sentences)

    def __str__(self) -> str:
        def shown(figure: int | str | None) -> str:
            return f"{figure:,}" if isinstance(figure, int) else figure or "unknown"

        known = {name: pair for name, pair in self.figures.items() if pair != (None, None)}
        figures = [f"{name}: {shown(old)} → {shown(new)}" for name, (old, new) in known.items()]
        blocks = [
            [self.summary, *filter(None, [self.evidence]), *self.notes],
            [f"{place}. {change}" for place, change in enumerate(self.changes, 1)],
            [f"{name}: {types}" for name, types in self.pieces.items()],
            figures if self.changes else [f"Verdict: {self.verdicts[1]}"],
            ["What is left:", *(f"- {item}" for item in self.advice)] if self.advice else [],
        ]
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)

    def __repr__(self) -> str:
        return str(self)

"""One change to a model: what it replaced, what it gained, and how it is known to be right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from offloadlab.base.docstrings import public
from offloadlab.base.words import count, index_ranges, listing
from offloadlab.ir import Graph, Node
from offloadlab.partitioning import Plan
from offloadlab.passes.edits import Edit, effort
from offloadlab.tools.remedies.evidence import LOCAL_SAMPLES
from offloadlab.tools.remedies.standing import Outcome, sram_of


@public
@dataclass(frozen=True)
class Change:
    """One change that `ol.fix` made, at every place where it helped.

    Attributes:
        description: What was done, as a sentence.
        operators: The indices of the user's operators that it replaced or moved.
        gain: What it changed in the verdict, the placement and the cycles, measured on the whole model.
        proof: Why the results are the same for every input. None if that is known only from samples.
        samples: On how many samples the replaced operators were run beside their replacement.
        evidence: The last two in words.
    """

    description: str
    operators: tuple[int, ...]
    gains: tuple[str, ...]
    proof: str | None
    samples: int

    @property
    def gain(self) -> str:
        return ", ".join(self.gains)

    @property
    def evidence(self) -> str:
        tested = f"on {count(self.samples, 'sample')} at each place"
        if self.proof is None:
            return f"Not proven, since floats are summed in another order. Within tolerance {tested}."
        return f"By proof: {self.proof}." + (f" Also tested {tested}." if self.samples else "")

    def __str__(self) -> str:
        noun = "Operators" if len(self.operators) > 1 else "Operator"
        which = f" {noun} {index_ranges(self.operators, most=8)}." if self.operators else ""
        return f"{self.description}{which} Gain: {self.gain}. {self.evidence}"


@dataclass(frozen=True, eq=False)
class Version:
    """The model after some changes, placed and compared."""

    plan: Plan
    outcome: Outcome
    changes: tuple[Change, ...] = ()
    kept_on_host: frozenset[int] = frozenset()
    """The indices of the operators that a change has put there."""

    def then(
        self,
        plan: Plan,
        outcome: Outcome,
        description: str,
        nodes: Iterable[Node],
        proof: str | None,
        samples: int = 0,
    ) -> Version:
        operators = tuple(sorted({index for node in nodes for index in node.source_indices}))
        change = Change(description, operators, _gains(self, plan, outcome), proof, samples)
        return Version(plan, outcome, (*self.changes, change), self.kept_on_host)

    def hosting(self, plan: Plan, outcome: Outcome, description: str, moved: Sequence[Node]) -> Version:
        after = self.then(plan, outcome, description, moved, "the model is the same, and only runs elsewhere")
        return replace(
            after, kept_on_host=self.kept_on_host | {n.index for n in moved if n.index is not None}
        )

    def edited(self, plan: Plan, outcome: Outcome, edits: Sequence[Edit], description: str) -> Version:
        proofs = dict.fromkeys(edit.proof for edit in edits)
        proof = None if None in proofs else "; ".join(filter(None, proofs))
        nodes = (node for edit in edits for node in edit.nodes)
        return self.then(plan, outcome, description, nodes, proof, LOCAL_SAMPLES)


def _gains(before: Version, plan: Plan, outcome: Outcome) -> tuple[str, ...]:
    old = before.plan
    pairs = {
        "host operators": (len(old.host_rows), len(plan.host_rows)),
        "regions": (len(old.regions), len(plan.regions)),
        "cycles": (old.cost.npu_cycles, plan.cost.npu_cycles),
    }
    if sram_of(plan) > 1.05 * sram_of(old) > 0:
        pairs["SRAM bytes"] = (sram_of(old), sram_of(plan))
    if (plan.cost.file_bytes or 0) > 1.05 * (old.cost.file_bytes or 0) > 0:
        pairs["flash bytes"] = (old.cost.file_bytes, plan.cost.file_bytes)
    changed = [(name, a, b) for name, (a, b) in pairs.items() if a is not None and b is not None and a != b]
    parts = [f"{name} {a:,} → {b:,}" for name, a, b in changed if b < a]
    prices = [f"{name} {a:,} → {b:,}" for name, a, b in changed if b > a]
    prices[:1] = [f"but {price}" for price in prices[:1]]
    # Generated samples follow the model, so a rounding error can show in one version and not in the next.
    if before.outcome.verdict != outcome.verdict and not (before.outcome.passes and outcome.passes):
        parts.insert(0, f"{before.outcome.verdict} → {outcome.verdict}")
    elif outcome.faults < before.outcome.faults:
        parts.insert(0, f"wrong places {before.outcome.faults} → {outcome.faults}")
    saved = 1 - effort(plan.graph.nodes) / max(effort(old.graph.nodes), 1)
    return (*parts, *prices) or (f"about {saved:.0%} less work, by our own rough count",)


def kinds(nodes: Iterable[Node]) -> str:
    return listing(dict.fromkeys(node.label for node in nodes), most=6)


def replacing(graph: Graph, edits: Sequence[Edit]) -> str:
    """Such as "Replaced GATHER and TRANSPOSE with a slice, in 3 places."."""

    def gone(edit: Edit) -> Sequence[Node]:
        staying = {node.index for node in edit.new_nodes(graph)}
        return [node for node in edit.nodes if node.index not in staying] or edit.nodes

    sentences = []
    for form, times in Counter(edit.form for edit in edits).items():
        alike = [edit for edit in edits if edit.form == form]
        old = kinds(node for edit in alike for node in gone(edit))
        action = f"Replaced {old} with {form}"
        if any(x in alike[0].replacements for node in alike[0].new_nodes(graph) for x in node.operands):
            action = f"Put {form} behind {old}, which keeps the compiler from fusing it with what follows"
        elif form == "nothing":
            action = f"Removed {old}, which changed nothing"
        sentences.append(f"{action}, in {times} places." if times > 1 else f"{action}.")
    return " ".join(sentences)


def relaying(before: Graph, after: Graph) -> str:
    transposes, pads = (
        [sum(node.op == op for node in graph.running) for graph in (before, after)]
        for op in ("transpose", "pad")
    )
    folded = f", and folded {count(pads[0] - pads[1], 'pad')} into windows" if pads[1] < pads[0] else ""
    left = f"from {transposes[0]:,} to {transposes[1]:,}" if transposes[0] != transposes[1] else "elsewhere"
    return f"Changed the order of the axes, which takes the transposes {left}{folded}."

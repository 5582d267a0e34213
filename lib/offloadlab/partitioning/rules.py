"""Rule targets: an accelerator described by a table of patterns and constraints, as in TVM's BYOC."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, cast, get_args

import numpy as np

from offloadlab import ops, reference
from offloadlab.base.docstrings import public
from offloadlab.base.errors import TargetError
from offloadlab.base.words import listing
from offloadlab.ir import OPAQUE, Graph, Node
from offloadlab.ops.composite import COMPOSITE
from offloadlab.partitioning.constraints import Constraint, Refusal, violations
from offloadlab.partitioning.executable import EngineInfo, Executable
from offloadlab.partitioning.interfaces import BaseTarget, Claim, Engine, Merge, Region, Tolerance
from offloadlab.units import Op, Search, Unit, chain
from offloadlab.workers.device import Device


@public
@dataclass(frozen=True, eq=False)
class Pattern:
    """Operators that a target takes as one unit, with their constraints. `ol.pattern` makes one.

    Attributes:
        name: What the operator table calls a match.
        tolerance: The error that a match may add, or None for the target's.
    """

    name: str
    tree: Op
    constraints: tuple[Constraint, ...] = ()
    tolerance: Tolerance | None = None

    def refusals(self, unit: Unit) -> tuple[Refusal, ...]:
        return tuple(violations(self.constraints, unit))


def pattern(
    operators: str | Op, *constraints: Constraint, name: str = "", tolerance: Tolerance | None = None
) -> Pattern:
    """An entry of a target's pattern table: operators that it takes as one unit, and under what constraints.

    Args:
        operators: A chain of names from `ol.ops`, as in "pad? conv2d bias_add? relu|relu6?". "?" marks an
            optional operator, and "|" separates alternatives.
        *constraints: What a match must satisfy, each from `ol.require`.
        name: What the operator table calls a match. By default, the chain.
        tolerance: The error that a match may add. By default, the target's.

    Returns:
        The pattern, for `ol.Target`.

    Example:
        >>> ol.pattern("conv2d bias_add? relu?").name
        'conv2d → [bias_add] → [relu]'
    """
    tree = chain(*operators.split()) if isinstance(operators, str) else operators
    if unknown := sorted(name for name in tree.mentioned if not ops.is_known(name)):
        raise TargetError(f"The pattern names {listing(unknown)}, which offloadlab.ops does not have.")
    return Pattern(name or str(tree), tree, constraints, tolerance)


class NoEngine(Engine):
    """For a target that only describes placement. Its regions run, but check nothing."""

    def info(self, device: Device | None = None) -> EngineInfo:
        note = "This target has no engine, so its regions run on the reference and nothing is checked."
        return EngineInfo("the reference, on NumPy", np.__version__, "none", note)

    def compile(self, region: Region, device: Device | None = None) -> Executable:
        program = reference.prepare(region.graph, region.target.arithmetic)
        return Executable(program.run, program.trace)

    def shares_runtime(self, node: Node, runtime: str) -> bool:
        return True


@public
@dataclass(frozen=True, eq=False, repr=False)
class Target(BaseTarget):
    """An accelerator of your own, described by a pattern table. Pass it wherever a target's name would go.

    Args:
        name: Its name in tables and messages.
        patterns: What it supports, each from `ol.pattern` or a bare chain such as "conv2d relu?". They are
            tried in order, each over the whole graph, and every violated constraint is reported.
        merge: How matches become regions. "none" makes each a region, "connected" joins neighbours, and
            "fewest" makes as few regions as possible.
        engine: What runs its regions, such as an `ol.ModelledEngine`. Without one, results are "unchecked".
        tolerance: The error that a match may add, unless its pattern says otherwise.
        arithmetic: The named arithmetic to compare it with. By default, that of the model's format.
        options: Settings to record in reports and result files, as plain JSON values.

    Example:
        >>> npu = ol.Target("my-npu", [ol.pattern("relu")])
        >>> ol.partition(ol.graph(ops.tanh(ops.relu(ol.input("x", (4,))))), npu).summary
        '1 of 2 operators on my-npu, in 1 region.'
    """

    name: str
    patterns: Sequence[Pattern | str]
    merge: Merge = "fewest"
    engine: Engine = field(default_factory=NoEngine)
    tolerance: Tolerance = field(default_factory=Tolerance)
    arithmetic: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.merge not in get_args(Merge):
            raise TargetError(
                f"merge must be {listing(map(repr, get_args(Merge)), 'or')}, not {self.merge!r}."
            )
        given = [self.patterns] if isinstance(self.patterns, str | Pattern) else self.patterns
        object.__setattr__(
            self, "patterns", tuple(p if isinstance(p, Pattern) else pattern(p) for p in given)
        )

    @property
    def _table(self) -> Sequence[Pattern]:
        """The patterns, among which no plain string is left after construction."""
        return cast(Sequence[Pattern], self.patterns)

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.options

    def claim(self, graph: Graph, units: Sequence[Unit], taken: Set[Node], force: bool) -> Claim:
        search = Search(graph, units, (unit for unit in units if taken.isdisjoint(unit.own)))
        refused: dict[Node, tuple[Refusal, ...]] = {}
        longest: dict[Node, int] = {}

        def accept(candidate: Pattern, unit: Unit) -> bool:
            refusals = candidate.refusals(unit)
            # A piece of a refused chain fails for being a piece, which would hide the real reasons.
            if refusals and len(unit.nodes) >= longest.get(unit.nodes[-1], 0):
                for node in unit.nodes:
                    longest[node] = max(longest.get(node, 0), len(unit.nodes))
                    refused[node] = tuple(dict.fromkeys((*refused.get(node, ()), *refusals)))
            return not refusals

        accepted = [unit for p in self._table for unit in search.take(p.tree, p.name, partial(accept, p))]
        refusals: dict[Node, tuple[Refusal, ...]] = {}
        for candidate in self._table if force else ():
            for unit in search.take(candidate.tree, candidate.name):
                accepted.append(unit)
                refusals.update(dict.fromkeys(unit.nodes, candidate.refusals(unit)))
        left = [unit for unit in units if unit in search.free]
        unmatched = cache(lambda op: (self._unmatched(op),))
        for unit in left:
            # These two have no name of ours that a user could write a rule for.
            op = unit.view.label if unit.op in (OPAQUE, COMPOSITE) else unit.op
            refusals.update(dict.fromkeys(unit.nodes, refused.get(unit.nodes[-1]) or unmatched(op)))
        return Claim(accepted + left if force else accepted, refusals)

    def _unmatched(self, op: str) -> Refusal:
        chains = dict.fromkeys(str(p.tree) for p in self._table if op in p.tree.mentioned)
        if not chains:
            return Refusal(f"{self.name} has no rule for {op}", "operator", found=op, kind="operator")
        limit = "; or ".join(chains)
        message = f"{self.name} takes {op} only in a chain whose inner results nothing else reads: {limit}"
        return Refusal(message, "pattern", limit, op, "pattern")

    def accepted_because(self, unit: Unit) -> str:
        return f"matches {unit.pattern}"

    def tolerance_of(self, unit: Unit) -> Tolerance:
        special = (p.tolerance for p in self._table if p.name == unit.pattern and p.tolerance)
        return next(special, self.tolerance)

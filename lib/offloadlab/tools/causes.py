"""Host operators grouped by what keeps them there, each group with its remedy."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from offloadlab.base.words import listing
from offloadlab.ir import Graph, Node
from offloadlab.ir.control import control_of
from offloadlab.ops import Trait, has
from offloadlab.partitioning import Plan, Refusal
from offloadlab.units import Unit

# Kinds of refusal that object to an operator as such, where the others object to one of its properties.
_OF_THE_OPERATOR = ("operator", "unknown", "pattern")
# The first that applies is given.
_REMEDIES = {
    "pinned": "Take it out of host=.",
    "pruned": "Partition without prune=True.",
    "fails": "The model does not compile until this is mended. The plan's first note says how.",
    "unknown": "Try another form or type of the operator, or move it to either end of the model.",
    "operator": "Express it with operators that the accelerator has, or move it to either end of the model.",
    "pattern": "Fuse it into the operator before it, or mend whatever keeps that one on the host.",
}
_WITHIN_THE_LIMIT = "Change the layer so that it is within the limit, and train again if its result changes."
_NO_LIMIT = "Remove that cause, if you want it on the accelerator."
_VARIABLES = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")


@dataclass(frozen=True)
class Cause:
    units: tuple[Unit, ...]
    problem: str
    remedy: str
    is_final: bool = False
    """Whether these operators belong on the host, so that there is nothing to gain."""


def causes(plan: Plan) -> list[Cause]:
    """Operators share a cause only if mending it alone would free them all."""
    host = [step for step in plan.steps if isinstance(step, Unit)]
    at_edge = _conversions_at_the_edges(plan.graph)
    groups: dict[Hashable, list[Unit]] = {}
    for unit in host:
        refusals = _refusals(plan, [unit])
        if unit.view.label in _VARIABLES:
            key: Hashable = "variables"
        elif _only_steers(plan, unit) and all(refusal.kind != "pinned" for refusal in refusals):
            key = "steering"
        elif any(refusal.kind == "float" for refusal in refusals):
            key = "edge" if unit.nodes[-1] in at_edge else "float"
        else:
            key = frozenset(_kind(refusal, unit) for refusal in refusals)
        groups.setdefault(key, []).append(unit)
    special = {"variables": _variables, "steering": _steering, "edge": _edge, "float": _float}
    return [special.get(str(key), _other)(plan, tuple(units)) for key, units in groups.items()]


def _refusals(plan: Plan, units: Sequence[Unit]) -> list[Refusal]:
    return list(dict.fromkeys(refusal for unit in units for refusal in plan.refusals.get(unit.nodes[-1], ())))


def _kind(refusal: Refusal, unit: Unit) -> Hashable:
    if refusal.kind in _OF_THE_OPERATOR:
        return refusal.kind, unit.view.label
    return refusal.rule or refusal.message, refusal.found if refusal.kind == "dtype" else refusal.limit


def _conversions_at_the_edges(graph: Graph) -> set[Node]:
    """Those with only other conversions between them and the model's inputs, or its outputs."""
    leading: set[Node] = set()
    trailing: set[Node] = set()
    conversions = [node for node in graph.nodes if has(node, Trait.CONVERTS) and not node.is_folded]
    for node in conversions:
        if node.input(0) not in graph.producer or graph.producer[node.input(0)] in leading:
            leading.add(node)
    for node in reversed(conversions):
        if trailing.issuperset(graph.consumers.get(node.output, ())):
            trailing.add(node)
    return leading | trailing


def _only_steers(plan: Plan, unit: Unit) -> bool:
    """Whether it gives one plain integer or flag, inside a loop or branch or for one."""
    is_plain = all(y.type.size == 1 and not y.quant and "float" not in y.dtype for y in unit.outputs)
    readers = [reader for y in unit.outputs for reader in plan.graph.consumers.get(y, ())]
    serves = bool(plan.subgraph) or (bool(readers) and all(map(control_of, readers)))
    return is_plain and serves and not control_of(unit.view)


def _labels(units: Sequence[Unit]) -> str:
    return listing(dict.fromkeys(unit.view.label for unit in units), most=6)


def _variables(plan: Plan, units: tuple[Unit, ...]) -> Cause:
    return Cause(
        units,
        f"The model keeps its state from one run to the next in variables ({_labels(units)}).",
        "Leave them: they only keep the state, and compute nothing.",
        is_final=True,
    )


def _steering(plan: Plan, units: tuple[Unit, ...]) -> Cause:
    return Cause(
        units,
        f"The counters and conditions of loops and branches are single numbers ({_labels(units)}).",
        "Leave them: the host needs those, and works them out faster than it could call the accelerator.",
        is_final=True,
    )


def _edge(plan: Plan, units: tuple[Unit, ...]) -> Cause:
    if plan.subgraph:
        return Cause(
            units,
            f"Its inputs or results pass through float ({_labels(units)}).",
            "TensorFlow's converter keeps floats at the ends of a loop or branch. Unrolling a loop, as with "
            "unroll=True in Keras, takes these conversions away.",
        )
    return Cause(
        units,
        f"The model's inputs or outputs pass through float ({_labels(units)}).",
        "Export it with int8 inputs and outputs, and these conversions go away.",
    )


def _float(plan: Plan, units: tuple[Unit, ...]) -> Cause:
    if not any(value.quant for value in plan.graph.producer):
        if plan.subgraph:
            remedy = "Quantize the model with your converter, since ol.quantize leaves subgraphs in floats."
            return Cause(units, "It computes in float, and the accelerator takes integers only.", remedy)
        remedy = "Quantize it to int8, with ol.quantize or your converter."
        return Cause(units, "The model computes in float, and the accelerator takes integers only.", remedy)
    computing = [unit for unit in units if not has(unit.view, Trait.CONVERTS)]
    lacking = [unit for unit in computing if any(r.kind == "operator" for r in _refusals(plan, [unit]))]
    rewrite = (
        f" The accelerator has no {_labels(lacking)} in any type, so that needs rewriting." if lacking else ""
    )
    return Cause(
        units,
        f"Float islands in a quantized model: {_labels(units)}.",
        f"Keep this arithmetic in integers, and the conversions around it go away.{rewrite}",
    )


def _other(plan: Plan, units: tuple[Unit, ...]) -> Cause:
    refusals = _refusals(plan, units)
    kinds = {refusal.kind for refusal in refusals}
    states_a_limit = any(refusal.limit or refusal.found for refusal in refusals)
    otherwise = _WITHIN_THE_LIMIT if states_a_limit else _NO_LIMIT
    remedy = next((text for kind, text in _REMEDIES.items() if kind in kinds), otherwise)
    if any(reason.kind in _OF_THE_OPERATOR and units[0].view.label in reason.message for reason in refusals):
        return Cause(units, "; ".join(str(reason).rstrip(".") for reason in refusals) + ".", remedy)
    shown = "; ".join(str(refusal).rstrip(".") for refusal in refusals[:3])
    return Cause(units, f"{_labels(units)}: {shown}{'; and more like it' if refusals[3:] else ''}.", remedy)

"""A comparison in words. The terminal, notebooks and reports all show these same sentences."""

import math
from collections.abc import Iterator, Sequence

from offloadlab.base.words import count, listing
from offloadlab.comparison.measurements import Measurements, OperatorResult
from offloadlab.comparison.noise import RELATIVE_NOISE, is_dynamic_range
from offloadlab.comparison.stats import ErrorStats, amount


def text(result: Measurements) -> str:
    return "\n".join([headline(result), *findings(result)])


def headline(result: Measurements) -> str:
    meaning = {
        "not-offloaded": "nothing goes to the accelerator",
        "mismatch": "the accelerator does not compute what the reference does",
        "unchecked": "the numbers were not checked",
        "exact": "the accelerator gives exactly the reference's results",
        "rounding": "the accelerator differs from the reference by rounding alone",
    }[result.verdict]
    if result.recording:
        meaning = {
            "mismatch": "the recorded outputs are not the reference's",
            "exact": "the recorded outputs are exactly the reference's",
            "rounding": "the recorded outputs differ from the reference's by rounding alone"
            if result.recording.is_explained
            else "the recorded outputs are within tolerance of the reference's",
        }.get(result.verdict, meaning)
    if result.plan.defects and not result.culprits:
        meaning = "the compiled file does not match the model"
    return f"{'Passed' if result.passed else 'Not passed'} ({result.verdict}): {meaning}."


def findings(result: Measurements) -> Iterator[str]:
    """The sentences that explain the verdict, the most important first."""
    yield from _faults(result)
    yield from _known_faults(result)
    yield from result.plan.defects
    if result.plan.defects and result.samples and not result.culprits and not result.recording:
        yield "On these inputs no operator's error is beyond tolerance, but on others it may be."
    if result.obstacle:
        yield result.obstacle
    yield from _recording(result)
    if result.plan.targets:
        yield result.plan.summary
    yield from (str(split) for split in result.plan.splits if split.regions > 1)
    yield from _errors(result)
    if result.accuracy:
        yield from result.accuracy.sentences()
    yield from result.notes
    yield from _caveats(result)
    yield from result.plan.notes
    yield from result.plan.graph.origin.notes


def engines(result: Measurements) -> Iterator[str]:
    for target, engine in result.engines.items():
        yield f"Engine for {target.name}: {engine}. {engine.note}".rstrip()


def _named(operators: Sequence[OperatorResult]) -> str:
    names = listing((f"{operator.index} ({operator.op})" for operator in operators), most=16)
    return f"{'Operators' if len(operators) > 1 else 'Operator'} {names}"


def _without_conversions(operators: Sequence[OperatorResult]) -> list[OperatorResult]:
    """Leaves out a quantize or dequantize whose error is measured together with another operator's."""
    conversions = ("quantize", "dequantize")
    named = {operator.probe for operator in operators if operator.row.node.op not in conversions}
    return [op for op in operators if op.row.node.op not in conversions or op.probe not in named]


def _largest(stats: ErrorStats) -> str:
    return amount(stats.largest, stats.integer)


def _faults(result: Measurements) -> Iterator[str]:
    culprits = _without_conversions(result.culprits)
    if measured := [(operator, operator.local) for operator in culprits if operator.local]:
        worst, stats = max(measured, key=lambda pair: pair[1].excess)
        where = f" at operator {worst.index}" if len({operator.probe for operator in culprits}) > 1 else ""
        size = _largest(stats) if math.isinf(stats.largest) else f"up to {_largest(stats)}"
        yield (
            f"{_named(culprits)} {'add' if len(culprits) > 1 else 'adds'} error beyond tolerance: "
            f"{size}{where}, where the limit is {amount(stats.tolerance, stats.integer)}."
        )
    for place, output in enumerate(result.outputs):
        name = f"Output {place}" + (f" ({output.name})" if output.name else "")
        if output.misses:
            bounds = f"atol={result.atol or 0:g}, rtol={result.rtol or 0:g}"
            yield f"{name} misses {bounds} in {count(output.misses, 'value')}."
        if output.trace_gap and not output.explained:
            yield (
                f"{name} differs by {_largest(output.trace_gap)} between the plain run and the traced one, "
                "so the fault shows only when operators run together."
            )


def _known_faults(result: Measurements) -> Iterator[str]:
    plan = result.plan
    suspects = {
        operator.probe: plan.home[operator.row.node][0].target
        for operator in result.culprits
        if operator.row.node in plan.home
    }
    sentences = (
        target.known_fault(probe.nodes, plan.graph)
        for probe, target in suspects.items()
        # A fault that was injected is not the toolchain's.
        if probe and plan.faults.keys().isdisjoint(probe.graph.outputs)
    )
    yield from dict.fromkeys(filter(None, sentences))


def _recording(result: Measurements) -> Iterator[str]:
    if not (recording := result.recording):
        return
    yield from recording.sentences()
    outputs = [output.stats for output in result.outputs if output.stats]
    if any(stats.largest for stats in outputs):
        yield f"They differ from {result.arithmetic} arithmetic by up to {_worst(outputs)}."
    if result.verdict == "mismatch" and not any(output.misses for output in result.outputs):
        yield (
            "Outputs alone cannot tell a fault from rounding that builds up. Check that inputs and outputs "
            "are in the same order, and pass atol= if a difference of this size is acceptable."
        )
    yield f"The outputs were recorded elsewhere ({recording.source}), so no operator's own error is known."


def _errors(result: Measurements) -> Iterator[str]:
    if not any(operator.local for operator in result.operators):
        return
    outputs = [output.stats for output in result.outputs if output.stats]
    local = [operator.local for operator in result.operators if operator.local]
    if any(stats.largest for stats in outputs + local):
        ending = f"differ by up to {_worst(outputs)}" if any(s.largest for s in outputs) else "are identical"
        yield f"No operator adds more than {_worst(local)} of its own; the outputs {ending}."
    if biased := _without_conversions([operator for operator in result.operators if operator.biased]):
        means = listing((f"{operator.local.bias:+.2f}" for operator in biased if operator.local), most=16)
        verb = "are" if len(biased) > 1 else "is"
        yield f"{_named(biased)} {verb} biased: the errors lean one way ({means} steps on average)."


def _worst(stats: Sequence[ErrorStats]) -> str:
    """Steps and float units cannot be ranked against each other, so both are given."""
    kinds = [[s for s in stats if s.integer is integer] for integer in (True, False)]
    worst = [max(kind, key=lambda s: s.largest) for kind in kinds if kind]
    if len(worst) == 1:
        return _largest(worst[0])
    return f"{_largest(worst[0])} (integers) or {_largest(worst[1])} (floats)"


def _caveats(result: Measurements) -> Iterator[str]:
    if not result.samples:
        return
    samples = count(result.samples, "sample")
    yield f"Compared on {samples}, {result.source}, against {result.arithmetic} arithmetic."
    running = [operator for operator in result.operators if operator.placement != "folded"]
    if not result.recording and (same := sum(operator.local is None for operator in running)):
        yield f"Not compared, because both sides use the same runtime: {count(same, 'operator')}."
    if hybrid := [operator for operator in running if operator.local and is_dynamic_range(operator.row.node)]:
        yield (
            f"The model has dynamic-range weights, in {count(len(hybrid), 'compared operator')}. There each "
            "runtime rounds the float data to 8 bits in its own way, and the tolerance allows for that."
        )
    if allowance := max((output.noise_allowance for output in result.outputs), default=0):
        yield (
            f"The model quantizes floats as it runs, so the traced run may differ from the plain one by "
            f"{allowance:.3g}: twice what {RELATIVE_NOISE:g} relative noise before each quantizer causes."
        )
    if any(stats.non_finite for operator in running if (stats := operator.accumulated)):
        yield "Some values are NaN or Inf on both sides alike. They count as equal, and prove little."

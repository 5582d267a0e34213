"""A comparison in words. The terminal, notebooks and reports all show these same sentences."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from offloadlab.base.words import count, listing
from offloadlab.comparison import distance, drift, overruns, subgraphs
from offloadlab.comparison.measurements import PASSING, Measurements, OperatorResult, OutputResult
from offloadlab.comparison.noise import is_dynamic_range
from offloadlab.comparison.phrases import by_type, named, verb, without_conversions
from offloadlab.comparison.stats import ErrorStats, amount
from offloadlab.ir import Graph, Node
from offloadlab.partitioning import BaseTarget
from offloadlab.reference import SECOND_OPINION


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
    if result.failures.overflowing:
        meaning = "the model overflows, so its results are unpredictable"
    elif result.plan.defects and not result.culprits:
        meaning = "the compiled file does not match the model"
    elif result.loses_accuracy and not result.culprits:
        side = "the recorded outputs are" if result.recording else "the accelerator is"
        meaning = f"{side} wrong significantly more often than the reference"
    elif result.verdict == "unchecked" and result.plan.failing_rows and not result.recording:
        meaning = "the toolchain cannot compile the model"
    elif result.verdict == "unchecked" and result.samples:
        meaning = _why_unchecked(result)
    elif result.verdict in PASSING and result.missed_limits:
        meaning = " Also, ".join(result.missed_limits).removesuffix(".")
    elif result.passed:
        if far := distance.far_outputs(result):
            meaning = f"each operator is within tolerance, but {distance.phrase(far[0])}"
        meaning = f"where it was compared, {meaning}" if result.has_gaps or result.part else meaning
    if result.passed and (support := result.plan.host_support) and support.refused:
        meaning = f"{meaning}, but {support.host.name} cannot run the model"
    return f"{'Passed' if result.passed else 'Not passed'} ({result.verdict}): {meaning}."


def _why_unchecked(result: Measurements) -> str:
    if result.recording and not result.recording.has_signal:
        return "the inputs or the outputs hold no finite number, so a match proves nothing"
    if result.has_gaps and not (result.allow_unchecked and result.coverage.compared):
        return f"{count(len(result.coverage.not_compared), 'operator')} could not be compared"
    if result.failures.as_a_whole:
        return "the model could be run only in parts"
    if result.has_unjudged_limits and result.scores:
        return "the samples gave min_agreement nothing to measure"
    if result.has_unjudged_limits:
        return "a limit was set on an output that could not be computed"
    if result.coverage.not_exercised:
        return "the inputs exercised no offloaded operator"
    return "the numbers were not checked"


def findings(result: Measurements) -> Iterator[str]:
    """The sentences that explain the verdict, the most important first."""
    yield from (limit.sentence for limit in result.limits)
    yield from _faults(result)
    yield from subgraphs.whereabouts(result.culprits)
    yield from subgraphs.hazards(result)
    yield from drift.onset(result.frames)
    yield from _known_faults(result)
    if result.culprits and result.arithmetic != result.plan.arithmetic:
        yield (
            f"The target follows {result.plan.arithmetic} arithmetic, and was held to {result.arithmetic}. "
            "Compare it with its own before taking this for a fault."
        )
    yield from _alerts(result)
    yield from _host_obstacle(result)
    yield from result.plan.defects
    if result.plan.defects and result.samples and not result.culprits and not result.recording:
        yield "On these inputs no operator's error is beyond tolerance, but on others it may be."
    yield from _lost_accuracy(result)
    if far := distance.far_outputs(result):
        yield from distance.sentences(_output_name(result, far[0]), far[0], len(far) - 1)
    yield from overruns.remarks(result.plan, result.limits)
    if result.verdict not in PASSING:
        yield from (f"Also, {limit}" for limit in result.missed_limits)
    if result.obstacle:
        yield result.obstacle
    yield from _gaps(result)
    yield from _recording(result)
    if result.plan.targets:
        yield result.plan.summary
    yield from (str(split) for split in result.plan.splits if split.regions > 1)
    yield from _errors(result)
    yield from drift.growth(result.frames) if result.plan.graph.state else ()
    if result.accuracy:
        yield from result.accuracy.sentences()
    elif result.min_agreement is not None and result.agreement is not None and not result.missed_limits:
        yield f"The two sides name the same class on {result.agreement:.1%} of the samples."
    yield from (score.sentence for score in result.scores)
    yield from result.notes
    yield from subgraphs.repetitions(result)
    yield from _caveats(result)
    yield from result.plan.host_support.caveats() if result.plan.host_support else ()
    yield from (note for note in result.plan.notes if note not in result.plan.alerts)
    yield from result.plan.graph.origin.notes


def engines(result: Measurements) -> Iterator[str]:
    for target, engine in result.engines.items():
        yield f"Engine for {target.name}: {engine}. {engine.note}".rstrip()


def _yardstick(result: Measurements) -> str:
    return (
        "the compiled model on its engine" if result.plan.no_reference else f"{result.arithmetic} arithmetic"
    )


def _largest(stats: ErrorStats) -> str:
    return amount(stats.largest, stats.integer)


def _alerts(result: Measurements) -> Iterator[str]:
    yield from result.plan.alerts
    if result.plan.failing_rows and result.samples and not result.recording:
        pins = sorted({*result.plan.host, *(row.index for row in result.plan.failing_rows)})
        yield (
            f"The rest was compiled and compared. With operator{'s' * (len(pins) > 1)} {listing(pins)} "
            "pinned to the host, the verdict is that of the rest."
        )


def _host_obstacle(result: Measurements) -> Iterator[str]:
    if (support := result.plan.host_support) and support.obstacle:
        yield support.obstacle
        ran = (result.part or result.plan).part_of if result.samples and not result.recording else ()
        if replaced := [node for node in support.refused if node in ran]:
            yield f"The reference ran {replaced[0] if len(replaced) == 1 else 'those'} in its place."


def _faults(result: Measurements) -> Iterator[str]:
    # The obstacle says all that is known of an operator whose result is unpredictable.
    culprits = [] if result.failures.overflowing else without_conversions(result.culprits)
    yield from _overflows([operator for operator in culprits if operator.overflows])
    culprits = [operator for operator in culprits if not operator.overflows]
    if measured := [(operator, operator.local) for operator in culprits if operator.local]:
        worst, stats = max(measured, key=lambda pair: (pair[1].excess, pair[1].worst))
        where = f" at operator {worst.index}" if len({operator.probe for operator in culprits}) > 1 else ""
        yield (
            f"{named(culprits)} {verb(culprits, 'adds', 'add')} error beyond tolerance: "
            f"{_against_limit(stats, where)}.{by_type(culprits)}"
        )
        if judged := [op for op in culprits if op.probe and op.probe.second_opinion]:
            yield f"The reference for {count(len(judged), 'operator')} of these is {SECOND_OPINION}."
    for output in (*result.outputs, *result.cut_values):
        name = _output_name(result, output)
        if output.misses and output in result.outputs:
            bounds = f"atol={result.atol or 0:g}, rtol={result.rtol or 0:g}"
            yield f"{name} misses {bounds} in {count(output.misses, 'value')}."
        if output.trace_gap and not output.explained:
            yield (
                f"{name} differs by {_largest(output.trace_gap)} between the plain run and the traced one, "
                "so the fault shows only when operators run together."
            )


def _output_name(result: Measurements, output: OutputResult) -> str:
    place = next((place for place, other in enumerate(result.outputs) if other is output), None)
    if place is None:
        return f"The result of {result.plan.graph.producer[output.value]}"
    return f"Output {place}" + (f" ({output.name})" if output.name else "")


def _against_limit(stats: ErrorStats, where: str) -> str:
    if math.isinf(stats.largest):
        return f"{_largest(stats)}{where}" if stats.count else f"a result of another size{where}"
    if stats.integer and not stats.tolerance:
        return f"off by up to {int(stats.worst):,}{where}, where the result must be exact"
    limit = amount(stats.tolerance, stats.integer)
    return f"up to {amount(stats.worst, stats.integer)}{where}, where the limit is {limit}"


def _overflows(operators: Sequence[OperatorResult]) -> Iterator[str]:
    if operators:
        yield (
            f"{named(operators)} {verb(operators, 'overflows', 'overflow')} float16, which ends at 65,504. "
            "What follows depends on whether a runtime goes on with Inf or with more bits: scale the values "
            f"down, or keep that part of the model in float32.{by_type(operators)}"
        )


def _lost_accuracy(result: Measurements) -> Iterator[str]:
    if result.accuracy and result.loses_accuracy:
        accuracy = result.accuracy
        yield (
            f"On {count(accuracy.lost, 'sample')} only the reference is right, and on {accuracy.gained:,} "
            f"only {accuracy.sides[1]}. That is hardly chance (sign test, p = {accuracy.p_value:.2g})."
        )


def _gaps(result: Measurements) -> Iterator[str]:
    """What was not compared, and what was not exercised."""
    if not result.samples:
        return
    yield from result.failures.sentences()
    by_reason = defaultdict(list)
    for operator in result.operators if result.has_gaps else ():
        if operator.coverage == "not_compared":
            by_reason[operator.why_not_compared].append(operator)
    for reason, found in by_reason.items():
        yield f"{named(found)} {verb(found, 'was', 'were')} not compared: {reason}.{by_type(found)}"
    if (
        by_reason
        and result.verdict == "unchecked"
        and result.coverage.compared
        and not result.allow_unchecked
    ):
        yield "No fault showed in the rest, which passes with allow_unchecked=True or --allow-unchecked."
    if result.part and result.plan.whole and not result.part.whole:
        stand_in = ", and the reference stood in where the engine failed" * bool(result.failures.on_engine)
        yield f"The rest ran in regions that were compiled one by one{stand_in}."
    elif result.failures.on_engine:
        yield "The reference stood in where the engine failed."
    if absent := [place for place, output in enumerate(result.outputs) if output.stats is None]:
        yield f"Output{'s' * (len(absent) > 1)} {listing(absent, most=8)} could not be computed."
    yield from subgraphs.never_run(result)
    if idle := without_conversions(
        [op for op in result.operators if op.coverage == "not_exercised" and op.runs != 0]
    ):
        yield (
            f"{named(idle)} {verb(idle, 'was', 'were')} not exercised: the results were constant, "
            f"saturated or not finite on every sample, so a fault could go unseen.{by_type(idle)}"
        )


def _known_faults(result: Measurements) -> Iterator[str]:
    plan = result.plan
    wrong: dict[tuple[BaseTarget, Graph], set[Node]] = defaultdict(set)
    for operator in result.culprits:
        node, probe = operator.row.node, operator.probe
        # A fault that was injected is not the toolchain's.
        if probe and plan.faults.keys().isdisjoint(probe.graph.outputs):
            graph = plan.part_of[node].graph
            # A host operator can go wrong on what an accelerator hands it.
            suspects = [node] if node in plan.home else [graph.producer.get(x) for x in node.operands]
            for target in {plan.home[each][0].target for each in suspects if each and each in plan.home}:
                wrong[target, graph].update(probe.nodes)
    for (target, graph), nodes in wrong.items():
        yield from target.known_faults(nodes, graph, {row.node for row in plan.host_rows})


def _recording(result: Measurements) -> Iterator[str]:
    if not (recording := result.recording):
        return
    yield from recording.sentences()
    outputs = [output.stats for output in result.outputs if output.stats]
    if any(stats.largest for stats in outputs) and not result.plan.no_reference:
        yield f"They differ from {result.arithmetic} arithmetic by up to {_worst(outputs)}."
    is_unexplained = result.verdict == "mismatch" and not recording.is_explained
    for output in result.wrong_indices if is_unexplained else ():
        yield f"{_output_name(result, output)} holds indices, which must be exact apart from ties."
    is_far = any(not output.is_close and output not in result.wrong_indices for output in result.outputs)
    if is_unexplained and is_far and not result.is_bounded and not recording.other_reading:
        yield (
            "Outputs alone cannot tell a fault from rounding that builds up. Check that inputs and outputs "
            "are in the same order, and pass atol= if a difference of this size is acceptable."
        )
    yield f"The outputs were recorded elsewhere ({recording.source}), so no operator's own error is known."


def _errors(result: Measurements) -> Iterator[str]:
    if not any(operator.local for operator in result.operators):
        return
    sound = [operator for operator in result.operators if not operator.beyond_tolerance]
    outputs = [output.stats for output in result.outputs if output.stats]
    local = [operator.local for operator in sound if operator.local]
    if result.culprits or any(stats.largest for stats in outputs + local):
        parts = []
        if local:
            added = f"more than {_worst(local)}" if any(stats.largest for stats in local) else "any error"
            parts.append(f"no {'other ' * bool(result.culprits)}operator adds {added} of its own")
        if outputs:
            differ = any(stats.largest for stats in outputs)
            parts.append(
                f"the outputs differ by up to {_worst(outputs)}" if differ else "the outputs are identical"
            )
        if sentence := "; ".join(parts):
            yield f"{sentence[0].upper()}{sentence[1:]}."
    if biased := without_conversions([operator for operator in sound if operator.biased]):
        means = [operator.local.bias for operator in biased if operator.local]
        ends = dict.fromkeys(f"{mean:+.2f}" for mean in (min(means), max(means)))
        yield (
            f"{named(biased)} {verb(biased, 'is', 'are')} biased: the errors lean one way "
            f"({' to '.join(ends)} steps on average).{by_type(biased)}"
        )
    yield from _overflows([operator for operator in sound if operator.overflows])


def _worst(stats: Sequence[ErrorStats]) -> str:
    """Steps and float units cannot be ranked against each other, so both are given."""
    kinds = [[s for s in stats if s.integer is integer] for integer in (True, False)]
    worst = [max(kind, key=lambda s: s.largest) for kind in kinds if kind]
    worst = [s for s in worst if s.largest] or worst[:1]
    if len(worst) == 1:
        return _largest(worst[0])
    return f"{_largest(worst[0])} (integers) or {_largest(worst[1])} (floats)"


def _caveats(result: Measurements) -> Iterator[str]:
    if not result.samples:
        return
    samples = count(
        result.samples,
        "successive frame" if len(result.frames) > 1 else "frame" if result.frames else "sample",
    )
    yield f"Compared on {samples}, {result.source}, against {_yardstick(result)}."
    running = [operator for operator in result.operators if operator.placement != "folded"]
    # Operators that did not run, and gaps in the coverage, have been named with their own reasons.
    ran = (result.part or result.plan).part_of
    rest = (
        op
        for op in running
        if op.row.node in ran and op.runs != 0 and not (result.has_gaps and op.why_not_compared)
    )
    if not result.recording and (same := [operator for operator in rest if operator.local is None]):
        # The coverage counts only offloaded operators, and would seem to contradict this.
        kind = "host operator" if all(operator.placement == "host" for operator in same) else "operator"
        yield f"Not compared, because both sides use the same runtime: {count(len(same), kind)}."
    if judged := [op for op in running if op.local and op.probe and op.probe.second_opinion]:
        yield f"The reference for {count(len(judged), 'operator')} is {SECOND_OPINION}."
    if (precision := result.plan.output_tolerance.precision) != "float32":
        yield f"The target computes floats in {precision}, and they are judged by that precision."
    if bounded := [operator for operator in running if operator.local and operator.local.explained]:
        yield (
            f"{named(bounded)} {verb(bounded, 'is', 'are')} past the usual tolerance, but within "
            f"the bound on what rounding can cause for these inputs.{by_type(bounded)}"
        )
    if hybrid := [operator for operator in running if operator.local and is_dynamic_range(operator.row.node)]:
        yield (
            f"The model has dynamic-range weights, in {count(len(hybrid), 'compared operator')}. There each "
            "runtime rounds the float data to 8 bits in its own way, and the tolerance allows for that."
        )
    if allowance := max((output.noise_allowance for output in result.outputs), default=0):
        yield (
            "The model enlarges float rounding as it runs, so the traced run may differ from the plain "
            f"one by {allowance:.3g}: twice what noise of that size causes on the reference."
        )
    if any(stats.non_finite for operator in running if (stats := operator.accumulated)):
        yield "Some values are NaN or Inf on both sides alike. They count as equal, and prove little."

"""From what a run measured to a row for each operator, with its place in the coverage."""

import math
from collections.abc import Mapping

from offloadlab import reference
from offloadlab.comparison.coverage import Status, computes
from offloadlab.comparison.failures import Failures
from offloadlab.comparison.measurements import OperatorResult
from offloadlab.comparison.paired_run import Errors
from offloadlab.comparison.probes import Probe, is_independent
from offloadlab.comparison.stats import ErrorStats
from offloadlab.ir import Node
from offloadlab.partitioning import BaseTarget, EngineInfo, Plan, Toolchain

_RUNTIME_NAMES = {
    "numpy": "the reference",
    "litert": "LiteRT",
    "onnxruntime": "ONNX Runtime",
    "tflite-micro": "TFLite Micro",
}
_UNPREDICTABLE = ErrorStats(integer=True, largest=math.inf, excess=math.inf, worst=math.inf)


def operator_results(
    plan: Plan, ran: Plan, errors: Errors, failures: Failures, engines: Mapping[BaseTarget, EngineInfo]
) -> tuple[OperatorResult, ...]:
    """`ran` is the plan, or the part of it that `errors` are of."""

    # An operator that feeds several probes, as a shared dequantize does, is cleared by the best of them.
    def blame(probe: Probe) -> tuple[float, bool]:
        return errors.local[probe].excess if probe in errors.local else 0, not errors.is_varied(probe)

    probe_of = {
        node: probe for probe in sorted(errors.accumulated, key=blame, reverse=True) for node in probe.nodes
    }
    probe_of |= {probe.nodes[-1]: probe for probe in errors.accumulated}
    cycles = plan.cost.cycles
    results = []
    for row in plan.operators:
        node = row.node
        probe = None if node in failures.on_engine else probe_of.get(node)
        status, reason = _coverage(plan, ran, node, probe, errors, failures)
        local = errors.local.get(probe) if probe else None
        results.append(
            OperatorResult(
                row,
                runs_on=_runs_on(plan, ran, node, engines),
                cycles=cycles.get(row.index),
                probe=probe,
                local=_UNPREDICTABLE if node is failures.overflowing else local,
                accumulated=errors.accumulated.get(probe) if probe else None,
                coverage=status,
                why_not_compared=reason,
                overflows=probe in errors.overflowed,
                runs=errors.runs.get(plan.part_of[node].graph, 0)
                if row.subgraph and errors.samples
                else None,
            )
        )
    return tuple(results)


def _coverage(
    plan: Plan, ran: Plan, node: Node, probe: Probe | None, errors: Errors, failures: Failures
) -> tuple[Status | None, str | None]:
    if node.is_folded or not (plan.accelerates(node) or _may_offload_body(plan, node)):
        return None, None
    if errors.samples and node in ran.part_of and not _has_run(ran.part_of[node], errors):
        return "not_exercised", None
    if reason := _why_not_compared(ran, node, probe, errors, failures):
        return ("not_compared", reason) if computes(node) else (None, None)
    assert probe is not None
    return "compared" if any(s.is_exercised for s in errors.spreads_of(probe)) else "not_exercised", None


def _has_run(part: Plan, errors: Errors) -> bool:
    return part.subgraph is None or part.graph in errors.runs


def _may_offload_body(plan: Plan, node: Node) -> bool:
    """A toolchain compiles every subgraph of a file, though it leaves the loop itself on the host."""
    asks_toolchain = any(isinstance(target, Toolchain) for target in plan.targets)
    return bool(plan.regions) and asks_toolchain and reference.has_body(node) and node.index not in plan.host


def _why_not_compared(
    ran: Plan, node: Node, probe: Probe | None, errors: Errors, failures: Failures
) -> str | None:
    if reference.has_body(node):
        return "its subgraphs have state, sequences or changing shapes, so they could not be read"
    if node is failures.overflowing:
        return "it overflows"
    if node in failures.on_engine:
        return "the engine failed"
    if node in failures.on_reference:
        return "the reference failed"
    if not errors.samples:
        return "the model did not run"
    if node not in ran.part_of:
        return "an earlier operator did not run"
    if node in ran.home and not is_independent(ran, node):
        also = reference.why_no_second_opinion(node) if reference.runtime_of(node) != "numpy" else None
        return "both sides use the same runtime" + (f", and {also}" if also else "")
    if probe and probe in errors.unjudged:
        return f"both sides use the same runtime, and {errors.unjudged[probe]}"
    return None if probe in errors.local else "the engine does not show the result"


def _runs_on(plan: Plan, ran: Plan, node: Node, engines: Mapping[BaseTarget, EngineInfo]) -> str | None:
    if node.is_folded:
        return None
    if node in ran.home or (node in plan.home and node not in ran.part_of):
        return engines[plan.home[node][0].target].name
    if (support := ran.host_support) and node in support.running:
        return support.host.name
    runtime, whole = reference.runtime_of(node), ran.part_of.get(node, ran).whole
    return runtime and ((whole and whole.host_kernels) or _RUNTIME_NAMES[runtime])

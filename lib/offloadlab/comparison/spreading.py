"""Measures the samples of a dataset in other processes, each of which makes the plan again.

Every sample's errors come back on their own and are added up here in order, so the result is the same to the
last bit however the work was shared.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any

from offloadlab.backends.planning import Recipe
from offloadlab.base.errors import Error
from offloadlab.comparison.measurements import Example
from offloadlab.comparison.paired_run import Errors, PairedRun
from offloadlab.ir import Array
from offloadlab.partitioning import Plan

Sample = Sequence[Array]

_BYTES_IN_A_SHARE = 1 << 26
"""Of all the tensors that a share's samples give. About a second's work outweighs sending the model along."""
_INPUT_BYTES_IN_A_SHARE = 1 << 23
"""The inputs of every share that is under way are kept here."""
_MOST_SAMPLES_IN_A_SHARE = 128
_SHARES_AHEAD = 64
"""Enough to keep a cluster busy, and few enough that the dataset need not fit in memory."""


def spread(run: PairedRun, samples: Iterable[Sample], executor: Executor) -> Iterator[Example]:
    """Adds each sample to `run`, and gives its outputs."""
    import cloudpickle

    try:
        order = cloudpickle.dumps((Recipe.of(run.plan), run.settings, _outline(run)))
    except Exception as error:
        raise Error(f"The plan cannot be sent to another process: {error}") from error
    shares, waiting = _shares(run, samples), deque[tuple[list[Sample], Future[list[Errors]]]]()

    def send(count: int) -> None:
        for start, share in islice(shares, count):
            waiting.append((share, executor.submit(_measured, order, start, share)))

    # The first share runs here. That shows what cannot run at all, and which operators share an error.
    _, first = next(shares)
    send(_SHARES_AHEAD)
    yield from run.add_many(first)
    while waiting:
        yield from _received(run, *waiting.popleft())
        send(1)


def _shares(run: PairedRun, samples: Iterable[Sample]) -> Iterator[tuple[int, list[Sample]]]:
    """Each holds whole batches of the reference, since the last bit of a float can depend on its batch."""
    limits = ((_BYTES_IN_A_SHARE, run.graph.producer), (_INPUT_BYTES_IN_A_SHARE, run.graph.inputs))
    fitting = (limit // max(1, sum(value.type.nbytes for value in values)) for limit, values in limits)
    batch = run.reference.batch_size
    size = batch * max(1, min(_MOST_SAMPLES_IN_A_SHARE, *fitting) // batch)
    remaining, start = iter(samples), 0
    while share := list(islice(remaining, size if start else batch)):
        yield start, share
        start += len(share)


def _received(run: PairedRun, share: list[Sample], future: Future[list[Errors]]) -> Iterator[Example]:
    if error := future.exception():
        # If a sample is to blame, it fails here too, and the comparison deals with that as it always does.
        deque(run.add_many(share), 0)
        raise Error(f"Samples that run here could not be compared in another process: {error}") from error
    names = _Names.of(run).reversed()
    try:
        found = [names.applied(errors) for errors in future.result()]
    except KeyError:
        # They entered a subgraph that has not run here yet.
        yield from run.add_many(share)
        return
    for inputs, errors in zip(share, found, strict=True):
        assert errors.example is not None
        example = replace(errors.example, inputs=tuple(array.copy() for array in run.fresh(inputs)))
        run.errors += replace(errors, example=example)
        yield example


def _measured(order: bytes, start: int, share: list[Sample]) -> list[Errors]:
    """What another process does."""
    plan, (arithmetic, device, bounds) = _planned(order)
    run = PairedRun(plan, arithmetic, device, bounds, first_sample=start)
    found = [replace(e, example=e.example and replace(e.example, inputs=())) for e in run.measure_many(share)]
    return list(map(_Names.of(run).applied, found))


@lru_cache(maxsize=1)
def _planned(order: bytes) -> tuple[Plan, Any]:
    import cloudpickle

    recipe, settings, outline = cloudpickle.loads(order)
    plan = recipe.plan()
    if (here := _outline(PairedRun(plan, *settings))) != outline:
        raise Error(f"It has another engine or another placement: {', '.join(here[0])}.")
    return plan, settings


def _outline(run: PairedRun) -> tuple[list[str], list[list[int | None]]]:
    engines = [str(target.engine.info(run.device)) for target in run.plan.targets]
    regions = (region for part in run.plan.parts for region in part.regions)
    return engines, [[node.index for node in region.nodes] for region in regions]


@dataclass(frozen=True)
class _Names:
    """Plain names for what errors are keyed by, which is known by its identity in one process only."""

    names: Mapping[Any, Any]

    @staticmethod
    def of(run: PairedRun) -> _Names:
        graphs = [run.graph, *(part.graph for part in run.plan.parts[1:])]
        values = dict.fromkeys(x for g in graphs for x in (*g.inputs, *g.producer, *g.outputs))
        return _Names(
            {item: number for number, item in enumerate((*graphs, *values))}
            | {probe: tuple(node.index for node in probe.nodes) for probe in run.prober.probes}
        )

    def reversed(self) -> _Names:
        return _Names({name: item for item, name in self.names.items()})

    def applied(self, errors: Errors) -> Errors:
        name: Callable[[Any], Any] = self.names.__getitem__

        def keyed(items: Mapping[Any, Any]) -> dict[Any, Any]:
            return {name(key): item for key, item in items.items()}

        accumulated = keyed(errors.accumulated)
        return replace(
            errors,
            local=accumulated if errors.local is errors.accumulated else keyed(errors.local),
            accumulated=accumulated,
            spreads={(name(probe), name(y)): found for (probe, y), found in errors.spreads.items()},
            unjudged=keyed(errors.unjudged),
            overflowed=frozenset(map(name, errors.overflowed)),
            runs=keyed(errors.runs),
            outputs=[replace(output, value=name(output.value)) for output in errors.outputs],
        )

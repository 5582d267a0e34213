"""How the two sides move apart over the frames of a sequence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from offloadlab import reference
from offloadlab.base.words import count, listing
from offloadlab.comparison.stats import ErrorStats, amount
from offloadlab.datasets import Samples
from offloadlab.ir import Graph, Value

_FEWEST_FOR_HALVES = 4


@dataclass(frozen=True)
class Frame:
    """The errors of one frame."""

    outputs: tuple[ErrorStats | None, ...]
    """For each output of the model. None for one that could not be computed."""
    state: tuple[ErrorStats | None, ...] = ()
    """For each state tensor, as the frame leaves it. Empty for a recording, which does not show them."""
    local: ErrorStats | None = None
    """The error of the operator that is furthest from its tolerance."""

    @property
    def has_fault(self) -> bool:
        return self.local is not None and not self.local.within_tolerance


def first_fault(frames: Sequence[Frame]) -> int | None:
    """The first frame in which an operator adds error beyond tolerance."""
    return next((number for number, frame in enumerate(frames) if frame.has_fault), None)


def onset(frames: Sequence[Frame]) -> Iterator[str]:
    if first := first_fault(frames):
        yield (
            f"The fault first shows in frame {first:,}, counting from 0. It is in "
            f"{sum(frame.has_fault for frame in frames):,} of {count(len(frames), 'frame')}."
        )


def growth(frames: Sequence[Frame]) -> Iterator[str]:
    """Whether the outputs move apart as time goes on, to judge by the two halves of the sequence."""
    measured = [(n, stats) for n, frame in enumerate(frames) for stats in frame.outputs if stats]
    differing = [(n, stats) for n, stats in measured if stats.largest]
    if len(frames) < _FEWEST_FOR_HALVES or not differing:
        return
    # Steps and float units cannot be ranked against each other, so the worst output's unit is taken.
    integer = max(differing, key=lambda pair: pair[1].excess)[1].integer
    early, late = (
        max(s.largest for n, s in measured if s.integer is integer and (2 * n >= len(frames)) is is_late)
        for is_late in (False, True)
    )
    yield (
        f"The outputs first differ in frame {differing[0][0]:,}: by up to {amount(early, integer)} in the "
        f"first half of the sequence, and by up to {amount(late, integer)} in the second."
    )


def state_notes(graph: Graph, samples: Samples) -> Iterator[str]:
    """What became of the model's state between these samples."""
    tensors = count(len(graph.state), "state tensor")
    given = [repr(s.name) for s in graph.state if s.before in graph.inputs and samples.gives(s.before)]
    for state in (state for state in graph.state if state.is_converted):
        yield (
            f"Input {state.before.name!r} is {state.before.type}, but the output that it takes is "
            f"{state.after.type}. The state is converted between frames here, and the application must do "
            "that too: a plain copy would change it."
        )
    if unpaired := _like_state(graph):
        names = listing((repr(value.name) for value in unpaired), most=4)
        subject = f"Input {names} has" if len(unpaired) == 1 else f"Inputs {names} have"
        yield (
            f"{subject} the shape of an output, but nothing was fed back. If that is state, pair them with "
            "state= or --state IN=OUT."
        )
    if samples.sequence and graph.state:
        yield f"The model's {tensors} went from each frame to the next."
        if given and len(samples) > 1:
            yield f"What the data gives for {listing(given, most=4)} was used in the first frame only."
    elif samples.sequence and not unpaired and not any(map(reference.needs_whole_model, graph.nodes)):
        yield (
            "The samples are a sequence, but the model has no state to carry. If an input is to take an "
            "output of the frame before, pair them with state= or --state IN=OUT."
        )
    elif graph.state:
        start = "the state that it gives" if len(given) == len(graph.state) else "the initial state"
        yield (
            f"The model has {tensors}, and each sample started afresh from {start}, so no fault that "
            "builds up over time can show. For successive frames, use ol.Dataset(..., sequence=True) or "
            "--sequence."
        )


def _like_state(graph: Graph) -> list[Value]:
    """Unpaired inputs with an output that would fit them, such that data still goes in and a result out."""
    paired = {value for state in graph.state for value in (state.before, state.after)}
    inputs, outputs = ([x for x in ends if x not in paired] for ends in (graph.inputs, graph.outputs))
    found: list[Value] = []
    # Exporters put the state last.
    for x in reversed(inputs):
        fitting = [y for y in outputs if (y.shape, y.dtype) == (x.shape, x.dtype) and x.type.size > 1]
        if fitting and x.name and len(outputs) > 1 and len(found) < len(inputs) - 1:
            found.append(x)
            outputs.remove(fitting[-1])
    return found[::-1]

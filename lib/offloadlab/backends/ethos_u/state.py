"""Which of a compiled model's state is which of its source's, and whether both start alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.source_file import SourceFile
from offloadlab.base.errors import Error
from offloadlab.base.words import count, listing
from offloadlab.formats.tflite import needs, variables
from offloadlab.formats.tflite.schema_values import text
from offloadlab.ir import Array, Graph, State, Value
from offloadlab.ops.variables import READ


def meaning_of(source: SourceFile, model: Graph, name_of: Callable[[State], str]) -> dict[Value, Value]:
    """From the values with which the model's state starts a frame, to the source file's.

    `name_of` gives the name that a state of the source file had when it was compiled.
    """
    named: dict[str, list[State]] = {}
    for state in source.serialized.hidden_state:
        named.setdefault(name_of(state), []).append(state)
    found = {}
    for copy in model.hidden_state:
        # A U85 keeps a resource variable in the arena, as a tensor that is called "NUMBER:NAME".
        shared_name = copy.name.partition(":")[2]
        as_variable = [
            state
            for state in source.serialized.hidden_state
            if shared_name and state.name.endswith((f"/{shared_name}", variables.state_name(shared_name)))
        ]
        exact = [state for state in as_variable if state.name == variables.state_name(shared_name)]
        match named.get(copy.name) or exact or as_variable:
            case [state] if (state.before.type.size, state.before.dtype) == (
                copy.before.type.size,
                copy.before.dtype,
            ):
                found[copy.before] = state.before
    return found


def pairs(source: SourceFile, model: Graph, meaning: Mapping[Value, Value]) -> list[tuple[State, State]]:
    """Each state of the compiled model, with that of the source file."""
    originals = {state.before: state for state in source.serialized.hidden_state}
    return [(copy, originals[meaning[copy.before]]) for copy in model.hidden_state if copy.before in meaning]


def updated_inputs(
    source: SourceFile, model: Graph, inputs: Sequence[tuple[Value, Value]]
) -> Iterator[tuple[Value, Value]]:
    """The last value on both sides of each input that is updated in place, as an LSTM's is in a region.

    Vela drops such a tensor from the outputs, but it is still where the input was.
    """
    files = model.origin.encoding, source.file
    copies, originals = ({index: value for value, index in file.tensor_index.items()} for file in files)
    for copy, original in inputs:
        if (last := originals[source.file.tensor_index[original]]) is not original:
            yield copies[files[0].tensor_index[copy]], last


def initial(source: SourceFile, model: Graph, meaning: Mapping[Value, Value]) -> dict[Value, Array]:
    """What the compiled model starts with, by the source file's values."""
    own = compiled.initial_state(model)
    return {
        state.before: own[copy.before].reshape(state.before.shape)
        for copy, state in pairs(source, model, meaning)
    }


def defects(source: SourceFile, model: Graph, meaning: Mapping[Value, Value]) -> Iterator[str]:
    """No run would blame these on an operator, since local error takes the accelerator's state as given."""
    early = model.origin.encoding.used_too_early - source.file.used_too_early
    if early:
        yield (
            f"In the compiled file, CALL_ONCE initialises {listing(map(repr, sorted(early)), most=4)} only "
            "after its first use, so the first frames are wrong: Vela reorders those operators. Start the "
            "variables at their zero point, which TFLite Micro fills them with, or pass the state in and out."
        )
    try:
        found = initial(source, model, meaning)
    except Error:
        # Such a file does not run either, and the comparison says why.
        return
    wrong = [
        source.with_real_names(state.name)
        for state in source.serialized.hidden_state
        if not np.array_equal(found.get(state.before, state.initial), state.initial)
        and state.name not in map(variables.state_name, early)
    ]
    if wrong and (moved := _filled_elsewhere(model)):
        reads = [node.index for node in source.graph.nodes if node.op == READ]
        yield (
            f"The compiled file does not start with the model's initial state, in {listing(wrong, most=4)}. "
            f"Vela has given {count(moved, 'variable')} one address in the subgraph that CALL_ONCE runs, and "
            "another in the main one. Keep the variables on the host, by pinning any one of their operators"
            + (f", as with host=[{reads[0]}] or --host {reads[0]}." if reads else ".")
        )
    elif wrong:
        yield (
            f"The compiled file does not start with the model's initial state, in {listing(wrong, most=4)}. "
            "A variable in the arena holds whatever was in memory, unless CALL_ONCE assigns to it first."
        )


def _filled_elsewhere(model: Graph) -> int:
    """How many of the variables in the arena have not the same address in every subgraph."""
    file, names = model.origin.encoding, {state.name for state in model.hidden_state}
    tensors = (tensor for subgraph in file.model.subgraphs for tensor in subgraph.tensors or ())
    addresses: dict[str, set[int]] = {}
    for tensor, offset in zip(tensors, needs.planned_offsets(file), strict=False):
        if text(tensor.name) in names and offset >= 0:
            addresses.setdefault(text(tensor.name), set()).add(offset)
    return sum(len(found) > 1 for found in addresses.values())

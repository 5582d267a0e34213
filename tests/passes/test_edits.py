"""Every edit that a pass can propose keeps a model's outputs, on LiteRT and on TFLite Micro."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offloadlab import formats
from offloadlab.passes import equivalents, layout, movement
from offloadlab.passes.edits import apply
from tests.support.awkward_models import random_model
from tests.support.oracles import assert_agrees, litert_outputs, micro_outputs, random_inputs


def every_edit(graph):
    for chain in movement.chains(graph, lambda node: True):
        yield from chain.edits()
    yield from layout.better_orders(graph)
    yield from equivalents.copies_behind(graph.nodes[-1])
    for node in graph.nodes:
        yield from filter(None, (layout.folded_pad(graph, node, widen) for widen in (False, True)))
        yield from equivalents.other_forms(graph, node)
        yield from equivalents.integer_forms(graph, node, ["litert", "tflite-micro"])


def interface(graph):
    return [(value.name, value.type) for value in (*graph.inputs, *graph.outputs)]


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 10**6), st.sampled_from(["int8", "int8", "uint8", "int16", "float32"]))
def test_no_edit_changes_an_output_on_litert(seed, dtype):
    graph = random_model(seed, dtype, depth=2)
    inputs = random_inputs(graph)
    expected = litert_outputs(graph.origin.data, inputs)
    tidied = layout.fold_pads(movement.fold_into_weights(layout.cancel_transposes(graph)))
    for changed in (tidied, *(apply(graph, [edit]) for edit in every_edit(graph))):
        assert interface(changed) == interface(graph)
        for found, wanted in zip(
            litert_outputs(formats.TFLITE.write(changed), inputs), expected, strict=True
        ):
            assert_agrees(found, wanted)


@pytest.mark.parametrize("seed", range(12))
def test_no_edit_changes_an_output_on_tflite_micro(seed):
    graph = random_model(seed, depth=2)
    inputs, count = random_inputs(graph), len(graph.outputs)
    expected = micro_outputs(graph.origin.data, inputs, count)
    for edit in every_edit(graph):
        found = micro_outputs(formats.TFLITE.write(apply(graph, [edit])), inputs, count)
        assert all(map(np.array_equal, found, expected)), edit.form

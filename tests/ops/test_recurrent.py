"""LSTM, SVDF and variables on the reference, against TFLite Micro and LiteRT over successive frames."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import offloadlab as ol
from offloadlab import ir, ops
from offloadlab.formats import tflite
from tests.support import streaming
from tests.support.oracles import assert_agrees
from tests.support.streaming import frames_for, in_sequence, on_litert, on_micro

QUICK = settings(max_examples=25, deadline=None, derandomize=True)
SEEDS = st.integers(0, 10_000)


def check(data, on_litert_too=True):
    graph = ol.load(data)
    frames = frames_for(graph, 12)
    expected = on_micro(data, frames)
    assert_agrees(in_sequence(graph, frames, arithmetic="tflite-micro", fallback=False), expected)
    assert not np.array_equal(ol.run(graph, ol.Dataset(frames))[0], expected), "the state has no effect"
    if on_litert_too:
        assert_agrees(in_sequence(graph, frames, fallback=False), on_litert(data, frames))


@QUICK
@given(
    SEEDS,
    st.sampled_from(["int8", "int8", "int16", "float32"]),
    st.integers(1, 3),
    st.booleans(),
    st.integers(-15, -9),
    st.sampled_from([0.0, 0.7, 10.0]),
)
def test_lstm(seed, dtype, batch, time_major, cell_power, clip):
    check(streaming.lstm(seed, dtype, batch, 2, time_major, cell_power, clip), dtype != "int16")


@QUICK
@given(SEEDS, st.sampled_from(["int8", "int16", "float32"]), st.integers(1, 2), st.integers(1, 2))
def test_svdf(seed, state, batch, rank):
    # LiteRT writes past the end of an int8 state.
    check(streaming.svdf(seed, state, batch, rank), state != "int8")


def test_a_variant_without_a_kernel_carries_its_state_through_litert():
    data = streaming.lstm(dtype="float32", peepholes=True)
    graph = ol.load(data)
    assert graph.nodes[0].op == "opaque"
    frames = frames_for(graph, 4)
    assert_agrees(in_sequence(graph, frames), on_litert(data, frames))


@pytest.mark.parametrize("initial", [40, None])
def test_variables_start_as_they_are_initialised_or_at_their_zero_point(initial):
    check(streaming.ring_buffer(initial, ("a", "b")), initial is not None)


@pytest.mark.parametrize("data", [streaming.ring_buffer(40), streaming.lstm()], ids=["variables", "lstm"])
def test_state_outlives_a_rewrite_and_saving(data):
    graph = ol.load(data)
    x, frames = graph.inputs[0], frames_for(graph, 4)
    changed = ir.rewrite(graph, {x: ops.reshape(ops.reshape(x, (-1,)), x.shape)})
    saved = tflite.write(changed).data
    assert_agrees(in_sequence(changed, frames, arithmetic="tflite-micro"), on_micro(data, frames))
    assert_agrees(on_micro(saved, frames), on_micro(data, frames))
    assert ol.structural_equal(ol.load(saved), changed)


def test_initial_state_is_part_of_a_graphs_meaning():
    assert not ol.structural_equal(*(ol.load(streaming.ring_buffer(initial)) for initial in (1, 2)))

"""Real models against LiteRT's reference kernels and TFLite Micro."""

import functools

import numpy as np
import pytest

from offloadlab import formats, ir, reference
from offloadlab.formats import tflite
from tests.support.needs import corpus, published_sample
from tests.support.oracles import (
    TFLITE_MODELS,
    assert_agrees,
    litert,
    litert_outputs,
    micro_outputs,
    random_inputs,
)


@functools.cache
def load(name):
    return formats.load(corpus(f"{name}.tflite"))


def sample(name):
    real = published_sample(name)
    return random_inputs(load(name)) if real is None else [real]


@pytest.mark.parametrize("name", TFLITE_MODELS)
def test_every_tensor_agrees_with_litert_and_the_written_copy_gives_the_same(name):
    graph, inputs = load(name), sample(name)
    theirs = litert(graph.origin.data, inputs, keep=True)
    traced = reference.prepare(graph, fallback=False).trace(inputs)
    index = graph.origin.encoding.tensor_index
    for node in graph.nodes:
        for value in node.outputs:
            assert_agrees(traced[value], theirs.get_tensor(index[value]), node)

    copy = tflite.write(graph).data
    assert ir.first_difference(graph, formats.load(copy)) is None
    for value, found in zip(graph.outputs, litert_outputs(copy, inputs), strict=True):
        np.testing.assert_array_equal(found, theirs.get_tensor(index[value]))


@pytest.mark.parametrize(
    "name", ["kws_int8", "vww_int8", "resnet8_int8", "anomaly_int8", "yolo_face_int8", "ds_cnn_small_int16x8"]
)
def test_the_micro_arithmetic_is_that_of_tflite_micro(name):
    graph = load(name)
    for inputs in (sample(name), random_inputs(graph)):
        expected = micro_outputs(graph.origin.data, inputs, len(graph.outputs))
        found = reference.prepare(graph, "tflite-micro", fallback=False).run(inputs)
        for ours, theirs in zip(found, expected, strict=True):
            assert_agrees(ours, theirs)


@pytest.mark.parametrize("name", ["kws_int8", "resnet8_int8", "anomaly_int8", "resnet8_float32"])
def test_a_dynamic_batch_can_be_bound(name):
    (single,) = load(name).inputs
    assert f"{single.name!r}: dynamic axis 0 is bound to 1" in load(name).origin.notes[0]
    graph = formats.load(corpus(f"{name}.tflite"), shapes={single.name: (2, *single.shape[1:])})
    assert graph.origin.data is None and "bound to 2" in graph.origin.notes[0]

    (pair,) = random_inputs(graph)
    (both,) = reference.prepare(graph).run([pair])
    alone = [litert_outputs(load(name).origin.data, [row[None]])[0] for row in pair]
    assert_agrees(both, np.concatenate(alone))
    assert_agrees(litert_outputs(tflite.write(graph).data, [pair])[0], both)


@pytest.mark.parametrize("name", ["resnet8_int8", "blazeface_float16"])
def test_any_part_is_written_operator_for_operator(name):
    graph = load(name)
    traced = reference.prepare(graph).trace(sample(name))
    running = [node for node in graph.nodes if not node.is_folded]
    for start in range(0, len(running), 5):
        part = graph.part(running[start : start + 5])
        written = tflite.write(part, plain_names=True)
        assert written.operators == [(node,) for node in part.nodes]
        found = litert_outputs(written.data, [np.array(traced[value]) for value in part.inputs])
        for value, array in zip(part.outputs, found, strict=True):
            assert_agrees(array, traced[value], value)


def test_a_file_without_dynamic_axes_can_have_its_batch_changed():
    graph = formats.load(corpus("blazeface_float16.tflite"), shapes={"input": (2, 128, 128, 3)})
    (pair,) = random_inputs(graph)
    alone = [litert_outputs(load("blazeface_float16").origin.data, [row[None]]) for row in pair]
    for both, *halves in zip(reference.prepare(graph).run([pair]), *alone, strict=True):
        assert_agrees(both, np.concatenate(halves))


def test_a_dataset_gives_what_its_samples_give_alone():
    graph = load("kws_int8")
    program, samples = reference.prepare(graph), [random_inputs(graph, seed) for seed in range(20)]
    for inputs, together in zip(samples, program.trace_many(samples), strict=True):
        alone = program.trace(inputs)
        assert alone.keys() == together.keys()
        for value, array in alone.items():
            assert_agrees(together[value], array, value)

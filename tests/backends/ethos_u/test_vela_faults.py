"""Streams that Vela 5.2.0 gets wrong, each with the evidence that the fault is not ours."""

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.backends.ethos_u import compiled
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.backends.ethos_u.vela import worker
from tests.support.oracles import litert_outputs, random_inputs
from tests.support.vela_faults import UNUSABLE, WRONG_ALONE, WRONG_TOGETHER

TARGET = "ethos-u55-64"
WRONG = WRONG_TOGETHER | WRONG_ALONE
EVERY = WRONG | {name: build for name, (build, _) in UNUSABLE.items()}


@pytest.fixture(autouse=True)
def _that_version():
    if worker.version() != "5.2.0":
        pytest.skip("these are faults of Vela 5.2.0")


def by_vela(data, *arguments):
    """Vela is given the generator's own bytes, so neither our writer nor our taps take part."""
    return ol.load(worker.compile_model(data, [f"--accelerator-config={TARGET}", *arguments], None, {}).model)


def operations(name):
    (stream,) = compiled.npu_operators(by_vela(EVERY[name]()))
    return [op for op in read_payload(compiled.payload(stream)).operations() if op.name != "DMA"]


@pytest.mark.parametrize("name", WRONG)
def test_it_is_a_mismatch_and_litert_sides_with_the_reference(name):
    data = WRONG[name]()
    result = ol.compare(ol.partition(ol.load(data), TARGET))
    assert result.verdict == "mismatch"
    example = result.example
    np.testing.assert_array_equal(example.expected[0], litert_outputs(data, example.inputs)[0])
    np.testing.assert_array_equal(example.actual[0], ol.run(by_vela(data), list(example.inputs))[0])


@pytest.mark.parametrize("name", UNUSABLE)
def test_it_is_an_error_that_names_the_cause(name):
    build, message = UNUSABLE[name]
    with pytest.raises(ol.Error, match=message):
        ol.compare(ol.partition(ol.load(build()), TARGET))
    with pytest.raises(ol.Error):
        ol.run(by_vela(build()), random_inputs(ol.load(build())))


@pytest.mark.parametrize("name", [*WRONG_TOGETHER, *UNUSABLE])
def test_the_same_operators_are_exact_when_compiled_one_by_one(name):
    graph = ol.load(EVERY[name]())
    for node in graph.nodes:
        assert ol.compare(ol.partition(graph.part([node], node.outputs), TARGET)).verdict == "exact"


@pytest.mark.parametrize(
    "name",
    [
        *("slice, transposed convolution", "steps, padded window", "steps, two operands", "bilinear, pad"),
        *("steep exp", "uint8 transpose", "transpose, table", "nearest, pad", "slice, squared difference"),
    ],
)
def test_the_legacy_core_s_stream_is_exact_in_the_same_simulator(name):
    data = EVERY[name]()
    model = by_vela(data, "--debug-force-legacy-core")
    assert all(map(compiled.is_npu_operator, model.nodes))
    inputs = random_inputs(model)
    np.testing.assert_array_equal(ol.run(model, inputs)[0], litert_outputs(data, inputs)[0])


@pytest.mark.parametrize("name", ["matmul, pad", "matmul, concatenation", "mirror, reshape"])
def test_the_result_depends_on_memory_that_nothing_wrote(name, monkeypatch):
    model = by_vela(WRONG[name]())
    (before,) = ol.run(model, random_inputs(model))
    monkeypatch.setattr(compiled, "UNWRITTEN", 0x11)
    assert not np.array_equal(ol.run(model, random_inputs(model))[0], before)


def test_the_registers_describe_another_computation():
    # Each model's input is 6×8×4, and the slice of it is 4×6×3.
    assert {op.ifm.shape[2] for op in operations("slice, matmul") if op.name == "REDUCE_SUM"} == {4}
    assert {op.ifm.shape[2] for op in operations("split, matmul") if op.name == "REDUCE_SUM"} == {4}
    assert [max(op.window.taps) for op in operations("slice, maximum")] == [6]
    assert operations("slice, depth multiplier")[0].window.padding == (0, 0, 2, 2)
    # One sum of 6 values for each of 8×4 results, where the model has 4 results.
    assert np.prod(operations("sum of two axes")[-1].ofm.shape) == 8 * 4
    for name in ("uint8 transpose", "uint8 depth multiplier"):
        last = operations(name)[-1]
        assert (last.ofm.dtype, last.output.high) == (np.int8, 127)
        assert last.output.low >= 0

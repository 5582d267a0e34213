"""Streams that Vela 5.2.0 gets wrong, each with the evidence that the fault is not ours."""

import runpy

import numpy as np
import pytest

import offloadlab as ol
from offloadlab.backends.ethos_u import compiled, faults
from offloadlab.backends.ethos_u.simulator.payload import read_payload
from offloadlab.backends.ethos_u.vela import worker
from offloadlab.tools.conformance.models import Net
from tests.support.needs import ROOT
from tests.support.oracles import litert_outputs, micro_outputs, random_inputs
from tests.support.vela_faults import EXAMPLES

EVERY = {name: build for examples in EXAMPLES.values() for name, build in examples.items()}
U55, U85 = "ethos-u55-128", "ethos-u85-128"
ONLY_ON = {"table-past-buffer": "ethos-u55-64", "convolution-then-reverse": "ethos-u85-1024"}
ERRORS = {
    "table-past-buffer": "shram has 0x4000",
    "output-folded-into-transpose": "nothing gives it",
    "output-folded-into-window": "nothing gives it",
    "nearest-then-padding": "could not run on NPU",
    "slice-then-squared-difference": "could not run on NPU",
    "convolution-transpose-padding": "weight stream of .* does not fit",
    "long-stride-accumulators": "from the accumulators, where no operation has left those",
    "convolution-then-reverse": "Failed to find block configuration",
}


@pytest.fixture(autouse=True)
def _that_version():
    if worker.version() != faults.VELA_VERSION:
        pytest.skip(f"these are faults of Vela {faults.VELA_VERSION}")


def cases(*outcomes, only=lambda fault: True):
    """Each example, on a configuration of each architecture that has its fault."""
    found = [
        pytest.param(fault, name, accelerator, id=f"{name} on {accelerator}")
        for fault in faults.FAULTS
        if fault.outcome in outcomes and only(fault)
        for name in EXAMPLES[fault.name]
        for accelerator in ([ONLY_ON[fault.name]] if fault.name in ONLY_ON else [U55, U85])
        if accelerator.startswith(fault.npus.prefixes)
    ]
    return pytest.mark.parametrize(("fault", "name", "accelerator"), found)


def plan_of(name, accelerator, **options):
    return ol.partition(ol.load(EVERY[name]()), ol.target(accelerator, memory_mode="Shared_Sram", **options))


def match_of(fault, graph, accelerator, on_host=()):
    return next(match for match in faults.matches(graph, accelerator, on_host) if match.fault is fault)


def by_vela(data, *arguments, accelerator="ethos-u55-64"):
    """Vela is given the generator's own bytes, so neither our writer nor our taps take part."""
    flags = [f"--accelerator-config={accelerator}", "--memory-mode=Shared_Sram", *arguments]
    return ol.load(worker.compile_model(data, flags, None, {}).model)


def operations(name, accelerator="ethos-u55-64"):
    (stream,) = compiled.npu_operators(by_vela(EVERY[name](), accelerator=accelerator))
    return [op for op in read_payload(compiled.payload(stream)).operations() if op.name != "DMA"]


def test_every_fault_has_an_example():
    assert [fault.name for fault in faults.FAULTS] == list(EXAMPLES)


def test_the_manual_s_tables_are_current():
    script = runpy.run_path(str(ROOT / "docs/make_faults.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run `python docs/make_faults.py`"


@cases("mismatch")
def test_it_is_a_mismatch_at_that_operator_and_litert_sides_with_the_reference(fault, name, accelerator):
    plan, data = plan_of(name, accelerator), EVERY[name]()
    # The oracles are given one sample, so a model with state gets no sequence.
    result = ol.compare(plan, random_inputs(plan.graph) if plan.graph.state else None)
    match = match_of(fault, plan.graph, accelerator, {row.node for row in plan.host_rows})
    assert result.verdict == "mismatch"
    assert all(set(match.nodes) & set(culprit.probe.nodes) for culprit in result.culprits) and result.culprits
    assert f"fits a known fault of Vela {faults.VELA_VERSION} ({fault.name})" in result.answer

    inputs = list(result.example.inputs)
    # LiteRT rounds a dense layer and an LSTM otherwise than TFLite Micro and the reference do.
    oracle = micro_outputs if name.startswith(("dense", "lstm")) else litert_outputs
    np.testing.assert_array_equal(result.example.expected[0], oracle(data, inputs)[0])
    direct = ol.run(by_vela(data, accelerator=accelerator), inputs)[0]
    np.testing.assert_array_equal(result.example.actual[0], direct)


@cases("mismatch")
def test_the_advice_avoids_it(fault, name, accelerator):
    plan = plan_of(name, accelerator)
    label = match_of(fault, plan.graph, accelerator, {row.node for row in plan.host_rows}).avoidable.label
    assert ol.compare(plan_of(name, accelerator, ignore_ops=label)).verdict in ("exact", "not-offloaded")


@cases("error")
def test_it_is_an_error_that_names_the_cause(fault, name, accelerator):
    graph = ol.load(EVERY[name]())
    assert match_of(fault, graph, accelerator)
    with pytest.raises(ol.Error, match=ERRORS[fault.name]):
        ol.run(by_vela(graph.origin.data, accelerator=accelerator), random_inputs(graph))


@cases("error", only=lambda fault: fault.symptom)
def test_a_stream_that_cannot_run_is_traced_to_its_fault_and_the_advice_avoids_it(fault, name, accelerator):
    plan = plan_of(name, accelerator)
    label = match_of(fault, plan.graph, accelerator).avoidable.label
    with pytest.raises(ol.Error, match=rf"\({fault.name}\), at operators? 0.* ignore_ops={label} avoids"):
        ol.compare(plan)
    assert ol.compare(plan_of(name, accelerator, ignore_ops=label)).verdict in ("exact", "not-offloaded")


@cases("reference")
def test_where_the_reference_errs_the_answer_says_so(fault, name, accelerator):
    result = ol.compare(plan_of(name, accelerator))
    assert result.verdict == "mismatch" and "it may be the reference that errs" in result.answer


def test_on_a_coarse_comparison_the_stream_agrees_with_real_arithmetic():
    net = Net()
    a, b = net.input((256, 1), scale=1.1, zero_point=3), net.input((1, 256), scale=1.7, zero_point=0)
    data = net.finish(net.op("GREATER", [a, b], net.tensor((256, 256), 0, dtype="bool")))
    values = np.arange(-128, 128)
    inputs = [values.astype(np.int8).reshape(x.shape) for x in (a, b)]
    gap = (values[:, None] - 3) * 1.1 - values * 1.7
    clear = np.abs(gap) > 0.01
    assert np.array_equal(ol.run(ol.partition(ol.load(data), U85), inputs)[0][clear], gap[clear] > 0)
    assert not np.array_equal(litert_outputs(data, inputs)[0][clear], gap[clear] > 0)


def test_a_mismatch_that_fits_no_fault_names_none():
    plan = ol.partition(ol.load(EVERY["slice, matmul"]()), U85)
    assert not list(faults.matches(plan.graph, U85))
    assert not plan.targets[0].known_faults(set(plan.graph.nodes), plan.graph, set())


@pytest.mark.parametrize(
    ("fault", "name", "accelerator"),
    [
        case
        for case in cases("mismatch", "error").args[1]
        if len(case.values[0].steps) > 1 and not case.values[0].name.startswith("boolean")
    ],
)
def test_the_same_operators_are_exact_when_compiled_one_by_one(fault, name, accelerator):
    graph = ol.load(EVERY[name]())
    for node in graph.nodes:
        assert ol.compare(ol.partition(graph.part([node], node.outputs), accelerator)).passed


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
    model = by_vela(EVERY[name]())
    (before,) = ol.run(model, random_inputs(model))
    monkeypatch.setattr(compiled, "UNWRITTEN", 0x11)
    assert not np.array_equal(ol.run(model, random_inputs(model))[0], before)


def test_the_registers_describe_another_computation():
    # Each model's input is 6×8×4, and the slice of it is 4×6×3.
    assert {op.ifm.shape[2] for op in operations("slice, matmul") if op.name == "REDUCE_SUM"} == {4}
    assert {op.ifm.shape[2] for op in operations("split, matmul") if op.name == "REDUCE_SUM"} == {4}
    assert [max(op.window.taps) for op in operations("slice, maximum")] == [4]
    assert operations("slice, depth multiplier")[0].window.padding == (0, 0, 2, 2)
    # One sum of 6 values for each of 8×4 results, where the model has 4 results.
    assert np.prod(operations("sum of two axes")[-1].ofm.shape) == 8 * 4
    for name in ("uint8 transpose", "uint8 depth multiplier"):
        last = operations(name)[-1]
        assert (last.ofm.dtype, last.output.high) == (np.int8, 127)
        assert last.output.low >= 0


def test_on_a_u85_too_the_registers_describe_another_computation():
    (quotient,) = operations("int8 quotient", U85)
    assert {
        scale.multiplier >> scale.shift for scale in (*quotient.operand_scales, quotient.output.scale)
    } == {1}
    # From 40 to 2 is a step of 20, of which four bits are left.
    (resize,) = operations("nearest to a twentieth", U85)
    assert resize.rows.step // resize.rows.denominator == 20 % 16
    assert not any(op.name == "LOAD" or op.start for op in operations("dense, given weights", U85))
    assert not operations("convolution, given weights", U85)[-1].output.per_channel

"""Rounding that a later operator, or the data itself, enlarges is no fault. Anything else still is."""

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.comparison import hidden_steps
from offloadlab.ir import Quant, TensorType, Value
from tests.support.awkward_models import as_file

RNG = np.random.default_rng(0)
WEIGHTS = RNG.integers(-127, 128, (64, 4), np.int8)
SAMPLES = ol.Dataset(RNG.integers(-20, 21, (8, 1, 4), np.int8))


def fused(activation):
    """One step of the layer's result is several of the activation's."""
    x = ol.input("x", (1, 4), "int8", scale=0.1, zero_point=0)
    weights = Value(TensorType(WEIGHTS.shape, "int8", Quant.of(0.011)), data=WEIGHTS)
    return ol.partition(as_file(activation(ops.dense(x, weights, scale=0.053, zero_point=0))))


@pytest.mark.parametrize("activation", [ops.tanh, ops.sigmoid])
def test_one_hidden_step_before_a_steep_activation_is_rounding(activation):
    result = ol.compare(fused(activation), SAMPLES, arithmetic="litert")
    assert result.operators[0].fused_with == (1,) and result.operators[1].local_error > 1
    assert result.verdict == "rounding" and "past the usual tolerance" in result.answer


@pytest.mark.parametrize("fault", [lambda y: np.maximum(y, -126) - 2, lambda y: np.roll(y, 1)])
def test_a_fault_in_fused_operators_is_still_found(fault):
    assert (
        ol.compare(ol.inject(fused(ops.tanh), 1, fault), SAMPLES, arithmetic="litert").verdict == "mismatch"
    )


def test_the_floor_of_a_spectrum_is_lost_all_in_one_direction():
    x = ol.input("x", (1, 1024))
    weights = Value(TensorType((8, 1024), "int8", Quant.of(0.01)), data=np.full((8, 1024), 100, np.int8))
    plan = ol.partition(as_file(ops.dense(x, weights)), "xnnpack")
    spectrum = np.full((1, 1024), 0.4, np.float32)
    spectrum[0, 0] = 127
    result = ol.compare(plan, spectrum)
    assert result.operators[0].local_error > 300 and result.verdict != "mismatch"
    assert ol.compare(ol.inject(plan, 0, lambda y: y + 200), spectrum).verdict == "mismatch"


def test_a_mismatch_with_another_arithmetic_than_the_target_s_says_so():
    plan = ol.inject(fused(ops.tanh), 1, np.zeros_like)
    assert "was held to litert" in ol.compare(plan, SAMPLES, arithmetic="litert").answer
    assert "was held to" not in ol.compare(plan, SAMPLES).answer


def test_a_hidden_step_that_no_arithmetic_gives_is_a_fault():
    plan = fused(ops.tanh)
    (probe,) = {operator.probe for operator in ol.compare(plan, SAMPLES).operators}
    given = next(iter(SAMPLES.samples(plan.graph)))
    (shifted,) = next(hidden_steps.nearby_results(probe, given, plan.arithmetic))
    assert ol.compare(ol.inject(plan, 1, lambda _: shifted), given).verdict == "mismatch"

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import trials
from tests.support.acl import need_acl

ACL, BNNS, ETHOS_N, PACK_IO = trials.acl(), trials.bnns(), trials.ethos_n(), trials.pack_io()


def each(family):
    return pytest.mark.parametrize("trial", family, ids=lambda trial: trial.name)


def test_there_are_59_trials_with_names_of_their_own():
    assert [len(family) for family in (ACL, BNNS, ETHOS_N, PACK_IO)] == [3, 15, 37, 4]
    assert len({trial.name for trial in (*ACL, *BNNS, *ETHOS_N, *PACK_IO)}) == 59


@each(ACL)
def test_acl_on_the_real_library(trial):
    need_acl()
    assert "evidence: library" in trial.run().engine


@each(BNNS)
def test_bnns(trial):
    assert "evidence: stand-in" in trial.run().engine


@each([*ETHOS_N, *PACK_IO])
def test_ethos_n_and_pack_io(trial):
    trial.run()


def test_ethos_n_on_the_older_driver():
    shown = trials.table([trial.run() for trial in trials.ethos_n("21.02")]).html
    assert "27 trials passed on Ethos-N78 model for driver 21.02 (evidence: modelled)" in shown
    assert "10 trials refused" in shown
    assert "should be in the range [0, 1)" in shown


def test_the_16_bit_multiplier_moves_3_of_the_63651_convolution_outputs():
    errors = np.concatenate([trial.run().errors for trial in ETHOS_N if trial.checksum])
    assert (errors.size, np.abs(errors).sum(), np.abs(errors).max()) == (63651, 3, 1)


@each(trials.ethos_n_full_range())
def test_full_range_outputs_reach_both_ends_and_spread_between(trial):
    (output,) = trial.run().results[0]
    limits = np.iinfo(output.dtype)
    assert (output.min(), output.max()) == (limits.min, limits.max)
    assert len(np.unique(output)) >= min(200, output.size // 4)


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        (replace(ETHOS_N[3], regions=2), "regions: expected 2, found 1"),
        (replace(ETHOS_N[3], host_operators=1), "host operators"),
        (replace(ETHOS_N[3], checksum=1), "checksum"),
        (replace(ETHOS_N[8], atol=0), "beyond atol"),
        (replace(ETHOS_N[1], graph=ol.graph(ol.ops.clip(ETHOS_N[1].graph.inputs[0], 0, 0))), "saturated"),
        (replace(ETHOS_N[-1], error="another text"), "expected 'another text'"),
        (replace(ETHOS_N[-1], error=None), "batch size=2"),
        (replace(ETHOS_N[0], error="a refusal"), "regions: expected 0"),
        (replace(PACK_IO[1], packed=PACK_IO[3].packed), "packed graph"),
    ],
)
def test_a_trial_fails_when_any_expectation_does(trial, message):
    with pytest.raises(AssertionError, match=message):
        trial.run()


def test_generated_trials_try_every_value_and_leave_the_caller_alone():
    options = [[1, 2, 3, 4], ["a", "b"], [(1, 1), (2, 2), (3, 3)]]
    state = np.random.get_state()[1].copy()
    generated = trials.generate_trials(options)
    assert len(generated) == 12
    assert [set(Counter(column).values()) for column in zip(*generated, strict=True)] == [{3}, {6}, {4}]
    assert len(set(generated)) > 4
    assert generated == trials.generate_trials(options)
    assert options[0] == [1, 2, 3, 4]
    assert np.array_equal(state, np.random.get_state()[1])


@pytest.mark.parametrize("arguments", [([],), ([[1], []],), ([1, 2],), ([[1]], 0)])
def test_options_that_give_no_trial_are_an_error(arguments):
    with pytest.raises(ol.Error):
        trials.generate_trials(*arguments)

from collections import Counter

from tests.support.mutants import mutant, survive


def test_damaged_models_raise_nothing_but_our_errors():
    outcomes = Counter(survive(mutant(seed)) for seed in range(100))
    assert outcomes["refused"] > 10 and outcomes["ran"] > 10

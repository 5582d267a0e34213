import time
from collections import Counter

import pytest

import offloadlab as ol
from tests.support import mutants


def test_damaged_models_raise_nothing_but_our_errors():
    outcomes = Counter(mutants.survive(*mutants.mutant(seed)) for seed in range(80))
    assert outcomes["refused"] > 10 and outcomes["ran"] > 10


def test_a_hang_is_reported(monkeypatch):
    monkeypatch.setattr(mutants, "SECONDS", 0.05)
    monkeypatch.setattr(ol, "load", lambda data: time.sleep(30))
    with pytest.raises(mutants.Hang):
        mutants.survive(b"", "xnnpack")

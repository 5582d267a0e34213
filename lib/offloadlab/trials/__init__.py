"""Trials are small test cases for a target: a graph, its expected partitioning, and a tolerance.

The ready-made ones restate the tests that Apache TVM had for those backends in November 2021.
"""

from offloadlab.trials.acl import acl
from offloadlab.trials.bnns import bnns
from offloadlab.trials.ethos_n import ethos_n, ethos_n_full_range
from offloadlab.trials.generate import generate_trials
from offloadlab.trials.pack_io import pack_io
from offloadlab.trials.trial import Outcome, Trial, table

__all__ = [
    "Outcome",
    "Trial",
    "acl",
    "bnns",
    "ethos_n",
    "ethos_n_full_range",
    "generate_trials",
    "pack_io",
    "table",
]

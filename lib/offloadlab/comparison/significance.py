"""Two exact, one-sided tests of whether a difference in counts is more than chance."""

import math

SIGNIFICANCE = 0.01


def sign_test(losses: int, wins: int) -> float:
    """The chance of so many losses or more, if a loss and a win are equally likely."""
    trials = losses + wins
    logs = (_log_ways(trials, many) - trials * math.log(2) for many in range(losses, trials + 1))
    return min(1.0, math.fsum(map(math.exp, logs)))


def fisher_test(hits: int, samples: int, other_hits: int, other_samples: int) -> float:
    """The chance of so few hits or fewer, if both sets of samples have the same rate of hits."""
    together = hits + other_hits
    whole = _log_ways(samples + other_samples, together)
    return math.fsum(
        math.exp(_log_ways(samples, few) + _log_ways(other_samples, together - few) - whole)
        for few in range(max(0, together - other_samples), hits + 1)
    )


def _log_ways(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)

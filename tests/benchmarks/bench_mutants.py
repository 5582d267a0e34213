"""Takes 5,000 damaged models through load, partition and run. Fails on a hang, or any exception but ol.Error.

Arguments, as for range(), choose other seeds: `17 18` repeats mutant 17.
"""

import sys
import time
import traceback
from collections import Counter

from tests.support.mutants import Hang, mutant, survive


def main(seeds):
    outcomes, targets, slowest = Counter(), Counter(), (0.0, 0)
    for seed in seeds:
        data, target = mutant(seed)
        targets[target] += 1
        start = time.perf_counter()
        try:
            outcomes[survive(data, target)] += 1
        except (Exception, Hang) as error:
            outcomes["hung" if isinstance(error, Hang) else "crashed"] += 1
            print(f"mutant {seed} on {target}: {traceback.format_exc(limit=-3)}", flush=True)
        slowest = max(slowest, (time.perf_counter() - start, seed))
    print(f"{len(seeds):,} mutants: {dict(outcomes)}; targets: {dict(targets)}")
    print(f"The slowest, {slowest[1]}, took {slowest[0]:.1f} s.")
    return int(outcomes["crashed"] + outcomes["hung"] > 0)


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:] or [5000]))))

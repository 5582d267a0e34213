"""Takes 5,000 damaged models through load, partition and run. Fails on any exception but ol.Error."""

import sys
import time
import traceback
from collections import Counter

from tests.support.mutants import mutant, survive


def main(count):
    outcomes, slowest = Counter(), (0.0, 0)
    for seed in range(count):
        start = time.process_time()
        try:
            outcomes[survive(mutant(seed))] += 1
        except Exception:
            outcomes["crashed"] += 1
            print(f"mutant {seed}: {traceback.format_exc(limit=-2)}")
        slowest = max(slowest, (time.process_time() - start, seed))
    print(f"{count:,} mutants: {dict(outcomes)}; the slowest, {slowest[1]}, took {slowest[0]:.2f} s of CPU")
    return int(outcomes["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 5000))

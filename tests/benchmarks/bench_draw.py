"""How the time to draw a plan, and the picture's size, grow with the number of operators."""

import time

import offloadlab as ol
from tests.support.views import chain


def measure(operators, host_every):
    plan = chain(operators, host_every)
    started = time.process_time()
    svg = ol.draw(plan).svg
    return time.process_time() - started, len(svg.encode())


if __name__ == "__main__":
    measure(13, 5)
    for host_every in (100, 5):
        (small, small_bytes), (large, large_bytes) = measure(500, host_every), measure(5000, host_every)
        print(
            f"one host operator in {host_every}: 500 operators {small:.2f} s, {small_bytes / 1000:.0f} kB; "
            f"5,000 operators {large:.2f} s, {large_bytes / 1000:.0f} kB; {large / small:.1f} × the time"
        )

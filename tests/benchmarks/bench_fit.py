"""What `ol.fit` finds for MobileNet v2 in 800 KiB, and its time against that of one plan."""

import time

import offloadlab as ol
from tests.support.needs import corpus
from tests.support.timing import report

if __name__ == "__main__":
    graph = ol.load(corpus("mobilenet_v2_224_int8.tflite"))
    for target in ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256"):
        started = time.perf_counter()
        given = ol.partition(graph, target).cost
        planned = time.perf_counter()
        plan = ol.fit(graph, target, ol.Budget(sram="800KiB"))
        report(f"fit ÷ partition, {target}", time.perf_counter() - planned, planned - started, 12)
        for name, other in plan.tried.items():
            change = other.cost.npu_cycles / given.npu_cycles - 1
            print(
                f"  {name}: {other.cost.ram_bytes:,} bytes, {change:+.1%} cycles", "←" * (name == plan.choice)
            )

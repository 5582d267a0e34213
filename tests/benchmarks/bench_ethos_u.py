"""The Ethos-U simulator against LiteRT's reference kernels, in CPU time, in the same run; and its memory."""

from functools import partial

import offloadlab as ol
from offloadlab.tools.conformance import models
from tests.support.needs import corpus
from tests.support.oracles import litert, random_inputs
from tests.support.timing import best_times, peak_bytes, report

ACCELERATORS = ["ethos-u55-128", "ethos-u85-256"]
CASES = [
    ("mobilenet_v2_224_int8", "Performance", 0.4),
    ("mobilenet_v2_224_int8", "Size", "none"),
    ("vww_int8", "Performance", "none"),
    ("kws_int8", "Performance", "none"),
]


def speed(accelerator):
    for name, optimise, goal in CASES:
        graph = ol.load(corpus(f"{name}.tflite"))
        inputs = random_inputs(graph)
        simulate = partial(ol.run, ol.partition(graph, ol.target(accelerator, optimise=optimise)), inputs)
        interpreter = litert(graph.origin.data, inputs)
        (first,) = best_times(1, simulate)
        warm, reference = best_times(7, simulate, interpreter.invoke)
        report(f"{name}, {optimise}, warm", warm, reference, goal)
        report(f"{name}, {optimise}, first run", first, reference, "none")


def memory(accelerator):
    """What a run allocates beyond the arena, against the largest tensor."""
    net = models.Net()
    x = net.input((1, 1080, 1920, 3))
    for channels in (16, 3):
        x = models.conv(net, x, (3, 3), (1, 1), models.SAME, (1, 1), channels=channels)
    graph = ol.load(net.finish(x))
    simulate = partial(ol.run, ol.partition(graph, accelerator), random_inputs(graph))
    simulate()
    report("two convolutions at 1080p, peak", peak_bytes(simulate), 1080 * 1920 * 16, "none", "MB")


def main():
    for accelerator in ACCELERATORS:
        print(accelerator)
        speed(accelerator)
        memory(accelerator)


if __name__ == "__main__":
    main()

"""The Ethos-U simulator against LiteRT's reference kernels, in CPU time, in the same run."""

from functools import partial

import offloadlab as ol
from tests.support.needs import corpus
from tests.support.oracles import litert, random_inputs
from tests.support.timing import best_times, report

CASES = [
    ("mobilenet_v2_224_int8", "Performance", "≤ 1"),
    ("mobilenet_v2_224_int8", "Size", "none"),
    ("vww_int8", "Performance", "none"),
    ("kws_int8", "Performance", "none"),
]


def main():
    for name, optimise, goal in CASES:
        graph = ol.load(corpus(f"{name}.tflite"))
        inputs = random_inputs(graph)
        simulate = partial(ol.run, ol.partition(graph, ol.target("ethos-u55-128", optimise=optimise)), inputs)
        interpreter = litert(graph.origin.data, inputs)
        (first,) = best_times(1, simulate)
        warm, reference = best_times(7, simulate, interpreter.invoke)
        report(f"{name}, {optimise}, warm", warm, reference, goal)
        report(f"{name}, {optimise}, first run", first, reference, "none")


if __name__ == "__main__":
    main()

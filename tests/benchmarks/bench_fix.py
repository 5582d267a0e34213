"""`ol.fix` against one check of the same model. Models may be given as arguments."""

import sys

import offloadlab as ol
from offloadlab import formats, ops
from tests.support import awkward_models as models
from tests.support.timing import best_times, report

TARGET = "ethos-u55-128"


def detector():
    """Over 250 operators, with shuffles, channels-first layers, refused strides and float islands."""
    x = models.conv(models.image((1, 96, 96, 4)), 16)
    for stage in range(3):
        for block in range(5):
            x = models.shuffle_block(x, 10 * stage + block)
        x = ops.transpose(x, models.TO_FIRST)
        for block in range(6):
            x = models.channels_first_conv(x, 16 * (stage + 1), 10 * stage + block)
        x = models.in_floats(ops.transpose(x, models.TO_LAST), ops.relu)
        x = ops.max_pool2d(x, 5, strides=4, padding="same") if stage else x
    return formats.TFLITE.write(ol.graph(x))


def measure(name, model):
    def plan():
        return ol.partition(ol.load(model), TARGET)

    results = []
    times = best_times(2, lambda: results.append(ol.fix(plan())), lambda: ol.compare(plan()))
    report(f"fix ÷ check, {name}", *times, 15)
    print(f"  {results[0].before.summary} {results[0].summary}")


if __name__ == "__main__":
    for name, model in {path: path for path in sys.argv[1:]}.items() or [
        ("a generated detector", detector())
    ]:
        measure(name, model)

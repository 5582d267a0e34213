"""Plants nine kinds of fault in every offloaded operator of the corpus, and counts what the verifier catches.

Arguments choose the models whose names hold any of them. It fails if a sound run is a mismatch, if a fault is
missed that exceeds the tolerance on the default inputs, or if 1% of those are that exceed it on any input.
"""

import sys
from collections import Counter, defaultdict

import numpy as np

import offloadlab as ol
from tests.support.corpus import MODELS
from tests.support.needs import SHARED, corpus
from tests.support.planted_faults import KINDS, Bench

TARGETS = {"tflite": ("ethos-u55-128", "xnnpack"), "onnx": ("onnxruntime",)}


def real_samples(name):
    files = sorted((SHARED / "corpus/samples" / name.rpartition(".")[0]).glob("*.input.npy"))
    return [[np.load(file)] for file in files]


def tally(planted):
    counts = Counter(planted=len(planted))
    for fault in planted:
        counts.update(
            exceed=fault.exceeds, caught=fault.exceeds and fault.caught, can_exceed=fault.can_exceed
        )
        if fault.can_exceed and not fault.caught:
            counts.update(["missed", fault.coverage])
    return counts


def line(title, counts):
    return (
        f"{title}: {counts['planted']:,} planted. On the default inputs {counts['exceed']:,} exceed the "
        f"tolerance, and {counts['caught']:,} of those are caught. On any input {counts['can_exceed']:,} do: "
        f"{1 - counts['missed'] / max(counts['can_exceed'], 1):.2%} caught, {counts['missed']:,} missed, "
        f"{counts['not_exercised']:,} of them at an operator that is listed as not exercised."
    )


def main(words):
    by_target, false_alarms, uncompared = defaultdict(list), 0, 0
    for name in (name for name in MODELS if not words or any(word in name for word in words)):
        graph = ol.load(corpus(name))
        for target in TARGETS[graph.origin.format]:
            try:
                bench = Bench(ol.partition(graph, target), real_samples(name))
            except ol.Error as error:
                print(f"{name} on {target}: not run. {str(error)[:100]}")
                continue
            result = bench.result
            measured = [row for row in result.operators if row.coverage in ("compared", "not_exercised")]
            planted = [fault for operator in measured for fault in bench.plant(operator)]
            by_target[target] += planted
            false_alarms += result.verdict == "mismatch"
            uncompared += len(result.coverage.not_compared)
            title = (
                f"{name} on {target} ({result.verdict}, {result.samples} samples, {len(measured)} operators)"
            )
            print(line(title, tally(planted)), flush=True)
    everything = [fault for planted in by_target.values() for fault in planted]
    print()
    for target, planted in by_target.items():
        print(line(target, tally(planted)))
    for kind in KINDS:
        print(line(kind, tally([fault for fault in everything if fault.kind == kind])))
    counts = tally(everything)
    print(line("All", counts))
    print(f"{false_alarms} sound runs were a mismatch. {uncompared} operators were listed as not compared.")
    is_blind = counts["caught"] < counts["exceed"] or counts["missed"] > 0.01 * counts["can_exceed"]
    return int(false_alarms > 0 or is_blind)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

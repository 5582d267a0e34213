"""The vela command as a user would run it, edits to the bytes that it writes, and checks of results."""

import csv
import subprocess
import sys

import numpy as np
from hypothesis import assume

import offloadlab as ol
from offloadlab.backends.ethos_u import compiled, faults
from offloadlab.backends.ethos_u.simulator.payload import read_payload


def run_vela(model, folder, *arguments, accelerator="ethos-u55-128"):
    """The path of the compiled model."""
    command = [sys.executable, "-m", "ethosu.vela", model, "--output-dir", folder, *arguments]
    subprocess.run([*command, "--accelerator-config", accelerator], check=True, capture_output=True)
    return folder / f"{model.stem}_vela.tflite"


def summary_in(folder):
    return next(csv.DictReader(next(folder.glob("*_summary_*.csv")).read_text().splitlines()))


def first_stream(data):
    return compiled.npu_operators(ol.load(data))[0]


def with_flipped_constant(data, address, mask=0x10):
    """The file with one byte of its weights, scales and tables changed."""
    changed = bytearray(data)
    changed[data.index(compiled.constants(first_stream(data)).tobytes()) + address] ^= mask
    return bytes(changed)


def with_changed_command(data, name, change):
    """The file with `change` applied to the last word of one command."""
    stream = read_payload(compiled.payload(first_stream(data)))
    offset = next(offset for offset, found, _ in stream.commands() if found == name)
    position = offset // 4 + bool(stream.words[offset // 4] & 0x4000)
    words = np.array(stream.words, "<u4")
    original = words.tobytes()
    words[position] = change(stream.words[position])
    return data.replace(original, words.tobytes())


def has_known_fault(graph, accelerator):
    return any(faults.matches(graph, accelerator))


def assert_exact_but_for_sums(result):
    """The hardware rounds a SUM once, where the kernels round twice."""
    # A draw that Vela refuses shows nothing, and does not count. A test with no other draws fails.
    assume(result.plan.regions)
    for row in result.operators:
        assert not row.local_error or any(node.label == "SUM" for node in row.probe.nodes), row
    # Nor does one whose results are all saturated.
    assume(result.coverage.compared or not result.coverage.not_exercised)
    assert result.passed, result.answer


def measured_alone(result):
    return [row for row in result.operators if row.local and len(row.probe.nodes) == 1]

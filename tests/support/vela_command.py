"""The vela command, run as a user would run it, and edits to the bytes that it writes."""

import csv
import subprocess
import sys

import numpy as np

import offloadlab as ol
from offloadlab.backends.ethos_u import compiled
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


def with_changed_command(data, name, change, occurrence=0):
    """The file with `change` applied to the last word of one command."""
    stream = read_payload(compiled.payload(first_stream(data)))
    offset = [offset for offset, found, _ in stream.commands() if found == name][occurrence]
    position = offset // 4 + bool(stream.words[offset // 4] & 0x4000)
    words = np.array(stream.words, "<u4")
    original = words.tobytes()
    words[position] = change(stream.words[position])
    return data.replace(original, words.tobytes())

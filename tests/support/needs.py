"""What some tests need beyond the Python packages. In CI a missing piece is a failure, not a skip."""

import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("OFFLOADLAB_TEST_MATERIAL", ROOT.parent / "shared"))
DOWNLOADED = ROOT / "build/corpus"
"""Where `make corpus` puts the public models."""


def need(present, reason):
    if present:
        return
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(relative):
    path = SHARED / relative
    need(path.exists(), f"{relative} is not in the test material; point OFFLOADLAB_TEST_MATERIAL at it")
    return path


def corpus(name):
    """A public model, or its samples. Those have no public address, so only the test material has them."""
    path = next((p for p in (SHARED / "corpus" / name, DOWNLOADED / name) if p.exists()), None)
    remedy = "point OFFLOADLAB_TEST_MATERIAL at it" if name.startswith("samples") else "run `make corpus`"
    need(path, f"{name} is not in the corpus; {remedy}")
    return path


def published_sample(name, sample="*"):
    """A real input of that corpus model, or None where there is only what `make corpus` downloads."""
    files = sorted((SHARED / "corpus/samples" / name).glob(f"{sample}.input.npy"))
    return np.load(files[0]) if files else None

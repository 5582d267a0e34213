"""What some tests need beyond the Python packages. In CI a missing piece is a failure, not a skip."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("OFFLOADLAB_TEST_MATERIAL", ROOT.parent / "shared"))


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
    return shared(f"corpus/{name}")

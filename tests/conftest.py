import os
import signal

# Set before NumPy and ONNX Runtime are imported. Tests run in parallel, so BLAS keeps to one thread.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# A shell starts background jobs with Ctrl-C ignored, and the tests of interruption would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Hypothesis also draws the literals of whatever is imported, so a seeded test would change with any edit.
providers._get_local_constants = providers.Constants

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    from tests.support import devices

    with devices.sshd(tmp_path_factory.mktemp("sshd")) as device:
        yield device


@pytest.fixture(scope="module")
def tracker():
    from tests.support import devices

    with devices.cluster() as device:
        yield device

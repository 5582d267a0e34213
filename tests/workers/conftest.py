import pytest

from tests.support import devices


@pytest.fixture(scope="package")
def remote(tmp_path_factory):
    with devices.sshd(tmp_path_factory.mktemp("sshd")) as device:
        yield device


@pytest.fixture(scope="package")
def tracker():
    with devices.cluster() as device:
        yield device

import pytest

from tests import miniatures


@pytest.fixture(scope="session")
def pcn(tmp_path_factory):
    return miniatures.write_pcn(tmp_path_factory.mktemp("pcn"))


@pytest.fixture(scope="session")
def leap(tmp_path_factory):
    """A tiny checkpoint in the frame of PCN."""
    return miniatures.write_checkpoint(tmp_path_factory.mktemp("models") / "leap.safetensors")


@pytest.fixture(scope="session")
def scan_frame_leap(tmp_path_factory):
    return miniatures.write_checkpoint(tmp_path_factory.mktemp("models") / "any.safetensors", frame="scan")

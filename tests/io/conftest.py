import numpy as np
import pytest

from wfcli.io import Cloud


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def survey_cloud(rng):
    """Fifty points at map coordinates, to the millimetre, with the attributes that scanners give."""
    normals = rng.normal(size=(50, 3))
    normals = (normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype(np.float32)
    attributes = {
        **dict(zip(("red", "green", "blue"), rng.integers(0, 256, (3, 50), np.uint8), strict=True)),
        **dict(zip(("nx", "ny", "nz"), normals.T, strict=True)),
        "intensity": rng.integers(2, 60_000, 50, np.uint16),
        "label": rng.integers(-5, 5, 50, np.int32),
    }
    return Cloud(np.round(rng.uniform(0, 9, (50, 3)) + np.array([512_345, 5_412_345, 230]), 3), attributes)


@pytest.fixture
def get_log_text(caplog):
    """A function that returns every logged line."""
    caplog.set_level("INFO", "wfcli")
    return lambda: "\n".join(caplog.messages)

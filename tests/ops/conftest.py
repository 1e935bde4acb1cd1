import shutil
import sys

import pytest
import torch

from tests.ops.cuda import emulator
from wfcli.ops import pruning
from wfcli.ops.cuda import jit
from wfcli.ops.runtime import backends


@pytest.fixture
def emulated_cuda(monkeypatch):
    """Send CPU tensors through the CUDA back end, whose kernels then run in the emulator."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("emulating CUDA needs Linux and g++")
    monkeypatch.setattr(backends, "uses_cuda_kernels", lambda device: True)
    monkeypatch.setattr(jit, "enqueue", emulator.enqueue)


@pytest.fixture(params=["cpu", "emulated", "cuda"])
def backend_device(request):
    """The device for tensors, once per back end."""
    if request.param == "emulated":
        request.getfixturevalue("emulated_cuda")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return torch.device("cuda" if request.param == "cuda" else "cpu")


@pytest.fixture(params=["never", "always"], ids=["brute", "pruned"])
def device(request, backend_device, monkeypatch):
    """As `backend_device`, and on both sides of the pruning switch."""
    monkeypatch.setenv(pruning.ENVIRONMENT_VARIABLE, request.param)
    return backend_device


@pytest.fixture(autouse=True)
def single_thread():
    """Tiny tensors gain nothing from threads, and on a busy machine each barrier costs milliseconds."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(previous_count)

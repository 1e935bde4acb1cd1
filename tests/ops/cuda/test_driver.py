"""`wfcli.ops.cuda.driver` and the real cuda-bindings, against a stand-in for the driver's shared library."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from wfcli.errors import get_exhausted_memory

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc"
)

DRIVER_FUNCTIONS = [
    "cuInit",
    "cuDeviceGet",
    "cuDevicePrimaryCtxRetain",
    "cuCtxPushCurrent",
    "cuModuleLoadData",
    "cuModuleGetFunction",
    "cuLaunchKernel",
]
# A process cannot unload its driver, so this runs in a subprocess.
SCRIPT = r"""
import ctypes, json, struct, sys
from cuda.bindings.driver import CUresult
from wfcli.ops.cuda import driver

library = ctypes.CDLL("libcuda.so.1")
failing_function = (ctypes.c_char * 64).in_dll(library, "failing_function")

def launch():
    driver._retain_primary_context.cache_clear()
    kernel = driver.load_kernel(b"\x7fELF\0code", "knn", 1)
    kernel.launch(5, 128, 2**40 + 1, struct.pack("=Qi4xf4x", 2**41, -3, 0.5))

launch()
report = {"version": driver.get_driver_version(), "errors": []}
report["launch"] = (ctypes.c_char * 256).in_dll(library, "last_launch").value.decode()
for function in sys.argv[1:]:
    failing_function.value = function.encode()
    for status in filter(None, CUresult):
        ctypes.c_int.in_dll(library, "failure_status").value = status
        try:
            launch()
            message = None
        except RuntimeError as error:
            message = str(error)
        report["errors"].append([function, status.name, message])
report["context_depth"] = ctypes.c_int.in_dll(library, "context_depth").value
print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("driver")
    source_path = Path(__file__).with_name("stand_in_driver.c")
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", directory / "libcuda.so.1"]
    subprocess.run(["gcc", source_path, *options], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(directory)}
    command = [sys.executable, "-c", SCRIPT, *DRIVER_FUNCTIONS]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True).stdout)


def test_launch_passes_context_dimensions_stream_and_arguments(report):
    expected = f"context=101 function=101003 grid=5,1,1 block=128,1,1 stream={2**40 + 1} {2**41} -3 0.5"
    assert report["launch"] == expected
    assert report["version"] == "13.2"


def test_every_status_of_every_call_is_raised_by_name(report):
    assert len(report["errors"]) > 80 * len(DRIVER_FUNCTIONS)
    for function, status, message in report["errors"]:
        assert message == f"{function} returned {status}"
        is_out_of_memory = get_exhausted_memory(RuntimeError(message)) == "GPU memory"
        assert is_out_of_memory == (status == "CUDA_ERROR_OUT_OF_MEMORY")


def test_callers_context_is_restored_after_success_and_failure(report):
    assert report["context_depth"] == 0

"""Replaces `jit.enqueue`: g++ compiles the same .cu source against cuda_shim.h, and it runs on the CPU."""

import ctypes
import mmap
import os
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import torch

from wfcli.ops import cache as disk_cache
from wfcli.ops.cuda import driver, jit

SHIM_PATH = Path(__file__).with_name("cuda_shim.h")
COMPILE_COMMAND = [
    "g++",
    "-std=c++17",
    "-O1",
    "-ffp-contract=off",
    "-U_FORTIFY_SOURCE",
    "-fcf-protection=none",
]
COMPILE_COMMAND += ["-fno-gnu-unique", "-shared", "-fPIC", "-x", "c++", "-"]
CANARY_BYTE = 0xA5
ENTRY_POINT = """
static char* arguments;
extern "C" int run(int block_count, int thread_count, char* packed_arguments) {{
    arguments = packed_arguments;
    return shim::run(block_count, thread_count, [] {{ {kernel_name}({unpacked_arguments}); }});
}}
"""


def enqueue(variant, device, block_count, thread_count, arguments, architecture=900):
    values = [GuardedBuffer(value) if isinstance(value, torch.Tensor) else value for value in arguments]
    layout = jit.get_argument_layout(variant.source_name, variant.kernel_name)
    packed = layout.pack(*[value.address if isinstance(value, GuardedBuffer) else value for value in values])
    if compile_library(variant, architecture).run(block_count, thread_count, packed):
        raise AssertionError(f"the threads of {variant.kernel_name} reached different barriers")
    for value in values:
        if isinstance(value, GuardedBuffer):
            value.copy_back()


class GuardedBuffer:
    """A copy of a tensor, after canary bytes and before an inaccessible page."""

    def __init__(self, tensor):
        self.tensor_bytes = tensor.numpy().reshape(-1).view(np.uint8)
        stop = (len(self.tensor_bytes) // mmap.PAGESIZE + 2) * mmap.PAGESIZE
        start = stop - len(self.tensor_bytes)
        pages = np.frombuffer(mmap.mmap(-1, stop + mmap.PAGESIZE), np.uint8)
        self.canary = pages[:start]
        self.canary[:] = CANARY_BYTE
        self.content = pages[start:stop]
        self.content[:] = self.tensor_bytes
        self.address = pages.ctypes.data + start
        guard_address = ctypes.c_void_p(pages.ctypes.data + stop)
        assert load_libc().mprotect(guard_address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0

    def copy_back(self):
        assert (self.canary == CANARY_BYTE).all(), "a kernel wrote before the start of a tensor"
        if not np.array_equal(self.tensor_bytes, self.content):
            self.tensor_bytes[:] = self.content


@cache
def load_libc():
    return ctypes.CDLL(None)


@cache
def compile_library(variant, architecture):
    parameters = jit.parse_parameters(variant.source_name, variant.kernel_name)
    unpacked_arguments = ", ".join(
        f"*({parameter.c_type}*)(arguments + {index * driver.ARGUMENT_BYTES})"
        for index, parameter in enumerate(parameters)
    )
    source = "\n".join(
        [
            f"#define __CUDA_ARCH__ {architecture}",
            SHIM_PATH.read_text(),
            jit.read_source(variant.source_name, variant.defines),
            ENTRY_POINT.format(kernel_name=variant.kernel_name, unpacked_arguments=unpacked_arguments),
        ]
    )
    path = disk_cache.get_entry_path(f"emulated-{variant.kernel_name}", source, COMPILE_COMMAND)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f"{path.name}.{os.getpid()}")
        subprocess.run([*COMPILE_COMMAND, "-o", temporary_path], input=source, text=True, check=True)
        temporary_path.replace(path)
    return ctypes.CDLL(str(path))

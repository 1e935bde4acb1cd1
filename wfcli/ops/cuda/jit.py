"""Compiles the .cu files for a tensor's device on first use, and launches their kernels."""

import re
import struct
from collections.abc import Sequence
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from wfcli.errors import WfError
from wfcli.ops import cache as disk_cache
from wfcli.ops.cuda import driver

SOURCE_DIRECTORY = Path(__file__).parent
WARP_SIZE = 32
MAX_BLOCK_COUNT = 2**31 - 1
MAX_CAUSE_LENGTH = 400
# Without fused multiply-add, distances round as on the CPU. Only EMD takes roots, and tolerates a few ulps.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false", "--prec-sqrt=false")

_POINTER_DTYPES = {
    "float*": torch.float32,
    "float4*": torch.float32,
    "int*": torch.int32,
    "long long*": torch.int64,
}
# `struct` formats, each `driver.ARGUMENT_BYTES` long.
_POINTER_FORMAT = "Q"
_SCALAR_FORMATS = {"int": "i4x", "float": "f4x"}
_SCALAR_TYPES = {"int": (int, Integral), "float": (float, Real)}


class Parameter(NamedTuple):
    c_type: str
    name: str


class Variant(NamedTuple):
    """One compilation of a kernel."""

    source_name: str
    kernel_name: str
    defines: tuple[tuple[str, float], ...]


def launch(
    kernel: str, block_count: int, thread_count: int, *arguments: Tensor | float, **defines: float
) -> None:
    """Enqueue `kernel` on torch's current stream of the first argument's device, without waiting for it.

    "knn" is the kernel of that name in knn.cu, and "sorting.fit_boxes" is one of several in sorting.cu.
    `defines` become macros. `arguments` are checked against the declaration, which the driver does not do.
    """
    source_name, _, kernel_name = kernel.rpartition(".")
    variant = Variant(source_name or kernel_name, kernel_name, (("THREADS", thread_count), *defines.items()))
    parameters = parse_parameters(variant.source_name, kernel_name)
    if (
        len(arguments) != len(parameters)
        or not 0 < block_count <= MAX_BLOCK_COUNT
        or thread_count % WARP_SIZE
    ):
        raise TypeError(
            f"{kernel} cannot take {len(arguments)} arguments on {block_count} blocks of {thread_count}"
        )
    device = next(argument.device for argument in arguments if isinstance(argument, Tensor))
    for (c_type, name), argument in zip(parameters, arguments, strict=True):
        if isinstance(argument, Tensor):
            has_type = argument.dtype == _POINTER_DTYPES.get(c_type)
            if not (has_type and argument.device == device and argument.is_contiguous()):
                raise TypeError(f"{kernel}: `{name}` must be a contiguous {c_type} on {device}")
        elif not isinstance(argument, _SCALAR_TYPES.get(c_type, ())):
            raise TypeError(f"{kernel}: `{name}` must be {c_type}, not {argument!r}")
    enqueue(variant, device, block_count, thread_count, arguments)


def enqueue(
    variant: Variant,
    device: torch.device,
    block_count: int,
    thread_count: int,
    arguments: Sequence[Tensor | float],
) -> None:
    values = [argument.data_ptr() if isinstance(argument, Tensor) else argument for argument in arguments]
    packed_arguments = get_argument_layout(variant.source_name, variant.kernel_name).pack(*values)
    try:
        stream_handle = torch.cuda.current_stream(device.index).cuda_stream
        _load_kernel(variant, device.index).launch(block_count, thread_count, stream_handle, packed_arguments)
    except (ImportError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:MAX_CAUSE_LENGTH]
        if isinstance(error, ImportError):
            cause += "; install the cuda-bindings whose major version is that of torch's CUDA"
        raise WfError(f"{variant.source_name}.cu failed to compile or launch ({cause})") from error


def count_blocks(item_count: int, items_per_block: int) -> int:
    return -(-item_count // items_per_block)


def read_source(source_name: str, defines: Sequence[tuple[str, float]] = ()) -> str:
    """Return the macros, common.cu and the source `source_name`, as one translation unit."""
    lines = [f"#define {name} {int(value) if isinstance(value, bool) else value}" for name, value in defines]
    for part in ("common", source_name):
        lines.append(f'#line 1 "{part}.cu"')
        lines.append((SOURCE_DIRECTORY / f"{part}.cu").read_text(encoding="utf-8"))
    return "\n".join(lines)


def compile_variant(variant: Variant, capability: tuple[int, int]) -> bytes:
    """Return cubin or PTX code for `capability`, from the disk cache if possible. It needs no GPU."""
    architecture = driver.select_architecture(capability)
    source = read_source(variant.source_name, variant.defines)
    name = f"{variant.source_name}.{architecture}"
    path = disk_cache.get_entry_path(name, source, COMPILE_OPTIONS, driver.get_nvrtc_version())
    code = disk_cache.read_entry(path)
    if code is None:
        disk_cache.log_compilation_once("CUDA")
        code = driver.compile_program(source, f"{variant.source_name}.cu", architecture, COMPILE_OPTIONS)
        disk_cache.write_entry(path, code)
    return code


@cache
def parse_parameters(source_name: str, kernel_name: str) -> list[Parameter]:
    declaration = re.search(rf"__global__[^{{;]*?\b{kernel_name}\(([^)]*)\)", read_source(source_name))
    if not declaration:
        raise TypeError(f"{source_name}.cu declares no kernel {kernel_name}")
    tokens = [re.sub(r"\b(const|__restrict__)\b", "", text).split() for text in declaration[1].split(",")]
    return [Parameter(" ".join(type_tokens), name) for *type_tokens, name in tokens]


@cache
def get_argument_layout(source_name: str, kernel_name: str) -> struct.Struct:
    parameters = parse_parameters(source_name, kernel_name)
    return struct.Struct(
        "=" + "".join(_SCALAR_FORMATS.get(c_type, _POINTER_FORMAT) for c_type, _ in parameters)
    )


@cache
def _load_kernel(variant: Variant, device_index: int) -> driver.Kernel:
    code = compile_variant(variant, torch.cuda.get_device_capability(device_index))
    return driver.load_kernel(code, variant.kernel_name, device_index)

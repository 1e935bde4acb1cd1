"""Compiles kernels with numba on first use, and stores them in `wfcli.ops.cache`.

numba's `cache=True` misses edits to a helper in another file, fails without a writable directory, and loads
its whole compiler and scipy.linalg (0.2 s) before it reads a cached kernel. numba has no public interface for
another cache, so this module uses private ones. pyproject.toml therefore has an upper bound on numba: run
tests/ops/test_cpu.py before raising it.
"""

import functools
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from wfcli.ops import auction, cache

# Kernels allocate nothing, so they need neither numba's runtime nor its reference counts.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS: dict[str, Any] = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
_MODULES_WITHOUT_KERNELS = ("__init__", "backend", "threads")


def kernel(function: Callable[..., Any]) -> Any:
    """Decorate a function that Python calls. It releases the GIL."""
    dispatcher: Any = numba.njit(function, nogil=True, **_OPTIONS)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Decorate a function that only kernels call. It is inlined."""
    return numba.njit(function, **_HELPER_OPTIONS)


@functools.cache
def _hash_sources(kernel_directory: Path) -> bytes:
    """Hash every module that a kernel in `kernel_directory` may call or read: numba freezes constants."""
    paths = {*Path(__file__).parent.glob("*.py"), *kernel_directory.glob("*.py"), Path(auction.__file__)}
    sources = [path.read_bytes() for path in sorted(paths) if path.stem not in _MODULES_WITHOUT_KERNELS]
    return hashlib.sha256(b"".join(sources)).digest()


class _KernelCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__name__}"
        self.source_digest = _hash_sources(Path(inspect.getfile(function)).parent)

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        if content := cache.read_entry(self._get_path(signature, context)):
            return CompileResult._rebuild(context, *pickle.loads(content))
        cache.log_compilation_once("CPU")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        cache.write_entry(self._get_path(signature, compiled.target_context), dumps(compiled._reduce()))

    def _get_path(self, signature: Any, context: Any) -> Path:
        processor = context.codegen().magic_tuple()
        versions = (numba.__version__, sys.version, os.environ.get("NUMBA_BOUNDSCHECK"))
        return cache.get_entry_path(self.name, self.source_digest, str(signature), processor, versions)

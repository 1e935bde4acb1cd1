"""The exceptions for invalid input and invalid arguments. Any other exception is a bug."""

import errno
import re
from collections.abc import Iterator
from os import PathLike

# Matched by text: the libraries raise a plain RuntimeError, or a class whose import would load torch.
_GPU_OUT_OF_MEMORY = re.compile(
    r"(MPS backend|CUDA) (\w*\s?error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|CU[A-Z]+_STATUS_ALLOC_FAILED"
)
_HOST_OUT_OF_MEMORY = re.compile(
    r"DefaultCPUAllocator|std::bad_alloc|can't start new thread|failed to map segment|Cannot allocate memory"
)


class WfError(Exception):
    """The base class. The message is one line, with the cause and, if there is one, the remedy."""

    exit_status = 1


class FileError(WfError):
    """A file cannot be read or written."""

    def __init__(self, path: str | PathLike[str], cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path = path
        self.cause = cause

    def __reduce__(self) -> tuple:
        """Pickle the constructor's arguments; the default would pass only the formatted message."""
        return type(self), (self.path, self.cause), self.__dict__


class UsageError(WfError, ValueError):
    """An option or argument is invalid, independently of any file's content."""

    exit_status = 2


def iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and then its chain of causes and contexts."""
    visited: list[BaseException] = []
    while error is not None and error not in visited:
        yield error
        visited.append(error)
        error = error.__cause__ or error.__context__


def get_exhausted_memory(error: BaseException) -> str | None:
    """Return "GPU memory" or "memory" if an allocation failure is among the causes of `error`."""
    for cause in iterate_causes(error):
        if isinstance(cause, OSError) and cause.errno:
            if cause.errno == errno.ENOMEM:
                return "memory"
        elif isinstance(cause, WfError):
            continue  # Its message may contain a file name that matches the patterns.
        elif _GPU_OUT_OF_MEMORY.search(str(cause)):
            return "GPU memory"
        elif isinstance(cause, MemoryError) or _HOST_OUT_OF_MEMORY.search(str(cause)):
            return "memory"
    return None

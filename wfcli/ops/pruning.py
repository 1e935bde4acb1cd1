"""The switch between brute force and spatial pruning. Both give the same results."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from wfcli.errors import UsageError

ENVIRONMENT_VARIABLE = "WF_PRUNE"
MODES = ("never", "large", "always")
DEFAULT_MODE = "large"


def should_prune(is_large: bool) -> bool:
    """Apply the current mode. `is_large` says whether pruning is expected to be faster for this input."""
    mode = os.environ.get(ENVIRONMENT_VARIABLE) or DEFAULT_MODE
    if mode not in MODES:
        raise UsageError(f"{ENVIRONMENT_VARIABLE}={mode}: choose never, large or always")
    return mode == "always" or (mode == "large" and is_large)


@contextmanager
def set_pruning_mode(mode: str) -> Iterator[None]:
    """Set the mode for the whole process, within the block."""
    previous_mode = os.environ.get(ENVIRONMENT_VARIABLE)
    os.environ[ENVIRONMENT_VARIABLE] = mode
    try:
        yield
    finally:
        if previous_mode is None:
            del os.environ[ENVIRONMENT_VARIABLE]
        else:
            os.environ[ENVIRONMENT_VARIABLE] = previous_mode

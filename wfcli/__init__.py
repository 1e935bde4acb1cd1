"""Completes 3D scans: `write(complete(read("scan.ply")), "out.ply")`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wfcli import ops
    from wfcli.completion.api import complete, complete_objects, reconstruct
    from wfcli.errors import WfError
    from wfcli.io import Cloud, Mesh, read, read_mesh, write, write_mesh
    from wfcli.models.checkpoint import load_model
    from wfcli.sampling import sample
    from wfcli.training.api import iterate_pairs

__version__ = "0.2.0"
__all__ = [
    "Cloud",
    "Mesh",
    "WfError",
    "complete",
    "complete_objects",
    "iterate_pairs",
    "load_model",
    "ops",
    "read",
    "read_mesh",
    "reconstruct",
    "sample",
    "write",
    "write_mesh",
]

# Resolved on first use, so that `import wfcli` and `wf --help` load neither torch nor numba.
_MODULES_BY_NAME = {
    "WfError": "errors",
    "complete": "completion.api",
    "complete_objects": "completion.api",
    "iterate_pairs": "training.api",
    "load_model": "models.checkpoint",
    "reconstruct": "completion.api",
    "sample": "sampling",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("wfcli.ops")
    if name in __all__:
        return getattr(import_module(f"wfcli.{_MODULES_BY_NAME.get(name, 'io')}"), name)
    raise AttributeError(f"module 'wfcli' has no attribute {name!r}")

"""Point operators on (B, N, 3) tensors. Every device gives the same indices, except in `emd`.

An operator's `lengths` (B,) are the point counts of clouds that are padded to a common N. Padding in an input
may hold any value and gets no gradient. Padding in a result is 0.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wfcli.ops.earth_movers_distance import emd, emd_matching
    from wfcli.ops.farthest_point_sampling import fps
    from wfcli.ops.indexing import gather
    from wfcli.ops.losses import chamfer_l1, chamfer_l2, density_aware_chamfer, fscore
    from wfcli.ops.minimum_density_sampling import mds
    from wfcli.ops.neighbours import ball_query, chamfer, knn, nearest_indices

__all__ = [
    "ball_query",
    "chamfer",
    "chamfer_l1",
    "chamfer_l2",
    "density_aware_chamfer",
    "emd",
    "emd_matching",
    "fps",
    "fscore",
    "gather",
    "knn",
    "mds",
    "nearest_indices",
]

# Resolved on first use, so that `wfcli.ops.cpu` imports without torch.
# No module may share a function's name: importing it would replace the function.
_MODULE_BY_FUNCTION = {
    "ball_query": "neighbours",
    "chamfer": "neighbours",
    "chamfer_l1": "losses",
    "chamfer_l2": "losses",
    "density_aware_chamfer": "losses",
    "emd": "earth_movers_distance",
    "emd_matching": "earth_movers_distance",
    "fps": "farthest_point_sampling",
    "fscore": "losses",
    "gather": "indexing",
    "knn": "neighbours",
    "mds": "minimum_density_sampling",
    "nearest_indices": "neighbours",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_FUNCTION:
        raise AttributeError(f"module 'wfcli.ops' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"wfcli.ops.{_MODULE_BY_FUNCTION[name]}"), name)
    return globals()[name]

"""Connected components by union-find. scipy's take ten times as long, most of it to convert the graph."""

import numpy as np
from numpy.typing import NDArray

from wfcli.ops.cpu.jit import helper, kernel

type Indices = NDArray[np.intp]


def label_components(is_member: NDArray[np.bool_], sources: Indices, targets: Indices) -> Indices:
    """Return the lowest node of each node's component, or -1 where `is_member` is false.

    The undirected edges join each of the (S,) `sources` to its row of the (S, K) `targets`.
    """
    labels = np.where(is_member, np.arange(len(is_member)), -1)
    _join_nodes(np.ascontiguousarray(sources), np.ascontiguousarray(targets), labels)
    return labels


@kernel
def _join_nodes(sources: Indices, targets: Indices, parents: Indices) -> None:
    for row in range(len(sources)):
        if parents[sources[row]] < 0:
            continue
        root = _find_root(parents, sources[row])
        for column in range(targets.shape[1]):
            parent = parents[targets[row, column]]
            if parent >= 0 and parent != root:
                other_root = _find_root(parents, parent)
                parents[max(root, other_root)] = min(root, other_root)
                root = min(root, other_root)
    for node in range(len(parents)):  # A parent precedes its children, so it is a root by now.
        if parents[node] >= 0:
            parents[node] = parents[parents[node]]


@helper
def _find_root(parents: Indices, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node

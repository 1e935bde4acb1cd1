"""The CPU back end: chooses between brute force and pruning, and distributes the work over threads.

Clouds are C-contiguous (B, N, 3) float32 arrays that have passed the checks. Each operator's function has
the name that `wfcli.ops.runtime.backends.run_kernel` looks up.
"""

import numpy as np

from wfcli.ops.cpu.earth_movers_distance import match_points
from wfcli.ops.cpu.farthest_point_sampling import sample_farthest_points
from wfcli.ops.cpu.lanes import WIDTH
from wfcli.ops.cpu.layout import convert_to_columns
from wfcli.ops.cpu.radius_search import SCAN_STRIDE, scan_points
from wfcli.ops.cpu.rasterize import draw_triangles
from wfcli.ops.cpu.search import search_tree
from wfcli.ops.cpu.threads import run_tasks, split_rows
from wfcli.ops.cpu.tree import Tree, build_tree
from wfcli.ops.pruning import should_prune

LEAF_SIZE = 48
PROBE_QUERY_COUNT = 2 * WIDTH
# Estimated costs in nanoseconds. They select an algorithm and never change a result.
SORT_NS_PER_POINT = 10
SCAN_NS_PER_POINT = 0.09
SEARCH_NS_PER_NEIGHBOUR = 12
SEARCH_NS_PER_QUERY = 20
DRAW_NS_PER_TRIANGLE = 50
FPS_NS_PER_SAMPLE = 100


def knn(queries: np.ndarray, points: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
    prune = _should_build_tree(queries.shape[1], points.shape[1], k)
    return _search_trees([_build_trees(queries, points, prune)], k)


def chamfer(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
    smaller_count, larger_count = sorted([a.shape[1], b.shape[1]])
    a_trees, b_trees = _build_trees(a, b, _should_build_tree(smaller_count, larger_count, 2))
    return _search_trees([(a_trees, b_trees), (b_trees, a_trees)], 1)


def ball_query(queries: np.ndarray, points: np.ndarray, squared_radius: float, k: int) -> np.ndarray:
    batch_size, query_count, _ = queries.shape
    columns = [convert_to_columns(cloud, SCAN_STRIDE) for cloud in points]
    if should_prune(_is_tree_faster_than_scan(queries[0], columns[0], squared_radius, k)):
        return _search_trees([_build_trees(queries, points, True)], k, squared_radius)[1]
    indices = np.empty((batch_size, query_count, k), np.int64)
    cost_ns = batch_size * query_count * (SCAN_NS_PER_POINT * points.shape[1] + k)
    tasks = [
        (queries[item, rows], columns[item], squared_radius, indices[item, rows])
        for item in range(batch_size)
        for rows in split_rows(query_count, batch_size, cost_ns)
    ]
    run_tasks(scan_points, tasks, cost_ns)
    return indices


def fps(points: np.ndarray, n: int) -> np.ndarray:
    batch_size, point_count, _ = points.shape
    indices = np.empty((batch_size, n), np.int64)
    prune = should_prune(point_count > 256 and n > 96)
    tasks = [(points[item], indices[item], prune) for item in range(batch_size)]
    cost_ns = batch_size * (SORT_NS_PER_POINT * point_count + FPS_NS_PER_SAMPLE * n)
    run_tasks(sample_farthest_points, tasks, cost_ns)
    return indices


def emd(a: np.ndarray, b: np.ndarray, lengths: np.ndarray, tolerance: float) -> np.ndarray:
    tasks = [(a[item, :length], b[item, :length], tolerance) for item, length in enumerate(lengths)]
    matching = np.zeros(a.shape[:2], np.int64)
    for item, indices in enumerate(run_tasks(match_points, tasks, len(a) * a.shape[1] ** 2)):
        matching[item, : len(indices)] = indices
    return matching


def rasterize(triangles: np.ndarray, cameras: np.ndarray, size: int, grow: float) -> np.ndarray:
    depths = np.full((*cameras.shape[:2], size, size), np.inf, np.float32)
    views = [view for view in np.ndindex(cameras.shape[:2]) if cameras[view][3].any()]
    tasks = [(triangles[view[0]], cameras[view], grow, depths[view]) for view in views]
    run_tasks(draw_triangles, tasks, len(views) * (DRAW_NS_PER_TRIANGLE * triangles.shape[1] + size**2))
    return depths


def _should_build_tree(query_count: int, point_count: int, k: int) -> bool:
    return should_prune(query_count * min(k, 2) > 256 and point_count * min(k, 4) > 256)


def _is_tree_faster_than_scan(
    queries: np.ndarray, columns: np.ndarray, squared_radius: float, k: int
) -> bool:
    """A scan stops at the k-th hit, so its mean length is measured on a sample of `queries`."""
    point_count = columns.shape[1]
    tree_cost_ns = SORT_NS_PER_POINT * point_count + _estimate_search_ns(len(queries), k)
    if SCAN_NS_PER_POINT * point_count * len(queries) < tree_cost_ns:
        return False
    probes = queries[:: len(queries) // PROBE_QUERY_COUNT + 1].copy()
    scanned_count = scan_points(probes, columns, squared_radius, np.empty((len(probes), k), np.int64))
    return SCAN_NS_PER_POINT * scanned_count / len(probes) * len(queries) > tree_cost_ns


def _estimate_search_ns(query_count: int, k: int) -> float:
    return query_count * (SEARCH_NS_PER_QUERY + SEARCH_NS_PER_NEIGHBOUR * k)


def _build_trees(a: np.ndarray, b: np.ndarray, prune: bool) -> tuple[list[Tree], list[Tree]]:
    """Return a tree for each cloud of `a` and of `b`. Without `prune`, each tree is a single leaf."""
    # Equal batches share their trees. Comparing costs far less than sorting.
    are_equal = a.shape == b.shape and a[0, 0, 0] == b[0, 0, 0] and np.array_equal(a, b)
    clouds = [*a] if are_equal else [*a, *b]
    tasks = [(cloud, LEAF_SIZE if prune else len(cloud)) for cloud in clouds]
    cost_ns = SORT_NS_PER_POINT * sum(map(len, clouds)) if prune else 0
    trees = run_tasks(build_tree, tasks, cost_ns)
    return trees[: len(a)], trees[-len(a) :]


def _search_trees(
    directions: list[tuple[list[Tree], list[Tree]]], k: int, squared_radius: float = 0.0
) -> tuple[np.ndarray, ...]:
    """Return distances and indices for each (query trees, point trees) pair in `directions`, in order."""
    results: list[np.ndarray] = []
    tasks = []
    total_cost_ns = 0.0
    for query_trees, point_trees in directions:
        batch_size = len(query_trees)
        query_count = len(query_trees[0].points)
        distances = np.empty((batch_size, query_count, 0 if squared_radius else k), np.float32)
        indices = np.empty((batch_size, query_count, k), np.int64)
        results += [distances, indices]
        cost_ns = _estimate_search_ns(batch_size * query_count, k)
        if len(point_trees[0].nodes) == 1:
            cost_ns += SCAN_NS_PER_POINT * batch_size * query_count * len(point_trees[0].points)
        total_cost_ns += cost_ns
        tasks += [
            (query_trees[item], rows, point_trees[item], squared_radius, distances[item], indices[item])
            for item in range(batch_size)
            for rows in split_rows(query_count, batch_size * len(directions), cost_ns)
        ]
    run_tasks(search_tree, tasks, total_cost_ns)
    return tuple(results)

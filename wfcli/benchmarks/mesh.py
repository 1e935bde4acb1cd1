"""Meshing a cloud with holes, from unoriented points to a closed mesh, beside screened Poisson."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from wfcli.benchmarks.harness import BenchmarkConfig, Case, Implementation
from wfcli.completion.api import reconstruct
from wfcli.completion.mesh.intersections import find_intersecting_faces
from wfcli.completion.mesh.topology import is_closed, normalise_rows
from wfcli.io import Mesh

SIZES = [(1, 100_000), (1, 1_000_000)]
SEMI_AXES = (0.6, 0.4, 1.0)
# The directions of the holes' centres, and the cosines of their angular radii.
HOLES = [((0, 0, -1), 0.9), ((1, 0, 0), 0.97), ((-0.6, 0.8, 0), 0.995), ((0, -0.6, 0.8), 0.995)]
MAX_MEDIAN_ERROR = 0.01  # relative to the radius
POISSON_DEPTH = 9
NORMAL_NEIGHBOUR_COUNT = 10


def generate_cases(config: BenchmarkConfig) -> Iterator[Case]:
    for _, point_count in config.select_sizes(SIZES, SIZES):
        points = generate_scan(point_count, config.seed)
        run = partial(reconstruct, points, scene=False, seed=config.seed, device=str(config.device))
        poisson = Implementation("Open3D Poisson", partial(_run_poisson, points), required_module="open3d")
        yield Case(
            f"{point_count:,} points", [Implementation("wf", run)], [poisson], _is_correct, "the true surface"
        )


def _compute_radii(directions: np.ndarray) -> np.ndarray:
    """The shape is an ellipsoid with relief at two scales."""
    coarse = np.sin(4 * directions + 1).prod(axis=1)
    fine = np.sin(25 * directions).prod(axis=1)
    return 1 + 0.2 * coarse + 0.02 * fine


def generate_scan(point_count: int, seed: int) -> np.ndarray:
    directions = normalise_rows(np.random.default_rng(seed).normal(size=(2 * point_count + 100, 3)))
    is_seen = np.all([directions @ centre < cosine for centre, cosine in HOLES], axis=0)
    directions = directions[is_seen][:point_count]
    return directions * _compute_radii(directions)[:, None] * SEMI_AXES


def _is_correct(mesh: Mesh) -> bool:
    vertices = mesh.vertices / SEMI_AXES
    errors = np.abs(np.linalg.norm(vertices, axis=1) - _compute_radii(normalise_rows(vertices)))
    is_solid = is_closed(mesh.faces) and not find_intersecting_faces(mesh.vertices, mesh.faces).any()
    return is_solid and bool(np.median(errors) < MAX_MEDIAN_ERROR)


def _run_poisson(points: np.ndarray) -> Any:
    import open3d

    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(NORMAL_NEIGHBOUR_COUNT))
    # The shape is star-convex, so Poisson gets its orientation almost free. On a real scan, Open3D's
    # orient_normals_consistent_tangent_plane takes nearly as long again as the reconstruction.
    cloud.orient_normals_towards_camera_location(np.zeros(3))
    cloud.normals = open3d.utility.Vector3dVector(-np.asarray(cloud.normals))
    return open3d.geometry.TriangleMesh.create_from_point_cloud_poisson(cloud, depth=POISSON_DEPTH)[0]

"""Analytic predictions, and checks of a mesh that do not use the code under test."""

import numpy as np
import torch
import trimesh
from scipy.spatial import cKDTree

from wfcli.completion.field import Grid
from wfcli.completion.mesh.api import build_mesh, sample_scan_surface
from wfcli.completion.prediction import Prediction
from wfcli.geometry.frame import Frame

RADIUS = 0.2
TORUS_RADII = (0.2, 0.07)
SPHERE_VOLUME = 4 / 3 * np.pi * RADIUS**3
TORUS_VOLUME = 2 * np.pi**2 * TORUS_RADII[0] * TORUS_RADII[1] ** 2


def measure_sphere_distance(points):
    return np.linalg.norm(points, axis=-1) - RADIUS


def measure_torus_distance(points):
    radial = np.linalg.norm(points[..., :2], axis=-1) - TORUS_RADII[0]
    return np.hypot(radial, points[..., 2]) - TORUS_RADII[1]


def sample_sphere(count, radius=RADIUS, seed=0):
    directions = np.random.default_rng(seed).normal(size=(count, 3))
    return radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def create_prediction(measure_distance, points, error=0.0):
    """Return a prediction, in the identity frame, of the solid enlarged by `error`."""
    nodes = -0.4 + 0.02 * np.moveaxis(np.indices((41, 41, 41)), 0, -1)
    grid = Grid(torch.zeros(1), torch.full((3,), -0.4), 0.02)
    logits = (150 * (grid.growth + error - measure_distance(nodes))).clip(-8, 8)
    grid = Grid(torch.tensor(logits, dtype=torch.float32), grid.corner, grid.cell)
    pool = torch.tensor(np.unique(points, axis=0), dtype=torch.float32)
    return Prediction(Frame.identity(torch.device("cpu")), pool, pool, grid.extract_patches(), grid)


def mesh_cloud(measure_distance, points, error=0.0, **options):
    return build_mesh(create_prediction(measure_distance, points, error), points, **options)


def repair_mesh(measure_distance, source, error=0.0):
    points = sample_scan_surface(source).points[::50]
    return build_mesh(create_prediction(measure_distance, points, error), points, source=source)


def find_piercing_edges(starts, ends, triangles):
    """Mark the segments that pass through the interior of their triangles, by Moller and Trumbore's test."""
    first, second = (triangles[:, corner] - triangles[:, 0] for corner in (1, 2))
    directions = ends - starts
    normals = np.cross(first, second)
    determinants = -np.vecdot(directions, normals)
    offsets = starts - triangles[:, 0]
    moments = np.cross(offsets, directions)
    scales = np.linalg.norm(directions, axis=1) * np.linalg.norm(normals, axis=1)
    with np.errstate(all="ignore"):
        u = np.vecdot(second, moments) / determinants
        v = -np.vecdot(first, moments) / determinants
        t = np.vecdot(offsets, normals) / determinants
        return (np.abs(determinants) > 1e-9 * scales) & (np.min([u, v, 1 - u - v, t, 1 - t], axis=0) > 1e-7)


def count_crossings(mesh, neighbour_count=8):
    triangles = mesh.vertices[mesh.faces]
    centres = triangles.mean(axis=1)
    neighbours = cKDTree(centres).query(centres, min(neighbour_count + 1, len(centres)))[1]
    count = 0
    for others in neighbours.T[1:]:
        for corner in range(3):
            count += find_piercing_edges(
                triangles[:, corner], triangles[:, corner - 1], triangles[others]
            ).sum()
    return count


def check_solid(mesh, genus=0):
    """Assert that `mesh` is a valid solid, also after STL's rounding. Return it as a Trimesh."""
    solid = trimesh.Trimesh(mesh.vertices.astype(np.float32), mesh.faces)
    assert len(solid.vertices) == len(mesh.vertices)
    assert solid.is_volume
    assert genus is None or solid.euler_number == 2 - 2 * genus
    assert count_crossings(mesh) == 0
    return solid


def measure_retained_fraction(source, result):
    """Return the fraction of the faces of `source` that `result` has bit for bit, in any winding."""
    expected, actual = (
        {row.tobytes() for row in np.sort(m.vertices[m.faces], axis=1)} for m in (source, result)
    )
    return len(expected & actual) / len(expected)

"""Downsamples a cloud to an exact number of its points, and samples clouds from meshes.

Each method imports its dependencies when it runs: only `nss` and `scan` load torch.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from wfcli.choices import CLOUD_METHODS, MESH_METHODS, METHODS
from wfcli.errors import UsageError, WfError
from wfcli.formatting import format_count
from wfcli.geometry.mesh_sampling import sample_surface
from wfcli.io import Cloud, Mesh
from wfcli.io.cloud import Source, as_cloud
from wfcli.io.formats.mesh.container import create_cloud
from wfcli.io.records import compute_bounds, is_all_finite
from wfcli.ops.checks import MAX_POINTS

# Random surface samples drawn for each point that `surface` returns.
POOL_RATIO = 8
_METRES_PER_DEGREE = 111_320
_MAX_IMAGE_SIZE = 4096
_MAX_GENERATED_POINTS = {"surface": MAX_POINTS // POOL_RATIO, "scan": _MAX_IMAGE_SIZE**2 // 4}
# Surface samples from which `scan` takes its colours.
_COLOR_SAMPLE_COUNT = 500_000


def sample(
    source: Cloud | Mesh | ArrayLike,
    n: int | None = None,
    method: str | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Cloud:
    """Return exactly `n` of a cloud's points with their attributes, or `n` coloured points on a mesh.

    The default `method` is `fps` for a cloud and `surface` for a mesh. Without `n`, a cloud is unchanged.
    """
    method = method or ("surface" if isinstance(source, Mesh) else "fps")
    check_options(n, method, device)
    seed = int(seed)
    if method in MESH_METHODS:
        if not isinstance(source, Mesh):
            raise UsageError(f"{method} needs a mesh; for a cloud, choose {', '.join(CLOUD_METHODS)}")
        count = int(n or MESH_METHODS[method])
        if method == "surface":
            return _sample_surface_evenly(source, count, seed)
        return _sample_virtual_scan(source, count, seed, device)

    cloud = source.get_vertex_cloud() if isinstance(source, Mesh) else as_cloud(source)
    if n is None:
        return cloud
    if n > len(cloud):
        raise WfError(f"has {format_count(len(cloud), 'point')}, so {n:,} cannot be kept")
    if not is_all_finite(cloud.points):
        raise UsageError("some points are not finite; drop them first")
    return cloud.take(_select_indices(convert_to_one_unit(cloud), int(n), method, seed, device))


def check_options(n: int | None, method: str, device: str) -> None:
    if method not in METHODS:
        raise UsageError(f"`method={method!r}`: choose {', '.join(METHODS)}")
    if n is not None and (not isinstance(n, int | np.integer) or n < 1):
        raise UsageError(f"`n={n}`: expected an integer of at least 1")
    if n is not None and n > (max_count := _MAX_GENERATED_POINTS.get(method, n)):
        raise UsageError(f"`n={n}`: {method} makes at most {max_count:,} points")
    if device not in ("auto", "cpu"):
        from wfcli.devices import choose_device

        choose_device(device, needs_float64=method != "nss")


def convert_to_one_unit(cloud: Cloud) -> np.ndarray:
    """Return the points with all axes in one length unit. Degrees become approximate metres."""
    if cloud.source.crs and cloud.source.crs.in_degrees:
        longitude_scale = np.cos(np.radians(cloud.points[:, 1].mean()))
        return cloud.points * [_METRES_PER_DEGREE * longitude_scale, _METRES_PER_DEGREE, 1]
    return cloud.get_isotropic_points()


def _select_indices(points: np.ndarray, count: int, method: str, seed: int, device: str) -> np.ndarray:
    if method == "random":
        return np.sort(np.random.default_rng(seed).choice(len(points), count, replace=False))
    if method == "voxel":
        return np.sort(_select_voxel_representatives(points, count, np.random.default_rng(seed)))
    if method == "mds":
        from wfcli.ops import cpu

        return cpu.mds(points, count)
    if method == "nss":
        return _select_by_neighbour_similarity(points, count, seed, device)
    return _select_farthest(points, count)


def _select_farthest(points: np.ndarray, count: int) -> np.ndarray:
    from wfcli.ops import cpu

    return cpu.fps(points, min(count, len(points)))


def _take_distinct(indices: np.ndarray, fallback_indices: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` distinct values of `indices` followed by `fallback_indices`."""
    candidates = np.concatenate([indices, fallback_indices])
    first_occurrences = np.unique(candidates, return_index=True)[1]
    return candidates[np.sort(first_occurrences)[:count]]


def _compute_voxel_keys(unit_columns: np.ndarray, resolution: float) -> np.ndarray:
    """Return a hash of each point's voxel. A linear index would overflow with a distant outlier."""
    multipliers = np.random.default_rng(0).integers(2**62, size=3) * 2 + 1
    keys = np.zeros(unit_columns.shape[1], np.int64)
    for column, multiplier in zip(unit_columns, multipliers, strict=True):
        keys += (column * resolution).astype(np.int64) * multiplier
    return keys


def _find_voxel_resolution(unit_columns: np.ndarray, count: int, rng: "np.random.Generator") -> float:
    """Return the number of voxels per side at which slightly more than `count` are occupied."""
    lower = 0.5
    upper = 2.0**45
    resolution = count**0.5
    while upper / lower > 1.002:
        occupied_count = 1 + np.count_nonzero(np.diff(np.sort(_compute_voxel_keys(unit_columns, resolution))))
        if occupied_count < count:
            lower = resolution
        else:
            upper = resolution
        if count <= occupied_count <= 1.02 * count:
            break
        resolution *= (1.01 * count / occupied_count) ** 0.5  # Exact for a surface.
        is_bracketed = lower * 1.001 < resolution < upper / 1.001
        if occupied_count < count / 30 or not is_bracketed or rng.random() < 0.2:
            resolution = (lower * upper) ** 0.5
    return upper


def _select_voxel_representatives(points: np.ndarray, count: int, rng: "np.random.Generator") -> np.ndarray:
    """Return the index of the point nearest to the centre of each of `count` occupied voxels."""
    low, high = compute_bounds(points)
    unit_columns = np.ascontiguousarray((points - low).T) / ((high - low).max() or 1)
    resolution = _find_voxel_resolution(unit_columns, count, rng)
    voxels = np.unique(_compute_voxel_keys(unit_columns, resolution), return_inverse=True)[1]
    squared_offsets = ((unit_columns * resolution % 1 - 0.5) ** 2).sum(axis=0)
    min_offsets = np.full(voxels.max() + 1, np.inf)
    np.minimum.at(min_offsets, voxels, squared_offsets)
    nearest = np.flatnonzero(squared_offsets == min_offsets[voxels])
    indices = nearest[np.unique(voxels[nearest], return_index=True)[1]]
    # Duplicate points can leave fewer than `count` voxels.
    return _take_distinct(rng.permutation(indices), np.arange(count), count)


def _select_by_neighbour_similarity(
    points: np.ndarray, count: int, seed: int, device_name: str
) -> np.ndarray:
    """WalkFormer selects at most half of an input of its own size, so a larger pool is split into chunks."""
    import torch

    from wfcli.completion.inference.preprocessing import prepare_scan
    from wfcli.devices import choose_device
    from wfcli.models.checkpoint import load_model
    from wfcli.models.walkformer import WalkFormer

    device = choose_device(device_name, needs_float64=False)
    model = load_model("walkformer", device)
    assert isinstance(model, WalkFormer)
    chunk_size = model.sizes.scan
    frame = prepare_scan(points, chunk_size, seed=seed).frame
    pool = _select_farthest(points, math.ceil(2 * count / chunk_size) * chunk_size)
    chunk_count = math.ceil(len(pool) / chunk_size)
    generator = torch.Generator(device).manual_seed(seed)
    selections = []
    with torch.no_grad():
        for chunk_index in range(min(chunk_count, count)):
            members = np.resize(pool[chunk_index::chunk_count], chunk_size)
            chunk = frame.to_frame(torch.from_numpy(points[members])[None]).clamp(-100, 100).to(device)
            selection_count = len(range(chunk_index, count, chunk_count))
            selected = model.select_starting_points(chunk, selection_count, generator)[0]
            selections.append(members[selected.cpu().numpy()])
    # A small cloud is padded with repeats, so two selections may be the same point.
    return _take_distinct(np.concatenate(selections), pool, count)


def _sample_surface_evenly(mesh: Mesh, count: int, seed: int) -> Cloud:
    pool = sample_surface(mesh, POOL_RATIO * count, seed)
    samples = pool.select(_select_farthest(pool.points, count))
    return create_cloud(
        samples.points, samples.colors, samples.synthetic, samples.confidence, _create_source(mesh)
    )


def _sample_virtual_scan(mesh: Mesh, count: int, seed: int, device_name: str) -> Cloud:
    from wfcli.ops import cpu

    has_attributes = bool(mesh.get_vertex_attributes())
    pool = sample_surface(mesh, _COLOR_SAMPLE_COUNT if has_attributes else 1, seed)  # Also checks the area.
    points = _render_depth_view(mesh, count, seed, device_name)
    if not has_attributes:
        return Cloud(points, source=_create_source(mesh))
    nearest = pool.select(cpu.knn(points, pool.points, 1)[1][:, 0])
    return create_cloud(points, nearest.colors, nearest.synthetic, nearest.confidence, _create_source(mesh))


def _create_source(mesh: Mesh) -> Source:
    """Generated points are not measurements, so a writer may round them to float32 where that is harmless."""
    return Source(coordinate_type=np.dtype(np.float32), crs=mesh.crs)


def _render_depth_view(mesh: Mesh, count: int, seed: int, device_name: str) -> np.ndarray:
    """Return `count` distinct points of one depth view, whose direction depends on `seed`."""
    import torch

    from wfcli.data.random_generator import BatchRandomGenerator
    from wfcli.data.scanner.plain_view import DEFAULT_IMAGE_SIZE, scan_plain_view
    from wfcli.devices import choose_device

    device = choose_device(device_name)
    is_used = np.zeros(len(mesh.vertices), bool)
    is_used[mesh.faces] = True
    low, high = compute_bounds(mesh.vertices[is_used])
    centre = (low + high) / 2
    diagonal = np.linalg.norm(high - low)
    vertices = torch.from_numpy((mesh.vertices - centre) / diagonal).float().numpy()
    triangles = torch.from_numpy(vertices.take(mesh.faces, axis=0)).to(device)[None]
    image_size = min(max(DEFAULT_IMAGE_SIZE, int(2.5 * count**0.5)), _MAX_IMAGE_SIZE)
    draw_count = max(4 * count, 4096)  # The scanner replaces dropped points with repeats.
    while True:
        rng = BatchRandomGenerator([seed], 1, device)
        scanned = scan_plain_view(triangles, draw_count, rng, image_size)[0]
        points = np.unique(scanned.cpu().numpy(), axis=0)
        points = points[np.isfinite(points).all(axis=1)]
        if len(points) >= count:
            return np.random.default_rng(seed).permutation(points)[:count] * diagonal + centre
        if image_size == _MAX_IMAGE_SIZE:
            actual = format_count(len(points), "point")
            raise WfError(f"this view of the mesh gives only {actual}; lower `n` or change `seed`")
        image_size = min(int(1.3 * image_size * (count / (len(points) + 1)) ** 0.5) + 8, _MAX_IMAGE_SIZE)

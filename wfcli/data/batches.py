"""Turns shapes into batches of training pairs. A batch depends only on its shapes and its key."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wfcli import ops
from wfcli.data.datasets.shapes import TRAINING_SERIES, Shape, get_procedural_shape
from wfcli.data.random_generator import ALL_ROWS, BatchRandomGenerator
from wfcli.data.scanner.augmentation import deform_shapes, normalise_triangles, overturn_shapes
from wfcli.data.scanner.multi_view import scan_multi_view
from wfcli.data.scanner.occupancy import Solids
from wfcli.data.scanner.single_view import Views, scan_single_view
from wfcli.geometry.frame import Frame
from wfcli.pairs import CELL_SIZE, Pairs, PairSizes, ScanBatch, make_lattice

STREET_CATEGORIES = {"car", "truck", "person", "bicycle", "motorcycle", "two-wheeler"}
UPRIGHT_CATEGORIES = STREET_CATEGORIES | {
    *("chair", "table", "sofa", "bed", "cabinet", "lamp", "plant", "aircraft", "watercraft", "boat")
}
MULTI_VIEW_FRACTION = 0.1875
CANDIDATES_PER_POINT = 4
SCALE_JITTER = 1.11
# Procedural shapes are generated on the host, so batches draw from a window that slides over the series.
PROCEDURAL_WINDOW_SIZE = 2048
PROCEDURAL_WINDOW_STEP = 8
# The standard deviations of queries in frame units: near the surface, far from it, around the scan, and
# around the origin. They exceed a block's size, so that a block's centre does not reveal the surface.
BLOCK_QUERY_SPREADS = (0.15, 0.3, 0.04, 0.8)
POINT_QUERY_SPREADS = (0.03, 0.1, 0.03, 0.65)


def _copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy through pinned memory, since a copy from pageable memory waits for the GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@cache
def _get_node_offsets(block_size: int, device: torch.device) -> Tensor:
    return make_lattice(block_size, CELL_SIZE).to(device)


def stack_shapes(shapes: Sequence[Shape], device: torch.device) -> Tensor:
    """Return (B, T, 3, 3) triangles, centred with a diagonal of 1, and padded with degenerate triangles."""
    counts = np.array([[len(shape.triangles)] for shape in shapes])
    triangles = _copy_to_device(np.concatenate([shape.triangles for shape in shapes]), device)
    starts, lengths = _copy_to_device(np.stack([counts.cumsum(0) - counts, counts]), device)
    slots = torch.arange(int(counts.max()), device=device)
    padded = triangles[starts + torch.minimum(slots, lengths - 1)]
    return normalise_triangles(torch.where((slots < lengths)[..., None, None], padded, padded[:, :, :1]))


def select_shapes(
    meshes: Sequence[Shape], procedural_share: float, count: int, seed: int, batch_index: int
) -> list[Shape]:
    """Draw `count` shapes: procedural with probability `procedural_share`, else meshes by their weights."""
    rng = np.random.default_rng([seed, batch_index])
    numbers = batch_index * PROCEDURAL_WINDOW_STEP + rng.integers(PROCEDURAL_WINDOW_SIZE, size=count)
    is_mesh = rng.random(count) >= (procedural_share if meshes else 1)
    weights = np.cumsum([0, *(mesh.weight for mesh in meshes)])
    mesh_indices = weights[1:].searchsorted(rng.random(count) * weights[-1])
    return [
        meshes[mesh_indices[row]]
        if is_mesh[row]
        else get_procedural_shape(TRAINING_SERIES, seed, int(numbers[row]))
        for row in range(count)
    ]


def sample_farthest(points: Tensor, count: int) -> Tensor:
    return ops.gather(points, ops.fps(points, count))


def repeat_points(points: Tensor, count: int) -> Tensor:
    return points[:, torch.arange(count, device=points.device) % points.shape[1]]


def jitter_frame(frame: Frame, rng: BatchRandomGenerator, has_up: Tensor | None = None) -> Frame:
    """Randomise the axis signs, which also mirrors the object, and the scale. A known up keeps its sign."""
    is_positive = rng.bernoulli(0.5, 1, 3)
    if has_up is not None:
        is_positive[..., 0] |= has_up
    axes = torch.where(is_positive, frame.axes, -frame.axes)
    return Frame(frame.centre, axes, frame.scale * SCALE_JITTER ** rng.uniform(-1, 1, 1, 1))


def _scan_solids(solids: Solids, is_street_object: Tensor, count: int, rng: BatchRandomGenerator) -> Views:
    """Scan the batch's first rows from one view, and the others from several."""
    rounding = np.random.default_rng(rng.key).random()
    single_rng, multi_rng = rng.split(rng.batch_size - int(rng.batch_size * MULTI_VIEW_FRACTION + rounding))
    boundary = single_rng.row_count
    views = []
    if single_rng.row_count:
        views.append(
            scan_single_view(solids.triangles[:boundary], is_street_object[:boundary], count, single_rng)
        )
    if multi_rng.row_count:
        views.append(scan_multi_view(solids.select(slice(boundary, None)), count, multi_rng))
    return Views(*map(torch.cat, zip(*views, strict=True)))


def _subsample_views(views: Views, count: int, rng: BatchRandomGenerator) -> Views:
    """Make some scans sparse, add outliers to some, and keep `count` points in farthest-point order."""
    candidate_count = views.points.shape[1]
    distinct_count = torch.where(rng.bernoulli(0.12), rng.log_uniform(40, 3000), candidate_count).long()
    is_outlier = rng.bernoulli(0.12 * (distinct_count > 300))
    is_outlier = is_outlier & rng.bernoulli(rng.log_uniform(0.0005, 0.012), candidate_count)
    displacement = rng.log_uniform(0.02, 0.15, 1, 1) * rng.normal(candidate_count, 3)
    points = views.points + is_outlier[..., None] * displacement
    candidates = torch.arange(candidate_count, device=rng.device) % distinct_count
    indices = candidates.gather(1, ops.fps(ops.gather(points, candidates), count))
    return views._replace(
        points=ops.gather(points, indices), directions=ops.gather(views.directions, indices)
    )


def _sample_evidence(
    views: Views, floor_height: Tensor, has_evidence: Tensor, frame_name: str, rng: BatchRandomGenerator
) -> tuple[Frame, ScanBatch]:
    """Return the frame, and in it the scans with a random, slightly inexact subset of their evidence."""
    has_view = has_evidence & rng.bernoulli(0.88)
    has_up = has_evidence & rng.bernoulli(0.66)
    has_support = has_up & views.has_floor & rng.bernoulli(0.8)
    has_free_space = has_view & rng.bernoulli(0.35 + 0.3 * has_up)
    y_axis = functional.pad(torch.ones_like(floor_height), (1, 1))
    up = functional.normalize(y_axis + rng.log_uniform(0.003, 0.04) * rng.normal(3), dim=-1) * has_up
    floor_point = y_axis * (floor_height + rng.log_uniform(0.002, 0.025) * rng.normal())

    frame = Frame.identity(rng.device)
    if frame_name == "scan":
        frame = jitter_frame(Frame.fit(views.points, up), rng, has_up)
    axes = frame.axes.float()
    frame_up = (up[:, None] @ axes)[:, 0]
    support_height = (frame.to_frame(floor_point[:, None])[:, 0] * frame_up).sum(-1, keepdim=True)
    to_object = torch.cat([frame.axes / frame.scale, frame.centre.mT], 2).float()
    projection = views.projection[..., :3] @ to_object + functional.pad(views.projection[..., 3:], (3, 0))
    return frame, ScanBatch(
        frame.to_frame(views.points),
        views.directions @ axes * has_view[..., None],
        frame_up,
        torch.cat([has_support, support_height * has_support], -1),
        projection,
        views.free_depth * has_free_space[..., None],
    )


def _sample_queries(surface: Tensor, scan: Tensor, sizes: PairSizes, rng: BatchRandomGenerator) -> Tensor:
    """Return (B, queries, 3) positions: five eighths near the surface, and an eighth of each other kind."""
    eighth = sizes.queries // 8
    near, far = repeat_points(surface, sizes.queries - 2 * eighth).split(
        [sizes.queries - 3 * eighth, eighth], 1
    )
    anchors = [near, far, repeat_points(scan, eighth), torch.zeros_like(far)]
    spreads = BLOCK_QUERY_SPREADS if sizes.block_size > 1 else POINT_QUERY_SPREADS
    groups = zip(anchors, spreads, strict=True)
    return torch.cat([anchor + spread * rng.normal(anchor.shape[1], 3) for anchor, spread in groups], 1)


@torch.no_grad()
def draw_pairs(
    shapes: Sequence[Shape],
    sizes: PairSizes,
    key: Sequence[int],
    device: torch.device,
    frame_name: str = "scan",
    rows: slice = ALL_ROWS,
    compiled: bool = False,
) -> Pairs:
    """Scan each shape of `rows` once. The `dataset` frame is the object's: upright, with a diagonal of 1."""
    rng = BatchRandomGenerator(key, len(shapes), device, rows)
    shapes = shapes[rows]
    flags = [
        [shape.category in names for shape in shapes] for names in (STREET_CATEGORIES, UPRIGHT_CATEGORIES)
    ]
    is_street_object, is_upright = _copy_to_device(np.array(flags), device)
    triangles = deform_shapes(stack_shapes(shapes, device), rng)
    if frame_name == "scan":
        triangles = overturn_shapes(triangles, is_upright, rng)
    solids = Solids(normalise_triangles(triangles))
    rng = rng.with_default_shape(1)
    if sizes.queries:
        surface = solids.sample_surface(sizes.truth, rng).points
    else:
        surface = sample_farthest(solids.sample_surface(2 * sizes.truth, rng).points, sizes.truth)

    candidate_count = CANDIDATES_PER_POINT * sizes.scan
    views = _scan_solids(solids, is_street_object, candidate_count, rng)
    # A sheet seen edge-on leaves no scan, so its whole surface replaces the scan.
    is_usable = ((views.points.norm(dim=-1) < 1.5).all(1) & (views.points.std(1).amax(1) > 0.02))[:, None]
    points = torch.where(is_usable[..., None], views.points, repeat_points(surface, candidate_count))
    views = _subsample_views(views._replace(points=points), sizes.scan, rng)
    has_evidence = is_usable & rng.bernoulli(0.68 * sizes.has_evidence)
    floor_height = solids.triangles[..., 1].amin((1, 2))[:, None]
    frame, evidence = _sample_evidence(views, floor_height, has_evidence, frame_name, rng)

    axes = frame.axes.float().expand(len(shapes), 3, 3)
    ground_truth = frame.to_frame(surface)
    if not sizes.queries:
        return Pairs(evidence.points, ground_truth, up=axes[:, 1])
    queries = _sample_queries(ground_truth, evidence.points, sizes, rng)
    offsets = _get_node_offsets(sizes.block_size, device) @ axes.mT / frame.scale.float()
    is_inside, is_thin = solids.label_nodes(frame.to_input(queries).float(), offsets, compiled)
    return Pairs(
        evidence.points,
        ground_truth,
        queries,
        is_inside,
        up=axes[:, 1],
        is_thin=is_thin,
        view_direction=(views.directions @ axes).mean(1) * is_usable,
        evidence=evidence,
    )

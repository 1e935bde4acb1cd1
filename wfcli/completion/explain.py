"""The papers' figures of how their models complete a scan. They show the first pass."""

from collections.abc import Callable
from itertools import batched

import numpy as np
import torch
from PIL import Image, ImageColor
from torch import Tensor

from wfcli import ops
from wfcli.completion.inference.preprocessing import prepare_scan
from wfcli.errors import UsageError
from wfcli.geometry.evidence import Array
from wfcli.models.base import Model
from wfcli.models.sanet.completion import SANet
from wfcli.models.sanet.folding import plane_grid
from wfcli.models.walkformer import WalkFormer
from wfcli.viz.panels import Panel, PanelRenderer
from wfcli.viz.renderer import NEW_COLOUR, SCAN_COLOUR, PointLayer

# Rows of panels, by the name of their figure.
type Figures = dict[str, list[list[Panel]]]
# Converts (N, 3) points from the model's frame to input coordinates.
type Transform = Callable[[Tensor], Array]

GREY = (186, 190, 198)
RED = (214, 48, 49)
BLUE = (28, 92, 220)
COMPARED_START_COUNT = 128  # as in WalkFormer's Fig. 7
SHOWN_WALK_COUNT = 48
PANELS_PER_ROW = 3


def _split_rows(panels: list[Panel]) -> list[list[Panel]]:
    return [list(row) for row in batched(panels, PANELS_PER_ROW)]


def _compare_samplers(
    model: WalkFormer, scan: Tensor, to_input: Transform, generator: torch.Generator
) -> list[Panel]:
    count = min(COMPARED_START_COUNT, model.config.moved)
    samples = {
        "FPS": ops.fps(scan, count),
        "MDS": ops.mds(scan, count),
        f"The model's {model.config.sampler.upper()}": model.select_starting_points(scan, count, generator),
    }
    background = PointLayer(to_input(scan[0]), GREY)
    return [
        Panel(f"{name}: {count} points", [background, PointLayer(to_input(scan[0, indices[0]]), RED, 3)])
        for name, indices in samples.items()
    ]


def _explain_walkformer(
    model: WalkFormer, scan: Tensor, to_input: Transform, generator: torch.Generator
) -> tuple[Tensor, Figures]:
    stages = model.deform(scan, generator)
    scan_panel = Panel("The scan", [PointLayer(to_input(scan[0]), SCAN_COLOUR)])
    step_panels = [scan_panel]
    start_panels = []
    walk_panels = [scan_panel]
    colours = [ImageColor.getrgb(f"hsv({137 * walk % 360},95%,75%)") for walk in range(SHOWN_WALK_COUNT)]
    for step, stage in enumerate(stages, 1):
        before = to_input(stage.before[0])
        after = to_input(stage.after[0])
        starts = stage.starts[0].cpu().numpy()

        displacement = (stage.after - stage.before)[0, stage.starts[0]].norm(dim=1).mean()
        fraction = float(displacement / scan.norm(dim=2).max())
        layers = [PointLayer(np.delete(after, starts, 0), SCAN_COLOUR), PointLayer(after[starts], NEW_COLOUR)]
        step_panels.append(Panel(f"Step {step} moved these by {fraction:.1%} of the scan's radius", layers))

        layers = [PointLayer(before, GREY), PointLayer(before[starts], RED)]
        start_panels.append(Panel(f"Step {step} starts from these", layers))

        paths = before[stage.nodes[0, :SHOWN_WALK_COUNT].cpu().numpy()]
        layers = [PointLayer(before, GREY, 1.2), PointLayer(paths[:, 0], colours[: len(paths)], 3)]
        lines = list(zip(paths, colours, strict=False))
        walk_panels.append(Panel(f"{len(paths)} walks of step {step}", layers, lines))
    return stages[-1].after, {
        "steps": _split_rows(step_panels),
        "starts": [_compare_samplers(model, scan, to_input, generator), *_split_rows(start_panels)],
        "walks": _split_rows(walk_panels),
    }


def _group_by_feature(cloud: Tensor, feature_count: int) -> Tensor:
    """Return (feature_count, M, 3): the points of a (1, N, 3) cloud that each feature generates."""
    return cloud[0].unflatten(0, (feature_count, -1))


def _rank_by_distance(groups: Tensor, scan: Tensor) -> Tensor:
    """Return the indices of `groups`, from the nearest to the scan to the farthest."""
    return ops.knn(groups.mean(1)[None], scan, 1)[0][0, :, 0].argsort()


def _draw_folding(model: SANet, scan: Tensor, cloud: Tensor, to_input: Transform) -> list[list[Panel]]:
    """Follow one seed through the levels, as in SA-Net's Fig. 9."""
    plane_panels: list[Panel] = []
    folded_panels: list[Panel] = []
    seed_count = model.config.levels[0]
    seed_index = int(_rank_by_distance(_group_by_feature(cloud, seed_count), scan)[-1])
    for count in model.config.levels:
        descendants = slice(seed_index * count // seed_count, (seed_index + 1) * count // seed_count)
        radius = float(np.clip(60 / count**0.5, 1.6, 4))
        for panels, caption, points in [
            (plane_panels, f"{count:,} points of the plane", plane_grid(count).numpy()),
            (folded_panels, "Their folded positions", to_input(_group_by_feature(cloud, count).mean(1))),
        ]:
            layers = [PointLayer(points, GREY, radius), PointLayer(points[descendants], BLUE, radius + 1)]
            panels.append(Panel(caption, layers))
    return [plane_panels, folded_panels]


def _explain_sanet(model: SANet, scan: Tensor, to_input: Transform) -> tuple[Tensor, Figures]:
    cloud, levels = model.unfold(scan)
    figures = {"folding": _draw_folding(model, scan, cloud, to_input)}
    if model.config.skip == "none":
        return cloud, figures

    # The second level, as in Fig. 8: one feature that reconstructs the scan, and two that extend it.
    level = levels[1]
    groups = _group_by_feature(cloud, model.config.levels[1])
    ranking = _rank_by_distance(groups, scan)
    scores = list(model.skips)[1].compute_scores(level.features, level.regions.features)[0]  # type: ignore[operator]
    regions = ops.nearest_indices(scan, level.regions.centres, 1)[0, :, 0].cpu().numpy()
    point_panels = []
    attention_panels = []
    ranks = {"on the scan": 0, "off the scan": len(groups) * 3 // 4, "farthest from the scan": -1}
    for location, rank in ranks.items():
        layers = [PointLayer(to_input(cloud[0]), GREY), PointLayer(to_input(groups[ranking[rank]]), RED, 4)]
        point_panels.append(Panel(f"The points of a feature {location}", layers))
        attention = scores[ranking[rank]].cpu().numpy()
        weights = ((attention - attention.min()) / (np.ptp(attention) or 1))[regions, None] ** 2
        caption = f"Its skip-attention, {attention.min():.2f} (grey) to {attention.max():.2f} (red)"
        layers = [PointLayer(to_input(scan[0]), weights * RED + (1 - weights) * GREY, 2.2)]
        attention_panels.append(Panel(caption, layers))
    return cloud, {"attention": [point_panels, attention_panels], **figures}


def check_explainable(model: Model) -> None:
    if not isinstance(model, WalkFormer | SANet):
        raise UsageError(
            f"`explain` has no figures for {model.name}; use `model='walkformer'` or `model='sanet'`"
        )


@torch.no_grad()
def render_explanation(points: Array, model: Model, seed: int, as_is: bool) -> dict[str, Image.Image]:
    """Return the figures, by name, of how `model` completes the (N, 3) `points` of one object."""
    prepared = prepare_scan(points, model.sizes.scan, seed=seed, as_is=as_is)
    scan = prepared.batch.points.to(model.device)

    def to_input(positions: Tensor) -> Array:
        return prepared.frame.to_input(positions[None].cpu())[0].numpy()

    if isinstance(model, SANet):
        cloud, figures = _explain_sanet(model, scan, to_input)
    else:
        assert isinstance(model, WalkFormer)
        generator = torch.Generator(model.device).manual_seed(seed)
        cloud, figures = _explain_walkformer(model, scan, to_input, generator)
    renderer = PanelRenderer(to_input(scan[0]), to_input(cloud[0]))
    return {name: renderer.render_grid(rows) for name, rows in figures.items()}

"""The steps that move points, and the loss."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from wfcli import ops
from wfcli.models.base import Model, PointModel
from wfcli.models.layers import (
    FeaturePropagation,
    PointTransformer,
    SetAbstraction,
    compute_chamfer_terms,
    compute_mean_distance,
    make_activation,
    make_shared_mlp,
    make_zero_linear,
    max_pool,
)
from wfcli.models.walkformer.config import FEATURES, Features, WalkFormerConfig
from wfcli.models.walkformer.encoder import Encoder
from wfcli.models.walkformer.paths import NodewiseMerge, RouteTransformer, make_path_module
from wfcli.models.walkformer.walks import PointSelector, similarity_sampling, walk_graph
from wfcli.pairs import Pairs, PairSizes


class Stage(NamedTuple):
    """The result of one step. A point keeps its index through all steps."""

    before: Tensor  # (B, N, 3)
    after: Tensor  # (B, N, 3)
    starts: Tensor  # (B, M): indices of the starting points, the only ones that move
    nodes: Tensor  # (B, M, L): indices along each walk over `before`, from its start; L is 1 without walks
    moved: Tensor  # (B, M, 3): the starting points, after their move
    walks: Tensor  # (B, M, L, C): the features that the next step receives


class Displacement(nn.Module):
    """Eq. 7 and 8, max-pooled over the walk: a move of at most 1 along each axis."""

    def __init__(self, width: int, features: Features) -> None:
        super().__init__()
        self.relative = features.relative
        self.of_relative = nn.Linear(width, width, bias=False) if features.walk else None
        self.of_neighbours = nn.Linear(width, width, bias=False) if features.neighbours else None
        self.of_start = nn.Linear(width, width)
        self.activation = make_activation(width)
        self.mlp = make_shared_mlp([width, width // 2])
        self.out = make_zero_linear(width // 2, 3)

    def forward(self, walks: Tensor, neighbours: Tensor | None = None) -> Tensor:
        """`neighbours` is (B, M, L - 1, C): as many as a walk has nodes after its start."""
        start = walks[:, :, :1]
        joined = self.of_start(start)
        for layer, others in [(self.of_relative, walks[:, :, 1:]), (self.of_neighbours, neighbours)]:
            if layer is not None and others is not None:
                joined = joined + layer(others - start if self.relative else others)
        # The gain limits how far one update of the last layer displaces the points.
        return (0.15 * self.out(self.mlp(max_pool(self.activation(joined), 2))).float()).tanh()


class Step(nn.Module):
    def __init__(self, config: WalkFormerConfig) -> None:
        super().__init__()
        self.config = config
        self.features = FEATURES[config.features]
        self.encoder = Encoder(config)
        self.selector = PointSelector(config) if self.features.walk else None
        self.route = make_path_module(config.path, config.width)
        self.displacement = Displacement(config.width, self.features)

    def sample(
        self, points: Tensor, count: int, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return every point's features, and the indices of `count` starting points."""
        config = self.config
        order = ops.fps(points, max(count, points.shape[1] // 4))
        noise = points.new_empty(*points.shape[:2], config.noise_channels).normal_(generator=generator)
        features = self.encoder(points, noise, ops.gather(points, order))
        starts = ops.mds(points, count) if config.sampler == "mds" else order[:, :count]
        if config.sampler == "nss":
            starts = similarity_sampling(
                points, features, starts, config.sampling_radius, config.neighbours, config.grouping
            )
        return features, starts

    def forward(
        self, points: Tensor, previous: Stage | None, radius: float, generator: torch.Generator | None = None
    ) -> Stage:
        config = self.config
        # Gradients reach earlier steps through the sum of displacements, not through this step's encoder.
        detached = points.detach()
        features, starts = self.sample(detached, config.moved, generator)
        if self.selector is None:
            nodes = starts[..., None]
            walks = ops.gather(features, nodes)
        else:
            walks, nodes = self.selector(features, walk_graph(detached, config.neighbours), starts)
        origins = ops.gather(points, starts)
        if self.route is not None:
            previous_ends = origins if previous is None else previous.moved
            previous_walks = walks.clone() if previous is None else previous.walks
            nearest_walks = ops.nearest_indices(origins, previous_ends, config.neighbours)
            walks = self.route(walks, previous_walks, nearest_walks)
        neighbours = None
        if self.features.neighbours:
            graph = walk_graph(detached, config.walk_length - 1)
            neighbours = ops.gather(features, ops.gather(graph, starts))
        moved = origins + radius * self.displacement(walks, neighbours)
        after = points.scatter(1, starts[..., None].expand_as(moved), moved)
        return Stage(points, after, starts, nodes, moved, walks)


class WalkFormer(PointModel):
    name = "walkformer"
    config_type = WalkFormerConfig
    draws_noise = True

    def __init__(self, config: WalkFormerConfig) -> None:
        super().__init__(config)
        self.steps = nn.ModuleList(Step(config) for _ in config.radii)

    @property
    def sizes(self) -> PairSizes:
        return PairSizes(scan=self.config.points, truth=self.config.points)

    def get_compilable_modules(self) -> list[nn.Module]:
        layers = (SetAbstraction, PointTransformer, FeaturePropagation)
        kinds = (*layers, PointSelector, RouteTransformer, NodewiseMerge, Displacement)
        return [module for module in self.modules() if isinstance(module, kinds)]

    def deform(self, points: Tensor, generator: torch.Generator | None = None) -> list[Stage]:
        """Return the result of each step for a (B, N, 3) scan."""
        stages: list[Stage] = []
        for step, radius in zip(self.steps, self.config.radii, strict=True):
            stages.append(step(points, stages[-1] if stages else None, radius, generator))
            points = stages[-1].after
        return stages

    def forward(self, scan: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.deform(scan, generator)[-1].after

    def select_starting_points(
        self, points: Tensor, count: int, generator: torch.Generator | None = None
    ) -> Tensor:
        """(B, count) distinct indices by the model's sampler, on the first step's features."""
        return next(iter(self.steps)).sample(points, count, generator)[1]  # type: ignore[operator]

    def load_parent_weights(self, parent: Model) -> None:
        """Steps that the parent lacks start as copies of its last step, with zero displacement."""
        inherited = list(parent.get_submodule("steps").children())
        for index, step in enumerate(self.steps):
            step.load_state_dict(inherited[min(index, len(inherited) - 1)].state_dict())
            if index >= len(inherited):
                for weight in step.get_submodule("displacement.out").parameters():
                    nn.init.zeros_(weight)

    def compute_loss(self, pairs: Pairs) -> Tensor:
        """Eq. 11, with means over points in place of sums, and the other terms that have a weight."""
        config = self.config
        ground_truth = pairs.truth
        stages = self.deform(pairs.scan)
        terms = []
        for stage in stages:
            terms += compute_chamfer_terms(stage.after, ground_truth)  # Eq. 9
            terms.append(
                config.matching_weight * compute_mean_distance(ops.knn(stage.moved, ground_truth, 1)[0])
            )  # Eq. 10
            if config.moving_weight:
                terms.append(
                    config.moving_weight
                    * compute_mean_distance((stage.after - stage.before).square().sum(-1))
                )
        if config.emd_weight:
            # Leaving a scanned surface first raises Eq. 9, so the first step gets explicit targets.
            unseen = ops.knn(ground_truth, pairs.scan, 1)[0][..., 0].topk(config.moved).indices
            matches = [(stages[0].moved, ops.gather(ground_truth, unseen))]
            matches += [
                (stages[index].after, ground_truth)
                for index in sorted({1, len(stages) - 1})
                if 0 < index < len(stages)
            ]
            terms += [config.emd_weight * ops.emd(*match, tolerance=0.1).mean() for match in matches]
        return torch.stack(terms).sum()

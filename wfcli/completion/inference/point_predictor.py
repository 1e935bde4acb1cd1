"""Predicts surfaces with a point model."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from wfcli.completion.inference.passes import AXIS_SIGNS
from wfcli.completion.inference.preprocessing import PreparedScan
from wfcli.completion.patches import fit_patches
from wfcli.completion.prediction import Prediction
from wfcli.devices import use_mixed_precision
from wfcli.models.base import PointModel


class PointPredictor:
    uses_evidence = False

    def __init__(self, model: PointModel, seed: int) -> None:
        self.model = model
        self.seed = seed

    def _create_generator(self) -> torch.Generator:
        """Each scan gets its own generator, so its noise depends neither on other scans nor on threads."""
        return torch.Generator(self.model.device).manual_seed(self.seed)

    def predict(self, scans: Sequence[PreparedScan], pass_count: int | None) -> list[Prediction]:
        """Pool the points of `pass_count` passes, by default one for each choice of axis signs."""
        device = self.model.device
        table = [AXIS_SIGNS[index % len(AXIS_SIGNS)] for index in range(pass_count or len(AXIS_SIGNS))]
        signs = torch.tensor(table, dtype=torch.float32, device=device)[:, None]
        with use_mixed_precision(device):
            clouds = [
                self.model(scan.batch.points.to(device) * signs, self._create_generator()) for scan in scans
            ]
        return [
            scan.create_prediction(fit_patches((cloud * signs).flatten(0, 1).cpu()))
            for scan, cloud in zip(scans, clouds, strict=True)
        ]

    def predict_in_frame(self, scans: Tensor, count: int) -> Sequence[Tensor]:
        """Return a cloud for each of (B, N, 3) `scans`, of at least `count` points if the model draws noise.

        The model runs in float32, because rounding in bfloat16 depends on the batch size.
        """
        if not self.model.draws_noise:
            return self.model(scans).unbind()
        pass_count = math.ceil(count / scans.shape[1])
        return [
            self.model(scan.expand(pass_count, -1, -1), self._create_generator()).flatten(0, 1)
            for scan in scans
        ]

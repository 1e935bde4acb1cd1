"""The shipped weights score what their model cards state."""

import re

import numpy as np
import pytest

import wfcli
from wfcli.evaluation.metrics.completion import score_completion
from wfcli.models.checkpoint import WEIGHTS_DIRECTORY

# The point models are slow on a CPU, so they are scored on two scans.
SCAN_IDS = {
    "surface": ["01184", "05117", "06145", "06188", "07136", "09868"],
    "walkformer": ["01184", "06188"],
    "sanet": ["01184", "07136"],
}


@pytest.mark.parametrize("model", SCAN_IDS)
def test_real_scans_score_as_the_card_states(model, test_data):
    card = (WEIGHTS_DIRECTORY / f"{model}.md").read_text(encoding="utf-8")
    actual = []
    expected = []
    for scan_id in SCAN_IDS[model]:
        row = re.search(rf"^\| {scan_id} \|(.*)\|$", card, re.M)[1].split("|")
        expected.append([float(cell) for cell in row[-3:]])
        scan, ground_truth = (
            wfcli.read(test_data / "redwood" / kind / f"{scan_id}.ply").points
            for kind in ("partial", "complete")
        )
        scores = score_completion(scan, wfcli.complete(scan, model).points, ground_truth)
        actual.append([scores.cd, scores.fill, scores.roughness])
    # The tolerances cover bfloat16 on processors that have it.
    np.testing.assert_array_less(np.abs(np.mean(actual, 0) - np.mean(expected, 0)), [0.06, 0.03, 0.015])

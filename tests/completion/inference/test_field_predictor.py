"""The evaluator, with a model whose field is known: a shell around the scan."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from wfcli import ops
from wfcli.completion.inference import passes
from wfcli.completion.predict import convert_for_inference, predict, predict_in_frame, predict_objects
from wfcli.devices import use_mixed_precision
from wfcli.geometry.evidence import Evidence
from wfcli.models.base import Code, FieldModel
from wfcli.models.checkpoint import build_model
from wfcli.pairs import NODE_OFFSETS, PairSizes, ScanBatch


class ShellModel(FieldModel):
    uses_evidence = True
    device = torch.device("cpu")
    sizes = PairSizes(scan=128)

    def __init__(self, up_certainty=0.0, slope=100, radius=0.06):
        super().__init__(None)
        self.up_certainty = up_certainty
        self.slope = slope
        self.radius = radius
        self.encoded = []
        self.query_shapes = set()
        self.query_count = 0

    def encode(self, scan):
        self.encoded.append(scan)
        up = self.up_certainty * torch.nn.functional.normalize(scan.points[:, 0], dim=-1)
        return Code([], up, up)

    def decode(self, scan, code, centres):
        self.query_shapes.add(centres.shape)
        self.query_count += centres.shape[1]
        nodes = (centres[:, :, None] + NODE_OFFSETS).flatten(1, 2)
        distances = ops.knn(nodes, scan.points, 1)[0].sqrt()
        return self.slope * (self.radius - distances.view(*centres.shape[:2], -1))


def sample_curve(frequency=3):
    """A curve without any symmetry."""
    t = np.linspace(0, 1, 128)
    return np.column_stack([t**1.3, 0.3 * np.sin(frequency * t**2 + 1), 0.4 * np.cos(5 * t) * t])


@pytest.mark.parametrize("up_certainty", [0, 1])
@pytest.mark.parametrize("pass_count", [1, 2, 5])
def test_all_passes_and_stages_agree_on_the_surface(pass_count, up_certainty):
    model = ShellModel(up_certainty)
    prediction = predict(sample_curve(), model, passes=pass_count)
    assert len(model.encoded) == pass_count
    distances = KDTree(prediction.sample).query(prediction.patches.centres)[0]
    assert np.median(distances) == pytest.approx(0.06 - prediction.grid.growth, abs=0.01)
    assert distances.std() < 0.003
    assert prediction.up.norm() <= up_certainty + 1e-6


@pytest.mark.parametrize(
    ("slope", "up_certainty", "evidence", "expected_has_up"),
    [
        (200, 1, Evidence(), [False]),
        (10, 0.2, Evidence(), [False, False]),
        (10, 1, Evidence(), [False, True]),
        (10, 1, Evidence(up=np.eye(3)[2]), [True, True]),
    ],
)
def test_only_an_uncertain_solid_gets_a_second_pass(slope, up_certainty, evidence, expected_has_up):
    model = ShellModel(up_certainty, slope, radius=0.035)
    predict(sample_curve(), model, evidence)
    assert [bool(scan.up.any()) for scan in model.encoded] == expected_has_up


@pytest.mark.parametrize(("slope", "is_decoded_again"), [(10, True), (5000, False)])
def test_the_second_stage_decodes_only_uncertain_blocks(slope, is_decoded_again):
    models = [ShellModel(slope=slope), ShellModel(slope=slope)]
    for pass_count, model in enumerate(models, 1):
        assert len(predict(sample_curve(), model, passes=pass_count).patches) > 1000
    assert (models[1].query_count > 1.5 * models[0].query_count) == is_decoded_again


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_conversion_for_inference_keeps_the_logits(has_bfloat16, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    torch.manual_seed(0)
    sizes = {"points": 64, "tokens": 16, "width": 64, "blocks": 1, "head_width": 64, "head_blocks": 1}
    model = build_model("surface", sizes).requires_grad_(False)
    for weight in model.parameters():
        weight.normal_(0, 0.1)
    scan = ScanBatch.from_points(torch.rand(1, 64, 3))

    def compute_logits():
        with use_mixed_precision(model.device):
            return model.decode(scan, model.encode(scan), scan.points[:, :8])

    expected = compute_logits()
    convert_for_inference(model)
    assert (model.logit_head.weight.dtype == torch.bfloat16) == has_bfloat16
    torch.testing.assert_close(compute_logits(), expected)


def test_a_model_without_evidence_gets_none_but_the_prediction_keeps_up():
    model = ShellModel()
    model.uses_evidence = False
    prediction = predict(sample_curve(), model, Evidence(np.ones(3), up=np.eye(3)[2]))
    assert not model.encoded[0].up.any()
    assert not model.encoded[0].directions.any()
    np.testing.assert_allclose(prediction.frame.axes[0] @ prediction.up.double(), [0, 0, 1], atol=1e-6)


def test_objects_that_share_calls_get_the_results_that_they_get_alone(monkeypatch):
    objects = [(sample_curve(frequency), Evidence()) for frequency in (2, 3, 4)]
    expected = list(predict_objects(objects, ShellModel(1), passes=3))
    # The batch sizes that CUDA uses, on a smaller scale.
    monkeypatch.setitem(passes.ROW_COUNT, "cpu", 4)
    monkeypatch.setitem(passes.MAX_ROW_BLOCKS, "cpu", 32)
    monkeypatch.setitem(passes.BLOCK_COUNT_STEP, "cpu", 32)
    model = ShellModel(1)
    for actual, alone in zip(predict_objects(objects, model, passes=3), expected, strict=True):
        torch.testing.assert_close(actual.grid.values, alone.grid.values)
    assert len(model.encoded) == 3
    assert model.query_shapes == {(4, 32, 3)}


def test_the_decoder_is_called_with_few_shapes():
    """oneDNN caches a kernel for each shape, so arbitrary shapes would leak memory in a loop."""
    model = ShellModel()
    predict(sample_curve(), model)
    assert model.query_shapes <= {(1, count, 3) for count in range(8, 129, 8)}


@pytest.mark.parametrize("count", [100, 20_000])
def test_the_raw_output_has_the_requested_count(count):
    scans = torch.from_numpy(sample_curve() - 0.3).float()[None]
    points = predict_in_frame(ShellModel(), scans, count, 0)
    assert points.shape == (1, count, 3)
    assert KDTree(scans[0]).query(points[0])[0].max() < 0.07

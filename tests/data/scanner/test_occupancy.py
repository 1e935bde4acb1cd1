import numpy as np
import pytest
import torch

from tests.data.analytic_shapes import CUBE, RADIUS, SPHERE, create_rng, stack_copies
from wfcli.data.scanner.occupancy import Solids
from wfcli.pairs import SOLID_GROWTH


def test_the_interior_is_the_dilated_solid():
    centres = create_rng().uniform(-0.5, 0.5, 5000, 3)
    offsets = 0.03 * create_rng().normal(8, 3)
    is_inside, is_thin = Solids(stack_copies(SPHERE)).label_nodes(centres, offsets)
    height = (centres[:, :, None] + offsets[:, None]).norm(dim=-1) - RADIUS
    assert is_inside[height < 0].all()
    assert not is_inside[height > 2 * SOLID_GROWTH].any()
    assert is_inside[(height - SOLID_GROWTH).abs() < SOLID_GROWTH].float().mean() == pytest.approx(
        0.5, abs=0.2
    )
    assert not is_thin[height < -0.02].any()


def test_a_sheet_has_a_thin_interior():
    sheet = Solids(stack_copies([[[0, 0, 0], [1, 0, 0], [0, 0, 1]]]))
    labels = sheet.label_nodes(torch.tensor([[[-0.1, 0.0, -0.1], [-0.1, 0.03, -0.1]]]), torch.zeros(1, 1, 3))
    assert [label.flatten().tolist() for label in labels] == [[True, False]] * 2


def test_surface_samples_are_uniform_face_outward_and_skip_interior_faces():
    nested_cubes = np.concatenate([CUBE[:6], CUBE[6:, ::-1], 0.7 * CUBE])
    sample = Solids(stack_copies(nested_cubes)).sample_surface(3000, create_rng())
    points = sample.points[0]
    torch.testing.assert_close(points.abs().amax(1), torch.full((3000,), RADIUS))
    torch.testing.assert_close((points * sample.normals[0]).sum(1), torch.full((3000,), RADIUS))
    assert torch.cat([points, -points], 1).argmax(1).bincount().min() > 450

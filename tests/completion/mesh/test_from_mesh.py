from dataclasses import replace

import numpy as np
import pytest
import trimesh

from tests.completion.mesh import solids
from tests.completion.mesh.solids import (
    RADIUS,
    check_solid,
    measure_retained_fraction,
    measure_sphere_distance,
    repair_mesh,
)
from wfcli.completion.mesh.api import measure_mesh, sample_scan_surface
from wfcli.completion.mesh.repair.partial_surface import PartialSurface
from wfcli.io import Mesh

BALL = trimesh.creation.icosphere(4, RADIUS)
SPHERE = Mesh(BALL.vertices, BALL.faces, np.rint(127 * BALL.vertices / RADIUS + 128).astype(np.uint8))
CENTRES = BALL.triangles_center
OPEN_SPHERE = SPHERE.select_faces(CENTRES[:, 2] > -0.7 * RADIUS)


def test_a_closed_mesh_is_unchanged():
    result = repair_mesh(measure_sphere_distance, SPHERE, error=0.03)
    for name in ("vertices", "faces", "colors"):
        assert np.array_equal(getattr(result, name), getattr(SPHERE, name))
    assert measure_mesh(result)["measured_fraction"] == 1


def test_faces_and_colours_are_kept_and_the_patch_is_marked():
    result = repair_mesh(measure_sphere_distance, OPEN_SPHERE)
    assert check_solid(result).volume == pytest.approx(BALL.volume, 0.005)
    count = len(OPEN_SPHERE.vertices)
    assert np.array_equal(result.faces[: len(OPEN_SPHERE.faces)], OPEN_SPHERE.faces)
    assert np.array_equal(result.vertices[:count], OPEN_SPHERE.vertices)
    assert np.array_equal(result.colors[:count], OPEN_SPHERE.colors)
    assert np.array_equal(result.synthetic, np.arange(len(result.vertices)) >= count)
    assert np.abs(result.colors[count:, 0] - (127 * result.vertices[count:, 0] / RADIUS + 128)).max() < 16
    assert measure_mesh(result)["measured_fraction"] == pytest.approx(0.85, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_random_holes_with_islands_and_pinched_vertices(seed):
    rng = np.random.default_rng(seed)
    waves = np.sin(CENTRES @ rng.normal(0, 18, (3, 4)) + rng.uniform(0, 6, 4)).sum(axis=1)
    source = SPHERE.select_faces((waves < 0.8) ^ (rng.random(len(waves)) < 0.02))
    result = repair_mesh(measure_sphere_distance, source, error=0.005)
    assert check_solid(result, genus=None).volume == pytest.approx(BALL.volume, 0.03)
    assert measure_retained_fraction(source, result) >= 0.98


def test_a_small_hole_is_triangulated_and_marked():
    result = repair_mesh(measure_sphere_distance, SPHERE.select_faces(np.arange(1, len(SPHERE.faces))))
    assert check_solid(result).volume == pytest.approx(BALL.volume, 1e-6)
    assert result.synthetic.sum() == 1


def test_a_gap_in_a_handle_is_bridged_and_its_tunnel_stays_open():
    torus = trimesh.creation.torus(*solids.TORUS_RADII, 96, 48)
    x, y, _ = torus.triangles_center.T
    source = Mesh(torus.vertices, torus.faces).select_faces(np.abs(np.arctan2(y, x)) > np.pi / 8)
    result = repair_mesh(solids.measure_torus_distance, source)
    assert check_solid(result, genus=1).volume == pytest.approx(torus.volume, 0.01)
    assert measure_retained_fraction(source, result) == 1


@pytest.mark.parametrize("is_hollow", [False, True])
def test_an_open_tube_gets_flat_caps(is_hollow):
    def measure_distance(nodes):
        radial = np.linalg.norm(nodes[..., :2], axis=-1) - 0.12
        return np.maximum(np.abs(radial) if is_hollow else radial, np.abs(nodes[..., 2]) - 0.2)

    cylinder = trimesh.creation.cylinder(0.12, 0.4, sections=48)
    source = Mesh(cylinder.vertices, cylinder.faces).select_faces(np.abs(cylinder.face_normals[:, 2]) < 0.5)
    result = repair_mesh(measure_distance, source, error=0.01)
    assert check_solid(result).volume == pytest.approx(cylinder.volume, 1e-6)
    assert (np.abs(result.vertices[:, 2]) == 0.2).all()


def test_a_missing_rim_joins_the_two_walls_and_is_not_capped():
    def measure_distance(nodes):
        radial = np.abs(np.linalg.norm(nodes[..., :2], axis=-1) - 0.13) - 0.02
        return np.maximum(radial, np.abs(nodes[..., 2]) - 0.1)

    pipe = trimesh.creation.annulus(0.11, 0.15, 0.2, sections=64)
    source = Mesh(pipe.vertices, pipe.faces).select_faces(pipe.face_normals[:, 2] < 0.5)
    assert check_solid(repair_mesh(measure_distance, source), genus=1).volume == pytest.approx(
        pipe.volume, 0.06
    )


@pytest.mark.parametrize("defect", ["inverted", "mixed winding", "unwelded", "double-sided", "fin"])
def test_common_defects_give_the_same_solid(defect):
    vertices = OPEN_SPHERE.vertices
    faces = OPEN_SPHERE.faces
    is_reversed = np.random.default_rng(0).random((len(faces), 1)) < 0.6
    source = {
        "inverted": Mesh(vertices, faces[:, ::-1]),
        "mixed winding": Mesh(vertices, np.where(is_reversed, faces[:, ::-1], faces)),
        "unwelded": Mesh(vertices[faces].reshape(-1, 3), np.arange(faces.size).reshape(-1, 3)),
        "double-sided": Mesh(vertices, np.vstack([faces, faces[:, ::-1]])),
        "fin": Mesh(
            np.vstack([vertices, 1.1 * vertices[faces[0, 0]]]), [*faces, [*faces[0, :2], len(vertices)]]
        ),
    }[defect]
    samples = sample_scan_surface(source)
    assert (np.vecdot(samples.normals, samples.points) > 0).mean() > 0.99
    result = repair_mesh(measure_sphere_distance, source)
    assert check_solid(result).volume == pytest.approx(BALL.volume, 0.005)
    assert measure_retained_fraction(OPEN_SPHERE, result) > 0.999


def test_a_distant_fragment_is_dropped():
    count = len(OPEN_SPHERE.vertices)
    vertices = np.vstack([OPEN_SPHERE.vertices, 1e7 + 0.001 * np.eye(3)])
    source = Mesh(vertices, np.vstack([OPEN_SPHERE.faces, count + np.arange(3)]))
    result = repair_mesh(measure_sphere_distance, source)
    assert check_solid(result).volume == pytest.approx(BALL.volume, 0.005)
    assert measure_retained_fraction(OPEN_SPHERE, result) == 1


def test_a_few_intersecting_faces_are_replaced():
    vertices = OPEN_SPHERE.vertices.copy()
    top = vertices[:, 2].argmax()
    vertices[top] += [0.04, 0, -0.002]
    source = Mesh(vertices, OPEN_SPHERE.faces)
    assert solids.count_crossings(source, 24) > 0
    result = repair_mesh(measure_sphere_distance, source)
    assert solids.count_crossings(result, 24) == 0
    assert measure_retained_fraction(source, result) > 0.99


def test_an_inverted_closed_mesh_is_turned_outward():
    result = repair_mesh(measure_sphere_distance, replace(SPHERE, faces=SPHERE.faces[:, ::-1]))
    assert np.array_equal(result.faces, SPHERE.faces)


def test_a_flat_sheet_gets_a_thickness():
    sheet = trimesh.Trimesh(
        [[-0.2, -0.2, 0], [0.2, -0.2, 0], [0.2, 0.2, 0], [-0.2, 0.2, 0]], [[0, 1, 2], [0, 2, 3]]
    )
    source = Mesh(sheet.vertices, sheet.faces)
    result = repair_mesh(lambda nodes: (np.abs(nodes) - [0.2, 0.2, 0]).max(axis=-1), source)
    assert 0.16 * 0.003 < check_solid(result).volume < 0.16 * 0.02
    assert measure_retained_fraction(source, result) == 1


def test_a_mesh_that_cannot_be_stitched_is_remeshed_with_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(PartialSurface, "close_gaps", lambda *_: False)
    result = repair_mesh(measure_sphere_distance, OPEN_SPHERE)
    assert check_solid(result).volume == pytest.approx(BALL.volume, 0.01)
    assert "remeshed" in caplog.text

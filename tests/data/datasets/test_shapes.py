import numpy as np
import pytest
import trimesh

from tests.data.analytic_shapes import RADIUS
from wfcli.data.datasets.shapes import MAX_TRIANGLES, create_shape, load_shapes
from wfcli.errors import FileError


def test_a_fine_mesh_at_map_coordinates_is_centred_and_simplified():
    sphere = trimesh.creation.icosphere(5)
    shape = create_shape("sphere", "", sphere.vertices + 5e6, sphere.faces)
    assert 2000 < len(shape.triangles) <= MAX_TRIANGLES < len(sphere.faces)
    assert np.abs(np.linalg.norm(shape.triangles, axis=-1) - RADIUS).max() < 0.015


def test_mesh_files_are_split_and_take_categories_from_their_directories(tmp_path):
    for index in range(10):
        directory = tmp_path / ("odd" if index % 2 else "even")
        directory.mkdir(exist_ok=True)
        trimesh.creation.box((1, 2, 1 + index)).export(directory / f"{index}.STL", "stl")
    splits = load_shapes(tmp_path)
    assert (len(splits.train), len(splits.held_out)) == (9, 1)
    assert {shape.category for shape in splits.train} == {"odd", "even"}
    (tmp_path / "meshes.npz").write_text("no")
    with pytest.raises(FileError, match="not a usable pack"):
        load_shapes(tmp_path)


def test_packs_in_subdirectories_are_merged_with_their_splits_and_weights(tmp_path):
    box = trimesh.creation.box()
    for category in ("chair", "shoe"):
        (tmp_path / category).mkdir()
        (tmp_path / category / "meshes.csv").write_text(
            f"name,category,split\na,{category},train\nb,{category},val\n"
        )
        np.savez(
            tmp_path / category / "meshes.npz",
            vertices=np.tile(box.vertices, (2, 1)),
            faces=np.tile(box.faces, (2, 1)),
            vertex_offsets=[0, 8, 16],
            face_offsets=[0, 12, 24],
        )
    splits = load_shapes(tmp_path)
    assert [(shape.name, shape.weight) for shape in splits.train] == [("a", 2), ("a", 0.4)]
    assert [shape.name for shape in splits.held_out] == ["b", "b"]

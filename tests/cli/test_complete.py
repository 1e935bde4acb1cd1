import json
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
import torch
import trimesh
from PIL import Image
from plyfile import PlyData, PlyElement
from scipy.spatial import KDTree

import wfcli
from tests.completion.scene.tabletops import BRICK, CAN, INTRINSICS, render_frame
from wfcli.completion.scene.instances import Instance, SkipReason
from wfcli.completion.scene.segmentation import Segmentation

EXAMPLE = Path("examples/scan.ply").absolute()
NEEDS_NO_GPU = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is available")


@pytest.fixture(scope="module")
def points():
    return wfcli.read(EXAMPLE).points[::4]


def test_readme_command_writes_a_cloud_a_mesh_and_a_preview(run_command):
    (report,) = run_command("complete -o out.ply --preview out.png --mesh out.glb --json", EXAMPLE).records
    assert report["model"] == "surface"
    assert PlyData.read("out.ply")["vertex"].count == report["input_points"] + report["new_points"]
    mesh = trimesh.load_mesh("out.glb")
    assert mesh.is_volume
    assert report["volume"] == report["objects"][0]["mesh"]["volume"] == pytest.approx(mesh.volume, rel=1e-3)
    red, _, blue = np.asarray(Image.open("out.png").convert("RGB"), dtype=int).transpose(2, 0, 1)
    before, after, *_ = np.array_split(red > blue + 60, 3)
    assert before.mean() < 0.001 < 0.02 < after.mean()


def test_counts_of_one_are_singular(run_command):
    np.save("in.npy", np.zeros((1, 3)))
    result = run_command("complete in.npy -o out.ply --points 1 --passes 1")
    assert "1 new point after" in result.stdout
    assert "1 distinct point," in result.stderr


def test_ply_keeps_its_rows_and_new_points_get_attributes(run_command, points):
    fields = [(name, "f4") for name in ("x", "y", "z", "nx", "ny", "nz")]
    rows = np.zeros(len(points), [*fields, ("red", "u1"), ("green", "u1"), ("blue", "u1"), ("ticket", "i4")])
    rows["x"], rows["y"], rows["z"] = points.T
    rows["nz"] = 1
    rows["red"] = np.arange(len(rows)) % 200 + 1
    rows["ticket"] = np.arange(len(rows))
    PlyData([PlyElement.describe(rows, "vertex")]).write("in.ply")
    (report,) = run_command(
        "complete in.ply -o out.ply --points 900 --passes 1 --up y --viewpoint none --json"
    ).records
    assert report["objects"][0]["evidence"] == {"up": {"source": "option", "value": [0, 1, 0]}}
    old, new = np.split(PlyData.read("out.ply")["vertex"].data, [len(rows)])
    assert len(new) == 900
    assert all(np.array_equal(old[name], rows[name]) for name in rows.dtype.names)
    assert (old["scalar_synthetic"].max(), new["scalar_synthetic"].min()) == (0, 1)
    assert 0 <= new["scalar_confidence"].min() < new["scalar_confidence"].max() <= 1
    positions, normals = (np.stack([new[prefix + axis] for axis in "xyz"], 1) for prefix in ("", "n"))
    assert np.mean(new["red"] == rows["red"][KDTree(points).query(positions)[1]]) > 0.97
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1, atol=1e-4)
    assert np.mean(((positions - positions.mean(0)) * normals).sum(1) > 0) > 0.7


def test_georeferenced_laz_keeps_its_records(run_command, points):
    header = laspy.LasHeader(point_format=3)
    header.scales = [0.001] * 3
    header.offsets = [650_000, 4_900_000, 0]
    header.add_crs(pyproj.CRS(32632))
    survey = laspy.LasData(header)
    survey.xyz = points + header.offsets
    survey.intensity = np.arange(len(points)) + 1
    survey.write("in.laz")

    result = run_command("complete in.laz -o out.npy --mesh out.stl --passes 1")
    assert (result.status, result.stderr.count("\n"), Path("out.npy").exists()) == (1, 1, False)
    assert ".ply" in result.stderr

    assert run_command("complete in.laz -o out.laz --mesh out.obj --passes 1").status == 0
    actual = laspy.read("out.laz")
    for name in survey.points.array.dtype.names:
        assert np.array_equal(actual.points.array[name][: len(points)], survey.points.array[name])
    assert np.asarray(actual.synthetic).tolist() == [0] * len(points) + [1] * (
        len(actual.points) - len(points)
    )
    assert actual.intensity.min() > 0
    assert np.abs(trimesh.load_mesh("out.obj").vertices - survey.xyz.mean(0)).max() < 2
    assert pyproj.CRS(Path("out.prj").read_text()).to_epsg() == 32632


def test_only_new_points_of_a_binary_file_with_named_columns(run_command, points):
    np.pad(points, ((0, 0), (1, 1)), constant_values=0.5).astype("<f4").tofile("in.bin")
    command = "complete in.bin -o out.bin --columns ring,x,y,z,intensity --only-new --points 77 --passes 1"
    assert run_command(command).status == 0
    assert np.fromfile("out.bin", "<f4").reshape(77, -1)[:, -1].tolist() == [0.5] * 77


def test_split_meshes_are_summarised_once_with_their_bodies(run_command, points, monkeypatch):
    spheres = [trimesh.creation.icosphere(1).apply_translation([3 * index, 0, 0]) for index in range(2)]
    merged = trimesh.util.concatenate(spheres)
    mesh = wfcli.Mesh(merged.vertices, merged.faces, synthetic=np.ones(len(merged.vertices), bool))
    monkeypatch.setattr("wfcli.completion.mesh.api.build_mesh", lambda *_, **__: mesh)
    cloud = wfcli.Cloud(np.vstack([points, points + 9]), {"id": np.repeat([1, 2], len(points))})
    wfcli.write(cloud, "in.ply")
    result = run_command("complete in.ply -o out.stl --by id --split-meshes --passes 1")
    summary, *paths = result.stdout.splitlines()
    assert summary.startswith("out-*.stl: closed meshes of 320 faces in 2 files")
    assert "4 separate bodies" in summary
    assert paths == ["out-object-1.stl", "out-object-2.stl"]
    assert result.stderr.count("left out") == 1


def test_mesh_with_a_hole_is_closed_and_keeps_its_vertices(run_command):
    sphere = trimesh.creation.icosphere(3)
    sphere.update_faces(sphere.triangles_center[:, 0] < 0.8)
    sphere.remove_unreferenced_vertices()
    sphere.export("in.obj")
    result = run_command("complete in.obj -o out.off --passes 1")
    assert "a closed mesh of" in result.stdout
    assert "--scene" not in result.stderr
    closed = trimesh.load_mesh("out.off")
    assert closed.is_volume
    assert closed.volume == pytest.approx(4 / 3 * np.pi, rel=0.05)
    assert KDTree(closed.vertices).query(sphere.vertices)[0].max() < 1e-6


def test_directory_of_depth_images_gives_a_mesh_for_each_mask_value(run_command):
    depth, mask = render_frame([CAN, BRICK])
    images = {"depth": depth, "masks": 5 * mask, "photos": np.dstack([100 * mask, 0 * mask, 0 * mask])}
    for directory, pixels in images.items():
        Path(directory).mkdir()
        Image.fromarray(pixels).save(f"{directory}/a.png")
    Path("camera.json").write_text(json.dumps({"cam_K": INTRINSICS.ravel().tolist()}))
    (report,) = run_command(
        "complete depth -o out --camera camera.json --mask masks --color photos --json",
        *["--mesh", "meshes", "--split-meshes", "--faces", 2000],
    ).records
    can, brick = report["objects"]
    assert (can["id"], brick["id"], can["input_points"]) == (5, 10, (mask == 1).sum())
    assert sorted(path.name for path in Path("meshes").glob("*.obj")) == [
        "a.ply-object-10.obj",
        "a.ply-object-5.obj",
    ]
    meshes = [trimesh.load_mesh(entry["mesh"]["file"]) for entry in (can, brick)]
    expected_volumes = [np.prod(CAN.size) * np.pi / 4, np.prod(BRICK.size)]
    assert [mesh.volume for mesh in meshes] == pytest.approx(expected_volumes, rel=0.15)
    assert 1500 < sum(len(mesh.faces) for mesh in meshes) <= 2000
    new_colours = wfcli.read("out/a.ply").colours[depth.size :, 0]
    assert new_colours.tolist() == [100] * can["new_points"] + [200] * brick["new_points"]


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        ("missing.ply -o out.ply", 1, "missing.ply: No such file"),
        ("empty.ply -o out.ply", 1, "empty.ply: the file is empty"),
        ("short.ply -o out.ply", 1, "short.ply: truncated"),
        ("letter.ply -o out.ply", 1, "letter.ply: "),
        ("nan.bin -o out.ply", 1, "nan.bin: none of its"),
        ("none.ply -o out.ply", 1, "none.ply: there are no points"),
        ("scan.ply -o out.ply --model letter.ply", 1, "letter.ply: damaged"),
        ("scan.ply -o out.ply --model other", 1, "other: no such checkpoint"),
        ("scan.ply -o nowhere/out.ply", 1, "does not exist"),
        ("scan.ply -o out.ply --preview nowhere/out.png", 1, "does not exist"),
        ("scan.ply -o out.ply --camera missing.json", 1, "missing.json: No such file"),
        ("scan.ply -o out.ply --mask nan.bin", 1, "nan.bin: damaged, or not an image"),
        ("scan.ply -o out.doc", 2, "out.doc: "),
        ("scan.ply -o scan.ply", 2, "--overwrite"),
        ("scan.ply -o out.ply --mesh out.ply", 2, "same file"),
        ("scan.ply -o out.ply --mesh out.stl --model walkformer", 2, "--model surface"),
        ("scan.ply -o out.ply --points 99999999999", 2, "--points"),
        ("scan.ply -o out.ply --faces 100", 2, "--mesh"),
        ("scan.ply -o out.ply --up 0,0", 2, "--up is '0,0'"),
        ("scan.ply -o out.ply --depth-scale 1000", 2, "--camera"),
        ("scan.ply -o out.ply --device gpu", 2, "auto, cpu"),
        pytest.param("scan.ply -o out.ply --device cuda", 2, "--device cpu", marks=NEEDS_NO_GPU),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(run_command, arguments, status, expected):
    scan = EXAMPLE.read_bytes()
    properties = b"".join(b"property float %c\n" % axis for axis in b"xyz")
    files = {
        "scan.ply": scan,
        "empty.ply": b"",
        "short.ply": scan[:5000],
        "letter.ply": b"Dear Ann,\n" * 9,
        "nan.bin": np.full(40, np.nan, "<f4").tobytes(),
        "none.ply": b"ply\nformat ascii 1.0\nelement vertex 0\n" + properties + b"end_header\n",
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    result = run_command(f"complete {arguments}")
    assert (result.status, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert expected in result.stderr
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == files


def test_directory_of_depth_images_without_a_camera_names_the_option(run_command):
    Path("depth").mkdir()
    Image.new("I;16", (8, 6)).save("depth/a.png")
    result = run_command("complete depth -o out/")
    assert (result.status, result.stderr.count("\n")) == (1, 1)
    assert "depth images need --camera" in result.stderr


def test_scene_with_only_a_too_large_object_names_the_overrides(run_command, points, monkeypatch):
    instance = Instance(0, np.arange(len(points)), skip_reason=SkipReason.TOO_LARGE)
    monkeypatch.setattr(
        "wfcli.completion.pipeline.segment_scan", lambda *_: Segmentation("scene", [instance])
    )
    np.save("in.npy", points)
    result = run_command("complete in.npy -o out.ply")
    assert "1 too large; --object or labels override" in result.stdout
    assert "--object takes it all as one, and --mask, --boxes or --by" in result.stderr

import json
import struct

import numpy as np
import pytest
import trimesh
from PIL import Image

from wfcli import io
from wfcli.errors import FileError
from wfcli.geometry.mesh_sampling import compute_area_vectors, sample_surface

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], "<f4")


def write_glb(path, binary, accessor=None, primitive=None, **entries):
    """Write a file with one node and one primitive, whose positions are the start of `binary`."""
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": 6} | (primitive or {})]}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": 4, "type": "VEC3"} | (accessor or {})
        ],
        "bufferViews": [{"buffer": 0, "byteLength": len(binary)}],
        "buffers": [{"byteLength": len(binary)}],
    }
    text = json.dumps(document | entries).encode()
    chunks = (
        struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    )
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.glb"


@pytest.mark.parametrize(("mode", "order"), [(4, [0, 1, 2, 0, 2, 3]), (5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])])
def test_lists_strips_and_fans_keep_their_winding(path, mode, order):
    mesh = io.read_mesh(write_glb(path, SQUARE[order].tobytes(), {"count": len(order)}, {"mode": mode}))
    assert compute_area_vectors(mesh.vertices, mesh.faces).tolist() == 2 * [[0, 0, 0.5]]


@pytest.mark.parametrize("mode", [0, 1, 2, 3])
def test_points_and_lines_are_a_cloud(path, mode):
    write_glb(path, SQUARE.tobytes(), primitive={"mode": mode})
    assert np.array_equal(io.read(path).points, SQUARE)
    with pytest.raises(FileError, match="no faces"):
        io.read_mesh(path)


@pytest.mark.parametrize(("is_normalised", "scale"), [(True, 1), (False, 32767)])
def test_quantised_and_strided_positions(path, is_normalised, scale):
    binary = np.pad(SQUARE * -32767, ((0, 0), (0, 1))).astype("<i2").tobytes()
    views = [{"buffer": 0, "byteLength": 32, "byteStride": 8}]
    accessor = {"componentType": 5122, "normalized": is_normalised}
    write_glb(path, binary, accessor, bufferViews=views, extensionsRequired=["KHR_mesh_quantization"])
    assert np.array_equal(io.read_mesh(path).vertices, -scale * SQUARE)


def test_sparse_accessor(path):
    binary = SQUARE.tobytes() + struct.pack("<I3f", 2, 7, 8, 9)
    sparse = {
        "count": 1,
        "indices": {"bufferView": 0, "byteOffset": 48, "componentType": 5125},
        "values": {"bufferView": 0, "byteOffset": 52},
    }
    assert io.read_mesh(write_glb(path, binary, {"sparse": sparse})).vertices[2].tolist() == [7, 8, 9]


def test_node_transforms_match_trimesh(path):
    nodes = [
        {"children": [1], "translation": [1, 2, 3], "rotation": [0, 0.6, 0, 0.8], "scale": [2, 3, -4]},
        {"mesh": 0, "matrix": [0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 5, 6, 7, 1]},
        {"mesh": 0, "name": "not in the scene"},
    ]
    write_glb(path, SQUARE.tobytes(), {"count": 3}, {"mode": 4}, nodes=nodes)
    actual = io.read_mesh(path)
    expected = trimesh.transformations.translation_matrix([1, 2, 3])
    expected = expected @ trimesh.transformations.quaternion_matrix([0.8, 0, 0.6, 0]) @ np.diag([2, 3, -4, 1])
    triangle = trimesh.Trimesh(SQUARE[:3], [[0, 1, 2]], process=False)
    triangle.apply_transform(expected @ np.reshape(nodes[1]["matrix"], (4, 4)).T)
    np.testing.assert_allclose(actual.vertices, triangle.vertices, atol=1e-12)
    np.testing.assert_allclose(
        compute_area_vectors(actual.vertices, actual.faces), triangle.triangles_cross / 2, atol=1e-12
    )


def test_texture_written_by_trimesh(path):
    pixels = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [9, 9, 9]]], np.uint8)
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(pixels))
    visual = trimesh.visual.TextureVisuals(SQUARE[:, :2], material)
    trimesh.Trimesh(SQUARE, [[0, 1, 2], [0, 2, 3]], visual=visual).export(path)
    samples = sample_surface(io.read_mesh(path), 100)
    x, y, _ = samples.points.T
    assert np.array_equal(samples.colors, pixels[(y < 0.5).astype(int), (x > 0.5).astype(int)])


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"extensionsRequired": ["KHR_draco_mesh_compression"]}, "compressed with Draco"),
        ({"extensionsRequired": ["EXT_meshopt_compression"]}, "EXT_meshopt_compression"),
        ({"accessors": [{"componentType": 5126, "count": 4, "type": "VEC3"}]}, "has no data"),
        ({"accessor": {"count": 2 * 10**9}}, "do not fit"),
        ({"nodes": [{"mesh": 0, "children": [0]}]}, "its own ancestor"),
        ({"nodes": [{"mesh": -1}]}, r"meshes\[-1\]"),
        ({"buffers": [{"uri": "absent.bin", "byteLength": 48}]}, "absent.bin"),
    ],
)
def test_unreadable_files_raise_with_the_cause(path, entries, cause):
    with pytest.raises(FileError, match=cause):
        io.read(write_glb(path, SQUARE.tobytes(), **entries))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".glb", ".stl"])
def test_mutated_binary_files_are_read_or_raise_file_error(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    io.write_mesh(io.Mesh(SQUARE, [[0, 1, 2], [0, 2, 3]], np.full((4, 3), 9), up=np.array([0, 0, 1])), path)
    original = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    error_count = 0
    for _ in range(300):
        data = original.copy()
        data[rng.integers(len(data), size=2)] = rng.choice(list(b"0129-\xff\x7f\x00"), 2)
        path.write_bytes(data.tobytes())
        try:
            assert np.isfinite(io.read_mesh(path).vertices).all()
        except FileError:
            error_count += 1
    assert 0 < error_count < 300


def write_glb_arrays(path, arrays, primitive=None, **entries):
    """Accessor 0 is SQUARE, and the others are the float32 `arrays`."""
    arrays = [np.asarray(array, "<f4") for array in (SQUARE, *arrays)]
    offsets = np.cumsum([0, *(array.nbytes for array in arrays)]).tolist()
    accessors = [
        {"bufferView": 0, "byteOffset": offset, "componentType": 5126}
        | {"count": len(array), "type": f"VEC{array.shape[1]}"}
        for array, offset in zip(arrays, offsets, strict=False)
    ]
    return write_glb(path, b"".join(map(bytes, arrays)), None, primitive, accessors=accessors, **entries)


def test_instance_transforms_apply_before_the_nodes(path):
    right_angle_rotation = [0, 0, 0.5**0.5, 0.5**0.5]
    arrays = [[[0, 0, 0], [5, 0, 0]], [[0, 0, 0, 1], right_angle_rotation], [[1, 1, 1], [2, 3, 1]]]
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 1, "ROTATION": 2, "SCALE": 3}}}
    write_glb_arrays(path, arrays, nodes=[{"mesh": 0, "scale": [10, 1, 1], "extensions": instancing}])
    expected = [*(SQUARE * [10, 1, 1]), [50, 0, 0], [50, 2, 0], [20, 2, 0], [20, 0, 0]]
    np.testing.assert_allclose(io.read_mesh(path).vertices, expected, atol=1e-5)


def test_skinned_mesh_ignores_its_nodes_transform(path):
    nodes = [{"mesh": 0, "skin": 0, "translation": [9, 9, 9], "children": [1]}, {}]
    nodes[1]["translation"] = [-9, -9, -9]  # The joint is at the origin, so the pose is the bind pose.
    write_glb_arrays(path, [], nodes=nodes, skins=[{"joints": [1]}])
    assert np.array_equal(io.read_mesh(path).vertices, SQUARE)


@pytest.mark.parametrize(("node", "offset"), [({}, [0.5, 0, 1]), ({"weights": [0, 1]}, [0, 0, 4])])
def test_morph_weights_of_the_node_override_those_of_the_mesh(path, node, offset):
    targets = [{"POSITION": 1}, {"POSITION": 2}]
    meshes = [{"primitives": [{"attributes": {"POSITION": 0}, "mode": 6, "targets": targets}]}]
    meshes[0]["weights"] = [0.5, 0.25]
    write_glb_arrays(path, [4 * [[1, 0, 0]], 4 * [[0, 0, 4]]], meshes=meshes, nodes=[{"mesh": 0} | node])
    assert np.array_equal(io.read_mesh(path).vertices, SQUARE + offset)


def test_texture_transform_scales_then_rotates_then_offsets(path):
    pixels = np.zeros((4, 4, 3), np.uint8)
    pixels[..., 0], pixels[..., 1] = np.indices((4, 4))
    Image.fromarray(pixels).save(path.with_suffix(".png"))
    # (0.25, 0.5) scales to (0.125, 0.625), rotates to (0.625, -0.125), and moves to row 1 and column 3.
    transform = {"scale": [0.5, 1.25], "rotation": np.pi / 2, "offset": [0.25, 0.5], "texCoord": 1}
    reference = {"index": 0, "extensions": {"KHR_texture_transform": transform}}
    write_glb_arrays(
        path,
        [np.zeros((4, 2)), 4 * [[0.25, 0.5]]],
        {"attributes": {"POSITION": 0, "TEXCOORD_0": 1, "TEXCOORD_1": 2}, "material": 0},
        materials=[{"pbrMetallicRoughness": {"baseColorTexture": reference}}],
        textures=[{"source": 0}],
        images=[{"uri": "a.png"}],
    )
    assert (sample_surface(io.read_mesh(path), 9).colors == [1, 3, 0]).all()


def test_vertex_colours_are_stored_as_linear_light(path):
    levels = np.arange(256, dtype=np.uint8)
    colors = np.column_stack([levels, levels[::-1], np.full(256, 128, np.uint8)])
    vertices = np.random.default_rng(0).random((256, 3))
    io.write_mesh(
        io.Mesh(vertices, np.column_stack([levels, np.roll(levels, 1), np.roll(levels, 2)]), colors), path
    )
    stored = trimesh.load_mesh(path, process=False).visual.vertex_colors
    assert (stored[:, 2] == 55).all()  # sRGB 128 is 21.6% of the light.
    assert np.array_equal(io.read_mesh(path).colors, colors)


def test_material_factor_is_linear_and_trimeshs_byte_colours_are_srgb(path):
    materials = [{"pbrMetallicRoughness": {"baseColorFactor": [0.5, 0.216, 0, 1]}}]
    write_glb(path, SQUARE.tobytes(), primitive={"material": 0}, materials=materials)
    assert io.read_mesh(path).colors.tolist() == 4 * [[188, 128, 0]]
    trimesh.Trimesh(SQUARE, [[0, 1, 2], [0, 2, 3]], vertex_colors=4 * [[3, 128, 250]]).export(path)
    assert io.read_mesh(path).colors.tolist() == 4 * [[3, 128, 250]]

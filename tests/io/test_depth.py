import json

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

from wfcli.errors import FileError, UsageError
from wfcli.io.depth.images import load_depth_cloud
from wfcli.io.depth.masks import load_mask

DEPTH = (1000 + np.arange(48).reshape(6, 8)).astype(np.uint16)
DEPTH[0, :2] = 0, 65535
PLAIN_CAMERA = {"fx": 10, "fy": 20, "cx": 4, "cy": 3}
MATRIX = [10, 0, 4, 0, 20, 3, 0, 0, 1]


def check_cloud(cloud, scale=1):
    """The pixel in row 5 and column 7 has a depth of 1,047 mm."""
    assert len(cloud) == 46
    assert cloud.points[-1] == pytest.approx(np.array([0.3, 0.1, 1]) * 1.047 * scale)


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        (
            json.dumps(
                {"width": 8, "height": 6, "intrinsic_matrix": [10, 0, 0, 0, 20, 0, 4, 3, 1], "table": 1}
            ),
            1,
        ),
        (json.dumps(PLAIN_CAMERA | {"depth_scale": 5000}), 0.2),
        ("\ufeff" + json.dumps({"fx": 10, "fy": 20, "x_offset": 4, "y_offset": 3}), 1),
        (json.dumps({"cam_K": MATRIX, "depth_scale": 0.1}), 0.1),
        (json.dumps({"width": 8, "height": 6, "K": MATRIX}), 1),
        (json.dumps({"width": 8, "height": 6, "k": MATRIX}), 1),
        (json.dumps({"3": {}, "17": {"cam_K": MATRIX, "depth_scale": 1.0}}), 1),
        ("# K\r\n10 0 4\r\n0\t20 3\r\n0, 0, 1\r\n", 1),
    ],
)
def test_camera_formats_give_the_same_points(tmp_path, text, scale):
    (tmp_path / "camera.txt").write_bytes(text.encode())
    check_cloud(load_depth_cloud(DEPTH, tmp_path / "camera.txt", frame=17), scale)


def test_image_formats_give_the_same_points(tmp_path):
    metres = np.where(DEPTH < 65535, DEPTH / 1000, np.nan).astype(np.float32)
    Image.fromarray(DEPTH).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "b.tif", DEPTH, byteorder=">")
    tifffile.imwrite(tmp_path / "c.tiff", metres)
    np.save(tmp_path / "d.npy", metres[..., None])
    for path in tmp_path.iterdir():
        check_cloud(load_depth_cloud(path, np.reshape(MATRIX, (3, 3))))
    check_cloud(load_depth_cloud(metres, PLAIN_CAMERA | {"depth_scale": 1000}))
    check_cloud(load_depth_cloud(DEPTH, PLAIN_CAMERA | {"depth_scale": 5000}, depth_scale=1000))


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "I;16"])
def test_masks_and_colours_follow_their_pixels(tmp_path, mode):
    labels = np.arange(48, dtype=np.uint8).reshape(6, 8)
    Image.fromarray(labels).convert(mode).save(tmp_path / "mask.png")
    Image.fromarray(np.dstack([labels, 2 * labels, 3 * labels])).save(tmp_path / "color.png")
    cloud = load_depth_cloud(DEPTH, PLAIN_CAMERA, color=tmp_path / "color.png")
    assert load_mask(tmp_path / "mask.png", cloud).values.tolist() == list(range(2, 48))
    assert cloud.colours[-1].tolist() == [47, 94, 141]
    assert load_mask(tmp_path / "color.png", cloud).values[0] == 0x020406


@pytest.mark.parametrize(
    ("depth", "camera", "expected"),
    [
        (
            DEPTH,
            PLAIN_CAMERA | {"width": 16, "height": 12},
            "depth.npy: has 8 x 6 pixels, but `camera` is for 16 x 12",
        ),
        (DEPTH, PLAIN_CAMERA | {"cx": 8, "cy": 6}, "depth.npy: .*another resolution"),
        (DEPTH, PLAIN_CAMERA | {"fx": 0.5}, "depth.npy: .*focal length of 0.5"),
        (
            DEPTH,
            PLAIN_CAMERA | {"depth_scale": 0.001},
            "depth.npy: .*median depth of 1.02e.06 m; set `depth_scale`",
        ),
        (DEPTH, PLAIN_CAMERA | {"depth_scale": 0.0001}, "depth.npy: .*the reciprocal, 10000,"),
        (DEPTH * 0, PLAIN_CAMERA, "depth.npy: no pixel"),
        (DEPTH.astype(np.uint8), PLAIN_CAMERA, "depth.npy: has 8 bits"),
        (np.ones((6, 8, 3)), PLAIN_CAMERA, "depth.npy: .*one channel"),
        (np.ones((100, 3)), PLAIN_CAMERA, "depth.npy: .*one channel"),
        (DEPTH, {"fx": 10}, "camera.json: has no intrinsics"),
        (DEPTH, PLAIN_CAMERA | {"fx": "wide"}, "camera.json: expected a 3 x 3 matrix"),
        (DEPTH, {"cam_K": list(range(9))}, "camera.json: expected the intrinsic matrix"),
        (DEPTH, {"1": {}, "2": {}}, "camera.json: .*give `frame`"),
    ],
)
def test_error_names_the_file_and_the_cause(tmp_path, depth, camera, expected):
    np.save(tmp_path / "depth.npy", depth)
    (tmp_path / "camera.json").write_text(json.dumps(camera))
    with pytest.raises(FileError, match=expected):
        load_depth_cloud(tmp_path / "depth.npy", tmp_path / "camera.json")


def test_wrong_mask_names_the_file_and_the_cause(tmp_path):
    Image.new("L", (4, 3)).save(tmp_path / "small.png")
    Image.new("L", (8, 6)).save(tmp_path / "lossy.jpg")
    (tmp_path / "short.label").write_bytes(bytes(40))
    (tmp_path / "text.png").write_text("not an image")
    causes = {
        "small.png": "has 4 x 3 pixels",
        "lossy.jpg": "JPEG",
        "short.label": "has 40 bytes",
        "text.png": "damaged",
    }
    for name, cause in causes.items():
        with pytest.raises(FileError, match=f"{name}: {cause}"):
            load_mask(tmp_path / name, load_depth_cloud(DEPTH, PLAIN_CAMERA))


def test_yaml_camera_error_lists_the_accepted_formats(tmp_path):
    (tmp_path / "camera.yaml").write_text(f"image_width: 8\ncamera_matrix:\n  data: {MATRIX}\n")
    with pytest.raises(FileError, match=r"camera\.yaml: .*expected JSON with .* 3 x 3 matrix$"):
        load_depth_cloud(DEPTH, tmp_path / "camera.yaml")


def test_stack_of_masks_is_described_by_its_shape():
    with pytest.raises(UsageError, match=r"shape \(2, 6, 8\); expected one image of shape \(6, 8\)"):
        load_mask(np.ones((2, 6, 8)), load_depth_cloud(DEPTH, PLAIN_CAMERA))


@pytest.mark.parametrize("color", ["white", "red"])
@pytest.mark.parametrize("width", [32, 50, 200])
def test_interpolated_mask_is_refused(color, width):
    cloud = load_depth_cloud(np.ones((48, 64)) / 2, {"fx": 50, "fy": 50, "cx": 32, "cy": 24})
    image = Image.new("RGB", (width, width))
    ImageDraw.Draw(image).circle((width / 2, width / 2), width / 3, color)
    with pytest.raises(UsageError, match="interpolated"):
        load_mask(np.asarray(image.resize((64, 48), Image.Resampling.BILINEAR)), cloud)
    mask = load_mask(np.asarray(image.resize((64, 48), Image.Resampling.NEAREST)), cloud)
    assert len(np.unique(mask.values)) == 2


def test_mask_with_many_thin_objects_is_accepted():
    cloud = load_depth_cloud(np.ones((48, 64)) / 2, {"fx": 50, "fy": 50, "cx": 32, "cy": 24})
    ids = np.zeros((48, 64), np.uint8)
    ids[:20, ::2] = np.arange(1, 33)
    ids[30:, 30:] = 255
    assert np.array_equal(load_mask(ids, cloud).values, ids.ravel())


@pytest.mark.parametrize(
    "entry",
    [
        {"D": [-0.3, 0.1, 0, 0, 0]},
        {"coeffs": [0, 0, 0, 0, 0, 0.3, 0, 0]},
        {"distortion_coefficients": {"rows": 1, "cols": 4, "data": [0.3, 0, 0, 0]}},
    ],
)
def test_significant_lens_distortion_is_refused(entry):
    with pytest.raises(
        UsageError, match=f"distortion in {next(iter(entry))} moves the image's corners by 5%"
    ):
        load_depth_cloud(DEPTH, PLAIN_CAMERA | entry)


@pytest.mark.parametrize("coefficients", [None, [], [0.0] * 5, [0.01, 0, 0, 0], [0.5, 0, 0, 0, 0, 0.5, 0, 0]])
def test_negligible_lens_distortion_is_accepted(coefficients):
    check_cloud(load_depth_cloud(DEPTH, PLAIN_CAMERA | {"D": coefficients}))

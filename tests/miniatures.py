"""Each dataset in its exact layout, with a few small shapes, written without wf's writers."""

import json
import zlib

import h5py
import numpy as np
import torch

from wfcli.models.checkpoint import Checkpoint, build_model, serialise_checkpoint

CAR = "02958343"
CHAIR = "03001627"
SHAPES = [f"{CAR}/a1", f"{CAR}/b2", f"{CAR}/c3", f"{CHAIR}/d4", f"{CHAIR}/e5"]
TINY = {
    "leap": {"points": 64, "outputs": 128, "tokens": 16, "width": 64, "blocks": 1, "seed_blocks": 1},
    "walkformer": {"points": 64, "moved": 32, "width": 16, "group": 4, "attended": 4, "radii": "1,0.1"},
    "surface": {
        "points": 128,
        "tokens": 16,
        "width": 64,
        "blocks": 1,
        "head_width": 64,
        "head_blocks": 1,
        "queries": 16,
    },
    "sanet": {"points": 64, "regions": "16,8", "group": 4, "width": 16, "code": 16, "levels": "4,8,16,64"},
    "sanet-seg": {"points": 64, "group": 4, "width": 16},
}
TINY["sanet-cls"] = TINY["sanet"]
BRIEF = {"batch": 4, "validation_pairs": 4, "validations": 2, "pictured": 0, "compile": "no"}


def create_shape(name, count=256):
    """Return points on an ellipsoid that depends only on `name`."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    radii = rng.uniform(0.1, 0.4, 3)
    points = rng.normal(size=(count, 3))
    return (radii * points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


def create_view(name, index=0):
    """Return the points of the shape `name` in a half-space that depends only on `index`."""
    points = create_shape(name)
    return points[points @ np.random.default_rng(index).normal(size=3) > 0]


def write_cloud(path, points):
    path.parent.mkdir(parents=True, exist_ok=True)
    count = len(points)
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["data"] = points.astype(np.float64)
    elif path.suffix == ".npy":
        np.save(path, points)
    elif path.suffix in (".pcd", ".ply"):
        pcd = f"VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {count}\nHEIGHT 1\n"
        pcd += f"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS {count}\nDATA binary\n"
        ply = f"ply\nformat binary_little_endian 1.0\nelement vertex {count}\n"
        ply += "property float x\nproperty float y\nproperty float z\nend_header\n"
        path.write_bytes((pcd if path.suffix == ".pcd" else ply).encode() + points.astype("<f4").tobytes())
    else:
        np.savetxt(path, points, "%.17g")
    return path


def write_completion3d(directory):
    root = directory / "dataset2019" / "shapenet"
    for split in ("train", "val"):
        for name in (name + split for name in SHAPES):
            write_cloud(root / split / "gt" / f"{name}.h5", create_shape(name))
            write_cloud(root / split / "partial" / f"{name}.h5", np.resize(create_view(name), (256, 3)))
        (root / f"{split}.list").write_text("".join(f"{name}{split}\n" for name in SHAPES))
    for name in ("0000", "0038"):
        write_cloud(root / "test" / "partial" / "all" / f"{name}.h5", create_view(name))
    return root


def write_pcn(root, pack="common", count=256):
    suffix = ".ply" if pack == "ply" else ".pcd"
    for split in ("train", "val", "test"):
        directory = root / ("valid" if (pack, split) == ("ply", "val") else split)
        is_flat = (pack, split) == ("hybrid", "test") or (pack == "ply" and split != "train")
        view_template = "" if is_flat else "_{}" if pack == "ply" else "/{:02}"
        for name in (name + split for name in SHAPES):
            write_cloud(directory / "complete" / f"{name}{suffix}", create_shape(name, count))
            for index in range(8 if split == "train" else 1):
                path = directory / "partial" / f"{name}{view_template.format(index)}{suffix}"
                write_cloud(path, create_view(name, index))
    return root


def write_shapenet55(root):
    for index, list_name in enumerate(["55/train", "55/test", "34/train", "34/test", "Unseen21/test"]):
        names = SHAPES[2:] if "test" in list_name else SHAPES
        file_names = [f"{name.replace('/', '-')}{index}.npy" for name in names]
        for file_name in file_names:
            write_cloud(root / "shapenet_pc" / file_name, 3 * create_shape(file_name) + 1)
        list_path = root / f"ShapeNet-{list_name}.txt"
        list_path.parent.mkdir(exist_ok=True)
        list_path.write_text("\r\n".join(file_names))
    return root


def _write_mvp_arrays(input_file, ground_truth_file, prefix, split, labels):
    names = [f"{split}{row}-{label}" for row, label in enumerate(labels)]
    views = [np.resize(create_view(name, index), (96, 3)) for name in names for index in range(26)]
    input_file[f"{prefix}incomplete_pcds"] = np.stack(views)
    input_file[f"{prefix}labels"] = np.repeat(labels, 26)
    ground_truth_file[f"{prefix}complete_pcds"] = np.stack([create_shape(name) for name in names])


def write_mvp(root, pack):
    root.mkdir(exist_ok=True)
    for split, labels in [("train", [2, 2, 2]), ("test", [2, 2])]:
        if pack == "combined":
            with h5py.File(root / f"MVP_{split.title()}_CP.h5", "w") as file:
                _write_mvp_arrays(file, file, "", split, [*labels, 15])
            continue
        with (
            h5py.File(root / f"mvp_{split}_input.h5", "w") as input_file,
            h5py.File(root / f"mvp_{split}_gt_2048pts.h5", "w") as ground_truth_file,
        ):
            _write_mvp_arrays(input_file, ground_truth_file, "", split, labels)
            _write_mvp_arrays(input_file, ground_truth_file, "novel_", split, [15])
    return root


def write_kitti(root):
    """Write two cars 4 m long whose indices swap between frames. Return each cloud in its box's frame."""
    tracks = {
        "one": ["frame_9_car_0", "frame_10_car_1", "frame_11_car_0"],
        "two": ["frame_9_car_1", "frame_10_car_0", "frame_13_car_0"],
    }
    box = np.array([(x, y, z) for z in (0, 1.5) for x, y in [(-2, 0.9), (-2, -0.9), (2, -0.9), (2, 0.9)]])
    clouds = {}
    for index, (car, names) in enumerate(tracks.items()):
        for frame, name in enumerate(names):
            cosine = np.cos(1 + index + frame)
            sine = np.sin(1 + index + frame)
            rotation = np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
            position = (20 + frame, -5, -1.7)
            clouds[name] = create_view(car, frame)[: 3 if name == "frame_13_car_0" else None]
            in_metres = 4 * clouds[name][:, [0, 2, 1]] + (0, 0, 0.75)
            write_cloud(root / "cars" / f"{name}.pcd", in_metres @ rotation + position)
            write_cloud(root / "bboxes" / f"{name}.txt", box @ rotation + position)
        (root / "tracklets").mkdir(exist_ok=True)
        (root / "tracklets" / f"tracklet_{index}.txt").write_text("\n".join(names) + "\n")
    return clouds


def write_objects(root):
    """Write two objects of about 20 cm, 1 m from a camera at the origin. Only the first has an up vector."""
    for name in ("table-a", "laser-b"):
        points = create_shape(name, 2000) / 3
        write_cloud(root / "complete" / f"{name}.ply", points + np.array([0, 0, 1]))
        write_cloud(root / "partial" / f"{name}.ply", points[points[:, 2] < 0] + np.array([0, 0, 1]))
    header = "id,object,viewpoint_x,viewpoint_y,viewpoint_z,up_x,up_y,up_z"
    (root / "objects.csv").write_text(f"{header}\ntable-a,egg,0,0,0,0,-2,0\nlaser-b,egg,0,0,-9,,,\n")
    return root


def write_modelnet40(root, test_labels=None):
    """Write balls, rods and plates."""
    rng = np.random.default_rng(0)
    sizes = np.array([(1, 1, 1), (0.1, 1, 0.1), (1, 0.05, 1)])
    root.mkdir(exist_ok=True)
    (root / "shape_names.txt").write_text("ball\r\nrod\r\nplate\r\n\r\n")
    for split, count in [("train", 60), ("test", 12)]:
        labels = np.arange(count) % 3
        with h5py.File(root / f"ply_data_{split}0.h5", "w") as file:
            file["data"] = rng.normal(size=(count, 200, 3)) * sizes[labels, None]
            file["label"] = (labels if split == "train" or test_labels is None else test_labels)[:, None]
    return root


def write_shapenetpart(root, rows="0 0 0 0 1 0 47\n1 0 0 0 1 0 48\n"):
    """Write one table. The split lists name it twice, and also name a missing file."""
    (root / "04379243").mkdir()
    (root / "04379243" / "a.txt").write_bytes(rows.encode())
    (root / "synsetoffset2category.txt").write_text("Table\t04379243\n")
    (root / "train_test_split").mkdir()
    entries = ["shape_data/04379243/a", "shape_data/04379243/a", "shape_data/04379243/absent"]
    for split in ("train", "val", "test"):
        (root / "train_test_split" / f"shuffled_{split}_file_list.json").write_text(json.dumps(entries))
    return root


def write_checkpoint(path, name="leap", frame="dataset", dataset="pcn", **settings):
    """Write a model with random weights in every layer, so that its output depends on its input."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = build_model(name, TINY[name] | settings)
        for weight in model.parameters():
            if weight.ndim > 1 and not weight.any():
                torch.nn.init.normal_(weight, std=0.03)
    path.write_bytes(serialise_checkpoint(Checkpoint(model, frame, {"dataset": dataset})))
    return str(path)

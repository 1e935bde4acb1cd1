from collections import Counter

import numpy as np
import pytest
import torch

from tests.data.datasets.helpers import list_samples
from tests.miniatures import write_shapenetpart
from wfcli.data.datasets.labelled_sets import PARTS, LabelledShape, LabelledSurface
from wfcli.data.labelled import LabelledLoader
from wfcli.data.loaders import LoaderConfig
from wfcli.errors import FileError
from wfcli.pairs import PairSizes

ROWS = "0 0 0 0 1 0 47\n1 0 0 0 1 0 48.000\n0 2 0 0 1 0 49\n"


def list_shapes(name, data, split):
    return list_samples(name, data, split, model_output="code")


def write_and_list_shapes(root, rows):
    return list_shapes("shapenetpart", write_shapenetpart(root, rows), "test")


def test_parts_are_numbered_as_in_shapenetpart():
    assert [PARTS[name] for name in ("airplane", "chair", "motorbike", "table")] == [
        range(4),
        range(12, 16),
        range(30, 36),
        range(47, 50),
    ]


@pytest.mark.parametrize("rows", [ROWS, "\ufeff" + ROWS.replace("\n", "\r\n\r\n"), ROWS.replace(" ", "\t")])
def test_a_listed_shape_is_read_once(tmp_path, rows):
    (shape,) = write_and_list_shapes(tmp_path, rows)
    assert (shape.name, shape.category, shape.surface.parts.tolist()) == ("04379243/a", "table", [47, 48, 49])
    assert shape.surface.points[2].tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0 0 0 47\n", "seven numbers"),
        ("0 0 0 0 1 0 1\n", "47 to 49"),
        (ROWS + "1 2\n", "seven numbers.*changed from 7 to 2"),
        ("", "empty"),
        ("0 0 0 200 10 30 47\n", "row 1 has no unit normal"),
        (ROWS + "0 nan 0 0 1 0 47\n", "row 4 is not finite"),
    ],
)
def test_invalid_shape_is_named_with_the_cause(tmp_path, rows, cause):
    with pytest.raises(FileError, match=f"a.txt: .*{cause}"):
        write_and_list_shapes(tmp_path, rows)[0].read()


@pytest.mark.parametrize(
    ("categories", "entry"),
    [
        ("Table,4379243\r\n", "shape_data/4379243/a.txt"),
        ("Categories\nname;synset\ntable;04379243;x\n", "04379243\\\\a"),
    ],
)
def test_list_file_variants_are_read_and_missing_shapes_are_logged(tmp_path, caplog, categories, entry):
    (write_shapenetpart(tmp_path) / "synsetoffset2category.txt").write_text(categories)
    entries = f'["{entry}", "shape_data/03001627/b"]'
    (tmp_path / "train_test_split" / "shuffled_test_file_list.json").write_text(entries)
    assert [shape.name for shape in list_shapes("shapenetpart", tmp_path, "test")] == ["04379243/a"]
    assert "1 listed shape, such as 03001627/b" in caplog.text


def test_real_tables_have_the_part_numbers_of_procedural_ones(test_data):
    real = list_shapes("shapenetpart", test_data / "samples", "test")
    assert [shape.category for shape in real] == ["skateboard", "table"]
    for points, _, parts in (real[1].surface, list_shapes("synthetic", None, "test")[3].surface):
        assert points[parts == 47, 1].mean() > points[parts == 48, 1].mean()


def test_modelnet40_has_its_official_splits(test_data):
    splits = {name: list_shapes("modelnet40", test_data, name) for name in ("train", "val", "test")}
    assert (len(splits["train"]) + len(splits["val"]), len(splits["test"])) == (9843, 2468)
    assert len({shape.name for shapes in splits.values() for shape in shapes}) == 12311
    counts = Counter(shape.category for shape in splits["test"])
    assert (len(counts), counts["airplane"], counts["bowl"]) == (40, 100, 20)


def test_procedural_part_labels_match_their_geometry():
    shapes = list_shapes("synthetic", None, "val")[:24]
    for shape in shapes:
        points, normals, parts = shape.surface
        assert set(parts) <= set(PARTS[shape.category]) and len(set(parts)) > 1
        height = {part: points[parts == part, 1].mean() for part in set(parts)}
        upper, lower = {"chair": (13, 14), "table": (47, 48), "lamp": (25, 24), "airplane": (2, 0)}[
            shape.category
        ]
        assert height[upper] > height[lower]
        if shape.category == "airplane":  # The fuselage lies along z, and its normals point away from that.
            body = (parts == 0) & (abs(normals[:, 0]) > 0.1)
            assert (points[body, 0] * normals[body, 0] > 0).mean() > 0.9
    other = list_shapes("synthetic", None, "train")[0]
    assert not np.allclose(other.surface.points, shapes[0].surface.points)


def test_labels_and_normals_match_their_points_in_every_shard():
    sphere = torch.nn.functional.normalize(torch.randn(200, 3, generator=torch.manual_seed(0)), dim=1).numpy()
    sphere = np.concatenate([sphere, -sphere])
    shapes = [
        LabelledShape(str(n), "ball", lambda: LabelledSurface(sphere * 7 + 3, sphere, sphere[:, 1] > 0))
        for n in range(5)
    ]
    config = LoaderConfig(PairSizes(64, 64), "dataset", 4, 0, torch.device("cpu"), mirror=0.5, noise=0.01)
    loader = LabelledLoader(shapes, shapes, config)
    pairs = next(loader.iterate_batches(3, slice(None)))
    shard = next(loader.iterate_batches(3, slice(2, 4)))
    torch.testing.assert_close(pairs.normals, pairs.truth, atol=1e-5, rtol=0)
    assert torch.equal(pairs.parts.bool(), pairs.truth[..., 1] > 0)
    assert (pairs.scan - pairs.truth).std().item() == pytest.approx(0.01, rel=0.15)
    assert torch.equal(shard.scan, pairs.scan[2:])

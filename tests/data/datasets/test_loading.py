import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from tests import miniatures
from tests.data.datasets.helpers import CPU, create_loader, list_samples
from wfcli.data.datasets.shapes import load_shapes
from wfcli.data.loaders import LoaderConfig, ScannerLoader
from wfcli.data.random_generator import ALL_ROWS
from wfcli.pairs import PairSizes


def test_epoch_visits_every_shape_and_epochs_draw_every_view(tmp_path):
    samples = list_samples("pcn", miniatures.write_pcn(tmp_path), "train")
    batches = create_loader(samples, tmp_path).iterate_batches(0, ALL_ROWS)
    views = set()
    sums = [miniatures.create_shape(sample.name).sum() for sample in samples]
    for _ in range(40):
        pairs = next(batches)
        indices = [
            int(np.abs(np.subtract(sums, ground_truth.sum().item())).argmin()) for ground_truth in pairs.truth
        ]
        assert sorted(indices) == [0, 1, 2, 3, 4]
        scan = pairs.scan[indices.index(0)].numpy()
        views |= {
            n
            for n in range(8)
            if KDTree(miniatures.create_view(samples[0].name, n)).query(scan)[0].max() == 0
        }
    assert len(views) == 8


def test_augmentation_transforms_both_clouds_and_never_pads_with_zeros(tmp_path):
    samples = list_samples("pcn", miniatures.write_pcn(tmp_path), "train")
    plain = next(create_loader(samples, tmp_path).iterate_batches(0, ALL_ROWS))
    pairs = next(
        create_loader(samples, tmp_path, mirror=1, scale_jitter=0.2, fewest_points=4).iterate_batches(
            0, ALL_ROWS
        )
    )
    scale = (pairs.truth / plain.truth)[:, 0]
    assert (scale.sign() == torch.tensor([-1, 1, -1])).all()
    assert 0.02 < scale[:, 1].std() < 0.2
    assert torch.cdist(pairs.scan.double(), pairs.truth.double()).amin(2).max() < 1e-6
    assert min(len(scan.unique(dim=0)) for scan in pairs.scan) < 32


@pytest.mark.parametrize("kind", ["meshes", "clouds"])
def test_batch_is_independent_of_first_step_and_sharding(tmp_path, kind):
    if kind == "meshes":
        loader = ScannerLoader(load_shapes(None), LoaderConfig(PairSizes(64, 64, 16), "scan", 3, 0, CPU))
    else:
        loader = create_loader(
            list_samples("shapenet55", miniatures.write_shapenet55(tmp_path), "train"), tmp_path, "scan"
        )
    batches = loader.iterate_batches(0, ALL_ROWS)
    first = next(batches)
    second = next(batches)
    shard = next(loader.iterate_batches(1, slice(1, 3)))
    assert not torch.equal(first.scan, second.scan)
    torch.testing.assert_close(vars(shard), vars(second.select(slice(1, 3))))

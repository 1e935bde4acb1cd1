"""Training data for a network and a loop of the caller's own."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

from wfcli.choices import DEFAULT_DATASET, FRAMES
from wfcli.data.loaders import LoaderConfig
from wfcli.data.random_generator import ALL_ROWS
from wfcli.devices import choose_device
from wfcli.errors import UsageError
from wfcli.models.base import PointModel
from wfcli.pairs import Pairs, PairSizes
from wfcli.training.datasets import load_training_data


class _CallersModel(PointModel):
    name = "a point model"


def iterate_pairs(
    dataset: str = DEFAULT_DATASET,
    data: str | PathLike[str] | None = None,
    *,
    batch_size: int = 32,
    scan_points: int = 2048,
    truth_points: int = 2048,
    frame: str = "dataset",
    categories: Sequence[str] = (),
    seed: int = 0,
    device: str = "auto",
) -> Iterator[Pairs]:
    """Yield training batches without end: `scan` (B, scan_points, 3) and `truth` (B, truth_points, 3).

    The arguments are those of `wf train`, and the batches are those that it would train on.
    """
    if frame not in FRAMES:
        raise UsageError(f"`frame={frame}`: choose {' or '.join(FRAMES)}")
    if min(batch_size, scan_points, truth_points) < 1:
        raise UsageError("`batch_size`, `scan_points` and `truth_points` must be at least 1")
    config = LoaderConfig(
        PairSizes(scan_points, truth_points), frame, batch_size, seed, choose_device(device)
    )
    data_path = None if data is None else Path(data)
    loaded = load_training_data(dataset, data_path, categories, _CallersModel(None), config)
    return loaded.loader.iterate_batches(0, ALL_ROWS)

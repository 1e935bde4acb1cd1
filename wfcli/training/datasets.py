"""Builds a run's loader from its dataset, after checking that the dataset suits the model."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wfcli.data.datasets.interface import Benchmark, Dataset, MeshDataset
from wfcli.data.datasets.labelled_sets import LabelledShape
from wfcli.data.datasets.registry import LABELLED_DATASETS, get_dataset
from wfcli.data.datasets.samples import Categorised, Sample, filter_splits, resolve_categories
from wfcli.data.datasets.shapes import filter_shapes
from wfcli.data.labelled import LabelledLoader
from wfcli.data.loaders import CachedSplit, CloudLoader, Loader, LoaderConfig, ScannerLoader
from wfcli.errors import FileError, UsageError
from wfcli.models.base import Model

log = logging.getLogger(__name__)

# The models' radii and step sizes suit objects of about unit size.
MIN_RADIUS = 0.05
MAX_RADIUS = 4.0


@dataclass(frozen=True)
class LoadedDataset:
    loader: Loader
    root: Path | None
    epoch_pairs: int | None  # None if pairs are generated
    checksum: int  # of the training shapes' names


def _compute_checksum(shapes: Sequence[Categorised]) -> int:
    return zlib.crc32(ascii([shape.name for shape in shapes]).encode())


def _reject_settings(keys: Sequence[str], dataset: Dataset[Any], config: LoaderConfig) -> None:
    """Raise `UsageError` if `config` sets any of `keys`, which this dataset's loader would ignore."""
    if ignored := [key for key in keys if getattr(config, key)]:
        raise UsageError(
            f"`settings` {ignored[0]}: does not apply to {dataset.name} in the {config.frame} frame"
        )


def _load_labelled(
    dataset: Dataset[LabelledShape], data: Path | None, categories: Sequence[str], config: LoaderConfig
) -> LoadedDataset:
    _reject_settings(["fewest_points", "procedural_share"], dataset, config)
    root = dataset.find_root(data)
    train = dataset.list_split(root, "train")
    held_out = dataset.list_split(root, "val")
    train, held_out = filter_splits(categories, train, held_out)
    return LoadedDataset(LabelledLoader(train, held_out, config), root, len(train), _compute_checksum(train))


def _load_meshes(
    dataset: MeshDataset, data: Path | None, categories: Sequence[str], config: LoaderConfig
) -> LoadedDataset:
    _reject_settings(["fewest_points", "mirror", "scale_jitter", "noise"], dataset, config)
    root = dataset.find_root(data)
    shapes = filter_shapes(dataset.load_splits(root), categories)
    return LoadedDataset(ScannerLoader(shapes, config), root, None, _compute_checksum(shapes.train))


def _load_clouds(
    dataset: Dataset[Sample], data: Path | None, categories: Sequence[str], config: LoaderConfig
) -> LoadedDataset:
    _reject_settings(["procedural_share", "noise"], dataset, config)
    if config.frame == "scan":
        _reject_settings(["mirror", "scale_jitter"], dataset, config)
    root = dataset.find_root(data)
    assert root is not None
    train = dataset.list_split(root, "train", config.sizes.truth)
    held_out = dataset.list_split(root, "val", config.sizes.truth)
    if not train:
        raise FileError(root, "has split directories, but no train/")
    if not held_out:
        log.warning("%s: has only one shape, so validation uses that same shape", root)
        held_out = train
    resolved_categories = sorted(resolve_categories(categories, train))
    train, held_out = filter_splits(categories, train, held_out)
    is_benchmark = isinstance(dataset, Benchmark)

    def cache_split(name: str, samples: list[Sample]) -> CachedSplit:
        label = (root.resolve(), dataset.name, name, resolved_categories)
        return CachedSplit(samples, label, not is_benchmark)

    # The small split comes first, so that an error in it is reported before the long read.
    validation_split = cache_split("val", held_out)
    training_split = cache_split("train", train)
    radius = float(np.median(np.abs(training_split.completes.bounds).max((1, 2))))
    if config.frame == "dataset" and not MIN_RADIUS < radius < MAX_RADIUS:
        raise UsageError(
            f"{root}: its shapes extend {radius:.3g} from the origin, but the dataset frame needs about 0.5; "
            "use `frame='scan'`"
        )
    loader = CloudLoader(training_split, validation_split, config, is_benchmark)
    return LoadedDataset(loader, root, len(train), _compute_checksum(train))


def _check_model(dataset: Dataset[Any], model: Model, config: LoaderConfig) -> None:
    if dataset.training_error:
        raise UsageError(f"`dataset={dataset.name!r}` {dataset.training_error}")
    if model.output in LABELLED_DATASETS and config.frame != "dataset":
        raise UsageError(
            f"`frame={config.frame!r}`: {model.name} trains on upright, complete shapes; omit it"
        )
    if config.sizes.queries and not isinstance(dataset, MeshDataset):
        raise UsageError(
            f"{model.name} trains on occupancy, which the point clouds of {dataset.name} do not define; "
            "use `dataset='meshes'`, `model='leap'` or `model='walkformer'`"
        )


def load_training_data(
    dataset_name: str, data: Path | None, categories: Sequence[str], model: Model, config: LoaderConfig
) -> LoadedDataset:
    """Return the loader of `dataset_name` at `data`, restricted to `categories`."""
    dataset = get_dataset(dataset_name, model.name, model.output)
    _check_model(dataset, model, config)
    if model.output in LABELLED_DATASETS:
        return _load_labelled(dataset, data, categories, config)
    if isinstance(dataset, MeshDataset):
        return _load_meshes(dataset, data, categories, config)
    return _load_clouds(dataset, data, categories, config)

import torch

from wfcli.data.datasets.registry import get_dataset
from wfcli.data.loaders import CachedSplit, CloudLoader, LoaderConfig
from wfcli.pairs import PairSizes

CPU = torch.device("cpu")


def list_samples(name, data, split, point_count=None, model_output="points"):
    dataset = get_dataset(name, model_output=model_output)
    return dataset.list_split(dataset.find_root(data), split, point_count)


def get_names(samples):
    return {sample.name for sample in samples}


def create_loader(samples, label, frame="dataset", raw=False, **settings):
    split = CachedSplit(samples, label, raw)
    config = LoaderConfig(PairSizes(64, 256), frame, len(samples), 0, CPU, **settings)
    return CloudLoader(split, split, config, not raw)

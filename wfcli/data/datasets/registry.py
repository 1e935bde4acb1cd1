"""Every dataset by name. Other modules use a dataset's type and fields, and never compare its name."""

from typing import Any

from wfcli.data.datasets import kitti_cars, labelled_sets, mvp, shapenet
from wfcli.data.datasets.directory import DirectoryDataset
from wfcli.data.datasets.interface import Benchmark, Dataset, MeshDataset, PublishedDataset
from wfcli.data.datasets.real_scans import RealScanDataset
from wfcli.errors import UsageError

_POINTR = "DATASET.md at github.com/yuxumin/PoinTr"
_POINTNET2 = "github.com/charlesq34/pointnet2"
_TEST_ONLY = "is reserved for testing; for your own scans use `dataset='folder'`"

_BENCHMARKS = [
    Benchmark(
        name="completion3d",
        list_items=shapenet.list_completion3d,
        splits={"val": 800, "test": 1184, "train": 28974},
        points=(2048,),
        metrics=("cd_l2",),
        root_patterns=("*/gt/0*/*.h5", "test/partial/all/*.h5"),
        layout="<split>/partial/<synset>/<id>.h5 and <split>/gt/<synset>/<id>.h5",
        download="dataset2019.zip, linked from github.com/lynetcha/completion3d",
        mirrored=True,
        prediction_suffix=".h5",
        legacy_scale=0.85,
    ),
    Benchmark(
        name="pcn",
        list_items=shapenet.list_pcn,
        splits={"test": 1200, "val": 800, "novel": 1200, "train": 28974},
        points=(16384, 2048),
        metrics=("cd_l1", "cd_l2", "fscore"),
        root_patterns=("*/complete/0???????", "train.lmdb", "valid.lmdb"),
        layout="<split>/partial/<synset>/<id>/00.pcd and <split>/complete/<synset>/<id>.pcd",
        download=f"the ShapeNetCompletion pack, linked from {_POINTR}",
        mirrored=True,
    ),
    Benchmark(
        name="shapenet55",
        list_items=shapenet.list_shapenet55,
        splits={"test": 10518, "val": None, "train": None},
        points=(8192,),
        metrics=("cd_l2", "fscore"),
        root_patterns=("shapenet_pc",),
        layout="shapenet_pc/<synset>-<id>.npy beside ShapeNet-55/train.txt and test.txt",
        download=f"the clouds and the lists through {_POINTR}",
    ),
    Benchmark(
        name="shapenet34",
        list_items=shapenet.list_shapenet34,
        splits={"test": 3400, "novel": 2305, "val": None, "train": None},
        points=(8192,),
        metrics=("cd_l2", "fscore"),
        root_patterns=("shapenet_pc",),
        layout="shapenet_pc/<synset>-<id>.npy beside ShapeNet-34/train.txt, test.txt "
        "and ShapeNet-Unseen21/test.txt",
        download=f"the clouds and the lists through {_POINTR}",
    ),
    Benchmark(
        name="mvp",
        list_items=mvp.list_mvp,
        splits={"test": 1600, "val": None, "extra": None, "train": None},
        points=mvp.RESOLUTIONS,
        metrics=("cd_l2", "fscore"),
        root_patterns=("mvp_*_input.h5", "MVP_*_CP.h5"),
        layout="MVP_Train_CP.h5 and MVP_Test_CP.h5, or mvp_<split>_input.h5 with mvp_<split>_gt_<N>pts.h5",
        download="them through github.com/paul007pl/VRCNet",
        scores_all_views=True,
    ),
    Benchmark(
        name="kitti",
        list_items=kitti_cars.list_kitti_cars,
        splits={"test": 2401},
        points=(16384,),
        metrics=("fidelity", "mmd", "consistency"),
        root_patterns=("cars/frame_*_car_*.pcd",),
        layout="cars/frame_<f>_car_<j>.pcd, bboxes/ and tracklets/",
        download=f"the KITTI cars, linked from {_POINTR}",
        frame_of="pcn",
        read_tracks=kitti_cars.read_tracks,
        training_error="has no complete shapes to train on; "
        "fine-tune on PCN's cars with `recipe='kitti'` and `init`",
    ),
]
_MODELNET40 = PublishedDataset(
    name="modelnet40",
    list_items=labelled_sets.list_modelnet40,
    splits={"test": 2468, "val": None, "train": None},
    points=(1024,),
    root_patterns=("ply_data_t*.h5",),
    layout="ply_data_train<N>.h5, ply_data_test<N>.h5 and shape_names.txt",
    download=f"modelnet40_ply_hdf5_2048.zip, linked from {_POINTNET2}",
)
_SHAPENETPART = PublishedDataset(
    name="shapenetpart",
    list_items=labelled_sets.list_shapenetpart,
    splits={"test": 2874, "val": 1870, "train": 12137},
    points=(2048,),
    root_patterns=("train_test_split",),
    layout="<synset>/<id>.txt, synsetoffset2category.txt and train_test_split/",
    download=f"the pack with normals, linked from {_POINTNET2}",
)
_PROCEDURAL_PARTS = labelled_sets.ProceduralPartDataset(
    name="synthetic", splits=labelled_sets.PROCEDURAL_SPLIT_SIZES, default_frame="dataset", is_procedural=True
)


def _index_by_name(*datasets: Dataset[Any]) -> dict[str, Dataset[Any]]:
    return {dataset.name: dataset for dataset in datasets}


BENCHMARKS = {benchmark.name: benchmark for benchmark in _BENCHMARKS}
# The datasets of the models that complete scans.
DATASETS = _index_by_name(
    MeshDataset(name="synthetic", splits={"val": None}, is_procedural=True),
    MeshDataset(name="meshes", splits=dict.fromkeys(["val", "train", "all"])),
    DirectoryDataset(name="folder", splits=dict.fromkeys(["train", "val", "test", "all"])),
    *_BENCHMARKS,
    RealScanDataset(
        name="redwood",
        splits=dict.fromkeys(["test", "all"]),
        has_underside=False,
        is_metric=False,
        training_error=_TEST_ONLY,
    ),
    RealScanDataset(
        name="objects",
        splits=dict.fromkeys(["test", "all"]),
        has_underside=True,
        is_metric=True,
        training_error=_TEST_ONLY,
    ),
)
# The datasets of the other models, by `Model.output`.
LABELLED_DATASETS = {
    "labels": _index_by_name(_SHAPENETPART, _PROCEDURAL_PARTS),
    "code": _index_by_name(_MODELNET40, _SHAPENETPART, _PROCEDURAL_PARTS),
}
_LABELLED_MODELS = {"labels": "sanet-seg", "code": "sanet-cls"}


def get_dataset(name: str, model_name: str = "a model", model_output: str = "points") -> Dataset[Any]:
    """Return the dataset `name`. Raise `UsageError` if it is unknown or does not suit the model."""
    datasets = LABELLED_DATASETS.get(model_output, DATASETS)
    if name in datasets:
        return datasets[name]
    if model_output in LABELLED_DATASETS:
        raise UsageError(f"`dataset={name!r}`: for {model_name}, choose from {', '.join(datasets)}")
    for output, labelled_datasets in LABELLED_DATASETS.items():
        if name in labelled_datasets:
            raise UsageError(
                f"{name} contains labelled shapes, not scans for {model_name} to complete; "
                f"train `model={_LABELLED_MODELS[output]!r}` on it"
            )
    raise UsageError(f"`dataset={name!r}`: choose from {', '.join(datasets)}")

"""The names that options choose from. Help and shell completion need them, so this imports nothing."""

# Each model's class, in `wfcli.models`. Its module is imported only when it is needed.
MODELS = {
    "surface": "surface.Surface",
    "walkformer": "walkformer.WalkFormer",
    "sanet": "sanet.completion.SANet",
    "sanet-seg": "sanet.segmenter.SANetSeg",
    "sanet-cls": "sanet.classifier.SANetCls",
    "leap": "leap.Leap",
}
COMPLETING_MODELS = ("walkformer", "sanet", "leap", "surface")
SHIPPED_MODELS = ("surface", "walkformer", "sanet")
DEFAULT_MODEL = "surface"
DEFAULT_TRAINED_MODEL = "walkformer"

FRAMES = ("scan", "dataset")
DEFAULT_RECIPE = "fast"
RECIPES = ("fast", "paper", "kitti")

DEFAULT_DATASET = "synthetic"
SCANNED_SETS = ("synthetic", "meshes")  # meshes, from which the virtual scanner makes pairs
PAIRED_SETS = ("folder", "completion3d", "pcn", "shapenet55", "shapenet34", "mvp")
TRAINING_SETS = (*SCANNED_SETS, *PAIRED_SETS, "shapenetpart", "modelnet40")
DATASETS = (*TRAINING_SETS, "redwood", "objects", "kitti")

SEARCHING_METHODS = ("fps", "nss", "mds")
CLOUD_METHODS = (*SEARCHING_METHODS, "random", "voxel")
# With the number of points that each gives by default: the sizes of the PCN benchmark's pairs.
MESH_METHODS = {"surface": 16_384, "scan": 2_048}
METHODS = (*CLOUD_METHODS, *MESH_METHODS)

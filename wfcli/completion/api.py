"""Completion from Python, and loading a model for it."""

from collections.abc import Collection
from functools import lru_cache
from os import PathLike
from pathlib import Path

import torch
from numpy.typing import ArrayLike

from wfcli.choices import DEFAULT_MODEL
from wfcli.completion.inputs import ScanSource, load_input
from wfcli.completion.options import DEFAULT_MIN_POINTS, INPUT_KEYWORDS, parse_options
from wfcli.completion.pipeline import complete_files
from wfcli.completion.predict import convert_for_inference
from wfcli.completion.results import CompletedFile
from wfcli.devices import choose_device
from wfcli.errors import UsageError
from wfcli.io import Cloud, Mesh
from wfcli.io.depth.images import ImageInput
from wfcli.io.depth.intrinsics import CameraInput
from wfcli.io.labels import BoxesInput
from wfcli.models.base import FieldModel, Model
from wfcli.models.checkpoint import Checkpoint, load_checkpoint, locate_checkpoint


@lru_cache(maxsize=2)
def _load_cached_checkpoint(path: Path, modification_time: int, device: torch.device) -> Checkpoint:
    checkpoint = load_checkpoint(path, device)
    convert_for_inference(checkpoint.model)
    return checkpoint


def open_model(
    name: str | PathLike[str], device: str = "auto", as_is: bool = False, for_mesh: bool = False
) -> Model:
    """Return the cached model `name`. Raise UsageError if it cannot produce the requested result."""
    torch_device = choose_device(device, needs_float64=False)
    path = locate_checkpoint(name)
    checkpoint = _load_cached_checkpoint(path.absolute(), path.stat().st_mtime_ns, torch_device)
    model = checkpoint.model
    if model.output not in ("points", "field"):
        raise UsageError(f"{path}: {model.name} does not complete scans; score it with `wf eval`")
    if checkpoint.frame == "dataset" and not as_is:
        raise UsageError(
            f"{path}: trained in its data set's own frame, so it would misplace a scan; "
            "use a model trained in the scan frame, or `as_is` if the input is in the data set's frame"
        )
    if for_mesh and not isinstance(model, FieldModel):
        raise UsageError(f"{model.name} predicts points, and a mesh needs a solid; use `model='surface'`")
    return model


def complete_objects(
    scan: ScanSource,
    model: str | PathLike[str] = DEFAULT_MODEL,
    *,
    points: int | None = None,
    mesh: bool = False,
    faces: int | None = None,
    camera: CameraInput | None = None,
    depth_scale: float | None = None,
    color: ImageInput | None = None,
    mask: ImageInput | None = None,
    viewpoint: str | ArrayLike | None = None,
    up: str | ArrayLike | None = None,
    boxes: BoxesInput | None = None,
    calib: str | PathLike[str] | None = None,
    frame: int | None = None,
    by: str | None = None,
    only: Collection[object] | str | float = (),
    skip: Collection[object] | str | float = (),
    scene: bool | None = None,
    units: str | None = None,
    min_points: int = DEFAULT_MIN_POINTS,
    underside: bool = False,
    passes: int | None = None,
    as_is: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> CompletedFile:
    """Complete each object in `scan`: a cloud, a mesh, an N x 3 array or, with `camera`, a depth image.

    The keywords are the options of `wf complete`; `scene=False` is its option for one object. Images,
    cameras and boxes are arrays or paths. The result has `cloud()` and `objects()`, and with `mesh`
    also `mesh()` and `meshes()`.
    """
    keywords = dict(locals())
    options = parse_options(keywords)
    if faces is not None and not mesh:
        raise UsageError("`faces` describes a mesh; give `mesh=True` as well")
    scan_input = load_input(scan, needs_mesh=mesh, **{name: keywords[name] for name in INPUT_KEYWORDS})
    return next(complete_files([scan_input], open_model(model, device, as_is, mesh), options))


def complete(
    scan: ScanSource,
    model: str | PathLike[str] = DEFAULT_MODEL,
    *,
    only_new: bool = False,
    points: int | None = None,
    camera: CameraInput | None = None,
    depth_scale: float | None = None,
    color: ImageInput | None = None,
    mask: ImageInput | None = None,
    viewpoint: str | ArrayLike | None = None,
    up: str | ArrayLike | None = None,
    boxes: BoxesInput | None = None,
    calib: str | PathLike[str] | None = None,
    frame: int | None = None,
    by: str | None = None,
    only: Collection[object] | str | float = (),
    skip: Collection[object] | str | float = (),
    scene: bool | None = None,
    units: str | None = None,
    min_points: int = DEFAULT_MIN_POINTS,
    underside: bool = False,
    passes: int | None = None,
    as_is: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Cloud:
    """Return the scan's points, unchanged and in order, followed by new points on what it lacks.

    `scan` is one object in any pose and unit, or a scene. The keywords are those of `complete_objects`.
    """
    arguments = dict(locals())
    del arguments["only_new"]
    return complete_objects(**arguments).cloud(only_new)


def reconstruct(
    scan: ScanSource,
    model: str | PathLike[str] = DEFAULT_MODEL,
    *,
    faces: int | None = None,
    camera: CameraInput | None = None,
    depth_scale: float | None = None,
    color: ImageInput | None = None,
    mask: ImageInput | None = None,
    viewpoint: str | ArrayLike | None = None,
    up: str | ArrayLike | None = None,
    boxes: BoxesInput | None = None,
    calib: str | PathLike[str] | None = None,
    frame: int | None = None,
    by: str | None = None,
    only: Collection[object] | str | float = (),
    skip: Collection[object] | str | float = (),
    scene: bool | None = None,
    units: str | None = None,
    min_points: int = DEFAULT_MIN_POINTS,
    underside: bool = False,
    passes: int | None = None,
    as_is: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Mesh:
    """Return a closed, outward-facing mesh of each scanned object. See `complete_objects`."""
    return complete_objects(**locals(), points=0, mesh=True).mesh()

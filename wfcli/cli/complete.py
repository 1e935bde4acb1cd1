"""`wf complete`: its options. `completion_task` does the work."""

from pathlib import Path
from typing import Annotated, Any

import typer

from wfcli.choices import DEFAULT_MODEL
from wfcli.cli.batch.task import BatchOptions
from wfcli.cli.options import (
    Columns,
    Device,
    DryRun,
    FilesFrom,
    Format,
    InputFormat,
    InputRoot,
    Inputs,
    Json,
    Output,
    Overwrite,
    Seed,
    Shard,
    SkipExisting,
    create_model_option,
)
from wfcli.completion.options import DEFAULT_MIN_POINTS, MAX_PASSES, UNITS, parse_options
from wfcli.errors import UsageError


def _create_option(metavar: str, help: str, **keywords: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, readable=False, **keywords)


def complete(
    output: Output,
    inputs: Inputs = None,
    model: Annotated[str, create_model_option()] = DEFAULT_MODEL,
    points: Annotated[
        int | None, _create_option("N", "Add exactly N points, not the scan's density.", min=0)
    ] = None,
    only_new: Annotated[bool, typer.Option("--only-new", help="Leave the input's points out.")] = False,
    underside: Annotated[
        bool, typer.Option("--underside", help="Also fill the face that it rests on.")
    ] = False,
    passes: Annotated[
        int | None, _create_option("N", f"Average N passes of the model, 1 to {MAX_PASSES}. [default: auto]")
    ] = None,
    preview: Annotated[Path | None, _create_option("PNG|HTML|DIR", "Also draw before and after.")] = None,
    mesh: Annotated[
        Path | None, _create_option("FILE|DIR", "Also write a closed mesh: STL, OBJ, PLY, OFF or GLB.")
    ] = None,
    faces: Annotated[int | None, _create_option("N", "Simplify the meshes to N faces in total.")] = None,
    split_meshes: Annotated[
        bool, typer.Option("--split-meshes", help="Write one mesh file for each object.")
    ] = False,
    explain: Annotated[
        Path | None, _create_option("DIR", "Also draw how walkformer or sanet arrived at the result.")
    ] = None,
    viewpoint: Annotated[
        str | None, _create_option("X,Y,Z|none", "The sensor's position. [default: from the file]")
    ] = None,
    up: Annotated[str | None, _create_option("X,Y,Z|AXIS", "The direction up, such as z or -y.")] = None,
    camera: Annotated[
        Path | None, _create_option("FILE|DIR", "The input is a depth image with these intrinsics.")
    ] = None,
    depth_scale: Annotated[
        float | None, _create_option("N", "Its units per metre. [default: the camera's, or 1000]")
    ] = None,
    color: Annotated[Path | None, _create_option("FILE|DIR", "Its colour image.")] = None,
    mask: Annotated[
        Path | None, _create_option("FILE|DIR", "Complete each id of this image or SemanticKITTI .label.")
    ] = None,
    boxes: Annotated[
        Path | None, _create_option("FILE|DIR", "Complete what is in these boxes or KITTI labels.")
    ] = None,
    calib: Annotated[Path | None, _create_option("FILE|DIR", "KITTI's calibration for those labels.")] = None,
    frame: Annotated[
        int | None, _create_option("N", "The frame in tracking labels, if not the file's name.", min=0)
    ] = None,
    by: Annotated[
        str | None, _create_option("FIELD", "Complete each group of points with one value.")
    ] = None,
    only: Annotated[list[str] | None, _create_option("A,B", "Only these values, ids or classes.")] = None,
    skip: Annotated[list[str] | None, _create_option("A,B", "All but these.")] = None,
    as_scene: Annotated[
        bool, typer.Option("--scene", help="Find the supports and complete what stands on them.")
    ] = False,
    as_object: Annotated[bool, typer.Option("--object", help="Take the input as one object.")] = False,
    units: Annotated[
        str | None, _create_option("UNIT", f"Of a file with no CRS: {', '.join(UNITS)}.")
    ] = None,
    min_points: Annotated[
        int, _create_option("N", "In a scene, leave objects with fewer points alone.")
    ] = DEFAULT_MIN_POINTS,
    as_is: Annotated[
        bool, typer.Option("--as-is", help="The input is in the model's frame already.")
    ] = False,
    columns: Columns = None,
    float32: Annotated[
        bool, typer.Option("--float32", help="Store coordinates as float32, which PCL needs.")
    ] = False,
    format: Format = None,
    input_format: InputFormat = None,
    input_root: InputRoot = None,
    files_from: FilesFrom = None,
    skip_existing: SkipExisting = False,
    shard: Shard = None,
    overwrite: Overwrite = False,
    dry_run: DryRun = False,
    device: Device = "auto",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Fill in what the scanner never saw.

    The output holds the input's points, unchanged, and then the new ones, marked as synthetic.
    They are a prediction, not a measurement. Any pose, position and units will do.
    A depth frame, a lidar sweep or a scan with ground around its objects is taken as a scene.
    An output named .stl, .obj, .off or .glb is the closed mesh.

    \b
    Examples:
      wf complete scan.ply -o out.ply --preview out.png --mesh out.stl
      wf complete depth.png --camera camera.json --mask mask.png -o out.ply
      wf complete velodyne/ -o out/ --boxes label_2/ --calib calib/
      wf complete survey.laz -o out.laz --by instance --skip 0
    """
    keywords = dict(locals())
    if as_scene and as_object:
        raise UsageError("choose one of --scene and --object")
    scene = as_scene if as_scene or as_object else None
    options = parse_options(
        keywords | {"only": _split_values(only), "skip": _split_values(skip), "scene": scene}
    )
    batch_options = BatchOptions(
        inputs=inputs,
        output=output,
        format=format,
        input_format=input_format,
        input_root=input_root,
        files_from=files_from,
        skip_existing=skip_existing,
        shard=shard,
        overwrite=overwrite,
        dry_run=dry_run,
        as_json=as_json,
    )

    from wfcli.cli.completion_task import CompletionTask

    CompletionTask(
        options=options,
        model=model,
        device=device,
        companions={"camera": camera, "color": color, "mask": mask, "boxes": boxes, "calib": calib},
        extras={"mesh": mesh, "preview": preview, "explain": explain},
        columns=columns,
        depth_scale=depth_scale,
        frame=frame,
        only_new=only_new,
        float32=float32,
        split_meshes=split_meshes,
    ).run(batch_options)


def _split_values(arguments: list[str] | None) -> list[str]:
    return [value for argument in arguments or () for value in argument.split(",")]

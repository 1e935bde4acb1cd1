"""The stages of `wf complete` for each file: read, compute and write."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wfcli import io
from wfcli.batch.inputs import INPUT_SUFFIXES, get_file_id
from wfcli.batch.jobs import Job, find_companion_file, get_stem
from wfcli.batch.pipeline import Computation
from wfcli.choices import SHIPPED_MODELS
from wfcli.cli.batch.runner import process_files
from wfcli.cli.batch.task import BatchOptions, ExtraOutput, Report, Task
from wfcli.completion.inputs import ScanInput, load_input
from wfcli.completion.options import CompletionOptions
from wfcli.errors import UsageError
from wfcli.io.depth.images import COLOR_SUFFIXES, DEPTH_SUFFIXES
from wfcli.io.depth.intrinsics import CAMERA_SUFFIXES
from wfcli.io.depth.masks import MASK_SUFFIXES
from wfcli.io.errors import wrap_file_errors
from wfcli.io.mesh import read_surface
from wfcli.ops.checks import MAX_POINTS

if TYPE_CHECKING:
    from wfcli.cli.completion_output import CompletionOutput

# Workers contend for the GIL, so further cores go to the threads of their operations.
MAX_WORKERS = 8
OUTPUT_SUFFIXES = tuple(dict.fromkeys(io.CLOUD_SUFFIXES + io.MESH_SUFFIXES))
COMPANION_SUFFIXES = {
    "camera": CAMERA_SUFFIXES,
    "color": COLOR_SUFFIXES,
    "mask": MASK_SUFFIXES,
    "boxes": (".txt", ".csv"),
    "calib": (".txt",),
}


@dataclass(frozen=True, kw_only=True)
class CompletionTask:
    options: CompletionOptions
    model: str
    device: str
    companions: dict[str, Path | None]  # by the keys of COMPANION_SUFFIXES; files or directories
    extras: dict[str, Path | None]  # mesh, preview and explain
    columns: str | None
    depth_scale: float | None
    frame: int | None
    only_new: bool
    float32: bool
    split_meshes: bool

    def run(self, batch_options: BatchOptions) -> None:
        output_suffix = f".{batch_options.format.lstrip('.')}" if batch_options.format else None
        has_mesh = bool(self.extras["mesh"]) or _is_mesh_suffix(
            output_suffix or Path(batch_options.output).suffix
        )
        if not has_mesh and (self.split_meshes or self.options.faces is not None):
            raise UsageError("--faces and --split-meshes describe a mesh; give --mesh as well")
        for path in filter(None, self.companions.values()):
            with wrap_file_errors(path):
                path.stat()
        task = Task(
            command="complete",
            options=self._describe_options(),
            input_suffixes=DEPTH_SUFFIXES if self.companions["camera"] else INPUT_SUFFIXES,
            output_suffixes=OUTPUT_SUFFIXES,
            extras={
                "mesh": ExtraOutput(self.extras["mesh"], ".obj", io.MESH_SUFFIXES),
                "preview": ExtraOutput(self.extras["preview"], ".png", [".png", ".html"]),
                "explain": ExtraOutput(self.extras["explain"], "-explained", None),
            },
            read=self._read_input,
            load=partial(self._load_model, has_mesh),
            write=self._write_output,
            find_model=self._find_model,
            find_companions=lambda job: self._find_companions(job).values(),
            is_companion=self._is_companion,
            ignored_directories=list(self.companions.values()),
        )
        process_files(batch_options, task)

    def _describe_options(self) -> dict[str, Any]:
        """Return the options that change the result. An unset one is omitted."""
        names = ("columns", "depth_scale", "frame", "only_new", "float32", "split_meshes")
        values = asdict(self.options) | {name: getattr(self, name) for name in names}
        values["model"] = self.model if self.model in SHIPPED_MODELS else Path(self.model).name
        return {name: value for name, value in values.items() if value is not None and value != []}

    def _find_companions(self, job: Job) -> dict[str, Any]:
        return {
            name: find_companion_file(job.source, path, COMPANION_SUFFIXES[name], name)
            for name, path in self.companions.items()
            if path
        }

    def _is_companion(self, path: Path) -> bool:
        """Beside a depth image, a mask or a colour image is no input even if it is not used."""
        if self.companions["camera"] and path.stem.lower() in COMPANION_SUFFIXES:
            return True
        companion_ids = {get_file_id(each) for each in self.companions.values() if each}
        return bool(companion_ids) and get_file_id(path) in companion_ids

    def _find_model(self) -> Path:
        from wfcli.models.checkpoint import locate_checkpoint

        return locate_checkpoint(self.model)

    def _read_input(self, job: Job) -> ScanInput:
        keywords = self._find_companions(job)
        stem = get_stem(job.source)
        keywords["frame"] = int(stem) if self.frame is None and stem.isdecimal() else self.frame
        keywords["needs_mesh"] = "mesh" in job.extras or _is_mesh_suffix(job.output.suffix)
        if "camera" in keywords:
            return load_input(job.source, depth_scale=self.depth_scale, **keywords)
        columns = int(self.columns) if self.columns and self.columns.isdecimal() else self.columns
        if job.is_in_batch and not io.accepts_columns(job.source, columns):
            columns = None
        cloud = io.read(job.source, columns, max_points=MAX_POINTS)
        return load_input(cloud, surface=read_surface(job.source, cloud), **keywords)

    def _load_model(
        self, has_mesh: bool, max_worker_count: int
    ) -> Computation[ScanInput, "CompletionOutput"]:
        import torch

        from wfcli.cli.completion_output import CompletionOutput
        from wfcli.completion.api import open_model
        from wfcli.completion.pipeline import complete_files
        from wfcli.completion.predict import SCANS_AT_ONCE
        from wfcli.devices import tune_process

        tune_process()
        model = open_model(self.model, self.device, self.options.as_is, has_mesh)
        if self.extras["explain"]:
            from wfcli.completion import explain

            explain.check_explainable(model)

        def complete_inputs(inputs: list[ScanInput]) -> Iterator[CompletionOutput]:
            for completed in complete_files(inputs, model, self.options):
                figures = {}
                if self.extras["explain"] and completed.completed_results:
                    indices = max(
                        (result.instance.indices for result in completed.completed_results), key=len
                    )
                    points = completed.scan.points[indices]
                    figures = explain.render_explanation(points, model, self.options.seed, self.options.as_is)
                yield CompletionOutput(completed, figures, model.name)

        # The threads of one torch operation wait for each other, so one busy core would delay them all.
        # Workers on separate files never wait. An explanation needs matplotlib, which is not thread-safe.
        thread_count = torch.get_num_threads()
        is_parallel = model.device.type == "cpu" and not self.extras["explain"]
        worker_count = min(thread_count, max_worker_count, MAX_WORKERS) if is_parallel else 1
        initialize_worker = partial(torch.set_num_threads, thread_count // worker_count)
        return Computation(complete_inputs, SCANS_AT_ONCE[model.device.type], worker_count, initialize_worker)

    def _write_output(self, job: Job, output: "CompletionOutput") -> Report:
        return output.write(job, only_new=self.only_new, float32=self.float32, split_meshes=self.split_meshes)


def _is_mesh_suffix(suffix: str) -> bool:
    """Whether an output with `suffix` can only be a mesh. A .ply output is a cloud."""
    return suffix.lower() in io.MESH_SUFFIXES and suffix.lower() not in io.CLOUD_SUFFIXES

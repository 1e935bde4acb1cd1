"""The read, compute and write stages of `wf sample`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from wfcli import io, sampling
from wfcli.batch.inputs import INPUT_SUFFIXES
from wfcli.batch.jobs import Job
from wfcli.batch.pipeline import Computation
from wfcli.choices import CLOUD_METHODS, MESH_METHODS, SEARCHING_METHODS
from wfcli.cli.batch.task import ExtraOutput, Report, Task
from wfcli.errors import FileError, UsageError, WfError
from wfcli.formatting import escape_control_characters, format_count
from wfcli.io import Cloud, Mesh
from wfcli.io.limits import MAX_FILE_POINTS
from wfcli.ops.checks import MAX_POINTS

_PREVIEW_SAMPLE_COUNT = 100_000


@dataclass(frozen=True)
class SamplingState:
    method: str | None  # None converts the file unchanged
    has_mesh_suffix: bool
    original: Cloud | Mesh
    result: Cloud | Mesh


@dataclass(frozen=True, kw_only=True)
class Sampler:
    n: int | None
    method: str | None
    columns: str | None
    float32: bool
    seed: int
    device: str

    def create_task(self, preview: Path | None) -> Task[SamplingState, SamplingState]:
        sampling.check_options(self.n, self.method or "fps", self.device)
        output_suffixes = io.CLOUD_SUFFIXES
        if self.n is None and self.method not in MESH_METHODS:
            output_suffixes = tuple(dict.fromkeys(io.CLOUD_SUFFIXES + io.MESH_SUFFIXES))
        return Task(
            command="sample",
            options={name: value for name, value in asdict(self).items() if name != "device"},
            input_suffixes=io.MESH_SUFFIXES if self.method in MESH_METHODS else INPUT_SUFFIXES,
            output_suffixes=output_suffixes,
            extras={"preview": ExtraOutput(preview, ".png", [".png", ".html"])},
            read=self._read_input,
            load=lambda _: Computation(self._sample_all),
            write=self._write_result,
            memory_hint="free some, lower -n or split the input",
        )

    def _read_input(self, job: Job) -> SamplingState:
        source_suffix = io.get_format_suffix(job.source)
        output_suffix = io.get_format_suffix(job.output)
        has_mesh_suffix = source_suffix in io.MESH_SUFFIXES
        if self.method in MESH_METHODS:
            if not has_mesh_suffix:
                suffixes = " ".join(io.MESH_SUFFIXES)
                raise UsageError(f"{job.source}: --method {self.method} needs a mesh ({suffixes})")
            mesh = io.read_mesh(job.source)
            return SamplingState(self.method, True, mesh, mesh)

        if self.n is None:
            # Between two PLY files, the cloud carries the faces and every attribute too.
            suffixes_used = {source_suffix, output_suffix}
            prefers_mesh = suffixes_used <= set(io.MESH_SUFFIXES) and suffixes_used != {".ply"}
        else:
            prefers_mesh = self.method is None and has_mesh_suffix and source_suffix not in io.CLOUD_SUFFIXES
        if prefers_mesh:
            try:
                mesh = io.read_mesh(job.source)
                return SamplingState("surface" if self.n else None, True, mesh, mesh)
            except FileError:
                # A file with vertices and no faces is a cloud. Any other error recurs below.
                if output_suffix not in io.CLOUD_SUFFIXES:
                    raise
        method = (self.method or "fps") if self.n else None
        # In a batch of mixed formats, `columns` describes only the files that can take it.
        columns = self.columns
        if job.is_in_batch and columns and not io.accepts_columns(job.source, columns):
            columns = None
        max_points = MAX_POINTS if method in SEARCHING_METHODS else MAX_FILE_POINTS
        cloud = io.read(job.source, columns, max_points=max_points)
        return SamplingState(method, has_mesh_suffix, cloud, cloud)

    def _sample_all(self, states: list[SamplingState]) -> Iterator[SamplingState]:
        return (self._sample(state) if state.method else state for state in states)

    def _sample(self, state: SamplingState) -> SamplingState:
        try:
            result = sampling.sample(state.original, self.n, state.method, self.seed, self.device)
        except WfError as error:
            if type(error) is WfError and state.has_mesh_suffix and state.method in CLOUD_METHODS:
                raise WfError(f"{error}; for a mesh, use --method surface") from error
            raise
        return replace(state, result=result)

    def _write_result(self, job: Job, state: SamplingState) -> Report:
        result = state.result
        if isinstance(result, Mesh):
            io.write_mesh(result, job.output)
            text = format_count(len(result.vertices), "vertex", "vertices")
        else:
            io.write(result, job.output, provenance=job.provenance, float32=self.float32)
            text = format_count(len(result), "point")
        if state.method:
            text += f", by {state.method}"
        if preview := job.extras.get("preview"):
            _write_preview(preview, state)
        details = {
            "method": state.method,
            "input_points": _count_points(state.original),
            "points": _count_points(result),
            "preview": preview,
        }
        return Report(escape_control_characters(f"{job.output}: {text}"), details)


def _count_points(shape: Cloud | Mesh) -> int:
    return len(shape.vertices) if isinstance(shape, Mesh) else len(shape)


def _get_preview_points(shape: Cloud | Mesh) -> tuple[np.ndarray, np.ndarray | None]:
    """Return isotropic points, and their synthetic flags if any."""
    from wfcli.geometry.mesh_sampling import sample_surface

    if isinstance(shape, Mesh):
        samples = sample_surface(shape, _PREVIEW_SAMPLE_COUNT)
        return samples.points, samples.synthetic
    return sampling.convert_to_one_unit(shape), shape.synthetic


def _write_preview(path: Path, state: SamplingState) -> None:
    from wfcli.viz.preview import write_preview

    points, synthetic = _get_preview_points(state.result)
    if synthetic is not None and synthetic.any():
        write_preview(path, points[~synthetic], points[synthetic], labels=("Measured", "With synthetic"))
        return
    labels = (
        "Mesh, drawn as" if isinstance(state.original, Mesh) else "Input",
        f"Sampled by {state.method}" if state.method else "Converted",
    )
    write_preview(path, _get_preview_points(state.original)[0], points, labels=labels, keep_before=False)

"""Writes the outputs of `wf complete` for one file, and reports what it found there."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wfcli import io
from wfcli.batch.jobs import Job
from wfcli.cli.batch.task import Report
from wfcli.completion.results import CompletedFile
from wfcli.completion.scene.instances import SkipReason
from wfcli.formatting import escape_control_characters, format_count
from wfcli.io.atomic_write import write_transaction
from wfcli.io.errors import wrap_file_errors

if TYPE_CHECKING:
    from PIL.Image import Image

log = logging.getLogger(__name__)

KIND_DESCRIPTIONS = {"object": "one object", "scene": "a scene", "boxes": "by boxes", "groups": "by groups"}
MAX_NAME_LENGTH = 60


@dataclass(frozen=True)
class CompletionOutput:
    completed: CompletedFile
    figures: "dict[str, Image]"  # for the `explain` directory, by name
    model_name: str

    def write(self, job: Job, *, only_new: bool, float32: bool, split_meshes: bool) -> Report:
        completed = self.completed
        objects = completed.objects()
        has_cloud = job.output.suffix.lower() in io.CLOUD_SUFFIXES
        mesh_targets = [job.extras["mesh"]] if "mesh" in job.extras else []
        if not has_cloud:
            mesh_targets.insert(0, job.output)
        mesh = completed.mesh() if mesh_targets else None
        paths = [path for name, path in job.extras.items() if name != "mesh"]
        provenance = job.describe_result(objects=objects, up=_estimate_up(completed))
        with write_transaction():
            # Meshes come first, so that their errors do not follow warnings on a cloud that is discarded.
            for target in mesh_targets:
                with _drop_repeated_warnings():
                    paths += self._write_meshes(target, objects, split_meshes)
            if has_cloud:
                io.write(completed.cloud(only_new), job.output, provenance=provenance, float32=float32)
            if "preview" in job.extras:
                _write_preview(job.extras["preview"], completed, mesh, has_cloud)
            if "explain" in job.extras:
                _write_figures(job.extras["explain"], self.figures)

        input_count = len(completed.input_cloud)
        new_count = len(completed.new.points)
        skip_counts = Counter(entry["left_alone"] for entry in objects if entry["left_alone"])
        details: dict[str, Any] = {
            **{name: job.extras.get(name) for name in ("mesh", "preview", "explain")},
            "model": self.model_name,
            "input_points": input_count,
            "new_points": new_count,
            "points": new_count if only_new else input_count + new_count,
            "kind": completed.segmentation.kind,
            "completed": len(completed.completed_results),
            "left_alone": skip_counts,
            "objects": objects,
        }
        if mesh is not None:
            from wfcli.completion.mesh.api import measure_mesh

            details |= measure_mesh(mesh)
            details["bodies"] = sum(entry["mesh"]["bodies"] for entry in objects if entry["mesh"])
        title = job.output
        summary = format_count(new_count, "new point")
        if not has_cloud:
            summary = f"a closed mesh of {format_count(details['faces'], 'face')}"
            if split_meshes:
                file_count = format_count(len(completed.meshes()), "file")
                summary = f"closed meshes of {format_count(details['faces'], 'face')} in {file_count}"
                title = job.output.with_stem(f"{job.output.stem}-*")
        elif not only_new:
            summary += f" after the scan's {input_count:,}"
        description = _describe_objects(completed, skip_counts, has_cloud)
        if mesh is not None and details["bodies"] > len(completed.meshes()):
            description += f"; the mesh has {details['bodies']:,} separate bodies"
        lines = [f"{title}: {summary} ({description})"]
        lines += [str(path) for path in paths if path != job.output]
        if not completed.completed_results:
            _warn_of_no_objects(job.source, completed.segmentation.kind)
        return Report("\n".join(map(escape_control_characters, lines)), details)

    def _write_meshes(self, target: Path, objects: list[dict[str, Any]], split_meshes: bool) -> list[Path]:
        """Write all meshes to `target`, or each to a file named after it, and add them to `objects`."""
        meshes = self.completed.meshes()
        paths = [] if split_meshes else [target]
        if not split_meshes:
            io.write_mesh(self.completed.mesh(), target)
        used_names = set()
        for index, (name, entry) in enumerate(zip(self.completed.get_object_names(), objects, strict=True)):
            if name not in meshes:
                continue
            path = target
            if split_meshes:
                safe_name = re.sub(r"[^\w.-]", "_", name)[:MAX_NAME_LENGTH]
                while safe_name.lower() in used_names:
                    safe_name += f"-{index}"
                used_names.add(safe_name.lower())
                path = target.with_stem(f"{target.stem}-{safe_name}")
                io.write_mesh(meshes[name], path)
                paths.append(path)
            entry["mesh"]["file"] = str(path)
        return paths


@contextmanager
def _drop_repeated_warnings() -> Iterator[None]:
    """Log each warning of the mesh writer once, and not for each path, which is its first argument."""
    logged = set()

    def is_new(record: logging.LogRecord) -> bool:
        key = (record.msg, str(tuple(record.args or ())[1:]))
        is_first = key not in logged
        logged.add(key)
        return is_first

    mesh_log = logging.getLogger(io.write_mesh.__module__)
    mesh_log.addFilter(is_new)
    try:
        yield
    finally:
        mesh_log.removeFilter(is_new)


def _describe_objects(completed: CompletedFile, skip_counts: Counter[str], has_cloud: bool) -> str:
    kind = completed.segmentation.kind
    text = KIND_DESCRIPTIONS[kind]
    if kind != "object":
        text += f", {format_count(len(completed.completed_results), 'object')} completed"
    elif has_cloud and completed.results[0].has_open_underside:
        text += "; --underside would fill its base too"
    if skip_counts:
        text += "; left alone: " + ", ".join(
            f"{count:,} {reason}" for reason, count in skip_counts.most_common()
        )
    if kind == "scene" and skip_counts[SkipReason.TOO_LARGE.value]:
        text += "; --object or labels override the size limit"
    return text


def _warn_of_no_objects(source: Path, kind: str) -> None:
    if kind == "scene":
        log.warning(
            "%s: nothing in this scene looks like an object; --object takes it all as one, "
            "and --mask, --boxes or --by label its objects",
            source,
        )
    elif kind == "object":
        log.warning(
            "%s: the model cannot explain this scan as an object; --object completes it anyway", source
        )
    elif kind == "groups":
        log.warning("%s: no group was completed; --json lists their values for --only", source)


def _estimate_up(completed: CompletedFile) -> np.ndarray | None:
    """Return the scene's up, or else the mean of the objects' own."""
    if completed.segmentation.up is not None:
        return completed.segmentation.up
    total = sum((result.up for result in completed.results if result.up is not None), np.zeros(3))
    return total / np.linalg.norm(total) if total.any() else None


def _write_figures(directory: Path, figures: "dict[str, Image]") -> None:
    from wfcli.viz.renderer import write_png

    with wrap_file_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        write_png(figure, directory / f"{name}.png")


def _write_preview(path: Path, completed: CompletedFile, mesh: io.Mesh | None, has_cloud: bool) -> None:
    from wfcli.viz.overview import write_overview
    from wfcli.viz.preview import write_preview

    scan = completed.scan
    up = _estimate_up(completed)
    if completed.segmentation.kind != "object":
        instances = [result.instance for result in completed.completed_results]
        objects = [(f"{item.label or ''} {item.id}".strip(), item.indices) for item in instances]
        write_overview(path, scan.points, completed.new.points, objects, np.eye(3)[2] if up is None else up)
        return
    measured = scan.points
    added = completed.new.points
    if (is_synthetic := completed.input_cloud.synthetic) is not None and not is_synthetic.all():
        is_synthetic = is_synthetic[scan.get_file_rows(np.arange(len(measured)))]
        added = np.vstack([measured[is_synthetic], added])
        measured = measured[~is_synthetic]
    write_preview(path, measured, added, up, mesh=mesh, show_added=has_cloud)

"""Reads a cloud or mesh with its provenance, for `wf info` and `wf view`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from wfcli import io
from wfcli.batch.provenance import Record, ResultRecord, read_record
from wfcli.io.mesh import read_surface
from wfcli.io.records import compute_bounds


@dataclass(frozen=True)
class InspectedFile:
    path: Path
    cloud: io.Cloud  # of a mesh, its vertices
    mesh: io.Mesh | None
    record: Record | None

    @property
    def result(self) -> ResultRecord:
        return self.record.result if self.record and self.record.result else ResultRecord()

    def get_object_ids(self) -> np.ndarray | None:
        """Return each point's object, or -1 for a measured point; None if the file does not say."""
        if self.cloud.object_ids is not None:
            return self.cloud.object_ids
        counts = [count for _, count in self.result.objects]
        if self.mesh or not counts or min(counts) < 0 or sum(counts) > len(self.cloud):
            return None
        return np.repeat(np.arange(-1, len(counts)), [len(self.cloud) - sum(counts), *counts])

    def summarise(self) -> dict[str, Any]:
        """Return the JSON record of `wf info`."""
        cloud = self.cloud
        synthetic = cloud.synthetic
        synthetic_count = 0 if synthetic is None else int(np.count_nonzero(synthetic))
        is_completion = self.record is not None and self.record.command == "complete"
        confidence = None
        if synthetic_count and cloud.confidence is not None:
            confidence = round(float(cloud.confidence[synthetic].mean(dtype=np.float64)), 4)
        bounds = None
        if len(cloud):
            low, high = compute_bounds(cloud.points)
            bounds = {"min": low.tolist(), "max": high.tolist()}
        return {
            "format": io.get_format_suffix(self.path)[1:],
            "points": len(cloud),
            "faces": len(self.mesh.faces) if self.mesh else None,
            "bounds": bounds,
            "crs": cloud.crs.name if cloud.crs else None,
            "units": _get_unit_name(cloud),
            "attributes": {name: _format_type(values) for name, values in cloud.attributes.items()},
            "synthetic_points": None if is_completion and synthetic is None else synthetic_count,
            "confidence": confidence,
            "provenance": msgspec.to_builtins(self.record),
        }


def inspect_file(path: Path, columns: str | None = None) -> InspectedFile:
    """`columns` is ignored for a format that cannot take it."""
    cloud = io.read(path, columns if columns and io.accepts_columns(path, columns) else None)
    return InspectedFile(path, cloud, read_surface(path, cloud), read_record(path))


def _get_unit_name(cloud: io.Cloud) -> str | None:
    """Return the CRS's unit, or else the format's: the E57 standard specifies metres."""
    if cloud.crs and cloud.crs.unit_name:
        return cloud.crs.unit_name
    return "metre" if cloud.source.format == "e57" else None


def _format_type(values: np.ndarray) -> str:
    name = "text" if values.dtype.kind in "SUT" else values.dtype.name
    return name + "".join(f"[{size}]" for size in values.shape[1:])

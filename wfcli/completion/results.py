"""The result of a completion: for each object, and for the whole file."""

from collections import Counter
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from wfcli.completion.merge import NewPoints, create_empty_points
from wfcli.completion.prediction import Agreement
from wfcli.completion.scene.instances import Instance
from wfcli.completion.scene.scan import Scan
from wfcli.completion.scene.segmentation import Segmentation
from wfcli.errors import WfError
from wfcli.geometry.boxes import fit_oriented_box
from wfcli.geometry.evidence import Array
from wfcli.geometry.outliers import remove_distant_outliers
from wfcli.io import Cloud, Mesh
from wfcli.io.fields import find_mark_field
from wfcli.io.mesh import join_meshes


@dataclass(frozen=True)
class InstanceResult:
    """One object's result, in the coordinates of `Scan.points`."""

    instance: Instance
    new: NewPoints = field(default_factory=create_empty_points)  # `nearest` holds rows of the file
    agreement: Agreement | None = None  # None if the model did not see the object
    up: Array | None = None  # from the evidence, or else the model's estimate
    mesh: Mesh | None = None
    has_open_underside: bool = False


@dataclass(frozen=True)
class CompletedFile:
    """What `complete_objects` returns."""

    input_cloud: Cloud
    scan: Scan
    segmentation: Segmentation
    results: list[InstanceResult]

    @cached_property
    def new(self) -> NewPoints:
        """The new points of all objects, in the coordinates of `scan.points`."""
        parts = [create_empty_points(), *(result.new for result in self.results)]
        names = [field.name for field in fields(NewPoints)]
        return NewPoints(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    @property
    def completed_results(self) -> list[InstanceResult]:
        return [result for result in self.results if not result.instance.skip_reason]

    def cloud(self, only_new: bool = False) -> Cloud:
        """Return the input's points followed by the new ones, or the new ones alone."""
        source = self.input_cloud
        new = self.new
        counts = [len(result.new.points) for result in self.results]
        object_ids = np.repeat(self._get_object_numbers(), counts)
        points = new.points / self.scan.axis_scale
        cloud = source.with_new_points(points, new.nearest, new.normals, new.confidence, object_ids)
        name = self.scan.label_field
        if name in cloud.attributes and name != find_mark_field(cloud.attributes):
            cloud.attributes[name][len(source) :] = source.attributes[name][new.nearest]
        return cloud.take(slice(len(source), None)) if only_new else cloud

    def meshes(self) -> dict[str, Mesh]:
        """Return the closed mesh of each completed object by name, in the order of `objects()`."""
        meshes = {}
        for name, result in zip(self.get_object_names(), self.results, strict=True):
            if result.mesh is not None:
                meshes[name] = replace(
                    result.mesh,
                    vertices=result.mesh.vertices / self.scan.axis_scale,
                    up=self.segmentation.up,
                    metres_per_unit=self.scan.metres_per_unit,
                    crs=self.input_cloud.source.crs,
                )
        if not meshes and self.completed_results:
            raise WfError("has no mesh; meshes are built only with `mesh=True`")
        if not meshes:
            raise WfError("has no object to make a mesh of; `scene=False` takes the whole file as one")
        return meshes

    def mesh(self) -> Mesh:
        """Return the closed meshes of all completed objects as one, with a named part for each."""
        joined = join_meshes(self.meshes())
        return replace(joined, up=self.segmentation.up, metres_per_unit=self.scan.metres_per_unit)

    def objects(self) -> list[dict[str, Any]]:
        """Return one JSON entry for each object. The new points are in the order of the entries."""
        return [self._describe_result(result) for result in self.results]

    def get_object_names(self) -> list[str]:
        """Return a distinct name for each entry of `objects()`, such as Car-3 or object-0."""
        names = [f"{item.instance.label or 'object'}-{item.instance.id}" for item in self.results]
        counts = Counter(names)
        return [name if counts[name] == 1 else f"{name}-{index}" for index, name in enumerate(names)]

    def _get_object_numbers(self) -> np.ndarray:
        """Return the objects' ids, or their indices if LAS cannot store the ids."""
        ids = [result.instance.id for result in self.results]
        is_storable = all(isinstance(value, int) and 0 <= value < 2**31 for value in ids)
        return np.array(ids if is_storable else range(len(ids)), np.int32)

    def _describe_result(self, result: InstanceResult) -> dict[str, Any]:
        instance = result.instance
        input_count = len(instance.indices) + instance.rejected_count
        if self.scan.face_indices is not None:
            input_count = len(np.unique(self.scan.get_file_rows(instance.indices)))
        if self.segmentation.kind == "object" and self.scan.face_indices is not None:
            input_count = len(self.input_cloud)
        new_count = len(result.new.points)
        entry: dict[str, Any] = {
            "id": instance.id,
            "label": instance.label,
            "left_alone": instance.skip_reason and instance.skip_reason.value,
            "input_points": input_count,
            "new_points": new_count,
            "points": input_count + new_count,
            "centre": None,
            "extent": None,
            "axes": None,
            "quality": result.agreement and result.agreement.score,
            "confidence": float(result.new.confidence.mean()) if new_count else None,
            "mesh": None,
            "evidence": instance.evidence.to_json() if result.agreement else {},
        }
        if result.mesh is not None:
            from wfcli.completion.mesh.api import measure_mesh
            from wfcli.completion.mesh.topology import label_vertices

            labels = label_vertices(result.mesh.faces, len(result.mesh.vertices))
            body_count = len(np.unique(labels[result.mesh.faces[:, 0]]))
            entry["mesh"] = measure_mesh(result.mesh) | {"bodies": body_count}
        if len(instance.indices):
            measured = remove_distant_outliers(instance.select_points(self.scan.points))
            points = np.vstack([measured, result.new.points])
            box = fit_oriented_box(points, self.segmentation.up if result.up is None else result.up)
            entry["centre"] = (box.centre / self.scan.axis_scale).tolist()
            entry["extent"] = box.size.tolist()
            entry["axes"] = box.axes.T.tolist()
        return entry

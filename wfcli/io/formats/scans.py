"""Joins the scans of an E57 or PTX file into one cloud."""

from collections.abc import Sequence

import numpy as np

from wfcli.io import fields
from wfcli.io.fields import Attributes

# In a scan without the field. Any other missing field is zero.
_DEFAULT_VALUES = {fields.CONFIDENCE: 1, fields.OBJECT_ID: -1}


def concatenate_scans(
    scans: Sequence[tuple[np.ndarray, Attributes]], scan_indices: Sequence[int] | None = None
) -> tuple[np.ndarray, Attributes]:
    """Return the points and attributes of all `scans`, with each point's `scan_index`."""
    counts = [len(points) for points, _ in scans]
    indices = np.arange(len(scans)) if scan_indices is None else np.array(scan_indices, np.int64)
    index_type = np.uint16 if indices.max(initial=0) < np.iinfo(np.uint16).max else np.uint32
    scan_index = {fields.SCAN_INDEX: np.repeat(indices.astype(index_type), counts)}
    if len(scans) == 1:
        return scans[0][0], scans[0][1] | scan_index

    attributes = {}
    for name in dict.fromkeys(name for _, scan_attributes in scans for name in scan_attributes):
        dtype = np.result_type(*{values[name].dtype for _, values in scans if name in values})
        default = np.array(_DEFAULT_VALUES.get(name, 0) if dtype.kind != "u" else 0, dtype)
        parts = [values.get(name, np.broadcast_to(default, len(points))) for points, values in scans]
        attributes[name] = np.concatenate(parts)
    return np.concatenate([np.empty((0, 3)), *(points for points, _ in scans)]), attributes | scan_index

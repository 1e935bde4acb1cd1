"""Real scans with ground truth, for evaluation only: `partial/`, `complete/` and `objects.csv`."""

import csv
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from wfcli.data.datasets.interface import Dataset
from wfcli.data.datasets.samples import Points, Sample, describe_contents, pair_clouds
from wfcli.errors import FileError
from wfcli.geometry.evidence import Evidence
from wfcli.io.errors import FormatError, wrap_file_errors, wrap_parser_errors

EVIDENCE_FILE = "objects.csv"
EVIDENCE_FIELDS = ("viewpoint", "up")


@dataclass(frozen=True)
class RealScan(Sample):
    evidence: Evidence = field(default_factory=Evidence)


def _parse_vector(row: dict[str, str], name: str) -> Points | None:
    """Return the columns `NAME_x`, `NAME_y` and `NAME_z`, or None if they are blank or absent."""
    cells = [(row.get(f"{name}_{axis}") or "").strip() for axis in "xyz"]
    if not any(cells):
        return None
    error = FormatError(f"{name} of {row['id']} is {cells}; expected three finite numbers or three blanks")
    try:
        vector = np.array(cells, np.float64)
    except ValueError:
        raise error from None
    if not np.isfinite(vector).all():
        raise error
    return vector


def _parse_evidence(row: dict[str, str]) -> Evidence:
    up = _parse_vector(row, "up")
    if up is not None:
        if not up.any():
            raise FormatError(f"up of {row['id']} has zero length; leave it blank if it is unknown")
        up = up / np.linalg.norm(up)
    return Evidence(viewpoint=_parse_vector(row, "viewpoint"), up=up)


def _read_evidence(path: Path) -> dict[str, Evidence]:
    with (
        wrap_file_errors(path),
        wrap_parser_errors("a CSV file in UTF-8"),
        path.open(encoding="utf-8-sig", newline="") as file,
    ):
        reader = csv.DictReader(file, restval="", skipinitialspace=True)
        reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
        if "id" not in reader.fieldnames:
            raise FormatError("expected a header with the column id, and commas between the columns")
        evidence = {}
        for row in reader:
            if (name := row["id"].strip()) in evidence:
                raise FormatError(f"has two rows for {name}")
            if name:
                evidence[name] = _parse_evidence(row)
        return evidence


def _get_category(name: str) -> str:
    return name.partition("-")[0]


@dataclass(frozen=True, kw_only=True)
class RealScanDataset(Dataset[RealScan]):
    """A scan's category is its name up to the first hyphen."""

    has_underside: bool  # whether the ground truth includes the face on the support
    is_metric: bool  # whether coordinates are in metres; otherwise objects have about unit size

    def _list_items(self, root: Path | None, split: str, point_count: int | None) -> list[RealScan]:
        assert root is not None
        samples = pair_clouds(root / "partial", root / "complete", _get_category, skip_unscanned=True)
        if not samples:
            expected = "partial/<id>.ply and complete/<id>.ply"
            raise FileError(root, f"expected {expected}; found {describe_contents(root)}")
        path = root / EVIDENCE_FILE
        evidence = _read_evidence(path) if path.exists() else {sample.name: Evidence() for sample in samples}
        if missing := [sample.name for sample in samples if sample.name not in evidence]:
            raise FileError(path, f"has no row with the id {missing[0]}")
        return [
            RealScan(sample.name, sample.category, sample.partials, sample.complete, evidence[sample.name])
            for sample in samples
        ]

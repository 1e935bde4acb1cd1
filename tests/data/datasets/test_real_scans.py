import pytest

from tests import miniatures
from tests.data.datasets.helpers import list_samples
from wfcli.errors import FileError

HEADER = "id,up_x,up_y,up_z\n"


@pytest.mark.parametrize("is_from_spreadsheet", [False, True])
def test_objects_csv_gives_viewpoint_and_unit_up(tmp_path, is_from_spreadsheet):
    path = miniatures.write_objects(tmp_path) / "objects.csv"
    if is_from_spreadsheet:
        text = path.read_text().replace("id,", "ID ,").replace(",", ", ").replace("\n", "\r\n")
        path.write_bytes(f"\ufeff{text},,,\r\n\r\n".encode())
    laser, table = list_samples("objects", tmp_path, "test")
    assert (table.name, table.category) == ("table-a", "table")
    assert table.evidence.up.tolist() == [0, -1, 0]
    assert laser.evidence.viewpoint.tolist() == [0, 0, -9]
    assert laser.evidence.up is None


def test_ground_truth_without_a_scan_is_skipped(tmp_path):
    (miniatures.write_objects(tmp_path) / "partial" / "laser-b.ply").unlink()
    assert [scan.name for scan in list_samples("objects", tmp_path, "test")] == ["table-a"]


def test_objects_csv_is_optional(tmp_path):
    (miniatures.write_objects(tmp_path) / "objects.csv").unlink()
    assert [scan.evidence.viewpoint for scan in list_samples("objects", tmp_path, "test")] == [None, None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a header with the column id"),
        ("id;up_x\n", "commas between"),
        (f"{HEADER}table-a,0,1,0\n", "no row with the id laser-b"),
        (f"{HEADER}table-a,0,,1\n", "up of table-a .* three finite numbers"),
        (f"{HEADER}table-a,0,nan,1\n", "three finite numbers"),
        (f"{HEADER}table-a,0,0,0\n", "zero length"),
        (f"{HEADER}table-a\ntable-a\n", "two rows for table-a"),
    ],
)
def test_invalid_objects_csv_is_named_with_the_cause(tmp_path, text, cause):
    (miniatures.write_objects(tmp_path) / "objects.csv").write_text(text)
    with pytest.raises(FileError, match=rf"objects\.csv: .*{cause}"):
        list_samples("objects", tmp_path, "test")

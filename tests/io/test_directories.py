import os
from pathlib import Path

from wfcli.data.datasets.samples import list_relative_files


def test_link_to_an_ancestor_does_not_repeat_files(tmp_path):
    (tmp_path / "chairs").mkdir()
    (tmp_path / "chairs" / "a.ply").touch()
    (tmp_path / "chairs" / "all").symlink_to(tmp_path)
    assert list_relative_files(tmp_path) == [Path("chairs/a.ply")]


def test_unreadable_directory_is_reported(tmp_path, monkeypatch, caplog):
    for name in ("open", "unreadable"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.ply").touch()
    original_scandir = os.scandir

    def scandir(path):  # Root ignores file modes.
        if path.name == "unreadable":
            raise PermissionError(13, "Permission denied")
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert list_relative_files(tmp_path) == [Path("open/a.ply")]
    assert "unreadable: Permission denied" in caplog.text

import errno
import os

import numpy as np
import pytest

from wfcli import io
from wfcli.errors import FileError, UsageError
from wfcli.io.atomic_write import check_output_path, write_atomically, write_transaction


@pytest.fixture
def scan(tmp_path):
    (tmp_path / "scan.ply").write_text("original")
    return tmp_path / "scan.ply"


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_output_that_aliases_an_input_is_rejected(scan, link):
    link(scan, scan.with_name("other.ply"))
    for target in (scan, scan.with_name("other.ply")):
        with pytest.raises(UsageError, match="`overwrite`"):
            check_output_path(target, [".ply"], [scan])
        check_output_path(target, [".ply"], [scan], overwrite=True)


def test_unwritable_targets_are_rejected_early(scan, monkeypatch):
    directory = scan.parent
    with pytest.raises(UsageError, match=r"use one of \.ply"):
        check_output_path(directory / "a.e57", [".ply"])
    for target, cause in [
        (directory, "is a directory"),
        (directory / "no/a.ply", "does not exist"),
        (scan / "a.ply", "exist"),
    ]:
        with pytest.raises(FileError, match=cause):
            check_output_path(target, [".ply"])
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not stop root.
    with pytest.raises(FileError, match="no permission"):
        check_output_path(directory / "a.ply", [".ply"])


def test_failed_write_leaves_only_the_old_file(scan):
    with pytest.raises(FileError, match=r"scan\.ply: No space"), write_atomically(scan) as temporary_path:
        temporary_path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(scan.parent.iterdir()) == [scan]
    assert scan.read_text() == "original"


def test_transaction_commits_all_outputs_or_none(scan):
    other = scan.with_name("other.xyz")
    with pytest.raises(KeyboardInterrupt), write_transaction():
        io.write(np.eye(3), scan)
        io.write(np.eye(3), other)
        raise KeyboardInterrupt
    assert list(scan.parent.iterdir()) == [scan]
    assert scan.read_text() == "original"
    with write_transaction():
        io.write(np.eye(3), scan)
        io.write(np.eye(3), other)
        assert not other.exists()
    assert len(io.read(scan)) == len(io.read(other)) == 3


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
def test_modes_and_symbolic_links_are_preserved(scan):
    new = scan.with_name("new.ply")
    link = scan.with_name("link.ply")
    io.write(np.eye(3), new)
    assert new.stat().st_mode == scan.stat().st_mode
    scan.chmod(0o600)
    link.symlink_to(scan)
    io.write(np.eye(3), link)
    assert link.is_symlink()
    assert (len(io.read(scan)), scan.stat().st_mode & 0o777) == (3, 0o600)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
def test_private_file_is_private_while_it_is_written(scan):
    scan.chmod(0o600)
    with write_atomically(scan) as temporary_path:
        assert temporary_path.stat().st_mode & 0o777 == 0o600


def test_independent_write_commits_inside_a_failed_transaction(scan):
    with pytest.raises(KeyboardInterrupt), write_transaction():
        with write_atomically(scan, independent=True) as temporary_path:
            temporary_path.write_text("cached")
        raise KeyboardInterrupt
    assert scan.read_text() == "cached"

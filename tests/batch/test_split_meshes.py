from pathlib import Path

import msgspec
import pytest

from wfcli.batch.jobs import Job
from wfcli.batch.overwrite import OutputGuard
from wfcli.batch.provenance import Record, read_record
from wfcli.io.atomic_write import write_atomically


@pytest.fixture(autouse=True)
def create_inputs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("scan.xyz", "other.xyz"):
        Path(name).write_text(name)


def write_outputs(*names, source="scan.xyz", output="cloud.xyz", mesh="parts.obj", error=None):
    job = Job(Path(source), Path(output), {"mesh": Path(mesh)})
    guard = OutputGuard(job)
    record = Record("1", "complete", {"split_meshes": mesh not in names}, guard.describe_source())
    job.provenance.update(msgspec.to_builtins(record))
    with guard.guard_writes():
        for name in names:
            with write_atomically(name) as path:
                path.write_text(name)
        if error:
            raise error


def list_meshes():
    return sorted(path.name for path in Path().glob("*.obj"))


def test_rerun_removes_a_stale_part_and_its_record_only_on_commit():
    write_outputs("parts-1.obj", "parts-2.obj")
    with pytest.raises(ValueError, match="failed"):
        write_outputs("parts-2.obj", error=ValueError("failed"))
    assert list_meshes() == ["parts-1.obj", "parts-2.obj"]
    write_outputs("parts-2.obj")
    assert list_meshes() == ["parts-2.obj"]
    assert not Path(".parts-1.obj.wf.json").exists()


def test_joined_mesh_is_kept_and_does_not_hide_stale_parts():
    write_outputs("parts-1.obj")
    write_outputs("parts.obj")
    write_outputs("parts-2.obj")
    write_outputs("parts-3.obj")
    assert list_meshes() == ["parts-3.obj", "parts.obj"]
    assert read_record(Path("parts.obj")) is not None


def test_rerun_keeps_every_other_file():
    write_outputs("parts-fine-1.obj", mesh="parts-fine.obj")
    write_outputs("parts-edited.obj", "parts-main.obj", output="parts-main.obj")
    Path("parts-edited.obj").write_text("edited")
    write_outputs("parts-1.obj")
    write_outputs("parts-2.obj", source="other.xyz")
    assert list_meshes() == [f"parts-{name}.obj" for name in ("1", "2", "edited", "fine-1", "main")]

"""An output replaces only a product of the same input, unless --overwrite is given."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

import wfcli
from tests.cli.files import list_files, read_tree, write_clouds
from wfcli import io
from wfcli.batch import overwrite
from wfcli.batch.provenance import read_record

SAMPLE = "sample --method random"
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs links and file modes")


@pytest.mark.parametrize("suffix", sorted({*io.CLOUD_SUFFIXES, *io.MESH_SUFFIXES, ".xyz.gz"}))
def test_only_the_same_input_replaces_an_output(run_command, suffix):
    for day, size in (("mon", 1), ("tue", 2)):
        Path(day).mkdir()
        trimesh.creation.box([size] * 3).export(f"{day}/a.stl")
    output = Path(f"out{suffix}")
    assert run_command(f"sample mon/a.stl -o {output}").status == 0
    assert run_command(f"sample ./tue/../mon/a.stl -o {output}").status == 0
    before = read_tree()
    refused = run_command(f"sample tue/a.stl -o {output}")
    assert refused.status == 2
    assert f"{output}: was made from another input" in refused.stderr
    assert "--overwrite" in refused.stderr
    assert read_tree() == before
    assert run_command(f"sample tue/a.stl -o {output} --overwrite").status == 0
    assert np.ptp(wfcli.read(output).points) == pytest.approx(2)
    assert run_command(f"sample mon/a.stl -o {output}").status == 2


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("s -o s/day2", 1),
        ("s -o s/day2 --skip-existing", 1),
        ("-o s/day2/a.xyz s/a.xyz", 2),
        ("s/a.xyz -o new.ply --preview photo.png", 2),
        ("s/a.xyz -o new.ply --preview notes.html", 2),
        pytest.param("s/a.xyz -o symbolic.xyz", 2, marks=needs_posix),
        pytest.param("s/day2/a.xyz -o hard.xyz", 2, marks=needs_posix),
    ],
)
def test_files_without_a_record_are_never_replaced(run_command, arguments, status):
    write_clouds("s/a.xyz", "s/day2/a.xyz")
    Image.new("RGB", (4, 4)).save("photo.png")
    Path("notes.html").write_text("<p>notes</p>")
    if os.name == "posix":
        Path("symbolic.xyz").symlink_to("s/day2/a.xyz")
        Path("hard.xyz").hardlink_to("s/day2/a.xyz")
    before = read_tree()
    result = run_command(f"{SAMPLE} -n 5 {arguments}")
    assert result.status == status
    assert "--overwrite" in result.stderr
    assert read_tree() == before


def test_preview_of_another_input_is_not_replaced(run_command):
    write_clouds("a.ply", "b.ply")
    assert run_command("sample a.ply -o a.laz --preview p.png").status == 0
    with Image.open("p.png") as image:
        image.verify()
    assert run_command("sample a.ply -o a.laz --preview p.png").status == 0
    assert run_command("sample b.ply -o b.laz --preview p.png").status == 2
    assert not Path("b.laz").exists()


def test_sidecar_does_not_vouch_for_a_replaced_file(run_command):
    write_clouds("a.ply")
    assert run_command("sample a.ply -o out.xyz").status == 0
    Path("out.xyz").write_text("1 2 3\n")
    assert run_command("sample a.ply -o out.xyz").status == 2
    Path("out.xyz").unlink()
    assert run_command("sample a.ply -o out.xyz").status == 0


@pytest.mark.parametrize("content", ["", "[]", "{", '{"a": 1}', "[" * 50_000])
def test_damaged_sidecar_counts_as_no_record(run_command, content):
    write_clouds("out.xyz")
    Path(".out.xyz.wf.json").write_text(content)
    assert read_record(Path("out.xyz")) is None


def test_copy_of_a_product_records_its_own_source(run_command):
    write_clouds("a.ply")
    assert run_command("sample a.ply -o b.ply").status == 0
    wfcli.write(wfcli.read("b.ply"), "edited.ply")
    assert run_command("sample b.ply -o c.ply").status == 0
    assert read_record(Path("c.ply")).source.name == "b.ply"
    assert read_record(Path("edited.ply")) is None


def test_record_discloses_no_directory_and_is_reproducible(run_command):
    write_clouds("secret/a.ply")
    assert run_command("sample secret/a.ply -o one.ply").status == 0
    assert run_command("sample secret -o out").status == 0
    assert Path("one.ply").read_bytes() == Path("out/a.ply").read_bytes()
    assert b"secret" not in Path("one.ply").read_bytes()


def test_empty_file_is_replaced(run_command):
    write_clouds("a.ply")
    Path("out.ply").touch()
    assert run_command("sample a.ply -o out.ply").status == 0


@pytest.mark.parametrize("suffix", ["ply", "xyz"])
def test_skip_existing_redoes_only_what_changed(run_command, suffix):
    def get_processed_inputs(arguments):
        result = run_command(f"{SAMPLE} in -o out --format {suffix} --skip-existing --json {arguments}")
        assert result.status == 0
        return [Path(record["input"]).stem for record in result.records if "skipped" not in record]

    write_clouds("in/a.ply", "in/b.ply")
    assert get_processed_inputs("-n 5") == ["a", "b"]
    assert get_processed_inputs("-n 5") == []
    assert get_processed_inputs("-n 6") == ["a", "b"]
    assert get_processed_inputs("-n 6 --seed 1") == ["a", "b"]
    status = Path("in/b.ply").stat()
    wfcli.write(wfcli.read("in/b.ply").points[::-1].astype(np.float32), "in/b.ply")
    os.utime("in/b.ply", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert get_processed_inputs("-n 6 --seed 1") == ["b"]

    shutil.move("in", "moved/in")
    shutil.move("out", "moved/out")
    os.chdir("moved")
    assert get_processed_inputs("-n 6 --seed 1") == []


def test_skip_existing_adds_a_preview_without_touching_the_output(run_command):
    write_clouds("in/a.xyz")
    assert run_command("sample in -o out").status == 0
    before = Path("out/a.xyz").stat()
    assert run_command("sample in -o out --preview images --skip-existing").status == 0
    after = Path("out/a.xyz").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert list_files(".") == ["images/a.xyz.png", "in/a.xyz", "out/a.xyz"]


def test_thinning_in_place_resumes(run_command):
    write_clouds("s/a.ply")
    command = f"{SAMPLE} s -o s -n 5 --overwrite --skip-existing --json"
    assert run_command(command).records[0]["points"] == 5
    assert run_command(command).records[0]["skipped"]


@pytest.mark.parametrize("suffix", ["ply", "xyz"])
def test_target_that_appears_during_the_write_is_kept(run_command, monkeypatch, suffix):
    def attach_after_another_process(*arguments, attach_record=overwrite.attach_record):
        Path(f"out.{suffix}").write_text("another result")
        attach_record(*arguments)

    write_clouds("a.ply")
    monkeypatch.setattr(overwrite, "attach_record", attach_after_another_process)
    assert run_command(f"sample a.ply -o out.{suffix}").status == 2
    assert Path(f"out.{suffix}").read_text() == "another result"
    assert sorted(path.name for path in Path().iterdir()) == ["a.ply", f"out.{suffix}"]


def test_output_is_written_without_hard_links(run_command, monkeypatch):
    def refuse_link(*arguments):
        raise PermissionError

    write_clouds("a.ply")
    monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    assert run_command("sample a.ply -o out.xyz").status == 0
    assert read_record(Path("out.xyz")).source.name == "a.ply"


def test_kill_between_sidecar_and_output_still_resumes(run_command):
    write_clouds("a.ply")
    assert run_command(f"{SAMPLE} a.ply -o out.xyz -n 5").status == 0
    previous_output = Path("out.xyz").read_bytes()
    assert run_command(f"{SAMPLE} a.ply -o out.xyz -n 6").status == 0
    Path("out.xyz").write_bytes(previous_output)
    assert run_command(f"{SAMPLE} a.ply -o out.xyz -n 6 --skip-existing").status == 0
    assert len(np.loadtxt("out.xyz")) == 6


def test_input_that_changes_during_the_read_is_refused(run_command, monkeypatch):
    def read_then_append(path, *arguments, read=io.read, **keywords):
        cloud = read(path, *arguments, **keywords)
        with path.open("a") as file:
            file.write("1 2 3\n")
        return cloud

    write_clouds("a.xyz")
    monkeypatch.setattr(io, "read", read_then_append)
    assert "a.xyz: changed while" in run_command("sample a.xyz -o out.ply").stderr
    assert list_files(".") == ["a.xyz"]


@needs_posix
def test_private_output_keeps_its_mode_and_gets_a_private_sidecar(run_command):
    write_clouds("a.ply")
    Path("out.xyz").touch(0o600)
    assert run_command("sample a.ply -o out.xyz").status == 0
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in ("out.xyz", ".out.xyz.wf.json")} == {0o600}


def test_target_that_is_split_into_parts_resumes(run_command, monkeypatch):
    def write_parts(mesh, path, write_mesh=io.write_mesh):
        for name in "ab":
            write_mesh(mesh, path.with_stem(f"{path.stem}-{name}"))

    trimesh.creation.box().export("box.stl")
    monkeypatch.setattr(io, "write_mesh", write_parts)
    command = "sample box.stl -o out.obj --skip-existing --json"
    assert "skipped" not in run_command(command).records[0]
    assert run_command(command).records[0]["skipped"]
    Path("out-b.obj").unlink()
    assert "skipped" not in run_command(command).records[0]
    assert list_files(".") == ["box.stl", "out-a.obj", "out-b.obj"]
    Path("out-a.obj").write_text("edited")
    assert run_command(command).status == 2

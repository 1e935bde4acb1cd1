"""Which files a batch takes, and where their outputs go."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.files import list_files, write_clouds

EXAMPLES = Path(__file__).parents[3] / "examples"
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs named pipes and bash")


def test_input_root_makes_the_layout_independent_of_the_split(run_command):
    names = ["t/mon/a.ply", "t/tue/a.ply", "t/tue/deep/b.ply"]
    write_clouds(*names)
    for name in names:
        assert run_command(f"sample {name} -o one --input-root t").status == 0
    assert run_command("sample t/mon t/tue -o all --input-root", Path("t").absolute()).status == 0
    assert list_files("one") == list_files("all") == list_files("t")
    result = run_command("sample t/mon/a.ply -o other --input-root t/tue")
    assert result.status == 2
    assert "is not below --input-root" in result.stderr


@pytest.mark.parametrize(
    "content",
    ["a b.ply\nd/é.ply\n", "\ufeffa b.ply\r\n\r\nd/é.ply", "./a b.ply\0./d/é.ply\0"],
)
@pytest.mark.parametrize("list_name", ["list", "-"])
def test_files_from_reads_lines_or_nul_separated_names(run_command, monkeypatch, content, list_name):
    write_clouds("a b.ply", "d/é.ply", "unlisted.ply")
    Path("list").write_bytes(content.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert run_command(f"sample --files-from {list_name} --input-root . -o out").status == 0
    assert list_files("out") == ["a b.ply", "d/é.ply"]


@pytest.mark.parametrize(("content", "cause"), [(b"\n", "is empty"), ("a.ply".encode("utf-16"), "UTF-16")])
def test_unusable_file_list_is_refused(run_command, content, cause):
    Path("list").write_bytes(content)
    result = run_command("sample --files-from list -o out")
    assert result.status == 1
    assert cause in result.stderr


def test_patterns_are_expanded_without_a_shell(run_command):
    write_clouds("day [1]/a.ply", "day [1]/b.ply", "day [1]/c.xyz")
    assert run_command("sample 'day [1]/*.ply' -o out").status == 0
    assert list_files("out") == ["a.ply", "b.ply"]
    assert "*.las: No such file" in run_command("sample *.las -o out.ply").stderr


def test_file_added_between_shards_does_not_displace_the_others(run_command):
    write_clouds(*(f"in/{name}.ply" for name in "bcdefgh"))
    expected = set(list_files("in"))
    first = run_command("sample in -o out --shard 1/2 --json").records
    write_clouds("in/a.ply")
    second = run_command("sample in -o out --shard 2/2 --json").records
    assert first and second
    assert set(list_files("out")) - {"a.ply"} == expected
    assert len(first) + len(second) == len(list_files("out"))


@pytest.mark.parametrize("suffix", ["ply", "npy"])
def test_sharded_conversion_in_place_resumes(run_command, suffix):
    write_clouds(*(f"s/{name}.xyz" for name in "abcdef"))
    for shard in (1, 2):
        assert run_command(f"sample s -o s --format {suffix} --shard {shard}/2 --skip-existing").status == 0
    Path("s").rename("moved")
    records = run_command(f"sample moved -o moved --format {suffix} --skip-existing --json").records
    assert [record["skipped"] for record in records] == [True] * 6
    assert len(list_files("moved")) == 12


def test_product_with_another_name_is_still_an_input(run_command):
    write_clouds("s/a.xyz")
    assert run_command("sample s/a.xyz -o s/copy.ply").status == 0
    assert run_command("sample s -o s --format npy").status == 0
    assert list_files("s") == ["a.npy", "a.xyz", "copy.npy", "copy.ply"]


@needs_posix
@pytest.mark.parametrize("options", ["", "--skip-existing"])
def test_named_pipes_in_a_directory_are_refused(run_command, options):
    write_clouds("in/a.ply", "in/pipe.ply")
    assert run_command("sample in -o out").status == 0
    Path("in/pipe.ply").unlink()
    os.mkfifo("in/pipe.ply")
    os.mkfifo("in/pipe.txt")
    result = run_command(f"sample in -o out {options}")
    assert result.status == 1
    assert result.stderr.endswith("2 failed: in/pipe.ply, in/pipe.txt\n")


@needs_posix
def test_example_scripts_divide_the_work_and_resume(run_command):
    # The stand-in converts each file, which takes the same batch options and needs no model.
    Path("bin").mkdir()
    Path("bin/wf").write_text(f'#!/bin/sh\nshift\nexec "{sys.executable}" -m wfcli sample "$@"\n')
    Path("bin/wf").chmod(0o755)
    environment = os.environ | {"PATH": f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}"}
    write_clouds(*(f"my scans/{number}.npy" for number in range(24)))
    shard = run_command("sample 'my scans' -o out --shard 3/8 --dry-run --json").records
    # Slurm sets these for `sbatch --array=3`, which resubmits one task.
    task = {"SLURM_ARRAY_TASK_ID": "3", "SLURM_ARRAY_TASK_COUNT": "1"}
    subprocess.run([EXAMPLES / "slurm.sh", "my scans", "out"], env=environment | task, check=True)
    assert list_files("out") == [Path(record["output"]).name for record in shard] != []
    stdout = subprocess.check_output([EXAMPLES / "batch.sh", "my scans", "out"], env=environment)
    assert stdout.count(b'"skipped": true') == len(shard)
    assert list_files("out") == list_files("my scans")

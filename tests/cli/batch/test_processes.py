"""Batches that are killed, or that run in several processes at once."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.cli.files import list_files, write_clouds

SAMPLE = [sys.executable, "-m", "wfcli", "sample", "in", "-o", "out"]


def test_killed_run_leaves_complete_files_and_resumes(run_command):
    Path("in").mkdir()
    for number in range(40):
        np.save(f"in/{number:02}.npy", np.full((5000, 3), number + 1.0))
    with subprocess.Popen([*SAMPLE, "--format", "xyz", "--json"], stdout=subprocess.PIPE) as process:
        assert Path(json.loads(process.stdout.readline())["input"]) == Path("in/00.npy")
        process.kill()
    result = run_command("sample in -o out --format xyz --skip-existing --json")
    assert result.status == 0
    assert 0 < sum("skipped" in record for record in result.records) < 40
    assert all(Path(f"out/{number:02}.xyz").read_bytes().count(b"\n") == 5000 for number in range(40))


def test_processes_start_together_on_a_cold_or_unwritable_cache(run_command):
    write_clouds(*(f"in/{number}.npy" for number in range(12)))
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    # Even root cannot create a directory below a file, so the third process cannot store its kernels.
    settings = [{"WF_CACHE_DIR": "cache"}] * 2 + [{"HOME": "in/0.npy", "USERPROFILE": "in/0.npy"}]
    processes = [
        subprocess.Popen(
            [*SAMPLE, "-n", "9", "--shard", f"{shard}/3"], env=environment | setting, stderr=subprocess.PIPE
        )
        for shard, setting in enumerate(settings)
    ]
    logs = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert [log.count(b"set WF_CACHE_DIR") for log in logs] == [0, 0, 1]
    assert list_files("out") == list_files("in")
    assert list_files("cache")

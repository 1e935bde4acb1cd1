import json
import math
from types import SimpleNamespace

import pytest
import torch

from wfcli.benchmarks import self_check
from wfcli.cli.main import run
from wfcli.errors import WfError
from wfcli.ops.cpu import backend

ARGUMENTS = ["bench", "--check", "--device", "cpu", "--model", "sanet"]


def test_working_installation_passes(capsys):
    assert run(ARGUMENTS) == 0
    output = capsys.readouterr().out
    assert "ok   sanet completion" in output and "ok   sanet training" in output
    assert output.endswith("All 9 checks passed on cpu.\n")


def test_each_failure_is_reported_and_sets_the_exit_status(capsys, monkeypatch):
    def raise_error(*arguments):
        raise OSError("first line\nsecond line")

    original_fps = backend.fps
    monkeypatch.setattr(backend, "fps", lambda *arguments: original_fps(*arguments) // 2)
    monkeypatch.setattr(backend, "rasterize", raise_error)
    monkeypatch.setattr(self_check, "complete", lambda scan, *_, **__: SimpleNamespace(points=scan))
    monkeypatch.setattr(self_check, "make_trainer", lambda *_: lambda: math.nan)
    assert run([*ARGUMENTS, "--json"]) == 1
    captured = capsys.readouterr()
    report = json.loads(captured.out)
    failures = {check["name"]: check["detail"] for check in report["checks"] if not check["passed"]}
    assert list(failures) == ["fps kernel", "rasterize kernel", "sanet completion", "sanet training"]
    assert failures["rasterize kernel"] == "OSError: first line second line"
    assert not report["passed"] and "4 of 9 checks failed on cpu" in captured.err


def test_completion_that_differs_from_the_cpus_fails(monkeypatch):
    ground_truth = self_check._make_example()[1]

    def complete(scan, model_name, device):
        return SimpleNamespace(points=ground_truth * (1.3 if device == "cpu" else 1))

    monkeypatch.setattr(self_check, "complete", complete)
    with pytest.raises(WfError, match="from the CPU's result; expected at most 1%"):
        self_check._check_completion("sanet", torch.device("cuda"))


def test_timing_options_are_rejected(capsys):
    assert run(["bench", "--check", "--op", "knn"]) == 2
    assert "--check has fixed inputs" in capsys.readouterr().err

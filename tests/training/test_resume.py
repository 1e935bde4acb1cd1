import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from tests import miniatures
from wfcli.errors import FileError, UsageError
from wfcli.io.atomic_write import write_atomically
from wfcli.models.checkpoint import load_checkpoint
from wfcli.training.distributed import ProcessGroup
from wfcli.training.loop import Stopped, train
from wfcli.training.plan import plan_run
from wfcli.training.run_writer import open_run_writer
from wfcli.training.state import load_state


@pytest.fixture(scope="module")
def pcn(tmp_path_factory):
    return miniatures.write_pcn(tmp_path_factory.mktemp("pcn"))


def create_options(data, model="leap", **settings):
    settings = miniatures.BRIEF | miniatures.TINY[model] | {"epoch_pairs": 24} | settings
    dataset = "pcn" if data else "synthetic"
    return {"model": model, "dataset": dataset, "data": data, "epochs": 1, "settings": settings}


def format_arguments(directory, options):
    settings = [f"--set={key}={value}" for key, value in options["settings"].items()]
    others = [f"--{key}={value}" for key, value in options.items() if key != "settings"]
    return ["train", f"--out={directory}", "--device=cpu", *others, *settings]


def plan_cpu_run(directory, **options):
    return plan_run(directory, device="cpu", **options)


def read_history(directory):
    lines = map(json.loads, (directory / "log.jsonl").read_text().splitlines())
    return [(line["steps"], line["loss"], line["validation_loss"]) for line in lines]


def assert_same_run(one, other):
    assert read_history(one) == read_history(other)
    torch.testing.assert_close(load_state(one).weights, load_state(other).weights, atol=0, rtol=0)
    best = (load_checkpoint(directory).model.state_dict() for directory in (one, other))
    torch.testing.assert_close(*best, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("model", "stored", "signal_number"),
    [("walkformer", True, signal.SIGINT), ("surface", False, signal.SIGTERM)],
)
def test_a_signal_saves_and_the_resumed_run_matches_an_uninterrupted_one(
    tmp_path, pcn, model, stored, signal_number
):
    options = create_options(pcn if stored else None, model) | {"seed": 3}
    handler = signal.getsignal(signal_number)
    train(plan_cpu_run(tmp_path / "whole", **options))
    with pytest.raises(Stopped, match=r"step 2 .*`resume`"):
        train(plan_cpu_run(tmp_path / "parts", **options), lambda status: signal.raise_signal(signal_number))
    assert signal.getsignal(signal_number) == handler
    assert train(plan_cpu_run(tmp_path / "parts", resume=True)).steps == 6
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


KILLED_AT_STEP_4 = """
import os, signal
from wfcli.cli.main import main
from wfcli.training.run_writer import RunWriter
RunWriter.write_step = lambda self, status, rate: status.steps == 4 and os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_run_loses_one_interval_and_the_same_command_resumes(tmp_path, pcn):
    options = create_options(pcn, save_minutes=0, validations=1)
    arguments = format_arguments(tmp_path / "parts", options)
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_AT_STEP_4, *arguments, "--resume"], env=os.environ | threads
    )
    assert (killed.returncode, load_state(tmp_path / "parts").status.steps) == (-signal.SIGKILL, 3)
    train(plan_cpu_run(tmp_path / "parts", resume=True, **options))
    train(plan_cpu_run(tmp_path / "whole", **options))
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_a_run_killed_before_its_first_state_can_be_requeued(tmp_path, pcn, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("wfcli.training.run_writer.save_state", Mock(side_effect=KeyboardInterrupt))
        train(plan_cpu_run(tmp_path, resume=True, **create_options(pcn)))
    assert train(plan_cpu_run(tmp_path, resume=True, **create_options(pcn))).steps == 6
    (tmp_path / "state.pt").unlink()
    with pytest.raises(FileError, match=r"no state\.pt"):
        plan_cpu_run(tmp_path, resume=True, **create_options(pcn))


def test_a_run_can_be_lengthened_but_not_changed_or_shared(tmp_path, pcn):
    def start_second_run(status):
        with pytest.raises(UsageError, match="in use by another run"):
            train(plan_cpu_run(tmp_path, overwrite=True, **create_options(pcn)))

    with pytest.raises(FileError, match=r"no state\.pt"):
        plan_cpu_run(tmp_path, resume=True)
    train(plan_cpu_run(tmp_path, **create_options(pcn, epoch_pairs=4)), start_second_run)
    for change, cause in [
        ({"model": "walkformer"}, "`model=leap`"),
        ({"settings": {"batch": "2"}}, "batch=4"),
    ]:
        with pytest.raises(UsageError, match=f"started with {cause}"):
            plan_cpu_run(tmp_path, resume=True, **change)
    assert train(plan_cpu_run(tmp_path, resume=True)).steps == 1
    assert train(plan_cpu_run(tmp_path, resume=True, epochs=3)).steps == 3
    fewer = miniatures.write_pcn(tmp_path / "fewer")
    for path in [*fewer.glob("train/*/*/a1train.pcd"), *fewer.glob("train/*/*/a1train/*")]:
        path.unlink()
    with pytest.raises(FileError, match="dataset checksum is"):
        plan_cpu_run(tmp_path, resume=True, data=fewer)


def test_a_damaged_newer_or_pickled_state_is_refused(tmp_path, pcn):
    class PicklePayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    train(plan_cpu_run(tmp_path, **create_options(pcn, epoch_pairs=4)))
    path = tmp_path / "state.pt"
    contents = path.read_bytes()
    middle = len(contents) // 2
    for damaged in (contents[:middle], contents[:middle] + b"\xff" * 4096 + contents[middle + 4096 :]):
        path.write_bytes(damaged)
        with pytest.raises(FileError, match=r"state\.pt: damaged"):
            load_state(tmp_path)
    for state, cause in [({"format_version": 99}, "newer format"), (PicklePayload(), "damaged")]:
        torch.save(state, path)
        with pytest.raises(FileError, match=cause):
            load_state(tmp_path)
    assert not (tmp_path / "touched").exists()


def test_a_step_that_is_not_finite_is_skipped_and_counted(tmp_path, pcn):
    run = plan_cpu_run(tmp_path, **create_options(pcn))
    factors = iter([1, math.inf, 1, math.nan, 1, 1])
    run.model.to_leap.weight.register_hook(lambda gradient: gradient * next(factors))
    assert train(run).skipped_steps == 2
    assert all(weight.isfinite().all() for weight in run.model.parameters())


def test_tensorboard_gets_the_validation_losses(tmp_path, pcn):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train(plan_cpu_run(tmp_path, tensorboard=True, **create_options(pcn)))
    scalars = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("validation_loss")
    assert [scalar.value for scalar in scalars] == pytest.approx([line[2] for line in read_history(tmp_path)])


IN_FLOAT32 = """
import torch
from wfcli.cli.main import main
torch.cpu._is_avx512_bf16_supported = lambda: False
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_under_torchrun_match_one(tmp_path, pcn, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    options = create_options(pcn, optimiser="adam", validation_pairs=12)
    (tmp_path / "wf.py").write_text(IN_FLOAT32)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", tmp_path / "wf.py"]
    two = subprocess.run(
        [*launch, *format_arguments(tmp_path / "two", options), "--json"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert two.returncode == 0, two.stderr
    assert json.loads(two.stdout)["pairs"] == 24
    run = plan_cpu_run(tmp_path / "one", **options)
    start = torch.nn.utils.parameters_to_vector(run.model.parameters()).detach()
    train(run)
    for shared, alone in zip(
        read_history(tmp_path / "two")[1:], read_history(tmp_path / "one")[1:], strict=True
    ):
        assert shared == pytest.approx(alone, rel=1e-4)
    weights = [load_state(tmp_path / name).weights for name in ("one", "two")]
    one, two = (
        torch.cat([state[key].flatten() for key, _ in run.model.named_parameters()]) for state in weights
    )
    assert (one - two).norm() < 0.01 * (one - start).norm()


def test_a_run_clears_its_own_temporary_files_and_no_others(tmp_path):
    temporary_paths = []
    for name in ("state.pt", "scan.ply"):
        with write_atomically(tmp_path / name) as temporary_path:
            temporary_paths.append(temporary_path)
        (tmp_path / name).rename(temporary_path)  # as a killed writer, or one still at work, leaves it
    with open_run_writer(plan_cpu_run(tmp_path, **create_options(None)), ProcessGroup()):
        assert [temporary_path.exists() for temporary_path in temporary_paths] == [False, True]

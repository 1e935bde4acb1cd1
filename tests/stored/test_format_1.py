"""Runs that wf 0.1.0 wrote, which every later release must open. Never regenerate these files.

Each archive holds a tiny run that Ctrl-C stopped after step 3 of 6, and `recorded.npz`: an input, and
what the checkpoint's and the state's weights made of it then. Most layers are frozen at coarse random
values, which keeps the archives small.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch

from tests import miniatures
from wfcli.cli import main
from wfcli.models.checkpoint import load_checkpoint
from wfcli.pairs import ScanBatch
from wfcli.training.plan import plan_run
from wfcli.training.state import load_state

pytestmark = pytest.mark.parametrize("name", ["surface", "walkformer", "leap"])


@pytest.fixture
def directory(name, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format-1" / f"{name}.zip", tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def data(name, tmp_path):
    return None if name == "surface" else miniatures.write_pcn(tmp_path / "pcn")


@torch.no_grad()
def assert_recorded_output(model, directory, key):
    with np.load(directory / "recorded.npz") as recorded:
        scan, queries, expected = (torch.from_numpy(recorded[part]) for part in ("scan", "queries", key))
    model.eval()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        if model.name == "surface":
            code = model.encode(ScanBatch.from_points(scan))
            actual = torch.cat([model.compute_logits(scan, code, queries), code.up], 1)
        else:
            actual = model(scan)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_the_checkpoint_gives_the_recorded_output(name, directory):
    checkpoint = load_checkpoint(directory)
    assert (checkpoint.model.name, checkpoint.frame) == (name, "scan" if name == "surface" else "dataset")
    assert checkpoint.provenance["seed"] == 3
    assert_recorded_output(checkpoint.model, directory, "checkpoint")


def test_the_state_keeps_its_weights_and_every_setting(directory, data):
    stored = json.loads(torch.load(directory / "state.pt", weights_only=True)["plain"])["options"]["settings"]
    run = plan_run(directory, device="cpu", resume=True, data=data)
    assert_recorded_output(run.model, directory, "state")
    settings = json.loads(json.dumps(asdict(run.training) | asdict(run.model.config)))
    assert {key: settings[key] for key in stored} == stored


def test_training_resumes_from_the_state(directory, data, capsys):
    before = load_state(directory)
    log = (directory / "log.jsonl").read_text()
    arguments = ["train", "--resume", f"--out={directory}", "--device=cpu", "--json"]
    assert main.run(arguments + [f"--data={data}"] * bool(data)) == 0
    report = json.loads(capsys.readouterr().out)
    after = load_state(directory)
    assert (before.status.steps, report["steps"], report["skipped_steps"]) == (3, 6, 0)
    assert (directory / "log.jsonl").read_text().startswith(log)
    # Adam counts its updates, so moments that were reset would show 3.
    assert {int(moments["step"]) for moments in after.optimisers[0]["state"].values()} == {6}
    moved = max((after.weights[key] - weight).abs().max() for key, weight in before.weights.items())
    assert 0 < moved < 0.02
    # The resumed run is stored in the current format, and is still the same network.
    assert type(load_checkpoint(directory).model) is type(plan_run(directory, resume=True, data=data).model)


def test_only_what_the_new_scanner_invalidates_is_reset(name, directory):
    stored = json.loads(torch.load(directory / "state.pt", weights_only=True)["plain"])
    state = load_state(directory)
    actual = state.options.checksum, state.status.best_validation_loss
    expected = stored["options"]["checksum"], stored["status"]["best_validation_loss"]
    assert None not in expected
    assert actual == ((None, None) if name == "surface" else expected)

"""A run in format 2, which every later release must open. Never regenerate its archive.

It is a tiny `surface` run that Ctrl-C stopped after step 3 of 6. `recorded.npz` holds an input with
evidence, and the logits that the checkpoint's and the state's weights gave for it.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from wfcli.models.checkpoint import load_model
from wfcli.pairs import ScanBatch
from wfcli.training.loop import train
from wfcli.training.plan import plan_run
from wfcli.training.state import load_state


@pytest.fixture
def directory(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format-2" / "surface.zip", tmp_path)
    return tmp_path


@torch.no_grad()
def test_the_checkpoint_and_the_state_give_the_recorded_logits(directory):
    with np.load(directory / "recorded.npz") as arrays:
        recorded = {key: torch.from_numpy(array) for key, array in arrays.items()}
    scan = ScanBatch(*(recorded[key] for key in ScanBatch._fields))
    models = {
        "checkpoint": load_model(directory),
        "state": plan_run(directory, device="cpu", resume=True).model,
    }
    for key, model in models.items():
        actual = model.decode(scan, model.encode(scan), recorded["centres"])
        torch.testing.assert_close(actual, recorded[key], atol=1e-4, rtol=0)


def test_training_resumes_from_the_state(directory):
    assert load_state(directory).status.steps == 3
    status = train(plan_run(directory, device="cpu", resume=True))
    assert (status.steps, status.skipped_steps) == (6, 0)
    adam_state = load_state(directory).optimisers[0]["state"]
    assert {int(moments["step"]) for moments in adam_state.values()} == {6}

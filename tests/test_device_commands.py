"""Every command that takes a device, on a stand-in GPU: a misplaced tensor or an extra wait fails."""

import importlib

import numpy as np
import pytest

from tests.miniatures import BRIEF, TINY, create_shape, create_view, write_cloud
from tests.stand_in_device import use_stand_in_device
from wfcli.choices import SHIPPED_MODELS
from wfcli.cli.main import run
from wfcli.completion.inference import passes
from wfcli.devices import choose_device

STEP_COUNT = 3
# Reading and writing weights, and the test product of `choose_device`.
SETUP_LOCATIONS = ("checkpoint.py", "devices.py")
# `surface` waits once for each round of tracing its surface, in each of two stages.
MAX_COMPLETION_WAITS = {"surface": 24, "walkformer": 2, "sanet": 2}


def run_on_stand_in(device_type, directory, command):
    """Return the waits of `command`, by (function name, source location)."""
    with use_stand_in_device(device_type, directory) as stand_in:
        choose_device(device_type, needs_float64=False)
        stand_in.waits.clear()
        assert run([*command.format(directory).split(), "--device", device_type]) == 0
    return stand_in.waits


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("commands")
    np.save(path / "scan.npy", create_view("shape"))
    np.save(path / "truth.npy", create_shape("shape"))
    for index in range(3):
        write_cloud(path / f"pairs/partial/{index}.npy", create_view(str(index)))
        write_cloud(path / f"pairs/complete/{index}.npy", create_shape(str(index)))
    return path


@pytest.fixture(scope="module")
def training_waits(directory):
    """Train each model into `directory`."""
    # torch.optim imports this on first use, and it must see the real torch.cuda.
    importlib.import_module("torch._dynamo")
    waits = {}
    for name in SHIPPED_MODELS:
        settings = BRIEF | TINY[name] | {"batch": 2, "epoch_pairs": 2 * STEP_COUNT, "validation_pairs": 1}
        options = " ".join(f"--set {key}={value}" for key, value in settings.items())
        waits[name] = run_on_stand_in(
            "cuda", directory, f"train --model {name} --epochs 1 --out {{0}}/{name} {options}"
        )
    return waits


@pytest.fixture(autouse=True)
def small_gpu_batches(monkeypatch):
    """The padded shapes that suit a GPU would take seconds on the CPU."""
    monkeypatch.setitem(passes.ROW_COUNT, "cuda", 2)
    monkeypatch.setitem(passes.BLOCK_COUNT_STEP, "cuda", 16)


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_training_step_waits_once(training_waits, name):
    # Validation, checkpoints and the first upload wait too, but not in every step.
    occasional_locations = (*SETUP_LOCATIONS, "validation.py", "state.py", "run_writer.py", "loop.py:train")
    waits = training_waits[name].items()
    repeated = {
        key: count
        for key, count in waits
        if count >= STEP_COUNT and not key[1].startswith(occasional_locations)
    }
    assert sum(repeated.values()) == STEP_COUNT, repeated


@pytest.mark.parametrize("device_type", ["cuda", "mps"])
@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_completion_waits_a_few_times(directory, training_waits, name, device_type):
    options = f"--model {{0}}/{name} --object --points 200"
    command = f"complete {{0}}/scan.npy -o {{0}}/{name}-{device_type}.ply {options}"
    waits = run_on_stand_in(device_type, directory, command)
    inference_waits = {key: count for key, count in waits.items() if not key[1].startswith(SETUP_LOCATIONS)}
    assert inference_waits
    # On MPS, each operator call is a copy to the CPU.
    assert device_type == "mps" or sum(inference_waits.values()) <= MAX_COMPLETION_WAITS[name], (
        inference_waits
    )


@pytest.mark.parametrize(
    "command",
    [
        "sample {0}/truth.npy -o {0}/nss.ply -n 32 --method nss",
        "eval {0}/scan.npy {0}/truth.npy --input {0}/scan.npy --metrics cd_l1,cd_l2,emd,fscore,dcd,fidelity",
        "eval --dataset folder --data {0}/pairs --split all --model {0}/sanet",
        "bench --op knn,backward --points 64 --seconds 0",
        "complete {0}/scan.npy -o {0}/out.ply --model {0}/walkformer --object --explain {0}/explanation",
    ],
)
def test_other_commands_keep_their_tensors_on_one_device(directory, training_waits, command):
    waits = run_on_stand_in("cuda", directory, command)
    assert any(not location.startswith(SETUP_LOCATIONS) for _, location in waits)

import json

import pytest
import safetensors.torch
import torch
from safetensors import safe_open

from tests.miniatures import TINY
from wfcli.choices import MODELS
from wfcli.errors import FileError
from wfcli.models.checkpoint import (
    WEIGHTS_DIRECTORY,
    Checkpoint,
    build_model,
    load_checkpoint,
    serialise_checkpoint,
)


def save_checkpoint(tmp_path, name="surface"):
    model = build_model(name, TINY[name])
    path = tmp_path / "model.safetensors"
    path.write_bytes(serialise_checkpoint(Checkpoint(model, "dataset", {"note": "é\n"})))
    return model, path


@pytest.mark.parametrize("name", MODELS)
def test_the_file_alone_gives_the_model_back(tmp_path, name):
    model, path = save_checkpoint(tmp_path, name)
    state = torch.random.get_rng_state()
    loaded = load_checkpoint(path)
    assert torch.equal(torch.random.get_rng_state(), state)
    assert (type(loaded.model), loaded.model.config) == (type(model), model.config)
    assert (loaded.frame, loaded.provenance) == ("dataset", {"note": "é\n"})
    torch.testing.assert_close(loaded.model.state_dict(), model.state_dict(), atol=1e-7, rtol=1e-3)
    torch.testing.assert_close(
        dict(loaded.model.named_buffers()), dict(model.named_buffers()), atol=0, rtol=0
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tensors, metadata: metadata.update(format_version=99), "newer format"),
        (lambda tensors, metadata: metadata.update(architecture="other"), "damaged"),
        (lambda tensors, metadata: metadata["config"].update(width=128), "damaged"),
        (lambda tensors, metadata: metadata["config"].update(colour=1), "damaged"),
        (lambda tensors, metadata: metadata.clear(), "damaged"),
        (lambda tensors, metadata: tensors.popitem(), "damaged"),
        (lambda tensors, metadata: tensors["registers"][8:].zero_(), "checksum"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, change, cause):
    _, path = save_checkpoint(tmp_path)
    with safe_open(path, "pt") as file:
        metadata = json.loads(file.metadata()["wf"])
    tensors = safetensors.torch.load(path.read_bytes())
    change(tensors, metadata)
    path.write_bytes(safetensors.torch.save(tensors, {"wf": json.dumps(metadata)}))
    with pytest.raises(FileError, match=f"model.safetensors: .*{cause}"):
        load_checkpoint(path)


@pytest.mark.parametrize("fraction", [0, 0.001, 0.5])
def test_a_file_cut_short_is_refused(tmp_path, fraction):
    _, path = save_checkpoint(tmp_path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(FileError, match="damaged"):
        load_checkpoint(path)


def test_weights_that_are_not_finite_are_refused(tmp_path):
    model, path = save_checkpoint(tmp_path)
    model.registers.data[0] = torch.nan
    path.write_bytes(serialise_checkpoint(Checkpoint(model)))
    with pytest.raises(FileError, match="not finite"):
        load_checkpoint(path)


def test_a_pickle_is_refused(tmp_path):
    torch.save({"weight": torch.ones(3)}, tmp_path / "model.pt")
    with pytest.raises(FileError, match="not a checkpoint"):
        load_checkpoint(tmp_path / "model.pt")


def test_shipped_weights_are_in_the_scan_frame_small_and_have_a_card():
    files = list(WEIGHTS_DIRECTORY.glob("*.safetensors"))
    assert {"surface", "walkformer", "sanet"} <= {path.stem for path in files}
    assert sum(path.stat().st_size for path in files) <= 64e6
    for path in files:
        assert load_checkpoint(path.stem).frame == "scan"
        assert "wf train" in path.with_suffix(".md").read_text(encoding="utf-8")

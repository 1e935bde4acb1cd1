import json
import math
from pathlib import Path

import pytest
import torch

import wfcli
from tests import miniatures
from wfcli.choices import MODELS
from wfcli.cli import main
from wfcli.errors import UsageError, WfError
from wfcli.models.checkpoint import get_model_class, load_checkpoint
from wfcli.models.config import get_field_names
from wfcli.training.loop import train
from wfcli.training.plan import plan_run
from wfcli.training.recipes import Training

BRIEF = {"batch": 4, "epoch_pairs": 8, "validation_pairs": 8, "validations": 2, "pictured": 0}
SURFACE = BRIEF | {"points": 128, "tokens": 16, "width": 64, "blocks": 1, "queries": 16}
SURFACE |= {"head_width": 64, "head_blocks": 1}
WALKFORMER = BRIEF | {"points": 64, "moved": 32, "width": 16, "group": 4, "attended": 4, "radii": "1,0.1"}


def plan_tiny_run(directory, model="surface", epochs=1, settings=SURFACE, **options):
    return plan_run(directory, model=model, epochs=epochs, settings=settings, device="cpu", **options)


def test_a_model_learns_and_the_best_weights_are_kept(tmp_path):
    status = train(plan_tiny_run(tmp_path, epochs=15))
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert (status.steps, status.pairs, len(lines)) == (30, 120, 3)
    assert status.best_validation_loss < 0.85 * lines[0]["validation_loss"]
    recorded = load_checkpoint(tmp_path).provenance["status"]
    assert recorded["validation_loss"] == min(line["validation_loss"] for line in lines)


def test_a_log_that_cannot_be_replaced_does_not_end_the_run(tmp_path, monkeypatch, caplog):
    def replace_unless_log(source, target, replace=Path.replace):
        if target.name == "log.jsonl":
            raise PermissionError(13, "Access is denied")  # As on Windows, while a viewer has it open.
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_log)
    assert train(plan_tiny_run(tmp_path)).progress == 1
    assert "log.jsonl: " in caplog.text


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_the_same_seed_gives_the_same_weights(tmp_path, recipe):
    weights = []
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        run = plan_tiny_run(tmp_path / name, "walkformer", settings=WALKFORMER, recipe=recipe, seed=seed)
        train(run)
        weights.append(torch.cat([weight.flatten() for weight in run.model.parameters()]))
    assert (run.model.config.emd_weight > 0) == (recipe == "fast")
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])


def test_steps_that_are_not_finite_change_nothing_and_end_the_run(tmp_path):
    run = plan_tiny_run(tmp_path, epochs=50)
    before = [weight.clone() for weight in run.model.parameters()]
    run.model.logit_head.weight.register_hook(lambda gradient: gradient * math.nan)
    with pytest.raises(WfError, match="diverged"):
        train(run)
    torch.testing.assert_close(list(run.model.parameters()), before, atol=0, rtol=0)
    assert load_checkpoint(tmp_path).model.config == run.model.config


def test_init_takes_the_architecture_the_weights_and_the_history(tmp_path):
    train(plan_tiny_run(tmp_path / "first"))
    parent = load_checkpoint(tmp_path / "first")
    run = plan_run(tmp_path / "second", init=str(tmp_path / "first"), device="cpu")
    torch.testing.assert_close(run.model.state_dict(), parent.model.state_dict())
    assert run.provenance["init"] == parent.provenance
    with pytest.raises(UsageError, match="do not fit"):
        plan_run(tmp_path / "third", init=str(tmp_path / "first"), settings={"width": 128})
    with pytest.raises(UsageError, match="already holds a run"):
        plan_tiny_run(tmp_path / "first")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"settings": {"colour": "red"}}, "no such setting"),
        ({"settings": {"batch": "1.5"}}, "expected int"),
        ({"settings": {"batch": "0"}}, "expected int >= 1"),
        ({"settings": {"learning_rate": "nan"}}, "expected float"),
        ({"settings": {"width": "100"}}, "multiple of 64"),
        ({"model": "walkformer", "settings": {"moved": "4096"}}, "points is 2048"),
        ({"settings": {"frozen": "legs"}}, "the layers are token_embedding"),
        ({"settings": {"select_by": "cd_l1"}}, "expected loss"),
        ({"settings": {"optimiser": "sgd"}}, "one of muon, adam"),
        ({"recipe": "paper"}, "choose fast"),
        ({"minutes": 1}, "not both"),
        ({"dataset": "meshes"}, "needs `data`"),
        ({"model": "other"}, "model=other"),
    ],
)
def test_wrong_usage_is_named_and_leaves_nothing(tmp_path, options, cause):
    with pytest.raises(UsageError, match=cause):
        plan_tiny_run(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_metric_can_select_the_checkpoint(tmp_path, monkeypatch):
    scores = iter([0.2, 0.9, 0.5])
    monkeypatch.setattr("wfcli.training.validation.get_validation_metrics", lambda dataset: ("fscore",))
    monkeypatch.setattr(
        "wfcli.training.validation.compute_validation_metrics",
        lambda *_: {"fscore": torch.full((8,), next(scores))},
    )
    status = train(plan_tiny_run(tmp_path, "walkformer", settings=WALKFORMER | {"select_by": "fscore"}))
    assert (status.best_step, status.steps) == (1, 2)
    assert load_checkpoint(tmp_path).provenance["status"]["metrics"] == pytest.approx({"fscore": 0.9})


def test_a_new_surface_is_small_on_a_cpu_and_fine_tuning_keeps_the_size(tmp_path):
    assert plan_run(tmp_path / "new", model="surface", device="cpu").model.config.width == 192
    run = plan_run(tmp_path / "tuned", init="surface", device="cpu")
    assert (run.model.config.width, run.training.learning_rate) == (384, 7.5e-5)


def test_the_command_trains_for_minutes_and_its_result_completes_a_scan(tmp_path, wf):
    config_path = tmp_path / "settings.toml"
    config_path.write_text("".join(f"{key} = {value!r}\n" for key, value in WALKFORMER.items()))
    trained = wf(
        "train", "--minutes", 0.02, "--out", tmp_path, "--json", "--config", config_path, "--set=batch=2"
    )
    report = json.loads(trained.stdout)
    assert report["model"] == "walkformer"
    assert report["seconds"] >= 1.2
    assert "100%" in trained.stderr
    assert report["pairs"] == 2 * report["steps"]
    assert all(line.startswith("wf: ") for line in trained.stderr.split("\n")[:-1])
    scan = miniatures.create_view("scan")
    assert len(wfcli.complete(scan, report["checkpoint"], points=9)) == len(scan) + 9


def test_a_run_that_diverges_says_which_weights_it_kept(tmp_path, capsys):
    settings = [f"--set={key}={value}" for key, value in (SURFACE | {"learning_rate": 30}).items()]
    assert main.run(["train", "--model=surface", "--epochs=1", f"--out={tmp_path}", *settings]) == 0
    kept = load_checkpoint(tmp_path).provenance["status"]["validation_loss"]
    assert f"kept the weights that scored {kept:.4f}" in capsys.readouterr().out


def test_the_docs_name_every_setting():
    text = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    config_types = [Training, *(get_model_class(name).config_type for name in MODELS)]
    assert [
        key for config_type in config_types for key in get_field_names(config_type) if f"`{key}`" not in text
    ] == []


def test_a_run_without_improvement_warns(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("wfcli.training.loop.compute_rate_factor", lambda step, progress: 0)
    assert train(plan_tiny_run(tmp_path, "walkformer", settings=WALKFORMER)).best_step == 0
    assert "holds the starting weights" in caplog.text


def test_frozen_layers_keep_their_weights(tmp_path):
    run = plan_tiny_run(tmp_path, "walkformer", settings=WALKFORMER | {"frozen": "steps.0"})
    before = {name: weight.clone() for name, weight in run.model.named_parameters()}
    train(run)
    moved = [name for name, weight in run.model.named_parameters() if not torch.equal(weight, before[name])]
    assert {name[:7] for name in moved} == {"steps.1"}

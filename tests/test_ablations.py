"""examples/ablations.py, on miniature models and data."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from tests import miniatures
from wfcli.training import loop

SCRIPT = Path(__file__).parents[1] / "examples" / "ablations.py"
TINY = {
    "walkformer": "points=64 width=16 group=4 attended=4 radii=1,0.1 batch=2",
    "sanet": "points=64 regions=32,16 group=4 width=8 code=16 levels=8,16,32,64 batch=2",
}


class StudyRunner:
    """Runs the script, counting its training steps and interrupting it at `max_steps`."""

    def __init__(self, directory, capsys):
        self.script = runpy.run_path(str(SCRIPT))
        data = miniatures.write_pcn(directory / "data")
        self.arguments = [
            "--dataset=pcn",
            f"--data={data}",
            f"--out={directory}",
            "--held-out=3",
            "--pairs=4",
        ]
        self.capsys = capsys
        self.step_count = 0
        self.max_steps = None

    def count_step(self):
        if self.step_count == self.max_steps:
            raise KeyboardInterrupt
        self.step_count += 1

    def build_arguments(self, model, options=""):
        return [model, *self.arguments, *(f"--set={each}" for each in TINY[model].split()), *options.split()]

    def run(self, model, options):
        """Return the cells of the printed tables, by row name."""
        self.script["main"](self.build_arguments(model, options))
        rows = [line.split("|")[1:-1] for line in self.capsys.readouterr().out.splitlines() if "|" in line]
        return {name.strip(): [cell.strip() for cell in cells] for name, *cells in rows}

    def plan_default_run(self, model):
        options = self.script["parse_arguments"](self.build_arguments(model))
        return self.script["Study"](options).plan_variant({}, 0)


@pytest.fixture
def study(tmp_path, capsys, monkeypatch):
    runner = StudyRunner(tmp_path, capsys)
    compute_gradients = loop.Stepper.compute_gradients

    def count_and_compute_gradients(*arguments):
        runner.count_step()
        return compute_gradients(*arguments)

    monkeypatch.setattr(loop.Stepper, "compute_gradients", count_and_compute_gradients)
    return runner


def test_interrupted_study_resumes_and_trains_each_variant_once_per_seed(study, tmp_path):
    study.max_steps = 4
    with pytest.raises(KeyboardInterrupt):
        study.run("walkformer", "--tables 6 --seeds 0 1")
    study.max_steps = None
    rows = study.run("walkformer", "--tables 6 --seeds 0 1")
    assert study.step_count == 5 * 2 * 2
    assert study.run("walkformer", "--tables 6 --seeds 0 1") == rows
    assert study.step_count == 5 * 2 * 2

    assert rows["Variant"][3:5] == ["CD-L2 x10^4, ours", "CD-L2 x10^4, published"]
    assert rows["NSS, a quarter moved"][0] == "moved=16"
    scores = [1e4 * json.loads(path.read_text())["cd_l2"] for path in tmp_path.glob("*/*/sampler=mds.3.json")]
    run = study.plan_default_run("walkformer")
    parameter_count = sum(weight.numel() for weight in run.model.parameters())
    assert rows["MDS"][1:5] == [
        f"{parameter_count:,}",
        "4",
        f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}",
        "6.72",
    ]

    pairs = run.loader.get_validation_batch(3, 0)
    matrices = [cdist(scan, ground_truth) for scan, ground_truth in zip(pairs.scan, pairs.truth, strict=True)]
    cd = np.mean([(matrix.min(0) ** 2).mean() + (matrix.min(1) ** 2).mean() for matrix in matrices])
    emd = np.mean([matrix[linear_sum_assignment(matrix)].mean() for matrix in matrices])
    assert [float(cell) for cell in rows["The scan alone"][3::2]] == pytest.approx(
        [1e4 * cd, 100 * emd], 0.005
    )


def test_sparse_inputs_need_no_training_and_another_budget_retrains(study):
    rows = study.run("sanet", "--tables 5 --seeds 0")
    assert study.step_count == 2
    assert rows["An eighth"][0] == "seen=8"
    assert len({rows[name][3] for name in ("All", "A half", "A quarter", "An eighth")}) == 4
    assert study.run("sanet", "--tables 3 4 --seeds 0")["SA-Net"][3] == rows["All"][3]
    assert study.step_count == 2 * 6
    assert study.run("sanet", "--tables 5 --seeds 0 --pairs 6")["All"][2] == "6"
    assert study.step_count == 2 * 6 + 3


@pytest.mark.parametrize(
    ("options", "message"),
    [("--tables 3", "choose from 6, 7, 8"), ("--set path=gru", "Table 7 varies"), ("--pairs 0", "above 0")],
)
def test_invalid_options_are_rejected(study, capsys, options, message):
    with pytest.raises(SystemExit):
        study.run("walkformer", options)
    assert message in capsys.readouterr().err

"""SA-Net's two other uses, from `wf train` to `wf eval`."""

import json

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

import wfcli
from tests.evaluation.helpers import read_csv, run_eval
from tests.miniatures import write_checkpoint, write_modelnet40
from wfcli.cli.main import run
from wfcli.data.datasets.labelled_sets import PARTS
from wfcli.evaluation.protocols.segmentation import compute_shape_iou
from wfcli.viz.panels import CAPTION_HEIGHT, PANEL_SIZE

COMMON = "batch=8 validations=1 validation_pairs=8 pictured=0 points=128 group=8 width=16"
SEGMENTER = f"{COMMON} epoch_pairs=240 learning_rate=0.02"
CLASSIFIER = f"{COMMON} regions=32,16 code=32 levels=4,8,16,32"


def train_model(directory, model, settings, *arguments):
    options = [word for setting in settings.split() for word in ("--set", setting)]
    assert (
        run(
            [
                "train",
                "--model",
                model,
                "--out",
                str(directory),
                "--epochs",
                "1",
                *options,
                *map(str, arguments),
            ]
        )
        == 0
    )
    return directory


def run_eval_json(capsys, *arguments):
    status, output, _ = run_eval(capsys, "--json", *arguments)
    assert status == 0
    return json.loads(output)


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    return train_model(tmp_path_factory.mktemp("seg"), "sanet-seg", SEGMENTER, "--category", "table")


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    parent = tmp_path_factory.mktemp("cls")
    return train_model(
        parent / "run",
        "sanet-cls",
        CLASSIFIER,
        "--dataset",
        "modelnet40",
        "--data",
        write_modelnet40(parent / "set"),
    )


@pytest.mark.parametrize("seed", range(5))
def test_iou_agrees_with_scikit_learn(seed):
    predicted, labels = np.random.default_rng(seed).integers(12, 12 + 1 + seed % 4, (2, 50))
    expected = jaccard_score(labels, predicted, labels=range(12, 16), average="macro", zero_division=1)
    assert compute_shape_iou(predicted, labels, range(12, 16)) == pytest.approx(expected)


def test_segmenter_learns_and_its_saved_clouds_reproduce_its_scores(segmenter, tmp_path, capsys):
    scores = run_eval_json(
        capsys, "--model", segmenter, "--split", "val", "--save", tmp_path, "--report", tmp_path
    )
    assert Image.open(tmp_path / "parts.png").size == (2 * PANEL_SIZE, 4 * (PANEL_SIZE + CAPTION_HEIGHT))
    ious = {}
    for path in tmp_path.glob("*/*.ply"):
        fields = wfcli.read(path).attributes
        parts = PARTS[path.parent.name]
        assert set(fields["part"]) <= set(parts)
        iou = jaccard_score(
            fields["true_part"], fields["part"], labels=parts, average="macro", zero_division=1
        )
        ious.setdefault(path.parent.name, []).append(iou)
    assert scores["piou"] == pytest.approx(np.concatenate(list(ious.values())).mean())
    assert scores["mpiou"] == pytest.approx(np.mean([np.mean(each) for each in ious.values()]))
    assert np.mean(ious["table"]) > 0.7  # Labelling every point as the top scores about 0.5.


def test_several_segmenters_are_scored_on_real_shapes_beside_the_published_rows(
    segmenter, test_data, tmp_path, capsys
):
    other = write_checkpoint(tmp_path / "untrained", "sanet-seg")
    models = ["--model", segmenter, "--model", other, "--report", tmp_path / "report"]
    status, text, _ = run_eval(capsys, *models, "--dataset", "shapenetpart", "--data", test_data / "samples")
    assert status == 0
    for expected in [
        "has 2 shapes, not 2,874",
        "untrained (measured here)",
        "SA-Net-seg (published)",
        "85.7",
    ]:
        assert expected in text
    assert len(list(tmp_path.glob("report/*/parts.png"))) == 2


def test_svm_classifies_shapes_independently_of_the_test_labels(classifier, tmp_path, capsys):
    arguments = "--model", classifier, "--dataset", "modelnet40", "--data"
    correct = run_eval_json(capsys, *arguments, classifier.parent / "set", "--report", tmp_path / "report")
    assert (correct["count"], correct["accuracy"], correct["class_accuracy"]) == (12, 1, 1)
    rows = read_csv(tmp_path / "report" / "samples.csv")
    assert [row["predicted"] for row in rows] == ["ball", "rod", "plate"] * 4

    mislabelled = run_eval_json(
        capsys, *arguments, write_modelnet40(tmp_path / "set", np.array([0] * 10 + [1, 2]))
    )
    assert mislabelled["svm"] == correct["svm"]
    assert (mislabelled["accuracy"], mislabelled["class_accuracy"]) == pytest.approx(
        (6 / 12, (0.4 + 1 + 1) / 3)
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("complete {scan} -o {out}.ply --model {seg}", "does not complete scans; score it with `wf eval"),
        ("complete {scan} -o {out}.ply --model {cls} --as-is", "does not complete scans"),
        ("eval --dataset redwood --model {seg}", "for sanet-seg, choose from shapenetpart, synthetic"),
        ("eval --dataset modelnet40", "train --model sanet-cls on it"),
        ("eval --model {cls} --model {seg}", "only with other sanet-cls models"),
        ("eval --model {cls} --split train", "choose test or val"),
        ("eval --model {cls} --category chair", "two categories"),
        ("eval --model {seg} --metrics emd", "does not apply"),
        ("train --out {out} --dataset shapenetpart", "train --model sanet-seg on it"),
        ("train --out {out} --model sanet-seg --dataset modelnet40", "choose from shapenetpart"),
        ("train --out {out} --model sanet-seg --frame scan", "upright"),
        ("train --out {out} --model sanet --set noise=0.1", "does not apply"),
    ],
)
def test_mismatched_model_and_dataset_are_rejected_with_the_remedy(
    segmenter, classifier, tmp_path, capsys, command, message
):
    wfcli.write(np.eye(3), tmp_path / "scan.ply")
    words = command.format(scan=tmp_path / "scan.ply", out=tmp_path / "out", seg=segmenter, cls=classifier)
    capsys.readouterr()
    assert run(words.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out*"))

import csv

import numpy as np
from scipy.spatial import KDTree

from wfcli.cli.main import run
from wfcli.evaluation.api import EvaluationOptions, evaluate


def compute_summary(dataset, data, *models, **options):
    return evaluate(EvaluationOptions(dataset, data, models=models, device="cpu", **options)).summarise()


def compute_cd_l2(a, b):
    return (KDTree(b).query(a)[0] ** 2).mean() + (KDTree(a).query(b)[0] ** 2).mean()


def mirror_scan(scan):
    """A completion method for the miniatures, which are symmetric about the origin."""
    return np.vstack([scan, -scan])


def run_eval(capsys, *arguments):
    """Return the exit status, stdout, and the lines of stderr that are not progress."""
    capsys.readouterr()
    status = run(["eval", *map(str, arguments)])
    output = capsys.readouterr()
    return status, output.out, [line for line in output.err.splitlines() if "scoring: " not in line]


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))

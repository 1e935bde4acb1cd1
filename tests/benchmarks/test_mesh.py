import torch

from wfcli.benchmarks import mesh
from wfcli.benchmarks.harness import BenchmarkConfig
from wfcli.io import Mesh


def test_the_check_accepts_the_result_and_rejects_an_open_or_scaled_one():
    (case,) = mesh.generate_cases(BenchmarkConfig(torch.device("cpu"), points=3000))
    result = case.ours[0].run()
    assert case.check(result)
    assert not case.check(Mesh(result.vertices, result.faces[1:]))
    assert not case.check(Mesh(1.05 * result.vertices, result.faces))

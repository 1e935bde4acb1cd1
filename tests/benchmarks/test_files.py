import torch

from wfcli.benchmarks import files
from wfcli.benchmarks.harness import BenchmarkConfig


def test_every_case_agrees_with_its_baseline():
    case_count = 0
    for case in files.generate_cases(BenchmarkConfig(torch.device("cpu"), points=300)):
        assert case.check(case.ours[0].run()), case.size
        case_count += 1
    assert case_count == 14

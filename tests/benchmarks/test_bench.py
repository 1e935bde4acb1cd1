import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from wfcli import ops
from wfcli.benchmarks import CLOUDS, harness
from wfcli.benchmarks.clouds import generate_cloud_pair
from wfcli.benchmarks.harness import BenchmarkConfig, Case, Implementation, generate_cases, run_case, run_op
from wfcli.cli.main import run
from wfcli.errors import WfError

SMALL_CONFIG = BenchmarkConfig(torch.device("cpu"), batch=2, points=150, seconds=0)


def test_figures_exclude_the_warm_up(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(harness.time, "perf_counter", lambda: clock[0])

    def make_implementation(name, durations):
        def advance_clock():
            clock[0] += durations.pop(0)

        return Implementation(name, advance_clock)

    ours = make_implementation("wf", [100, 1, 3, 2, 100])
    baseline = make_implementation("baseline", [100, 40])
    case = Case("size", [ours], [baseline], lambda _: True, items=(8, "pairs"))
    result = run_case("op", case, replace(SMALL_CONFIG, seconds=5))
    figures = [(timing.runs, timing.median_ms, timing.spread_ms, timing.ratio) for timing in result.timings]
    assert figures == [(3, 2000, 1000, 1), (1, 40_000, None, 20)]
    assert (result.rate, result.rate_unit) == (4, "pairs/s")


def test_baselines_that_cannot_run_are_skipped_with_a_reason():
    baselines = [
        Implementation("a", pytest.fail, required_module="no_such_module"),
        Implementation("b", pytest.fail, required_bytes=1e18),
    ]
    result = run_case(
        "op", Case("size", [Implementation("wf", int)], baselines, lambda _: True), SMALL_CONFIG
    )
    assert result.timings[1].skipped == "not installed" and "GB is free" in result.timings[2].skipped


def test_peak_memory_is_measured_per_implementation():
    allocating = Implementation("wf", lambda: np.ones(10_000_000).sum())
    case = Case("", [allocating], [Implementation("baseline", int)], lambda _: True)
    peaks = [timing.peak_mb for timing in run_case("op", case, SMALL_CONFIG).timings]
    if None in peaks:
        pytest.skip("this system does not report peak memory")
    assert 70 < peaks[0] < 100 and peaks[1] < 10


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize("op", ["chamfer", "knn", "ball-query", "fps", "emd", "backward"])
def test_every_operator_passes_its_check(op, cloud):
    verdicts = [
        case.check(case.ours[0].run()) for case in generate_cases(op, replace(SMALL_CONFIG, cloud=cloud))
    ]
    assert verdicts and all(verdicts)


@pytest.mark.parametrize(
    ("op", "model"),
    [("nss", "walkformer"), ("model", "walkformer"), ("model", "surface"), ("train", "sanet")],
)
def test_networks_are_checked_and_timed(op, model):
    (result,) = run_op(op, replace(SMALL_CONFIG, batch=1, model=model))
    assert [timing.ratio > 0 for timing in result.timings] == [True, True]


@pytest.mark.parametrize(
    ("op", "function_name", "corrupt"),
    [
        ("chamfer", "chamfer", lambda result: (result[0], result[1] * 1.001)),
        ("knn", "knn", lambda result: (result[0], result[1].flip(2))),
        ("ball-query", "ball_query", lambda result: result.flip(2)),
        ("fps", "fps", lambda result: result.flip(1)),
        ("emd", "emd", lambda result: result * 1.006),
        ("emd", "emd", lambda result: result * 0.99),
        ("backward", "chamfer_l2", lambda result: result + 0.01 * (result - result.detach())),
        ("nss", "knn", lambda result: (result[0], result[1][..., :1].expand_as(result[1]))),
        ("model", "nearest_indices", lambda result: result.roll(1, 1)),
    ],
)
def test_incorrect_result_is_never_timed(op, function_name, corrupt, monkeypatch):
    original = getattr(ops, function_name)
    monkeypatch.setattr(ops, function_name, lambda *arguments: corrupt(original(*arguments)))
    with pytest.raises(WfError, match="wf disagrees with"):
        list(run_op(op, replace(SMALL_CONFIG, batch=1)))


@pytest.mark.parametrize("library", ["pykdtree", "scipy"])
def test_tree_baselines_solve_the_same_problem(library):
    pytest.importorskip(library)
    (case,) = generate_cases("knn", SMALL_CONFIG)
    (baseline,) = (baseline for baseline in case.baselines if baseline.name == library)
    assert np.array_equal([indices for _, indices in baseline.run()], case.ours[0].run()[1])


def test_seed_determines_the_clouds():
    first, repeated, other = (
        generate_cloud_pair(replace(SMALL_CONFIG, seed=seed), 2, 50)[0] for seed in (1, 1, 2)
    )
    assert torch.equal(first, repeated) and not torch.equal(first, other)


def test_json_output(capsys):
    assert (
        run(
            [
                "bench",
                "--op",
                "knn,fps",
                "--points",
                "1",
                "--batch",
                "3",
                "--seconds",
                "0",
                "--device",
                "cpu",
                "--json",
            ]
        )
        == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert report["cpu"] and torch.__version__.startswith(report["versions"]["torch"])
    sizes = [(result["op"], result["size"]) for result in report["results"]]
    assert sizes == [("knn", "3 x 1, k = 1"), ("fps", "3 x 1 to 1")]
    assert report["results"][0]["timings"][0]["ratio"] == 1


def test_table_output(capsys):
    assert (
        run(
            [
                "bench",
                "--op",
                "chamfer,backward",
                "--points",
                "100",
                "--cloud",
                "flat",
                "--seconds",
                "0",
                "--device",
                "cpu",
            ]
        )
        == 0
    )
    output = capsys.readouterr().out
    assert "chamfer: 1 x 100, flat" in output and "torch reference" in output
    assert "backward: CD-L2, 1 x 100, flat" in output


@pytest.mark.parametrize("option", ["--op", "--cloud", "--model"])
def test_unknown_name_lists_the_valid_ones(capsys, option):
    assert run(["bench", option, "unknown"]) == 2
    assert f"{option} unknown: choose from" in capsys.readouterr().err

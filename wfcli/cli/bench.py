"""`wf bench`: checks each operator, then times it and its baselines."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wfcli.benchmarks import CLOUDS, OPS
from wfcli.choices import COMPLETING_MODELS, SHIPPED_MODELS
from wfcli.cli.options import Device, Json, Seed, create_completer
from wfcli.errors import UsageError, WfError
from wfcli.formatting import format_choices, format_count

if TYPE_CHECKING:
    from wfcli.benchmarks.harness import Result, Timing

log = logging.getLogger(__name__)

OPS_WITH_CLOUDS = ("chamfer", "knn", "ball-query", "fps", "emd", "backward")
OPS_WITH_MODELS = ("model", "train")
DEFAULT_TIMED_MODEL = "walkformer"
# Rows are printed as they are measured, so the column widths are fixed.
TIMING_ROW = "  {:<24}{:>12}{:>10}{:>10}{:>9}"
CHECK_ROW = "{:<5}{:<23}{:>5.1f} s  {}"


def bench(
    op: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help=f"{', '.join(OPS)} or all; or several, with commas.",
            autocompletion=create_completer(*OPS, "all"),
        ),
    ] = "all",
    check: Annotated[
        bool, typer.Option("--check", help="Instead of timing, test the kernels, the models and training.")
    ] = False,
    batch: Annotated[int | None, typer.Option(min=1, metavar="B", help="Clouds in a batch.")] = None,
    points: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Points in a cloud. By default, several sizes.")
    ] = None,
    cloud: Annotated[
        str,
        typer.Option(
            metavar="KIND",
            help=f"{', '.join(CLOUDS)} or all.",
            autocompletion=create_completer(*CLOUDS, "all"),
        ),
    ] = CLOUDS[0],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"For model and train: {format_choices([*COMPLETING_MODELS, 'all'], DEFAULT_TIMED_MODEL)}.",
            autocompletion=create_completer(*COMPLETING_MODELS, "all"),
        ),
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0, metavar="S", help="Time to spend on each implementation.")
    ] = 0.3,
    device: Device = "auto",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Check each operator against its reference, and time it beside the baselines that are installed.

    \b
    Examples:
      wf bench --check
      wf bench --op knn
      wf bench --op model,train --model sanet
      wf bench --op chamfer,fps --batch 32 --points 2048 --json
    """
    if check:
        if op != "all" or batch or points or cloud != CLOUDS[0]:
            raise UsageError("--check has fixed inputs; omit --op, --batch, --points and --cloud")
        _run_self_check(device, _parse_names("--model", model or "all", SHIPPED_MODELS), as_json)
        return
    op_names = _parse_names("--op", op, list(OPS))
    cloud_kinds = _parse_names("--cloud", cloud, CLOUDS)
    model_names = _parse_names("--model", model or DEFAULT_TIMED_MODEL, COMPLETING_MODELS)

    from wfcli.benchmarks.harness import BenchmarkConfig, run_op
    from wfcli.benchmarks.machine import describe_machine
    from wfcli.devices import choose_device, tune_process

    config = BenchmarkConfig(choose_device(device), batch, points, seed=seed, seconds=seconds)
    machine = describe_machine(config.device)
    if not as_json:
        _print_machine(machine)
        print("Spread is the interquartile range. Ratio is an implementation's median divided by wf's.")
    results = []
    for op_name in op_names:
        tune_process(training=op_name == "train")  # As the command that does this work would.
        op_clouds = cloud_kinds if op_name in OPS_WITH_CLOUDS else CLOUDS[:1]
        op_models = model_names if op_name in OPS_WITH_MODELS else model_names[:1]
        for cloud_kind, model_name in product(op_clouds, op_models):
            cloud_label = cloud_kind if op_name in OPS_WITH_CLOUDS else None
            for result in run_op(op_name, replace(config, cloud=cloud_kind, model=model_name)):
                results.append(asdict(result) | {"cloud": cloud_label})
                if as_json:
                    log.info("timed %s, %s", op_name, result.size)
                else:
                    _print_result(result, cloud_label)
    if as_json:
        print(json.dumps({"device": str(config.device), **machine, "results": results}, indent=2))


def _run_self_check(device_name: str, model_names: list[str], as_json: bool) -> None:
    from wfcli.benchmarks.machine import describe_machine
    from wfcli.benchmarks.self_check import run_checks
    from wfcli.devices import parse_device, tune_process

    tune_process()
    # Not `choose_device`: a GPU that it would reject is the one to report on.
    device = parse_device(device_name)
    machine = describe_machine(device)
    if not as_json:
        _print_machine(machine)
    results = []
    for result in run_checks(device, model_names):
        results.append(result)
        if not as_json:
            verdict = "ok" if result.passed else "FAIL"
            print(CHECK_ROW.format(verdict, result.name, result.seconds, result.detail), flush=True)
    failed_names = [result.name for result in results if not result.passed]
    if as_json:
        checks = [asdict(result) for result in results]
        print(
            json.dumps(
                {"device": str(device), **machine, "passed": not failed_names, "checks": checks}, indent=2
            )
        )
    elif not failed_names:
        print(f"All {len(results)} checks passed on {device}.")
    if failed_names:
        raise WfError(
            f"{len(failed_names)} of {len(results)} checks failed on {device}: {', '.join(failed_names)}"
        )


def _parse_names(option: str, value: str, valid_names: Sequence[str]) -> list[str]:
    names = list(valid_names) if value == "all" else value.split(",")
    if not set(names) <= set(valid_names):
        raise UsageError(f"{option} {value}: choose from {', '.join(valid_names)} or all")
    return names


def _print_machine(machine: dict[str, Any]) -> None:
    parts = [machine["gpu"], machine["cpu"], format_count(machine["threads"], "thread"), machine["system"]]
    print(", ".join(filter(None, parts)))
    print(", ".join(f"{name} {version}" for name, version in machine["versions"].items()))


def _print_result(result: "Result", cloud_label: str | None) -> None:
    title = ", ".join(filter(None, [result.size, cloud_label]))
    rate = f"; {result.rate:,.1f} {result.rate_unit}" if result.rate else ""
    print(f"\n{result.op}: {title}{rate} (checked against {result.checked_against})")
    print(TIMING_ROW.format("", "median ms", "spread", "peak MB", "ratio"))
    for timing in result.timings:
        print(_format_timing(timing), flush=True)


def _format_timing(timing: "Timing") -> str:
    if timing.skipped:
        return f"  {timing.name:<24}skipped: {timing.skipped}"
    columns = [(timing.median_ms, 3), (timing.spread_ms, 3), (timing.peak_mb, 1), (timing.ratio, 2)]
    cells = ["-" if value is None else f"{value:,.{digit_count}f}" for value, digit_count in columns]
    return TIMING_ROW.format(timing.name, *cells)

"""Runs a paper's ablation tables, and prints our scores beside the published ones.

    python examples/ablations.py walkformer --dataset completion3d --pairs 4000000 --out runs/ablations
    python examples/ablations.py sanet --dataset meshes --data MESHES --minutes 10 --tables 3 5

The same command resumes an interrupted study. Commands with different --seeds can share --out at once.
"""

import argparse
import hashlib
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from torch import Tensor

from wfcli.completion.predict import predict_in_frame
from wfcli.data.loaders import VALIDATION_BATCH
from wfcli.devices import tune_process
from wfcli.errors import WfError
from wfcli.evaluation.metrics.distances import compute_pair_metrics
from wfcli.evaluation.report.ablations import ABLATIONS, PAPER_POINTS, PUBLISHED_ON, Ablation, Variant
from wfcli.io.atomic_write import write_atomically
from wfcli.models.checkpoint import build_model
from wfcli.training.loop import Stopped, train
from wfcli.training.plan import plan_run
from wfcli.training.run import Run

METRICS = {"cd_l2": ("CD-L2 x10^4", 1e4), "emd": ("EMD x10^2", 1e2)}
# The last weights are scored, so validation selects nothing and can be minimal.
MINIMAL_VALIDATION = {"validations": 1, "validation_pairs": 1, "pictured": 0}
TRAINING_DEFAULTS = {"dataset": "synthetic", "recipe": "paper", "frame": "dataset", "device": "auto"}

type Scores = dict[str, Any]


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_argument = parser.add_argument
    add_argument("model", choices=ABLATIONS)
    add_argument(
        "--tables", type=int, nargs="+", metavar="N", help="the paper's table numbers (default: all)"
    )
    add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="N", help="default: 0 1 2")
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--pairs", type=int, metavar="N", help="train each variant on this many pairs")
    budget.add_argument("--minutes", type=float, metavar="M", help="or for this long")
    add_argument("--held-out", type=int, default=800, metavar="N", help="pairs to score (default: 800)")
    add_argument("--out", type=Path, default="runs/ablations", metavar="DIR", help="default: runs/ablations")
    training = parser.add_argument_group("as in `wf train`")
    for name, default in TRAINING_DEFAULTS.items():
        training.add_argument(f"--{name}", default=default, metavar="NAME", help=f"default: {default}")
    training.add_argument("--data", type=Path, metavar="DIR")
    training.add_argument("--category", action="append", default=[], metavar="NAME")
    training.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every variant")
    return parser


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = create_parser()
    options = parser.parse_args(arguments)
    tables = ABLATIONS[options.model]
    if not set(options.tables or ()) <= tables.keys():
        parser.error(f"--tables: for {options.model}, choose from {', '.join(map(str, tables))}")
    if options.held_out < 1 or (options.pairs is not None and options.pairs < 1) or min(options.seeds) < 0:
        parser.error("--pairs and --held-out must be above 0, and --seeds 0 or more")
    if not all("=" in setting for setting in options.set):
        parser.error("--set: expected KEY=VALUE")
    options.set = dict(setting.split("=", 1) for setting in options.set)
    options.seeds = sorted(set(options.seeds))
    if not options.set.get("points", "0").isdecimal():
        parser.error("--set points: expected an integer")
    options.tables = {number: tables[number] for number in options.tables or tables}
    for number, table in options.tables.items():
        if varied := [key for variant in table.variants for key in variant.settings if key in options.set]:
            parser.error(f"--set {varied[0]}: Table {number} varies this; omit the setting or the table")
    return options


def score_held_out(run: Run, count: int, predict: Callable[[Tensor, int], Tensor]) -> Scores:
    """Return the means over `count` pairs, which are the same for every variant and seed."""
    rows = []
    for start in range(0, count, VALIDATION_BATCH):
        pairs = run.loader.get_validation_batch(count, start)
        rows += compute_pair_metrics(predict(pairs.scan, pairs.truth.shape[1]), pairs.truth, METRICS)
    return {key: statistics.fmean(row[key] for row in rows) for key in METRICS}


def format_settings(settings: dict[str, Any], separator: str = " ") -> str:
    return separator.join(f"{key}={value}" for key, value in settings.items())


def get_run_name(settings: dict[str, Any], seed: int) -> str:
    return f"seed-{seed}/{format_settings(settings, ',') or 'default'}"


class Study:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.point_count = int(options.set.get("points", PAPER_POINTS))
        self.settings: dict[str, Any] = dict(MINIMAL_VALIDATION)
        if options.model == "walkformer":
            self.settings["moved"] = self.point_count // 2
        self.settings |= options.set
        if options.pairs:
            self.settings["epoch_pairs"] = options.pairs
        self.run_options = {
            key: getattr(options, key) for key in ("model", "dataset", "recipe", "frame", "minutes")
        }
        self.run_options["data"] = options.data and options.data.resolve()
        self.run_options["categories"] = sorted(options.category)
        # Runs with different options get different directories, so they never share a table.
        identity = json.dumps([self.run_options, self.settings], sort_keys=True, default=str).encode()
        self.directory = options.out / f"{options.model}-{hashlib.sha256(identity).hexdigest()[:8]}"

    def plan_variant(self, variant_settings: dict[str, Any], seed: int) -> Run:
        return plan_run(
            self.directory / get_run_name(variant_settings, seed),
            device=self.options.device,
            resume=True,
            seed=seed,
            epochs=1 if self.options.pairs else None,
            settings=self.settings | variant_settings,
            **self.run_options,
        )

    def load_or_compute(self, name: str, compute_scores: Callable[[], Scores]) -> Scores:
        path = self.directory / f"{name}.{self.options.held_out}.json"
        if not path.exists():
            scores = compute_scores()
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps(scores))
        return json.loads(path.read_text())

    def score_scan(self) -> Scores:
        """Return the baseline: the scores of the scan without completion."""

        def compute_scores() -> Scores:
            run = self.plan_variant({}, self.options.seeds[0])
            return score_held_out(run, self.options.held_out, lambda scan, _: scan)

        return self.load_or_compute("scan", compute_scores)

    def score_variant(self, table: Ablation, variant: Variant, seed: int) -> Scores:
        settings = variant.scale_settings(self.point_count)

        def compute_scores() -> Scores:
            print(f"seed {seed}: {variant.name}", file=sys.stderr, flush=True)
            run = self.plan_variant(settings if table.retrains else {}, seed)
            status = train(run)
            model = build_model(run.model.name, asdict(run.model.config) | settings).to(run.device).eval()
            model.load_state_dict(run.model.state_dict())
            scores = score_held_out(
                run, self.options.held_out, lambda scan, count: predict_in_frame(model, scan, count, 0)
            )
            parameter_count = sum(weight.numel() for weight in model.parameters())
            return scores | {"parameters": parameter_count, "pairs": status.pairs, "seconds": status.seconds}

        return self.load_or_compute(get_run_name(settings, seed), compute_scores)


def format_mean(values: list[float]) -> str:
    mean = f"{statistics.fmean(values):.2f}"
    return f"{mean} ± {statistics.stdev(values):.2f}" if len(values) > 1 else mean


def build_table(study: Study, ablation: Ablation) -> Table:
    metrics = {key: column for key, column in METRICS.items() if getattr(ablation.variants[0], key)}
    table = Table("Variant", "Settings", box=box.MARKDOWN)
    titles = [f"{title}, {source}" for title, _ in metrics.values() for source in ("ours", "published")]
    for title in ["Parameters", "Pairs", *titles]:
        table.add_column(title, justify="right")
    for variant in ablation.variants:
        runs = [study.score_variant(ablation, variant, seed) for seed in study.options.seeds]
        cells = [f"{statistics.fmean(run[key] for run in runs):,.0f}" for key in ("parameters", "pairs")]
        for key, (_, multiplier) in metrics.items():
            cells += [format_mean([run[key] * multiplier for run in runs]), f"{getattr(variant, key):.2f}"]
        table.add_row(variant.name, format_settings(variant.scale_settings(study.point_count)), *cells)
    baseline_cells = []
    for key, (_, multiplier) in metrics.items():
        baseline_cells += [format_mean([study.score_scan()[key] * multiplier]), ""]
    table.add_row("The scan alone", "", "", "", *baseline_cells)
    return table


def main(arguments: list[str]) -> None:
    options = parse_arguments(arguments)
    study = Study(options)
    for seed in options.seeds:  # Outermost, so that an interrupted study has complete tables for some seeds.
        for table in options.tables.values():
            for variant in table.variants:
                study.score_variant(table, variant, seed)
    console = Console(width=200, markup=False, highlight=False)
    for number, table in options.tables.items():
        console.print(f"Table {number}: {table.title}", build_table(study, table))
    print(
        f"Ours: mean ± standard deviation over seeds {options.seeds}, on {options.held_out} held-out pairs "
        f"of {options.dataset} in the {options.frame} frame, with the {options.recipe} recipe. "
        f"{format_settings(options.set)}\n"
        f"Published: as the paper prints them, for {PUBLISHED_ON[options.model]} at {PAPER_POINTS:,} points."
    )


parse = parse_arguments

if __name__ == "__main__":
    tune_process(training=True)
    try:
        main(sys.argv[1:])
    except (Stopped, KeyboardInterrupt):
        sys.exit("stopped; the same command resumes")
    except (WfError, OSError) as error:
        sys.exit(f"error: {error}")

"""`wf bench --check`: whether the kernels, the shipped models and training work on a device."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from wfcli import ops
from wfcli.benchmarks.harness import BenchmarkConfig
from wfcli.benchmarks.network import build_random_model, make_trainer
from wfcli.completion.api import complete
from wfcli.devices import find_kernel_failure, find_torch_failure
from wfcli.errors import WfError
from wfcli.ops.verification import KERNEL_CHECKS, verify_kernel

EXAMPLE_POINT_COUNT = 8192
# CD-L1 between the completions on the device and on the CPU, as a fraction of the example's diagonal.
# They are not identical: a GPU computes in bfloat16 and draws other noise.
MAX_DEVICE_DIFFERENCE = 0.01
TRAINING_POINT_COUNT = 512
TRAINING_BATCH_SIZE = 2
TRAINING_STEP_COUNT = 3


@dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool
    detail: str
    seconds: float


def run_checks(device: torch.device, model_names: Sequence[str]) -> Iterator[CheckResult]:
    """Yield the result of every check. A failure does not stop the later checks."""
    yield _run_check("torch", partial(_check_torch, device))
    for name in KERNEL_CHECKS:
        yield _run_check(f"{name} kernel", partial(_check_kernel, name, device))
    if device.type == "cuda":
        yield _run_check("cached verdict", partial(_refresh_verdict, device))
    for name in model_names:
        yield _run_check(f"{name} completion", partial(_check_completion, name, device))
    if device.type == "mps":  # Training needs float64.
        return
    for name in model_names:
        yield _run_check(f"{name} training", partial(_check_training, name, device))


def _run_check(name: str, check: Callable[[], str]) -> CheckResult:
    """`check` returns a description of its result, or raises."""
    start_time = time.perf_counter()
    try:
        detail = check()
        passed = True
    except Exception as error:  # Any failure belongs in the report.
        message = " ".join(str(error).split())
        detail = message if isinstance(error, WfError) else f"{type(error).__name__}: {message}"
        passed = False
    return CheckResult(name, passed, detail, time.perf_counter() - start_time)


def _check_torch(device: torch.device) -> str:
    if cause := find_torch_failure(device):
        raise WfError(cause)
    return f"computes on {device}"


def _check_kernel(name: str, device: torch.device) -> str:
    verify_kernel(name, device)
    return "matches its reference"


def _refresh_verdict(device: torch.device) -> str:
    if cause := find_kernel_failure(device):
        raise WfError(cause)
    return "the automatic device choice uses the CUDA kernels"


def _make_example() -> tuple[np.ndarray, np.ndarray]:
    """Return the part of a rounded box that one viewpoint sees, and the whole surface."""
    directions = np.random.default_rng(0).normal(size=(EXAMPLE_POINT_COUNT, 3))
    unit_surface = directions / np.linalg.norm(directions, ord=4, axis=1, keepdims=True)
    is_visible = unit_surface**3 @ [0.5, -0.7, 0.5] > 0  # The normals are proportional to the cubes.
    surface = unit_surface * [1, 0.6, 0.5]
    return surface[is_visible], surface


def _check_completion(model_name: str, device: torch.device) -> str:
    scan, ground_truth = _make_example()
    diagonal = np.linalg.norm(np.ptp(ground_truth, axis=0))

    def compute_distance(a: np.ndarray, b: np.ndarray) -> float:
        return ops.chamfer_l1(torch.tensor(a)[None], torch.tensor(b)[None]).item() / diagonal

    completed = complete(scan, model_name, device=str(device)).points
    scan_error = compute_distance(scan, ground_truth)
    error = compute_distance(completed, ground_truth)
    detail = f"CD-L1 from {scan_error:.2%} to {error:.2%} of the diagonal"
    if not error < scan_error:
        raise WfError(f"{detail}; expected a decrease")
    if device.type == "cpu":
        return detail
    difference = compute_distance(completed, complete(scan, model_name, device="cpu").points)
    detail += f", {difference:.2%} from the CPU's result"
    if not difference <= MAX_DEVICE_DIFFERENCE:
        raise WfError(f"{detail}; expected at most {MAX_DEVICE_DIFFERENCE:.0%}")
    return detail


def _check_training(model_name: str, device: torch.device) -> str:
    config = BenchmarkConfig(device, model=model_name)
    run_step = make_trainer(build_random_model(config, TRAINING_POINT_COUNT), config, TRAINING_BATCH_SIZE)
    losses = [run_step() for _ in range(TRAINING_STEP_COUNT)]
    detail = f"losses {', '.join(f'{loss:.4g}' for loss in losses)}"
    if not all(map(math.isfinite, losses)):
        raise WfError(f"{detail}; expected finite losses and gradients")
    return detail

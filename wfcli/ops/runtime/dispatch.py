"""Checks an operator's tensors, converts them to float32, and calls its kernel eagerly or as a custom op."""

from typing import Any

import torch
from torch import Tensor

from wfcli.errors import UsageError
from wfcli.ops.checks import CENTRE_SAMPLE_SIZE, check_shape
from wfcli.ops.runtime.backends import run_kernel


def check_clouds(any_dimension: bool = False, /, **clouds: Tensor) -> None:
    """Require floating-point (B, N, 3) tensors with one batch size and device. Errors name the keywords."""
    for name, cloud in clouds.items():
        if not isinstance(cloud, Tensor) or not cloud.is_floating_point():
            actual_type = cloud.dtype if isinstance(cloud, Tensor) else type(cloud).__name__
            raise UsageError(f"`{name}` is {actual_type}; expected a tensor of floating-point coordinates")
        check_shape(name, cloud.shape, any_dimension=any_dimension)
    if len(clouds) == 1:
        return
    name, other_name = clouds.keys()
    cloud, other = clouds.values()
    if cloud.shape[0] != other.shape[0]:
        raise UsageError(
            f"`{name}` has batch size {cloud.shape[0]} and `{other_name}` has batch size {other.shape[0]}; "
            "expected equal batch sizes"
        )
    if cloud.shape[2] != other.shape[2]:
        raise UsageError(
            f"`{name}` has shape {tuple(cloud.shape)} and `{other_name}` has shape {tuple(other.shape)}; "
            "expected equal channel counts"
        )
    if cloud.device != other.device:
        raise UsageError(
            f"`{name}` is on {cloud.device} and `{other_name}` on {other.device}; expected one device"
        )


def convert_to_float32(*clouds: Tensor) -> list[Tensor]:
    """Detach and cast `clouds`. If any is float64, all are first centred on the last one."""
    detached = [cloud.detach() if cloud.requires_grad else cloud for cloud in clouds]
    if get_result_dtype(*clouds) == torch.float64:
        centre = compute_centre(detached[-1])
        return [(cloud.double() - centre).float() for cloud in detached]
    return [cloud.float() for cloud in detached]


def get_result_dtype(*clouds: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in [cloud.dtype for cloud in clouds] else torch.float32


def compute_centre(cloud: Tensor) -> Tensor:
    """Return a float64 median (B, 1, C), so that outliers do not reduce the other points' precision."""
    stride = cloud.shape[1] // CENTRE_SAMPLE_SIZE + 1
    sample = cloud[:, ::stride].double().sort(dim=1).values  # NaN sorts last.
    middle = (sample.shape[1] - 1) // 2
    return sample[:, middle : middle + 1].nan_to_num(0, 0, 0)


def run_operator(name: str, *arguments: Any) -> Any:
    """Return the results of the kernel `name`. Clouds in `arguments` come from `convert_to_float32`."""
    if torch.compiler.is_compiling():
        # Not in eager calls: the first call of a custom op takes as long as importing torch.
        from wfcli.ops.runtime import custom_ops

        return getattr(custom_ops, name)(*arguments)
    return run_kernel(name, *arguments)

"""Device selection and GPU verification, on a stand-in GPU."""

import warnings

import pytest
import torch

from tests.stand_in_device import StandInDevice, use_stand_in_device
from wfcli import devices, ops
from wfcli.devices import choose_device
from wfcli.errors import UsageError, WfError
from wfcli.ops import reference
from wfcli.ops.cuda import driver


@pytest.fixture
def gpu(tmp_path):
    with use_stand_in_device("cuda", tmp_path) as stand_in:
        yield stand_in


class KernelFault:
    """While `effect` is set, the stand-in GPU's kernels pass their results through it."""

    effect = None
    launch_count = 0


@pytest.fixture
def fault(gpu, monkeypatch):
    state = KernelFault()

    def run_kernel(name, *arguments):
        state.launch_count += 1
        result = StandInDevice.run_kernel(gpu, name, *arguments)
        return state.effect(result) if state.effect and name == "fps" else result

    monkeypatch.setattr(gpu, "run_kernel", run_kernel)
    return state


def make_raiser(error):
    def raise_error(*arguments, **options):
        raise error

    return raise_error


def test_working_gpu_is_verified_once(fault, caplog):
    assert choose_device().type == "cuda" and fault.launch_count > 0
    fault.launch_count = 0
    assert choose_device().type == choose_device("CUDA:0").type == "cuda"
    assert fault.launch_count == 0 and not caplog.messages


@pytest.mark.parametrize(
    ("effect", "cause"),
    [
        (lambda indices: indices.flip(1), "the brute-force fps kernel differs from its reference"),
        (make_raiser(WfError("fps.cu failed to compile")), "fps.cu failed to compile"),
    ],
)
def test_failed_kernel_moves_the_operators_to_the_cpu(fault, caplog, effect, cause):
    fault.effect = effect
    device = choose_device()
    assert device.type == "cuda"
    assert caplog.messages == [f"running the network on the GPU and the point operators on the CPU: {cause}"]
    fault.launch_count = 0
    points = torch.rand(1, 50, 3)
    indices = ops.fps(points.to(device), 9)
    assert indices.is_cuda and torch.equal(indices.cpu(), reference.fps(points, 9))
    choose_device()
    assert fault.launch_count == 0 and caplog.messages[1].endswith(cause)
    with pytest.raises(WfError, match=f"`device='cuda'` is unusable: {cause}; use `device='cpu'`"):
        choose_device("cuda")


def test_explicit_device_retries_a_cached_failure(fault, caplog):
    fault.effect = torch.zeros_like
    choose_device()
    fault.effect = None
    caplog.clear()
    assert choose_device("cuda") == choose_device() and not caplog.messages


def test_out_of_memory_is_not_cached(fault, caplog):
    fault.effect = make_raiser(torch.OutOfMemoryError("CUDA out of memory."))
    choose_device()
    fault.effect = None
    choose_device()
    assert len(caplog.messages) == 1


def test_gpu_that_torch_cannot_use_falls_back_to_the_cpu(gpu, monkeypatch, caplog):
    monkeypatch.setattr(
        torch, "ones", make_raiser(RuntimeError("CUDA error: no kernel image\nSearch for it"))
    )
    assert choose_device().type == "cpu"
    assert caplog.messages == ["running on the CPU, because the GPU failed: CUDA error: no kernel image"]
    with pytest.raises(WfError, match="no kernel image"):
        choose_device("cuda")


def test_kernel_that_corrupts_the_context_falls_back_to_the_cpu(fault, monkeypatch, caplog):
    def corrupt_context(indices):
        error = RuntimeError("CUDA error: an illegal memory access")
        monkeypatch.setattr(torch, "ones", make_raiser(error))
        raise error

    fault.effect = corrupt_context
    assert choose_device().type == "cpu" and len(caplog.messages) == 1


def test_outdated_driver_gives_one_log_line_and_no_warning(monkeypatch, caplog):
    def is_available():
        warnings.warn("CUDA initialization: the driver is too old\nSee the website", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    with warnings.catch_warnings(action="error"):
        assert devices.parse_device("auto").type == "cpu"
    assert caplog.messages == ["torch cannot use CUDA: CUDA initialization: the driver is too old"]


def test_verdict_path_depends_on_gpu_driver_and_versions(monkeypatch):
    sources = [(torch.cuda, "get_device_name"), (driver, "get_driver_version"), (driver, "get_nvrtc_version")]
    for module, name in sources:
        monkeypatch.setattr(module, name, lambda *_: "old")
    get_path = devices._get_verdict_path.__wrapped__
    paths = {get_path(torch.device("cuda:0"))}
    for module, name in sources:
        monkeypatch.setattr(module, name, lambda *_: "new")
        paths.add(get_path(torch.device("cuda:0")))
    assert len(paths) == 4


@pytest.mark.parametrize(
    ("name", "message"),
    [("gpu", "choose auto, cpu"), ("cuda:-1", "is unknown"), ("cuda:1", "torch finds 1 CUDA device;")],
)
def test_invalid_name_is_rejected(gpu, name, message):
    with pytest.raises(UsageError, match=message):
        choose_device(name)


def test_mps_is_used_only_on_request_and_without_float64(tmp_path):
    with use_stand_in_device("mps", tmp_path):
        assert choose_device(needs_float64=False).type == "cpu"
        assert choose_device("mps", needs_float64=False).type == "mps"
        with pytest.raises(UsageError, match="has no float64"):
            choose_device("mps")


def test_stand_in_enforces_the_rules_of_a_gpu(gpu):
    values = torch.arange(4.0, device="cuda")
    assert not gpu.waits and (2 * values)[1:].device.type == "cuda"
    with pytest.raises(RuntimeError, match="expected all tensors on one device"):
        values + torch.ones(4)
    with pytest.raises(TypeError, match="numpy"):
        values.numpy()
    assert values[values > 1].sum().item() == 5 and gpu.waits.total() == 2


def test_operators_never_wait_for_the_gpu(gpu):
    a, b = torch.rand(2, 2, 40, 3, device="cuda", requires_grad=True)
    lengths = torch.full((2,), 30, device="cuda")
    features = torch.rand(2, 40, 8, device="cuda")
    results = [
        ops.gather(a, ops.fps(a, 8, lengths=lengths, start=3)),
        ops.ball_query(a, b, 0.3, 4, point_lengths=[40, 9]),
        *ops.knn(features, features, 4, query_lengths=lengths),
        ops.chamfer_l1(a.double(), b, a_lengths=lengths),
        ops.density_aware_chamfer(a, b, b_lengths=lengths),
        ops.fscore(a, b, 0.1),
        ops.emd(a, b, lengths=lengths),
    ]
    assert all(result.is_cuda for result in results) and not gpu.waits

"""Faults that other point libraries have had, each ruled out on every back end."""

import pytest
import torch

from tests.ops.clouds import make_cloud
from wfcli import ops
from wfcli.errors import UsageError
from wfcli.ops import reference


def run_operators(a, b):
    return (*ops.knn(a, b, 3), *ops.chamfer(a, b), ops.ball_query(a, b, 0.3, 4), ops.fps(a, 8), ops.emd(a, b))


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_identical_clouds_give_zero_loss_and_finite_gradients(device):
    a = make_cloud(2, 40).to(device).requires_grad_()
    loss = sum(side.mean() for side in ops.chamfer(a, a.detach())) + ops.emd(a, a.detach()).sum()
    loss.backward()
    assert loss == 0 and a.grad.isfinite().all()


def test_raw_camera_units_keep_their_precision(device):
    """The matrix-product formula would lose these distances altogether."""
    a, b = (make_cloud(1, 60, seed) * 0.1 + torch.tensor([0, 0, 400]) for seed in (1, 2))
    actual = ops.chamfer(a.to(device), b.to(device))[0].cpu().double()
    torch.testing.assert_close(actual, reference.chamfer(a.double(), b.double())[0], rtol=1e-6, atol=0)


def test_fps_ignores_translation_and_scale(device):
    points = ((make_cloud(1, 200) * 1024).round() / 1024).to(device)
    indices = ops.fps(points, 60)
    assert_identical(ops.fps(points + 64, 60), indices)
    assert_identical(ops.fps(points / 4096, 60), indices)  # Every point is near the origin.


def test_fps_on_millions_of_points():
    points = make_cloud(1, 3_000_000)
    if torch.cuda.is_available():
        points = points.cuda()
    indices = ops.fps(points, 200)
    assert_identical(indices[:, :5], reference.fps(points, 5))
    assert len(indices.unique()) == 200 and indices.min() == 0 and indices.max() < 3_000_000


def test_views_match_their_copies(device):
    sliced = make_cloud(2, 60, 1).repeat(1, 1, 2).to(device)[:, ::2, 1:4]
    transposed = make_cloud(2, 30, 2).to(device).mT.contiguous().mT
    expanded = make_cloud(1, 30, 3).to(device).expand(2, -1, -1)
    for a, b in ((sliced, transposed), (transposed, expanded)):
        assert_identical(run_operators(a, b), run_operators(a.contiguous(), b.contiguous()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(device, dtype):
    a = make_cloud(1, 30, 1).to(device, dtype)
    b = make_cloud(1, 30, 2).to(device, dtype)
    expected = run_operators(a.float(), b.float())
    with torch.autocast(device.type, dtype):
        actual = run_operators(a.requires_grad_(), b)
    assert_identical(actual, expected)
    (actual[0].sum() + actual[-1].sum()).backward()
    assert a.grad.dtype == dtype and a.grad.any()


def test_float64_at_map_coordinates(device):
    a = make_cloud(1, 30, 1).double().to(device)
    b = make_cloud(1, 30, 2).double().to(device)
    utm_offset = torch.tensor([5e5, 5.4e6, 300], dtype=torch.float64, device=device)
    torch.testing.assert_close(
        run_operators(a + utm_offset, b + utm_offset)[:-1], run_operators(a, b)[:-1], rtol=0, atol=1e-8
    )
    torch.testing.assert_close(
        ops.emd(a + utm_offset, b + utm_offset), reference.emd(a, b), rtol=0.005, atol=0
    )


def test_outlier_at_index_0_does_not_reduce_float64_precision(device):
    points = make_cloud(1, 50).double().to(device) + 5.4e6
    points[:, 0] = 0
    assert_identical(
        ops.nearest_indices(points, points, 3)[:, 1:], reference.knn(points, points, 3)[1][:, 1:]
    )


def test_coordinates_that_sum_to_zero_count(device):
    a = torch.tensor([[[1.0, -1, 0], [0, 0, 0]]], device=device)
    b = torch.tensor([[[1.0, 1, 1]]], device=device)
    assert [side.tolist() for side in ops.chamfer(a, b)] == [[[5, 3]], [[3]]]


def test_results_do_not_depend_on_the_batch(device):
    a = make_cloud(3, 30, 1).to(device)
    b = make_cloud(3, 30, 2).to(device)
    assert_identical([result[2:] for result in run_operators(a, b)], run_operators(a[2:], b[2:]))


def test_inputs_are_left_unchanged(device):
    a = make_cloud(1, 30, 1).to(device)
    b = make_cloud(1, 30, 2).to(device)
    run_operators(a, b)
    assert_identical((a.cpu(), b.cpu()), (make_cloud(1, 30, 1), make_cloud(1, 30, 2)))


VALID_CLOUD = torch.zeros(2, 9, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ops.fps(VALID_CLOUD.mT, 2),
            r"`points` has shape \(2, 3, 9\); expected \(batch, points, 3\)",
        ),
        (lambda: ops.knn(VALID_CLOUD[0], VALID_CLOUD, 2), r"`queries` has shape \(9, 3\)"),
        (lambda: ops.chamfer(VALID_CLOUD, VALID_CLOUD[:, :0]), r"`b` has shape \(2, 0, 3\): an empty cloud"),
        (lambda: ops.emd(VALID_CLOUD[:0], VALID_CLOUD[:0]), "batch size of at least 1"),
        (lambda: ops.chamfer(VALID_CLOUD, VALID_CLOUD[:1]), "`a` has batch size 2 and `b` has batch size 1"),
        (lambda: ops.chamfer(VALID_CLOUD, VALID_CLOUD.to("meta")), "`a` is on cpu and `b` on meta"),
        (lambda: ops.knn(VALID_CLOUD, VALID_CLOUD.mT, 1), "expected equal channel counts"),
        (lambda: ops.chamfer(VALID_CLOUD.long(), VALID_CLOUD), "`a` is torch.int64"),
        (lambda: ops.fps(VALID_CLOUD.numpy(), 2), "`points` is ndarray"),
        (lambda: ops.fps(VALID_CLOUD[:, :1].expand(2, 2**30, 3), 2), "split it"),
        (lambda: ops.fps(VALID_CLOUD, 10), "n = 10: choose from 1 to the cloud's 9"),
        (lambda: ops.fps(VALID_CLOUD, 2.5), "n = 2.5"),
        (lambda: ops.knn(VALID_CLOUD, VALID_CLOUD, 0), "k = 0"),
        (lambda: ops.ball_query(VALID_CLOUD, VALID_CLOUD, float("nan"), 2), "radius = nan"),
        (lambda: ops.ball_query(VALID_CLOUD, VALID_CLOUD, 1, 0), "k = 0"),
        (
            lambda: ops.emd(VALID_CLOUD, VALID_CLOUD[:, :5]),
            "not 9 points to 5; downsample one cloud with fps",
        ),
        (lambda: ops.emd(VALID_CLOUD, VALID_CLOUD, 0), "tolerance = 0"),
        (
            lambda: ops.gather(VALID_CLOUD, torch.zeros(1, 4, dtype=torch.int64)),
            r"\(2, 9, 3\) at indices \(1, 4\)",
        ),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_an_unknown_pruning_mode_is_named(monkeypatch):
    monkeypatch.setenv("WF_PRUNE", "yes")
    with pytest.raises(UsageError, match="WF_PRUNE=yes"):
        ops.fps(VALID_CLOUD, 2)


@pytest.mark.parametrize("backend_device", ["cpu", "cuda"], indirect=True)
def test_compiles_as_one_graph(backend_device):
    def model(a, b):
        results = run_operators(a, b)
        *_, distances, reverse_distances, groups, indices, emd_result = results
        lengths = torch.tensor([20, 7], device=a.device)
        losses = ops.chamfer_l1(a, b, a_lengths=lengths) + ops.density_aware_chamfer(a, b, 9.0)
        indices = torch.cat([indices, ops.fps(a, 4, lengths=lengths, start=2)], dim=1)
        rows = ops.gather(b, groups).sum() + ops.gather(a, indices).sum()
        return (
            results[0].sum()
            + distances.sum()
            + reverse_distances.sum()
            + emd_result.sum()
            + rows
            + losses.sum()
        )

    torch.compiler.reset()
    a = make_cloud(2, 20, 1).to(backend_device).requires_grad_()
    b = make_cloud(2, 20, 2).to(backend_device)
    losses = torch.compile(model, backend="aot_eager", fullgraph=True)(a, b), model(a, b)
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, a)) for loss in losses))


def test_fake_results_have_the_real_shapes(backend_device):
    from wfcli.ops.runtime import custom_ops

    a = make_cloud(2, 12, 1).to(backend_device)
    b = make_cloud(2, 20, 2).to(backend_device)
    calls = {
        "knn": (a, b, 3),
        "chamfer": (a, b),
        "ball_query": (a, b, 0.1, 4),
        "fps": (b, 5),
        "emd": (a, a + 1, torch.tensor([12, 5], device=backend_device), 0.1),
    }
    for name, arguments in calls.items():
        torch.library.opcheck(
            getattr(custom_ops, name), arguments, test_utils=("test_schema", "test_faketensor")
        )


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@needs_gpu
def test_the_same_results_on_a_side_stream():
    a = make_cloud(2, 500, 1).cuda()
    b = make_cloud(2, 500, 2).cuda()
    expected = run_operators(a, b)
    delayed_input = torch.zeros_like(a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # These products delay the copy, so a kernel on another stream would read zeros.
        torch.linalg.matrix_power(torch.zeros(4096, 4096, device="cuda"), 255)
        actual = run_operators(delayed_input.copy_(a), b)
    torch.cuda.synchronize()
    assert_identical(actual, expected)


@needs_gpu
@pytest.mark.parametrize("mode", ["never", "always"])
def test_a_cuda_graph_replays_on_new_points(mode, monkeypatch):
    monkeypatch.setenv("WF_PRUNE", mode)
    a = make_cloud(2, 500, 1).cuda()
    b = make_cloud(2, 500, 2).cuda()
    run_operators(a, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        actual = run_operators(a, b)
    a.copy_(make_cloud(2, 500, 3))
    graph.replay()
    assert_identical(actual, run_operators(a, b))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_the_second_gpu():
    a = make_cloud(2, 100, 1)
    b = make_cloud(2, 100, 2)
    actual = run_operators(a.to("cuda:1"), b.to("cuda:1"))
    assert torch.cuda.current_device() == 0
    assert_identical([result.to("cuda:0") for result in actual], run_operators(a.cuda(), b.cuda()))

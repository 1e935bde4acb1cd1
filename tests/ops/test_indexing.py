import pytest
import torch

from wfcli import ops
from wfcli.errors import UsageError


@pytest.mark.parametrize("index_shape", [(1, 5), (3,), (3, 6, 2), (3, 0)])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_gather_and_its_gradient_match_advanced_indexing(index_shape, dtype):
    batch_size = index_shape[0]
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(batch_size, 10, 4, generator=generator, requires_grad=True)
    indices = torch.randint(10, index_shape, generator=generator, dtype=dtype)
    actual = ops.gather(values, indices)
    expected = torch.stack([values[item][indices[item]] for item in range(batch_size)])
    assert torch.equal(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(rows.square().sum(), values) for rows in (actual, expected))
    )


@pytest.mark.parametrize("index", [-1, 10])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_out_of_range_index_never_reads_another_cloud(index, batch_size):
    indices = torch.zeros(batch_size, 2, dtype=torch.int64)
    indices[batch_size // 2, 1] = index
    with pytest.raises(UsageError, match=f"`indices` contains {index}; expected 0 to 9"):
        ops.gather(torch.zeros(batch_size, 10, 4), indices)


def test_gather_reads_no_value_on_the_host():
    """Meta tensors have no values, so any read would raise."""
    indices = torch.empty(3, 6, dtype=torch.int64, device="meta")
    assert ops.gather(torch.empty(3, 10, 4, device="meta"), indices).shape == (3, 6, 4)

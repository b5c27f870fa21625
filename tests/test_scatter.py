"""scatter, segment, scatter_max and the global pools, against PyG."""

from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric import Index, utils

import gnnfast

from .support import REDUCTIONS, assert_agree, summed

POOLS = ["global_add_pool", "global_mean_pool", "global_max_pool"]


@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "max", "amax", "min", "amin"])
@pytest.mark.parametrize(
    "shape, dim", [((9,), 0), ((9, 7), 0), ((7, 9), -1), ((7, 9, 1), 1), ((9, 1, 7), -3)]
)
def test_scatter_along_any_dimension(device, launches, shape, dim, reduce):
    index = torch.randint(5, (9,), device=device)
    functions = (
        partial(each, index=index, dim=dim, reduce=reduce) for each in (gnnfast.scatter, utils.scatter)
    )
    assert_agree(*functions, torch.randn(shape, device=device))
    assert summed(launches)


@pytest.mark.parametrize(
    "reduce, dtype", [("mul", torch.float32), ("sum", torch.int64), ("max", torch.int32)]
)
def test_other_reductions_and_types_go_to_pyg(device, reduce, dtype):
    src, index = torch.randint(1, 5, (9, 2)).to(device, dtype), torch.randint(5, (9,), device=device)
    assert_agree(gnnfast.scatter, utils.scatter, src, index, 0, 6, reduce)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_segment(device, launches, reduce):
    ptr = torch.tensor([0, 3, 3, 9], device=device)
    assert_agree(gnnfast.segment, utils.segment, torch.randn(9, 7, 1, device=device), ptr, reduce)
    assert summed(launches)


@pytest.mark.parametrize("size", [None, 0, 3])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_nothing_to_scatter(device, reduce, size):
    index = torch.zeros(0, dtype=torch.long, device=device)
    assert_agree(gnnfast.scatter, utils.scatter, torch.zeros(0, 7, device=device), index, 0, size, reduce)


def test_pygs_index_type(device):
    index = Index([0, 0, 2], dim_size=4, is_sorted=True, device=device)
    assert_agree(gnnfast.scatter, utils.scatter, torch.randn(3, 7, device=device), index, 0, 4)


def test_scatter_max_along_the_last_dimension(device):
    src = torch.tensor([[2.0, 0, 1, 4, 4], [0, 2, 1, 3, 5]], device=device, requires_grad=True)
    values, positions = gnnfast.scatter_max(src, torch.tensor([3, 0, 0, 1, 1], device=device), -1)
    assert values.tolist() == [[1, 4, 0, 2], [2, 5, 0, 0]] and positions.tolist() == [
        [2, 3, 5, 0],
        [1, 4, 5, 0],
    ]
    assert torch.autograd.grad(values.sum(), src)[0].tolist() == [[1, 0, 1, 0.5, 0.5], [1, 1, 0, 0, 1]]


@pytest.mark.parametrize("shape", [(6,), (6, 7), (7, 6, 1)])
@pytest.mark.parametrize("batch, size", [([0, 0, 1, 1, 1, 3], None), ([2, 0, 2, 0, 0, 2], 5), (None, None)])
@pytest.mark.parametrize("name", POOLS)
def test_global_pools(device, launches, name, batch, size, shape):
    batch = batch and torch.tensor(batch, device=device)
    assert_agree(
        getattr(gnnfast.nn, name), getattr(pyg, name), torch.randn(shape, device=device), batch, size
    )
    assert batch is None or summed(launches)

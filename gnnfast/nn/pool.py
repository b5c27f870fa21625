"""Readouts that reduce each graph of a batch to one row."""

import torch
import torch_geometric.nn
from torch import Tensor

from ..ops.scatter import scatter


def global_add_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """Sum [..., N, F] features into [..., size, F], where batch[i] is node i's graph. None is one graph.

    >>> global_add_pool(torch.ones(3, 1), torch.tensor([0, 0, 1]))
    tensor([[2.],
            [1.]])
    """
    if torch.jit.is_scripting():
        return torch_geometric.nn.global_add_pool(x, batch, size)
    else:
        return _pool(x, batch, size, "sum")


def global_mean_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """Like `global_add_pool`, for the mean. A graph without nodes gives 0."""
    if torch.jit.is_scripting():
        return torch_geometric.nn.global_mean_pool(x, batch, size)
    else:
        return _pool(x, batch, size, "mean")


def global_max_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """Like `global_add_pool`, for the maximum. A graph without nodes gives 0."""
    if torch.jit.is_scripting():
        return torch_geometric.nn.global_max_pool(x, batch, size)
    else:
        return _pool(x, batch, size, "max")


@torch.fx.wrap
def _pool(x: Tensor, batch: Tensor | None, size: int | None, reduce: str) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"Expected 'x' to be a tensor, got {type(x).__name__}")
    dim = -1 if x.dim() == 1 else -2
    if batch is not None:
        return scatter(x, batch, dim, size, reduce)
    whole = torch.sum if reduce == "sum" else torch.mean if reduce == "mean" else torch.amax
    return whole(x, dim, keepdim=x.dim() <= 2).clone()  # amax saves its result, which the caller may change

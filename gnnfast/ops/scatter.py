"""Reductions of rows into groups, under the signatures of `torch_geometric.utils`."""

import math
import operator
from typing import Any

import torch
from torch import Tensor
from torch_geometric import utils
from torch_geometric.typing import WITH_TORCH_SCATTER

from gnnfast_kernels.buffers import ACCUMULATOR

from ..edges import Matrix
from ..inputs import as_index, check_features, edges_for
from ..route import readable, route
from .aggregate import REDUCTIONS, aggregate
from .extrema import first_extreme_column
from .short import short_cut


def scatter(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the slices of `src` along `dim` that have the same `index`. An empty group gives 0.

    `index` is one-dimensional, sorted or not. Reductions other than sum, mean, max and min, and
    dtypes that are not floating-point, go to PyG.

    >>> scatter(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([1, 0, 1]), reduce="mean")
    tensor([2.0000, 2.5000])
    """
    if torch.jit.is_scripting():
        return utils.scatter(src, index, dim, dim_size, reduce)
    else:
        return _scatter(src, index, dim, dim_size, reduce)


def segment(src: Tensor, ptr: Tensor, reduce: str = "sum") -> Tensor:
    """Row i of the result reduces src[ptr[i]:ptr[i + 1]]. An empty segment gives 0.

    >>> segment(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 3]), reduce="max")
    tensor([2., 0., 4.])
    """
    if torch.jit.is_scripting():
        return utils.segment(src, ptr, reduce)
    else:
        return _segment(src, ptr, reduce)


def scatter_max(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The maxima of `scatter`, and the first position along `dim` at which each occurs.

    An empty group gives the value 0 and the position `src.size(dim)`, as in torch_scatter.

    >>> scatter_max(torch.tensor([1.0, 4.0, 4.0]), torch.tensor([0, 0, 0]), dim_size=2)
    (tensor([4., 0.]), tensor([1, 3]))
    """
    check_features(src, "src")
    matrix = grouping(src, index, dim, dim_size)
    moved = src.movedim(dim, 0)
    first = first_extreme_column(matrix, moved.reshape(matrix.cols, math.prod(moved.shape[1:])), True)
    first = first.long().masked_fill_(first < 0, matrix.cols).view(matrix.rows, *moved.shape[1:])
    return aggregate(matrix, src, "max", dim=dim), first.movedim(0, dim).contiguous()


def grouping(src: Tensor, index: Tensor, dim: int, groups: int | None, name: str = "index") -> Matrix:
    """The matrix whose row g holds the slices of `src` that have the index g."""
    if not -src.dim() <= dim < src.dim():
        raise ValueError(
            f"Expected 'dim' to lay between 0 and {src.dim() - 1}, or count from the end, got {dim}"
        )
    index = as_index(index, name, 1, src.device)
    if groups is not None and not isinstance(groups, (int, torch.SymInt)) and not torch.jit.is_tracing():
        groups = operator.index(groups)
    edges = edges_for(route(src, index), index)
    return Matrix(edges, max(edges.extent(), 0) if groups is None else groups, src.shape[dim])


def _on_kernels(src: Any, reduce: str) -> bool:
    return reduce in REDUCTIONS and src.dtype in ACCUMULATOR and src.layout == torch.strided


@torch.fx.wrap
def _scatter(src: Tensor, index: Tensor, dim: int, dim_size: int | None, reduce: str) -> Tensor:
    if not isinstance(src, Tensor):
        raise TypeError(f"Expected 'src' to be a tensor, got {type(src).__name__}")
    if dim in (0, -2) and reduce in REDUCTIONS and type(index) is Tensor and index.dim() == 1:
        out = short_cut(src, index, dim_size, REDUCTIONS[reduce])
        if out is not None:
            return out
    matrix = grouping(src, index, dim, dim_size)
    if _on_kernels(src, reduce):
        return aggregate(matrix, src, REDUCTIONS[reduce], dim=dim)
    if readable(index):
        matrix.check()
    return utils.scatter(src, index.long(), dim, matrix.rows, reduce)


@torch.fx.wrap
def _segment(src: Tensor, ptr: Tensor, reduce: str) -> Tensor:
    if WITH_TORCH_SCATTER and isinstance(ptr, Tensor) and ptr.dim() > 1:
        return utils.segment(src, ptr, reduce)
    if not isinstance(src, Tensor) or src.dim() == 0:
        raise TypeError(f"Expected 'src' to be a tensor with rows, got {src!r:.60}")
    if reduce in REDUCTIONS and (out := short_cut(src, None, None, REDUCTIONS[reduce], ptr=ptr)) is not None:
        return out
    ptr = as_index(ptr, "ptr", 1, src.device)
    if ptr.shape[0] == 0:
        raise ValueError("Expected 'ptr' to have at least one entry, got none")
    matrix = Matrix(edges_for(route(src, ptr), None, ptr), ptr.shape[0] - 1, src.shape[0])
    if _on_kernels(src, reduce):
        return aggregate(matrix, src, REDUCTIONS[reduce])
    if readable(ptr):
        matrix.check()
    return utils.segment(src, ptr, reduce)

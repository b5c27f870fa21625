"""Reductions over edges by name, for features of any shape."""

import math

from torch import Tensor

from ..edges import Matrix
from ..inputs import as_weight
from ..route import DIRECT, route
from ..structure import Structure
from .extrema import extreme_neighbour
from .sums import sum_neighbours

# PyG's names for the reductions that have kernels.
REDUCTIONS = {
    "sum": "sum",
    "add": "sum",
    "mean": "mean",
    "max": "max",
    "amax": "max",
    "min": "min",
    "amin": "min",
}


def prepare_weight(matrix: Matrix, weight: Tensor | None, derives: bool = True) -> Tensor | None:
    """Check a caller's weights. Constant ones are swapped for a copy whose derived values are cached.

    A CSR matrix needs no such copy unless the call `derives` a normalisation or a transpose from it.
    """
    if weight is None:
        return None
    weight, edges = as_weight(weight, matrix.edges), matrix.edges
    derives = derives or matrix.flip or edges.ptr is None
    if derives and not weight.requires_grad and type(edges) is Structure and route(weight) == DIRECT:
        return edges.adopt(weight)
    return weight


def aggregate(matrix: Matrix, x: Tensor, reduce: str, weight: Tensor | None = None, dim: int = 0) -> Tensor:
    """Reduce the matrix's rows over x's dimension `dim`. `reduce` is one of REDUCTIONS' values."""
    if x.dim() != 2 or dim % 2:
        moved = x.movedim(dim, 0)
        flat = moved.reshape(moved.shape[0], math.prod(moved.shape[1:]))
        out = aggregate(matrix, flat, reduce, weight)
        return out.view(out.shape[0], *moved.shape[1:]).movedim(0, dim).contiguous()
    if reduce == "max" or reduce == "min":
        return extreme_neighbour(matrix, x, weight, reduce == "max")
    return sum_neighbours(averaged(matrix) if reduce == "mean" else matrix, x, weight)


def averaged(matrix: Matrix) -> Matrix:
    return Matrix(matrix.edges, matrix.rows, matrix.cols, matrix.flip, norm="mean")

"""A matrix's diagonal and scalings, in differentiable torch operations."""

import torch
from torch import Tensor

from .edges import Matrix


def diagonal_and_scales(
    matrix: Matrix, weight: Tensor | None, degree: Tensor, readable: bool
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The diagonal, row scale and column scale that turn `matrix.bare()` into `matrix`.

    `degree` holds the bare matrix's row sums for "gcn", and otherwise its row lengths. `readable` says
    whether values can be looked at without a wait or a break in tracing.
    """
    diagonal = row_scale = col_scale = None
    if matrix.fill:
        diagonal = torch.full_like(degree, matrix.fill)
        if matrix.inherit and weight is not None and weight.shape[0] > 0:
            row, col = matrix.pairs()
            edge = torch.where(row == col, torch.arange(row.shape[0], device=row.device), -1)
            last = row.new_full((matrix.rows,), -1).scatter_reduce(
                0, row.clamp(0, matrix.rows - 1), edge, "amax"
            )
            diagonal = torch.where(last >= 0, weight[last], diagonal)
        degree = degree + diagonal
    if matrix.norm == "mean":
        row_scale = degree.clamp(min=1).reciprocal()
    elif matrix.norm == "gcn" and weight is None and matrix.fill:
        row_scale = col_scale = degree.rsqrt()
    elif matrix.norm == "gcn":
        if readable and weight is not None and (degree < 0).any():
            node = int((degree < 0).nonzero()[0])
            raise ValueError(
                f"Node {node} has the weighted degree {degree[node].item():g}; "
                "GCN normalisation needs degrees of 0 or more"
            )
        isolated = degree == 0
        row_scale = col_scale = degree.masked_fill(isolated, 1).rsqrt().masked_fill(isolated, 0)
    return (diagonal, col_scale, row_scale) if matrix.transposed else (diagonal, row_scale, col_scale)

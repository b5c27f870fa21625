"""Maxima and minima over edges. Entries that tie share the gradient evenly."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnfast_kernels.buffers import ACCUMULATOR
from gnnfast_kernels.extremum import COLUMN, NOTHING, SHARE

from ..edges import Edges, Matrix
from ..route import readable
from .primitive import Primitive, define, operand
from .sums import gather, padded_pairs


def extreme_neighbour(matrix: Matrix, x: Tensor, weight: Tensor | None, largest: bool) -> Tensor:
    """Per row and feature, the extreme of weight * x[col]; 0 in an empty row."""
    learning = torch.is_grad_enabled()
    if learning and weight is not None and weight.requires_grad:
        if readable(x):
            matrix.check()
        row, col = matrix.pairs()
        matrix, x, weight = Matrix(Edges(row), matrix.rows, row.shape[0]), _weighted(x[col], weight), None
    return _extremum(matrix, x, weight, largest, SHARE if learning and x.requires_grad else NOTHING)[0]


def first_extreme_column(matrix: Matrix, x: Tensor, largest: bool) -> Tensor:
    """The column of the first entry that reaches each extreme, or -1 in an empty row."""
    return _extremum(matrix, x.detach(), None, largest, COLUMN)[1]


def _weighted(messages: Tensor, weight: Tensor | None) -> Tensor:
    return (
        messages
        if weight is None
        else (weight.to(ACCUMULATOR[messages.dtype])[:, None] * messages).to(messages.dtype)
    )


def _pairs_with_self(matrix: Matrix) -> tuple[Tensor, Tensor]:
    row, col = padded_pairs(matrix)
    if not matrix.fill:
        return row, col
    nodes = torch.arange(matrix.rows, device=row.device)
    return torch.cat([row, nodes]), torch.cat([col, nodes])


class Extremum(Primitive):
    inputs = "Tensor x, Tensor? weight, bool largest, int mark"
    outputs = "(Tensor, Tensor)"

    @staticmethod
    def kernel(
        matrix: Matrix, x: Tensor, weight: Tensor | None, largest: bool, mark: int
    ) -> tuple[Tensor, Tensor]:
        structure: Any = matrix.edges
        csr, weight, *_ = structure.operands(matrix, weight, ACCUMULATOR[x.dtype])
        x = operand(structure, x, (matrix.size()[1], x.shape[-1]), x.dtype)
        out, marks = structure.kernels.extremum(csr, x, weight, largest, mark, matrix.fill != 0)
        return out, x.new_empty(0) if marks is None else marks

    @staticmethod
    def plain(
        matrix: Matrix, x: Tensor, weight: Tensor | None, largest: bool, mark: int
    ) -> tuple[Tensor, Any]:
        (row, col), rows = _pairs_with_self(matrix), matrix.size()[0]
        messages = _weighted(x[col], weight).to(ACCUMULATOR[x.dtype])
        index = row[:, None].expand_as(messages)
        # torch counts the buffer's value as a tie even when told to leave it out. NaN ties with nothing.
        out = messages.new_full((rows + 1, x.shape[1]), torch.nan)
        out = out.scatter_reduce(0, index, messages, "amax" if largest else "amin", include_self=False)
        empty = row.new_zeros(rows + 1).index_add(0, row, torch.ones_like(row))[:-1, None] == 0
        columns = None
        if mark == COLUMN:
            hits = torch.where((messages == out[row]) | messages.isnan(), col[:, None], x.shape[0])
            columns = hits.new_full(out.shape, -1).scatter_reduce(0, index, hits, "amin", include_self=False)[
                :-1
            ]
        return out[:-1].masked_fill(empty, 0).to(x.dtype), columns

    @staticmethod
    def fake(
        matrix: Matrix, x: Tensor, weight: Tensor | None, largest: bool, mark: int
    ) -> tuple[Tensor, Tensor]:
        out = x.new_empty(matrix.size()[0], x.shape[1])
        dtype = torch.int32 if mark == COLUMN else ACCUMULATOR[x.dtype]
        return out, torch.empty_like(out, dtype=dtype) if mark else x.new_empty(0)

    @staticmethod
    def saved(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> Sequence[Tensor | None]:
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)
        return *inputs[:2], *output

    @staticmethod
    def gradients(matrix: Matrix, saved: Sequence[Any], needed: Sequence[bool], grad: Any) -> tuple[Any, ...]:
        x, weight, out, share = saved
        if grad is not None:
            grad = _distribute(matrix.transpose(), grad, share, x.detach(), out.detach(), weight)
        return grad, None, None, None


class Distribute(Primitive):
    """Hands `share` of each extreme's gradient to the inputs that reached it."""

    inputs = "Tensor grad, Tensor share, Tensor x, Tensor out, Tensor? weight"

    @staticmethod
    def kernel(
        matrix: Matrix, grad: Tensor, share: Tensor, x: Tensor, out: Tensor, weight: Tensor | None
    ) -> Tensor:
        structure: Any = matrix.edges
        (rows, cols), width, dtype = matrix.size(), x.shape[-1], x.dtype
        csr, weight, diagonal, *_ = structure.operands(matrix, weight, ACCUMULATOR[dtype])
        x, out = operand(structure, x, (rows, width), dtype), operand(structure, out, (cols, width), dtype)
        shared = torch.mul(grad, share, out=structure.kernels.empty(cols, width, dtype, x))
        shared = operand(structure, shared, (cols, width), dtype)
        return structure.kernels.spmm(csr, shared, weight, diagonal, inputs=x, extrema=out)

    @staticmethod
    def plain(
        matrix: Matrix, grad: Tensor, share: Tensor, x: Tensor, out: Tensor, weight: Tensor | None
    ) -> Tensor:
        row, col = _pairs_with_self(matrix)
        extrema = gather(out, col, matrix)
        hits = (_weighted(x[row.clamp(max=x.shape[0] - 1)], weight) == extrema) | extrema.isnan()
        shares = _weighted(gather(grad, col, matrix) * gather(share, col, matrix), weight).masked_fill(
            ~hits, 0
        )
        return shares.new_zeros(x.shape[0] + 1, x.shape[1]).index_add(0, row, shares)[:-1].to(x.dtype)

    @staticmethod
    def fake(matrix: Matrix, grad: Tensor, share: Tensor, x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)


_extremum = define("extremum", Extremum)
_distribute = define("extremum_backward", Distribute)

"""Sums over edges: SpMM and SDDMM, each the other's gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnfast_kernels.buffers import ACCUMULATOR

from ..edges import Matrix
from ..normalise import diagonal_and_scales
from ..route import DIRECT, readable, route
from .primitive import Primitive, define, operand


def sum_neighbours(
    matrix: Matrix,
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
) -> Tensor:
    """matrix @ x + bias + addend, for [cols, F] features and [E] weights."""
    if (
        weight is not None
        and weight.requires_grad
        and (matrix.norm or matrix.fill)
        and torch.is_grad_enabled()
    ):
        return _in_steps(matrix, x, weight, bias, addend)
    return _spmm(matrix, x, weight, bias, addend)


def _in_steps(
    matrix: Matrix, x: Tensor, weight: Tensor | None, bias: Tensor | None, addend: Tensor | None
) -> Tensor:
    """The same from bare products, so that autograd sees how the normalisation depends on the weights."""
    bare, h = matrix.bare(), x.to(ACCUMULATOR[x.dtype])
    weight = None if weight is None else weight.to(h.dtype)
    ones = torch.ones(matrix.cols, 1, dtype=h.dtype, device=h.device)
    degree = _spmm(bare, ones, weight if matrix.norm == "gcn" else None, None, None).squeeze(1)
    checks = x.is_cpu and readable(x) and route(degree) == DIRECT
    diagonal, row_scale, col_scale = diagonal_and_scales(matrix, weight, degree, checks)
    h = h if col_scale is None else col_scale[:, None] * h
    out = _spmm(bare.transpose() if matrix.transposed else bare, h, weight, None, None)
    out = out if diagonal is None else out.addcmul(diagonal[:, None], h)
    out = out if row_scale is None else row_scale[:, None] * out
    return _finish(out, x, bias, addend)


def _finish(out: Tensor, x: Tensor, bias: Tensor | None, addend: Tensor | None) -> Tensor:
    for term in bias, addend:
        out = out if term is None else out + term
    return out.to(x.dtype)


def padded_pairs(matrix: Matrix) -> tuple[Tensor, Tensor]:
    """The row and column of each edge, with skipped loops sent to the row past the last."""
    row, col = matrix.pairs()
    return torch.where(row == col, matrix.size()[0], row) if matrix.skip_loops else row, col


def gather(x: Tensor, index: Tensor, matrix: Matrix) -> Tensor:
    """x[index], where the index of a source in no segment may point just past the end."""
    return (x if matrix.edges.index is not None else torch.cat([x, x.new_zeros(1, x.shape[1])])).index_select(
        0, index
    )


class SpMM(Primitive):
    inputs = "Tensor x, Tensor? weight, Tensor? bias, Tensor? addend"

    @staticmethod
    def kernel(
        matrix: Matrix, x: Tensor, weight: Tensor | None, bias: Tensor | None, addend: Tensor | None
    ) -> Tensor:
        structure: Any = matrix.edges
        (rows, cols), width, dtype = matrix.size(), x.shape[-1], x.dtype
        csr, *scalars = structure.operands(matrix, weight, ACCUMULATOR[dtype])
        x = operand(structure, x, (cols, width), dtype)
        bias = None if bias is None else operand(structure, bias, (width,), dtype)
        addend = None if addend is None else operand(structure, addend, (rows, width), dtype)
        return structure.kernels.spmm(csr, x, *scalars, bias, addend)

    @staticmethod
    def plain(
        matrix: Matrix, x: Tensor, weight: Tensor | None, bias: Tensor | None, addend: Tensor | None
    ) -> Tensor:
        if matrix.norm or matrix.fill:
            return _in_steps(matrix, x, weight, bias, addend)
        row, col = padded_pairs(matrix)
        messages = gather(x.to(ACCUMULATOR[x.dtype]), col, matrix)
        if weight is not None:
            messages = weight.to(messages.dtype)[:, None] * messages
        out = messages.new_zeros(matrix.size()[0] + 1, x.shape[1]).index_add(0, row, messages)
        return _finish(out[:-1].clone(), x, bias, addend)

    @staticmethod
    def fake(matrix: Matrix, x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(matrix.size()[0], x.shape[1])

    @staticmethod
    def saved(ctx: Any, inputs: Sequence[Any], output: Tensor) -> Sequence[Tensor | None]:
        x, weight, _, _ = inputs
        return x if weight is not None and weight.requires_grad else None, weight

    @staticmethod
    def gradients(
        matrix: Matrix, saved: Sequence[Any], needed: Sequence[bool], grad: Tensor
    ) -> tuple[Any, ...]:
        x, weight = saved
        if needed[1] and (matrix.norm or matrix.fill):
            raise NotImplementedError(
                "gnnfast::spmm has no weight gradient with a normalisation or a diagonal"
            )
        return (
            _spmm(matrix.transpose(), grad, weight, None, None) if needed[0] else None,
            edge_products(matrix, grad, x).to(weight.dtype) if needed[1] else None,
            grad.sum(0) if needed[2] else None,
            grad if needed[3] else None,
        )


class SDDMM(Primitive):
    inputs = "Tensor a, Tensor b"

    @staticmethod
    def kernel(matrix: Matrix, a: Tensor, b: Tensor) -> Tensor:
        structure: Any = matrix.edges
        matrix.check()
        (rows, cols), width = matrix.size(), a.shape[-1]
        a, b = operand(structure, a, (rows, width), a.dtype), operand(structure, b, (cols, width), a.dtype)
        row, col = structure.ends(matrix.flip != matrix.transposed)
        return structure.kernels.sddmm(structure.index.shape[-1], row, col, a, b, matrix.skip_loops)

    @staticmethod
    def plain(matrix: Matrix, a: Tensor, b: Tensor) -> Tensor:
        (row, col), dtype = matrix.pairs(), ACCUMULATOR[a.dtype]
        out = (a.to(dtype)[row] * b.to(dtype)[col]).sum(1)
        return out.masked_fill(row == col, 0) if matrix.skip_loops else out

    @staticmethod
    def fake(matrix: Matrix, a: Tensor, b: Tensor) -> Tensor:
        return a.new_empty(matrix.edges.tensor.shape[-1], dtype=ACCUMULATOR[a.dtype])

    @staticmethod
    def saved(ctx: Any, inputs: Sequence[Any], output: Tensor) -> Sequence[Tensor | None]:
        return inputs

    @staticmethod
    def gradients(
        matrix: Matrix, saved: Sequence[Any], needed: Sequence[bool], grad: Tensor
    ) -> tuple[Any, ...]:
        a, b = saved
        return (
            _spmm(matrix, b, grad, None, None) if needed[0] else None,
            _spmm(matrix.transpose(), a, grad, None, None) if needed[1] else None,
        )


_spmm = define("spmm", SpMM)
# edge_products(matrix, a, b)[e] is a[row of e] . b[column of e]
edge_products = define("sddmm", SDDMM)

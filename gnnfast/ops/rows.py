"""The two passes over node features in top-k pooling."""

from typing import Any

import torch
from torch import Tensor

from gnnfast_kernels import backend
from gnnfast_kernels.buffers import ACCUMULATOR, Csr

from ..route import DIRECT, route


def project(x: Tensor, weight: Tensor) -> Tensor:
    """The dot product of each row of x with a [1, F] weight. Equal rows give equal results."""
    if x.shape[1] != weight.shape[1] and 1 not in (x.shape[1], weight.shape[1]):
        raise ValueError(f"Expected features of width {weight.shape[1]}, got the shape {list(x.shape)}")
    if weight.shape == (1, x.shape[1]) and _alike(x, weight):
        return Project.apply(x, weight)
    return (x * weight).sum(dim=-1)


def take_scaled(x: Tensor, perm: Tensor, label: Tensor | None, scale: Tensor) -> Tensor:
    """x[perm] * scale[:, None]. If `label` is given, it is the inverse of `perm`, with -1 elsewhere."""
    if label is not None and perm.shape[0] > 0 and _alike(x, scale):
        return TakeScaled.apply(x, perm, label, scale)
    return x.index_select(0, perm) * scale.unsqueeze(1)


def _alike(x: Tensor, other: Tensor) -> bool:
    return x.dtype == other.dtype and x.device == other.device and route(x, other) == DIRECT


def _on_kernels(grad: Tensor) -> bool:
    """Whether a backward pass may call kernels: nothing is going to differentiate or trace it."""
    return not torch.is_grad_enabled() and route(grad) == DIRECT


def _take(x: Tensor, index: Tensor, scale: Tensor) -> Tensor:
    kernels, rows = backend(x), index.shape[0]
    scale = kernels.ready(scale.to(ACCUMULATOR[x.dtype]))
    return kernels.spmm(Csr(rows, rows, 1, None, index), kernels.ready(x), scale)


def _dots(a: Tensor, b: Tensor, index: Tensor) -> Tensor:
    """a[i] . b[index[i]]"""
    kernels = backend(a)
    return kernels.sddmm(a.shape[0], None, index, kernels.ready(a), kernels.ready(b), False).to(a.dtype)


class Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.zeros = x.new_zeros(x.shape[0], dtype=torch.int32)
        ctx.save_for_backward(x, weight)
        return _dots(x, weight, ctx.zeros)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad_x = None
        if ctx.needs_input_grad[0]:
            grad_x = _take(weight, ctx.zeros, grad) if _on_kernels(grad) else grad.unsqueeze(1) * weight
        return grad_x, grad.unsqueeze(0) @ x if ctx.needs_input_grad[1] else None


class TakeScaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, perm: Tensor, label: Tensor, scale: Tensor) -> Tensor:
        ctx.perm, ctx.label = perm.int(), label
        ctx.save_for_backward(x, scale)
        return _take(x, ctx.perm, scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, scale), perm, needed = ctx.saved_tensors, ctx.perm, ctx.needs_input_grad
        if not _on_kernels(grad):
            grad_x = grad.new_zeros(x.shape).index_add(0, perm, grad * scale.unsqueeze(1))
            return grad_x, None, None, (grad * x.index_select(0, perm)).sum(1)
        kernels, grad_x = backend(x), None
        grad = kernels.ready(grad)
        if needed[0]:
            kept = ctx.label >= 0
            rowptr = torch.nn.functional.pad(kept.cumsum(0, dtype=torch.int32), (1, 0))
            csr = Csr(x.shape[0], perm.shape[0], 1, rowptr, ctx.label[kept])
            grad_x = kernels.spmm(csr, grad, col_scale=kernels.ready(scale.to(ACCUMULATOR[x.dtype])))
        return grad_x, None, None, _dots(grad, x, perm) if needed[3] else None

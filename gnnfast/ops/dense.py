"""Linear maps that write into reused buffers, and that skip the zeros of bag-of-words features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnfast_kernels import cpu
from gnnfast_kernels.buffers import Survey
from gnnfast_kernels.cpu.nonzeros import nonzeros

from ..edges import Matrix
from ..route import DIRECT, route
from ..structure import Structure
from .sums import sum_neighbours

# Below this many multiply-adds, a Python-level autograd step costs more than it can save.
SMALL_PRODUCT = 1 << 21
# Features with at most this share of non-zeros are faster to gather than to multiply.
SPARSE_DENSITY = 0.05
# Narrower features are rarely sparse, and are not worth a look.
SPARSE_WIDTH = 192

Sparse = tuple[Matrix, Tensor]


def as_sparse(x: Tensor, out_channels: int) -> Sparse | None:
    """x's non-zeros, if it is constant and they are few enough to pay for being found."""
    rows, width = x.shape
    if width < SPARSE_WIDTH or x.requires_grad or not x.is_cpu or rows * width * out_channels < SMALL_PRODUCT:
        return None
    found = nonzeros(cpu.ready(x), SPARSE_DENSITY) if route(x) == DIRECT else None
    if found is None:
        return None
    surveys = [Survey(0, width - 1, False, rows), Survey(0, rows - 1, True, width)]
    return Matrix(Structure(found[0], None, surveys, False), rows, width), found[1]


def linear(
    x: Tensor | Sparse,
    weight: Tensor,
    bias: Tensor | None = None,
    other: Tensor | None = None,
    other_weight: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """x @ weight.T + other @ other_weight.T + bias, then a ReLU if asked. The inputs are matrices."""
    if isinstance(x, tuple):
        addend = None if other is None or other_weight is None else linear(other, other_weight)
        out = sum_neighbours(x[0], weight.t(), x[1], bias, addend)
    elif (
        x.is_cpu
        and route(x, weight, bias, other, other_weight) == DIRECT
        and x.shape[0] * weight.numel() >= SMALL_PRODUCT
    ):
        return Linear.apply(x, weight, bias, other, other_weight, relu)
    else:
        out = F.linear(x, weight, bias)
        if other is not None and other_weight is not None:
            out = out.addmm(other, other_weight.t())
    return out.relu() if relu else out


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Any, other: Any, other_weight: Any, relu: bool
    ) -> Tensor:
        out = cpu.empty(x.shape[0], weight.shape[0], x.dtype, x)
        if bias is None:
            torch.mm(x, weight.t(), out=out)
        else:
            torch.addmm(bias, x, weight.t(), out=out)
        if other is not None:
            out.addmm_(other, other_weight.t())
        ctx.save_for_backward(x, weight, other, other_weight, out.relu_() if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, other, other_weight, out = ctx.saved_tensors
        needed = ctx.needs_input_grad
        if out is not None:
            grad = torch.ops.aten.threshold_backward(grad, out, 0)
        return (
            linear(grad, weight.t()) if needed[0] else None,
            grad.t() @ x if needed[1] else None,
            grad.sum(0) if needed[2] else None,
            linear(grad, other_weight.t()) if needed[3] else None,
            grad.t() @ other if needed[4] else None,
            None,
        )

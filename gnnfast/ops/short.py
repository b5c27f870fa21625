"""The short cut for small calls on the CPU, where building structure would take most of the time."""

from typing import Any

import torch
from torch import Tensor

from gnnfast_kernels.cpu import ready
from gnnfast_kernels.cpu.launch import VISIT
from gnnfast_kernels.cpu.short import reduce_short

from ..edges import Edges, Matrix
from ..route import DIRECT, route
from .primitive import bare_apply
from .sums import sum_neighbours

# Up to this many elements of work, one thread on the bare list beats two on cached, sorted rows.
SHORT_WORK = 500_000


def short_cut(
    x: Tensor, index: Any, rows: int | None, reduce: str, flip: bool = False, ptr: Any = None
) -> Tensor | None:
    """The reduction of x over the edges of `index` or of `ptr`, which are read as `Edges` reads them.

    Gives None unless the call is small, ordinary and valid. The general route then computes it, or says
    what is wrong.
    """
    given = index if ptr is None else ptr
    if type(given) is not Tensor or not x.is_cpu:
        return None
    differentiates = x.requires_grad and torch.is_grad_enabled()
    if (differentiates and reduce != "sum" and reduce != "mean") or route(x, given) != DIRECT:
        return None
    if differentiates and torch.is_inference_mode_enabled():  # `enable_grad` inside it
        return None
    if not (
        (x.dtype is torch.float32 or x.dtype is torch.float64)
        and x.dim() == 2
        and x.layout is torch.strided
        and given.dtype is torch.int64
        and given.layout is torch.strided
        and given.is_cpu
    ):
        return None
    (cols, width), shape = x.shape, given.shape
    if len(shape) == 2 and shape[0] == 2 and ptr is None:
        edges = shape[1]
    elif len(shape) == 1 and (shape[0] == cols or ptr is not None):
        edges = cols
    else:
        return None
    most = SHORT_WORK // (width + VISIT)
    if not (0 < edges <= most and width):
        return None
    if rows is None:
        rows = int(given.max()) + 1 if ptr is None else shape[0] - 1
    if type(rows) is not int or not 0 < rows <= most:
        return None
    if ptr is not None:
        index, ptr = ptr.new_full((cols,), -1), ready(ptr)
    elif differentiates:  # the backward must not see later edits
        index = index.clone()
    if differentiates:
        return _short_sum(x, ready(index), ptr, rows, reduce, flip)
    return reduce_short(ready(x), ready(index), ptr, rows, reduce, flip)[0]


class ShortSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, index: Tensor, ptr: Tensor | None, rows: int, reduce: str, flip: bool
    ) -> Tensor | None:
        out, factor = reduce_short(ready(x), index, ptr, rows, reduce, flip)
        ctx.cols, ctx.flip = x.shape[0], flip
        ctx.save_for_backward(index, factor)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        index, factor = ctx.saved_tensors
        grad = grad if factor is None else grad * factor
        if index.dim() == 1:
            out = grad.contiguous().index_select(0, index)
        elif (out := short_cut(grad, index, ctx.cols, "sum", not ctx.flip)) is None:
            out = sum_neighbours(Matrix(Edges(index), ctx.cols, grad.shape[0], not ctx.flip), grad)
        return out, None, None, None, None, None


_short_sum = bare_apply(ShortSum)

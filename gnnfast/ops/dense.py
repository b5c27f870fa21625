"""Linear maps on the kernels, which skip the zeros of bag-of-words features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling

from gnnfast_kernels import cpu
from gnnfast_kernels.buffers import Survey
from gnnfast_kernels.cpu.matmul import is_narrow, matmul, transposed_matmul
from gnnfast_kernels.cpu.nonzeros import holds, nonzeros

from .. import cache
from ..edges import Matrix
from ..route import DIRECT, route
from ..structure import Structure
from .primitive import bare_apply
from .sums import sum_neighbours

# Below this many multiply-adds, a Python-level autograd step costs more than it can save.
SMALL_PRODUCT = 1 << 21
# Where torch does the multiplying, the gain is in reusing buffers, which takes this many elements.
LARGE_BUFFER = 1 << 18
# With fewer rows, laying the weights out for the kernel costs more than it saves.
FEW_ROWS = 96
# Features with at most this share of non-zeros are faster to gather than to multiply.
SPARSE_DENSITY = 0.05
# Narrower features are rarely sparse, and are not worth a look.
SPARSE_WIDTH = 192

Sparse = tuple[Matrix, Tensor]
_relu_backward = torch.ops.aten.threshold_backward


def as_sparse(x: Tensor, out_channels: int) -> Sparse | None:
    """x's non-zeros, if it is constant and they are few enough to pay for being found."""
    rows, width = x.shape
    if width < SPARSE_WIDTH or x.requires_grad or not x.is_cpu or route(x) != DIRECT:
        return None
    if rows * width * out_channels < SMALL_PRODUCT:
        return None
    x = cpu.ready(x)
    known = cache.features.get(x.untyped_storage())
    if known and known[0].size() == x.shape and holds(x, known[2], known[0].edges.tensor, known[1]):
        return known[:2]
    with torch.inference_mode(False):  # a later training step may save the values
        found = nonzeros(x, SPARSE_DENSITY)
    if found is None:
        return None
    rowptr, index, values = found
    surveys = [Survey(0, width - 1, False, rows), Survey(0, rows - 1, True, width)]
    structure = Structure(index, None, surveys, False)
    structure.pin(values)
    known = cache.features[x.untyped_storage()] = Matrix(structure, rows, width), values, rowptr
    return known[:2]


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
        out = sum_neighbours(x[0], transposed(weight), x[1], bias, addend)
    elif _on_kernels(x, weight, bias, other, other_weight):
        return _linear(x, weight, bias, other, other_weight, relu)
    else:
        out = F.linear(x, weight, bias)
        if other is not None and other_weight is not None:
            out = out.addmm(other, other_weight.t())
    return out.relu() if relu else out


def transposed(weight: Tensor) -> Tensor:
    """weight.t(), by way of a flat view, so that the gradient comes back contiguous, as from a Linear."""
    return weight.flatten().view(weight.shape).t()


def _on_kernels(x: Tensor, weight: Tensor, *others: Tensor | None) -> bool:
    rows = x.shape[0]
    if is_compiling() or rows < FEW_ROWS or not x.is_cpu or x.dtype.itemsize < 4 or x.layout != torch.strided:
        return False
    width, depth = weight.shape
    if not is_narrow(depth, width) and rows * max(depth, width) < LARGE_BUFFER:
        return False
    large = depth > 0 and width > 0 and rows * (width + 16) * (depth + 16) >= SMALL_PRODUCT
    return large and route(x, weight, *others) == DIRECT


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Any, other: Any, other_weight: Any, relu: bool
    ) -> Tensor:
        out = matmul(x, weight.t(), bias, other, None if other is None else other_weight.t(), relu)
        # Each factor serves only its partner's gradient. What is not saved may be changed in place.
        needed = ctx.needs_input_grad
        factors = (
            (x, needed[1]),
            (weight, needed[0]),
            (other, needed[4]),
            (other_weight, needed[3]),
            (out, relu),
        )
        ctx.save_for_backward(*[each if used else None for each, used in factors])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, other, other_weight, out = ctx.saved_tensors
        needed = ctx.needs_input_grad
        times: Any = torch.mm
        outer = _outer
        # Kernels serve if nothing is going to differentiate or trace this pass.
        if not torch.is_grad_enabled() and route(grad) == DIRECT:
            times, outer = matmul, transposed_matmul
            if out is not None:
                grad = _relu_backward.grad_input(
                    grad, out, 0, grad_input=cpu.empty(out.shape[0], out.shape[1], out.dtype, out)
                )
            grad = cpu.ready(grad)
        elif out is not None:
            grad = _relu_backward(grad, out, 0)
        return (
            times(grad, weight) if needed[0] else None,
            outer(grad, x) if needed[1] else None,
            grad.sum(0) if needed[2] else None,
            times(grad, other_weight) if needed[3] else None,
            outer(grad, other) if needed[4] else None,
            None,
        )


_linear = bare_apply(Linear)


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return a.t() @ b

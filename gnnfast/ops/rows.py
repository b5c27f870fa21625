"""Top-k pooling's passes over the node features, as one differentiable step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnfast_kernels import backend
from gnnfast_kernels.buffers import ACCUMULATOR, Csr

from ..route import DIRECT, route
from .primitive import bare_apply, take_state

# The activations that can be fused, each with its backward in terms of its output.
DERIVATIVES = {
    torch.tanh: torch.ops.aten.tanh_backward.default,
    torch.sigmoid: torch.ops.aten.sigmoid_backward.default,
}


class KeepBest(torch.autograd.Function):
    """score = act(x . weight / |weight|) and perm, label = choose(score), for x [N, F] and weight [1, F].

    Returns multiplier * (x * score)[perm], score[perm], perm and label. `label` is the inverse of `perm`,
    with -1 elsewhere. Equal rows get equal scores.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, act: Any, multiplier: float, choose: Callable[[Tensor], Any]
    ) -> tuple[Tensor, ...]:
        kernels, nodes = backend(x), x.shape[0]
        rows, zeros = kernels.ready(x), x.new_zeros(nodes, dtype=torch.int32)
        norm = torch.linalg.vector_norm(weight)
        score = act(
            kernels.sddmm(nodes, None, zeros, rows, kernels.ready(weight), False).to(x.dtype).div_(norm)
        )
        perm, label = choose(score)
        kept, best = perm.int(), score.index_select(0, perm)
        ctx.state = DERIVATIVES[act], multiplier, kept, label, norm
        ctx.save_for_backward(x, weight, best)
        ctx.set_materialize_grads(False)
        return kernels.spmm(_one_each(kept), rows, _scale(best, multiplier)), best, perm, label

    @staticmethod
    def backward(ctx: Any, grad: Any, grad_best: Any, *_: Any) -> tuple[Tensor | None, ...]:
        (x, weight, best), (derivative, multiplier, kept, label, norm) = ctx.saved_tensors, take_state(ctx)
        kernels, count = backend(x), kept.shape[0]
        grad = x.new_zeros(count, x.shape[1]) if grad is None else grad
        # Kernels serve if nothing is going to differentiate or trace this pass.
        direct = not torch.is_grad_enabled() and route(grad, grad_best) == DIRECT
        if direct:
            grad, x = kernels.ready(grad), kernels.ready(x)
            dots = kernels.sddmm(count, None, kept, grad, x, False)
        else:
            norm, rows = torch.linalg.vector_norm(weight), x.index_select(0, kept)
            dots = (grad * rows).sum(1)
        dots = dots if multiplier == 1 else multiplier * dots
        slope = derivative(dots if grad_best is None else dots + grad_best, best.to(dots.dtype)) / norm
        if direct:
            grad_x = None
            if ctx.needs_input_grad[0]:
                slopes = slope.new_zeros(x.shape[0]).index_put_((kept,), slope)
                terms = {
                    "col_scale": _scale(best, multiplier),
                    "bias": kernels.ready(weight),
                    "bias_scale": slopes,
                }
                grad_x = kernels.spmm(_one_each(label), grad, **terms)
            total = kernels.spmm(Csr(1, count, count, kept.new_tensor([0, count]), kept), x, slope)
        else:
            grad_rows = multiplier * best[:, None] * grad + slope[:, None] * weight
            grad_x = grad_rows.new_zeros(x.shape).index_add(0, kept, grad_rows)
            total = (slope[:, None] * rows).sum(0, keepdim=True)
        unit = weight / norm  # the weight's length changes no score
        return grad_x, total.addcmul(unit, (total * unit).sum(), value=-1), None, None, None


keep_best = bare_apply(KeepBest)


def _scale(best: Tensor, multiplier: float) -> Tensor:
    return (best if multiplier == 1 else multiplier * best).to(ACCUMULATOR[best.dtype])


def _one_each(col: Tensor) -> Csr:
    return Csr(col.shape[0], col.shape[0], 1, None, col)

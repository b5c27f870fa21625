"""Products of a tall matrix and a small one, with the bias, a second product and a ReLU fused in.

At a layer's sizes the small matrix stays in the cache, so nothing needs the packing of a general BLAS.
"""

from typing import Any

import torch
from torch import Tensor

from ..buffers import Body, Data
from ..tiles import Shape
from .compiler import CPU_NAME
from .launch import REGISTERS, VECTOR_BYTES, launch, rolled, tile_shape, toolkit
from .memory import empty, ready

# Rows whose sums are in registers at once; the kernel has a variable for each.
GROUP = 6
# Rows that share each panel of the small matrix while it is in the cache.
BLOCK = 8 * GROUP
# How many multiply-adds take as long as streaming one element.
FLOPS_PER_WORK = 6
# A sum over all rows goes in parts this long, so that a part of both matrices stays in the cache.
PART = 256
# The kernel beats torch's BLAS if the small matrix has a side below this. On AMD processors MKL leaves
# AVX-512 unused, so there it wins at any size.
NARROW = float("inf") if VECTOR_BYTES == 64 and CPU_NAME.startswith("znver") else 48


def build_matmul(dtype: torch.dtype, shape: Shape) -> Body:
    ops = toolkit(shape)[0]
    full, load, store, where, given = ops.full, ops.load, ops.store, ops.where, ops.given
    prefetch = toolkit(Shape(1, 1, True))[1].prefetch
    lanes, span, whole = shape.lanes, shape.lanes * shape.vectors, shape.whole

    def matmul(
        first: int, last: int, rows: int, width: int, block: int, part: int, row_step: int, depth_step: int,
        depth: int, a: Data, b: Data, other_depth: int, other_a: Data, other_b: Data,
        bias: Data, relu: int, out: Data,
    ) -> None:  # fmt: skip
        tail, blocks = (width if whole else span) - lanes, (rows + block - 1) // block
        tiles = 1 if whole else (width + span - 1) // span
        # Each step prefetches its share of the next item's inputs: a part of both, or a block of `a`.
        pace_a, pace_b = -(-GROUP // tiles), -(-GROUP * span // rows) if part < depth else 0

        def finish(place: int, total: Any) -> None:
            store(out, place, tail, where(full(out, 0) > total, 0, total) if relu else total)

        for item in range(first, last):
            which, top = item // blocks, item % blocks * block
            soon_a = (which + 1) * part * rows if part < depth else (top + block) * row_step
            soon_b = (which + 1) * part * width if part < depth else 0
            for tile in range(tiles):
                column = 0 if whole else min(tile * span, width - span)
                for r0 in range(top, min(top + block, rows), GROUP):
                    # Past the last row, that row is computed again.
                    r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
                    r4, r5 = min(r0 + 4, rows - 1), min(r0 + 5, rows - 1)
                    c0 = c1 = c2 = c3 = c4 = c5 = load(bias, column, tail) if given(bias) else full(out, 0)
                    left, right, step, start, stop = (
                        a,
                        b,
                        row_step,
                        which * part,
                        min(which * part + part, depth),
                    )
                    for _ in range(2 if given(other_a) else 1):
                        for k in range(start, stop):
                            rolled()
                            prefetch(a, soon_a)
                            prefetch(b, soon_b)
                            soon_a, soon_b = soon_a + pace_a, soon_b + pace_b
                            value, at = load(right, k * width + column, tail), k * depth_step
                            c0 += left[r0 * step + at] * value
                            c1 += left[r1 * step + at] * value
                            c2 += left[r2 * step + at] * value
                            c3 += left[r3 * step + at] * value
                            c4 += left[r4 * step + at] * value
                            c5 += left[r5 * step + at] * value
                        left, right, step, stop = other_a, other_b, other_depth, other_depth
                    base = which * rows * width + column
                    finish(base + r0 * width, c0)
                    finish(base + r1 * width, c1)
                    finish(base + r2 * width, c2)
                    finish(base + r3 * width, c3)
                    finish(base + r4 * width, c4)
                    finish(base + r5 * width, c5)

    return matmul


def is_narrow(depth: int, width: int) -> bool:
    """Whether a product with a small matrix of this shape goes to the kernel, and not to torch."""
    return min(depth, width) < NARROW


def _kernel(rows: int, width: int, dtype: torch.dtype) -> tuple[Any, ...]:
    return build_matmul, dtype, tile_shape(width, dtype, GROUP + (REGISTERS > 16), rows)


def _checked(x: Tensor, like: Tensor, *shape: int) -> Tensor:
    if x.shape != shape or x.dtype != like.dtype or not x.is_cpu:
        raise ValueError(
            f"Expected a {like.dtype} operand of shape {list(shape)} on cpu for a product with "
            f"{list(like.shape)}, got {x.dtype} of shape {list(x.shape)} on {x.device}"
        )
    return ready(x)


def matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    other_a: Tensor | None = None,
    other_b: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """a @ b + other_a @ other_b + bias, then a ReLU if asked, in float32 or float64."""
    (rows, depth), width, other_depth = a.shape, b.shape[1], 0
    if bias is not None:
        bias = _checked(bias, a, width)
    if other_a is not None and other_b is not None:
        other_depth = other_a.shape[-1]
        other_a, other_b = _checked(other_a, a, rows, other_depth), _checked(other_b, a, other_depth, width)
    out = empty(rows, width, a.dtype, a)
    if not is_narrow(depth, width):
        torch.mm(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)
        if other_a is not None and other_b is not None:
            out.addmm_(other_a, other_b)
        return out.relu_() if relu else out
    arguments = (
        rows, width, BLOCK, depth, depth, 1, depth, ready(a), _checked(b, a, depth, width),
        other_depth, other_a, other_b, bias, int(relu), out,
    )  # fmt: skip
    work = rows * (depth + other_depth + FLOPS_PER_WORK) * (width + FLOPS_PER_WORK) // FLOPS_PER_WORK
    launch(_kernel(rows, width, a.dtype), -(-rows // BLOCK), work, arguments)
    return out


def transposed_matmul(a: Tensor, b: Tensor) -> Tensor:
    """a.T @ b for two tall matrices."""
    (depth, rows), width = a.shape, b.shape[1]
    if not is_narrow(rows, width):
        return a.t() @ b
    if width < min(rows, 16):  # vectors run along the rows of b
        return transposed_matmul(b, a).t().contiguous()
    b = _checked(b, a, depth, width)
    part = max(PART, 4 * min(rows, width))  # the parts' results are much smaller than the inputs
    parts = -(-depth // part)
    out, block = empty(parts, rows * width, a.dtype, a), rows if parts >= 16 else BLOCK
    arguments = (rows, width, block, part, 1, rows, depth, ready(a), b, 0, None, None, None, 0, out)
    work = depth * (rows + FLOPS_PER_WORK) * (width + FLOPS_PER_WORK) // FLOPS_PER_WORK
    launch(_kernel(0, width, a.dtype), parts * -(-rows // block), work, arguments)
    return out.sum(0).view(rows, width)

"""The dot product of two rows for each edge, for every back end."""

import torch
from torch import Tensor

from .buffers import ACCUMULATOR, Body, Data, Int32, Real
from .rows import Target, lookahead
from .tiles import Shape


def build_sddmm(dtype: torch.dtype, shape: Shape, target: Target) -> Body:
    ops, (items, tiles, share, prefetch, rolled, _) = target.toolkit(shape)
    full, load, add_up, given = ops.full, ops.load, ops.add_up, ops.given
    load_one = target.toolkit(Shape(1, 1, False))[0].load
    lanes = shape.lanes

    def sddmm(
        first: int,
        last: int,
        edges: int,
        width: int,
        lookahead: int,
        skip_loops: int,
        row: Int32,
        col: Int32,
        a: Data,
        b: Data,
        out: Real,
    ) -> None:
        first, last = items(first, last)
        for edge in range(first, last):
            soon = min(edge + lookahead, edges - 1)
            i, next_i = (row[edge] * width, row[soon] * width) if given(row) else (edge * width, soon * width)
            j, next_j = (col[edge] * width, col[soon] * width) if given(col) else (edge * width, soon * width)
            own_tile, step = tiles()
            total, column = full(a, 0), own_tile * lanes
            while column + lanes <= width:
                rolled()
                prefetch(a, next_i + column)
                prefetch(b, next_j + column)
                total += load(a, i + column, 0) * load(b, j + column, 0)
                column += step * lanes
            result = share(add_up(total))
            if own_tile == 0:
                for column in range(width - width % lanes, width):
                    rolled()
                    result += add_up(load_one(a, i + column, 0) * load_one(b, j + column, 0))
                out[edge] = result
                if skip_loops and i == j:
                    out[edge] = 0

    return sddmm


def sddmm(
    target: Target, edges: int, row: Tensor | None, col: Tensor | None, a: Tensor, b: Tensor, skip_loops: bool
) -> Tensor:
    """out[e] = a[row[e]] . b[col[e]], in the accumulator type. An index that is None is the identity.

    With `skip_loops`, an edge whose row equals its column gives 0.
    """
    width, dtype = a.shape[1], a.dtype
    if edges == 0 or width == 0:
        return a.new_zeros(edges, dtype=ACCUMULATOR[dtype])
    out = target.empty(edges, 1, ACCUMULATOR[dtype], a).resize_(edges)
    shape = Shape(target.tile_shape(width, dtype, 1, 0).lanes, 1, False)
    arguments = (edges, width, lookahead(target, width, dtype), int(skip_loops), row, col, a, b, out)
    target.launch_rows((build_sddmm, dtype, shape, target), edges, edges, width, arguments)
    return out

"""Reduces over a short list of edges as it comes, since sorting it would take longer than the reduction.

This is the only kernel that gathers by a caller's indices. It checks each one as it reads it.
"""

import functools
from array import array
from typing import Any

import torch
from torch import Tensor

from ..buffers import Body, Data, Int64
from ..tiles import Shape
from .launch import launch, rolled, tile_shape, toolkit
from .memory import empty


def build_short(dtype: torch.dtype, lanes: int, reduce: str) -> Body:
    _, load, store, _, where, _, with_nans, _, given = toolkit(Shape(lanes, 1, False))[0]
    adds, counts, largest = reduce in ("sum", "mean"), reduce != "sum", reduce == "max"
    initial = 0.0 if adds else float("-inf" if largest else "inf")

    def short(
        first: int, last: int, edges: int, rows: int, cols: int, width: int,
        source: Int64, target: Int64, ptr: Int64, x: Data, count: Data, out: Data, done: Int64,
    ) -> None:  # fmt: skip
        def merged(i: int, j: int) -> Any:
            old, new = load(out, i, 0), load(x, j, 0)
            if adds:
                return old + new
            return with_nans(where(new > old if largest else old > new, new, old), new)

        for i in range(rows if given(ptr) else 0):
            start, stop = ptr[i], ptr[i + 1]
            if not 0 <= start <= stop <= edges:
                return
            for e in range(start, stop):
                target[e] = i
        for k in range(rows * width):
            out[k] = initial
        for i in range(rows if counts else 0):
            count[i] = 0
        tail = width - lanes
        for e in range(edges):
            i, j = target[e], source[e] if given(source) else e
            if not (0 <= i < rows and 0 <= j < cols):
                return
            if counts:
                count[i] += 1
            i, j, column = i * width, j * width, 0
            ending = merged(i + tail, j + tail)  # first, as it may overlap the vector before it
            while column < tail:
                rolled()
                store(out, i + column, 0, merged(i + column, j + column))
                column += lanes
            store(out, i + tail, 0, ending)
        for i in range(rows if counts else 0):
            if adds or count[i] == 0:
                count[i] = 1 / max(count[i], 1)
                factor = count[i]  # as rounded
                for k in range(i * width, (i + 1) * width):
                    out[k] = factor * out[k] if adds else 0
        done[0] = 1

    return short


@functools.lru_cache(1024)
def _kernel(dtype: torch.dtype, width: int, reduce: str) -> tuple[Any, ...]:
    return build_short, dtype, tile_shape(width, dtype, 1, 0).lanes, reduce


def reduce_short(
    x: Tensor, index: Tensor, ptr: Tensor | None, rows: int, reduce: str, flip: bool
) -> tuple[Tensor | None, Tensor | None]:
    """The [rows, F] result, or None if an index is out of range; and for a mean, each row's factor.

    `index` is int64: [2, E] sources and targets, swapped if `flip`, or the target of each row of x.
    With the rows + 1 entries of `ptr`, those targets are written into `index` first.
    """
    (cols, width), dtype, edges = x.shape, x.dtype, index.shape[-1]
    source, target = 0, index.data_ptr()
    if index.dim() == 2:
        source, target = (target + 8 * edges, target) if flip else (target, target + 8 * edges)
    out, done = empty(rows, width, dtype, x), array("q", [0])
    count = None if reduce == "sum" else x.new_empty((rows, 1))
    arguments = (edges, rows, cols, width, source, target, ptr, x, count, out, done.buffer_info()[0])
    launch(_kernel(dtype, width, reduce), 1, 0, arguments)
    return out if done[0] else None, count

"""Sparse matrix times dense matrix, for every back end."""

from typing import Any

import torch
from torch import Tensor

from .buffers import ACCUMULATOR, Body, Csr, Data, Int32, Real
from .rows import Target, lookahead
from .tiles import Shape


def build_spmm(
    dtype: torch.dtype,
    shape: Shape,
    target: Target,
    ragged: bool,
    hubs: bool,
    gathers: bool,
    weighted: bool,
    scaled: bool,
    fused: bool,
    masked: bool,
) -> Body:
    (full, load, store, rounded, where, differs, _, _, given), walk = target.toolkit(shape)
    items, tiles, _, prefetch, rolled, find_piece = walk
    lanes, span, whole, piece = shape.lanes, shape.lanes * shape.vectors, shape.whole, target.PIECE

    def spmm(
        first: int,
        last: int,
        in_pieces: int,
        rows: int,
        entries: int,
        width: int,
        lookahead: int,
        averages: int,
        rowptr: Int32,
        col: Int32,
        weight: Real,
        col_scale: Real,
        row_scale: Real,
        diagonal: Real,
        x: Data,
        bias: Data,
        bias_scale: Real,
        addend: Data,
        inputs: Data,
        extrema: Data,
        pieces: Real,
        out: Data,
    ) -> None:
        reach = width if whole else span
        tail = reach - lanes
        first, last = items(first, last)
        for item in range(first, last):
            row, start, stop = item, item, item + 1
            if ragged:
                if hubs and in_pieces:
                    row, start = find_piece(rowptr, rows, item, piece)
                    if start < 0:
                        continue
                    stop = start + piece
                else:
                    start, stop = rowptr[item], rowptr[item + 1]
            elif gathers and col[item] < 0:
                stop = start
            ahead = lookahead if stop + lookahead <= entries else 0
            tile, step = tiles()
            while True:
                column = 0 if whole else min(tile * span, width - span)
                place = row * width + column
                total = full(x, 0)
                entry = start
                if hubs and stop - start > piece and given(pieces):
                    while stop - entry >= piece:
                        total += load(pieces, entry // piece * width + column, tail)
                        entry += piece
                if masked:
                    own = load(inputs, place, tail)
                while entry < stop:
                    rolled()
                    j = entry
                    if gathers:
                        j = col[entry]
                        soon = col[entry + ahead] * width + column
                        prefetch(x, soon)
                        if masked:
                            prefetch(extrema, soon)
                    value = load(x, j * width + column, tail)
                    if masked:
                        message = rounded(x, weight[entry] * own) if weighted else own
                        value = where(differs(message, load(extrema, j * width + column, tail)), 0, value)
                    if weighted and scaled:
                        total += weight[entry] * col_scale[j] * value
                    elif weighted:
                        total += weight[entry] * value
                    elif scaled:
                        total += col_scale[j] * value
                    else:
                        total += value
                    entry += 1
                if hubs and in_pieces:
                    store(pieces, item * width + column, tail, total)
                else:
                    if fused:
                        if given(diagonal):
                            value = load(x, place, tail)
                            if masked:
                                value = where(differs(own, load(extrema, place, tail)), 0, value)
                            total += (diagonal[row] * col_scale[row] if scaled else diagonal[row]) * value
                        if given(row_scale):
                            total *= row_scale[row]
                        if ragged and averages and stop > start:
                            total *= 1 / full(x, stop - start)
                        if given(bias):
                            value = load(bias, column, tail)
                            total += bias_scale[row] * value if given(bias_scale) else value
                        if given(addend):
                            total += load(addend, place, tail)
                    store(out, place, tail, total)
                tile += step
                if whole or tile * span >= width:
                    break

    return spmm


def spmm(
    target: Target,
    csr: Csr,
    x: Tensor,
    weight: Tensor | None = None,
    diagonal: Tensor | None = None,
    row_scale: Tensor | None = None,
    col_scale: Tensor | None = None,
    averages: bool = False,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    inputs: Tensor | None = None,
    extrema: Tensor | None = None,
    bias_scale: Tensor | None = None,
) -> Tensor:
    """row_scale * ((A + diagonal) @ (col_scale * x)) + bias_scale * bias + addend. A's entries are `weight`.

    `averages` divides each row of A by its number of entries.
    With `inputs` and `extrema`, entry (i, j) counts only in the columns where its weight times
    inputs[i] equals extrema[j]. On a transposed matrix, that is the gradient of max and min.
    Weights and scales have x's accumulator type, and the other tensors x's own.
    """
    rows, entries, longest, rowptr, col, _ = csr
    width, dtype = x.shape[1], x.dtype
    out = target.empty(rows, width, dtype, x)
    if rows == 0 or width == 0:
        return out
    masked = extrema is not None
    fused = averages or not (diagonal is None and row_scale is None and bias is None and addend is None)
    kernel = (
        build_spmm, dtype, target.tile_shape(width, dtype, 1 + masked, rows), target,
        rowptr is not None, rowptr is not None and longest > target.SHORT,
        col is not None, weight is not None, col_scale is not None, fused, masked,
    )  # fmt: skip
    slots = entries // target.PIECE if longest > target.PIECE else 0
    pieces = target.empty(slots, width, ACCUMULATOR[dtype], x) if slots else None
    arguments: tuple[Any, ...] = (
        rows, entries, width, lookahead(target, width, dtype), int(averages), rowptr, col, weight, col_scale,
        row_scale, diagonal, x, bias, bias_scale, addend, inputs, extrema, pieces, out,
    )  # fmt: skip
    if slots:
        target.launch_rows(kernel, slots, entries, width, (1, *arguments))
    target.launch_rows(kernel, rows, entries, width, (0, *arguments))
    return out

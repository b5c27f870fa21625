"""The largest or smallest of each row's neighbours, fused with the gather, for every back end."""

from typing import Any

import torch
from torch import Tensor

from .buffers import ACCUMULATOR, Body, Csr, Data, Int32, Real
from .rows import Target, lookahead
from .tiles import Shape

# What to record beside each extremum.
NOTHING = 0
SHARE = 1  # one over the number of entries that tie for it
COLUMN = 2  # the column of the first entry that reaches it; -1 in an empty row


def build_extremum(
    dtype: torch.dtype,
    shape: Shape,
    target: Target,
    hubs: bool,
    gathers: bool,
    weighted: bool,
    largest: bool,
    mark: int,
) -> Body:
    (full, load, store, rounded, where, _, with_nans, _, given), walk = target.toolkit(shape)
    items, tiles, _, prefetch, rolled, find_piece = walk
    lanes, span, whole, piece = shape.lanes, shape.lanes * shape.vectors, shape.whole, target.PIECE
    counts, locates, marking = mark == SHARE, mark == COLUMN, mark != NOTHING
    worst = float("-inf" if largest else "inf")

    def extremum(
        first: int,
        last: int,
        in_pieces: int,
        rows: int,
        entries: int,
        width: int,
        lookahead: int,
        with_self: int,
        rowptr: Int32,
        col: Int32,
        weight: Real,
        x: Data,
        pieces: Real,
        piece_marks: Real,
        marks: Real,
        out: Data,
    ) -> None:
        # On Python 3.14, numba-cuda cannot compile an inner function that has annotations.
        def merge(best, best_mark, value, value_mark):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
            beats = value > best if largest else best > value
            if counts:
                reaches = value >= best if largest else best >= value
                best_mark = where(beats, 0, best_mark) + where(reaches, value_mark, full(x, 0))
            if locates:
                best_mark = where(beats | ((value != value) & (best == best)), value_mark, best_mark)
            return with_nans(where(beats, value, best), value), best_mark

        reach = width if whole else span
        tail = reach - lanes
        first, last = items(first, last)
        for item in range(first, last):
            if hubs and in_pieces:
                row, start = find_piece(rowptr, rows, item, piece)
                if start < 0:
                    continue
                stop = start + piece
            else:
                row, start, stop = item, rowptr[item], rowptr[item + 1]
            ahead = lookahead if stop + lookahead <= entries else 0
            tile, step = tiles()
            while True:
                column = 0 if whole else min(tile * span, width - span)
                place = item * width + column
                best, best_mark = full(x, worst if start < stop or with_self else 0), full(marks, 0)
                if locates:
                    best_mark = full(marks, -1 if start == stop else col[start] if gathers else start)
                entry = start
                if hubs and stop - start > piece and given(pieces):
                    while stop - entry >= piece:
                        slot = entry // piece * width + column
                        value_mark = load(piece_marks, slot, tail) if marking else best_mark
                        best, best_mark = merge(best, best_mark, load(pieces, slot, tail), value_mark)
                        entry += piece
                while entry < stop:
                    rolled()
                    j = entry
                    if gathers:
                        j = col[entry]
                        prefetch(x, col[entry + ahead] * width + column)
                    value = load(x, j * width + column, tail)
                    if weighted:
                        value = rounded(x, weight[entry] * value)
                    best, best_mark = merge(best, best_mark, value, j if locates else 1)
                    entry += 1
                if hubs and in_pieces:
                    store(pieces, place, tail, best)
                    if marking:
                        store(piece_marks, place, tail, best_mark)
                else:
                    if with_self:
                        best, best_mark = merge(best, best_mark, load(x, place, tail), row if locates else 1)
                    store(out, place, tail, best)
                    if marking:
                        store(marks, place, tail, with_nans(1 / best_mark, best) if counts else best_mark)
                tile += step
                if whole or tile * span >= width:
                    break

    if locates:
        extremum.__annotations__.update(piece_marks=Int32, marks=Int32)
    return extremum


def extremum(
    target: Target, csr: Csr, x: Tensor, weight: Tensor | None, largest: bool, mark: int, with_self: bool
) -> tuple[Tensor, Tensor | None]:
    """Per row and feature, the extreme of weight * x[col], and the `mark` that was asked for.

    NaN wins, and an empty row gives 0. `with_self` lets x[i] compete in row i.
    """
    rows, entries, longest, rowptr, col, _ = csr
    width, dtype = x.shape[1], x.dtype
    mark_dtype = torch.int32 if mark == COLUMN else ACCUMULATOR[dtype]
    out = target.empty(rows, width, dtype, x)
    marks = target.empty(rows, width, mark_dtype, x) if mark else None
    if rows == 0 or width == 0:
        return out, marks
    if rowptr is None:
        rowptr = torch.arange(rows + 1, dtype=torch.int32, device=x.device)
    shape = target.tile_shape(width, dtype, 3 if mark else 1, rows)
    hubs = longest > target.SHORT
    kernel = (build_extremum, dtype, shape, target, hubs, col is not None, weight is not None, largest, mark)
    slots = entries // target.PIECE if longest > target.PIECE else 0
    pieces = target.empty(slots, width, ACCUMULATOR[dtype], x) if slots else None
    piece_marks = target.empty(slots, width, mark_dtype, x) if slots and mark else None
    arguments: tuple[Any, ...] = (
        rows, entries, width, lookahead(target, width, dtype), int(with_self),
        rowptr, col, weight, x, pieces, piece_marks, marks, out,
    )  # fmt: skip
    if slots:
        target.launch_rows(kernel, slots, entries, width, (1, *arguments))
    target.launch_rows(kernel, rows, entries, width, (0, *arguments))
    return out, marks

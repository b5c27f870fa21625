"""Sorts edges into CSR arrays, which does not wait for the device, and filters them."""

import torch
from torch import Tensor

from ..buffers import Body, Csr, Int32, Int64, Survey
from ..rows import Target
from ..tiles import Shape
from . import launch

# Up to this many comparisons, counting the edges that come before each takes less time than the host
# needs to start torch's sort.
FEW_COMPARISONS = 1 << 27


def build_compress(dtype: torch.dtype, target: Target) -> Body:
    ops, walk = target.toolkit(Shape(1, 1, True))
    given, items, lane_of, share = ops.given, walk.items, walk.tiles, walk.share

    def compress(
        first: int, last: int, rows: int, entries: int, ascending: int, skip_loops: int,
        row: Int32, col: Int32, order: Int64, out_col: Int32, perm: Int32, rowptr: Int32,
    ) -> None:  # fmt: skip
        # Items up to `rows` find where their row starts, and the others where their edge goes.
        first, last = items(first, last)
        for item in range(first, last):
            (lane, lanes), edge, place = lane_of(), item - rows - 1, 0
            if not ascending:
                own = item if edge < 0 else rows if skip_loops and row[edge] == col[edge] else row[edge]
                for e in range(lane, entries, lanes):
                    other = rows if skip_loops and row[e] == col[e] else row[e]
                    place += other < own + (e < edge)
                place = share(place)
            elif edge < 0:
                above = entries
                while place < above:
                    middle = (place + above) >> 1
                    place, above = (middle + 1, above) if row[middle] < item else (place, middle)
            else:
                place, edge = edge, order[edge]
            if lane == 0 and edge < 0:
                rowptr[item] = place
            elif lane == 0:
                out_col[place] = col[edge] if given(col) else edge
                if given(perm):
                    perm[place] = edge

    return compress


def build_csr(
    row: Tensor, col: Tensor | None, rows: int, survey: Survey, skip_loops: bool, with_perm: bool
) -> Csr:
    """See `cpu.build_csr`. Skipped loops are sorted past the last row."""
    entries, skip_loops, order = row.shape[0], skip_loops and col is not None, None
    moves = skip_loops or not survey.ascending
    counts = moves and (rows + entries) * entries <= FEW_COMPARISONS
    if moves and not counts:
        key = row.masked_fill(row == col, rows) if skip_loops and col is not None else row
        row, order = key.sort(stable=True)
    rowptr, out_col = row.new_empty(rows + 1), row.new_empty(entries) if moves else col
    perm = row.new_empty(entries) if moves and with_perm else None
    arguments = (rows, entries, int(not counts), int(skip_loops), row, col, order, out_col, perm, rowptr)
    items = rows + 1 + moves * entries
    launch.launch((build_compress, torch.float32, launch), items, launch.WARP if counts else 1, arguments)
    return Csr(rows, entries, survey.longest, rowptr, out_col, perm)


def filter_edges(index: Tensor, label: Tensor, with_kept: bool) -> tuple[Tensor, Tensor | None]:
    """See `cpu.filter_edges`."""
    index = label.index_select(0, index.view(-1)).view_as(index)
    kept = (index >= 0).all(0).nonzero().view(-1)
    return index.index_select(1, kept).long(), kept if with_kept else None

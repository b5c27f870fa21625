"""Reads a caller's indices, and sorts them into CSR arrays."""

from array import array

import torch
from torch import Tensor

from ..buffers import Body, Csr, Data, Int32, Int64, Survey
from ..tiles import given
from .launch import launch, parts_for
from .memory import empty

# What `copy_index` records per part: low, high and descents for each of two rows, then the loops.
FINDINGS = 7
# The steps of a counting sort. One launch can run several. SORTED edges need no filling.
COUNT, OFFSETS, FILL, SORTED = 1, 2, 4, 8
# The work of an entry in a counting sort, in units of an element that is streamed.
SORT_WORK = 4


def build_copy(dtype: torch.dtype) -> Body:
    def copy(
        first: int, last: int, parts: int, rows: int, size: int, stride: int,
        index: Data, out: Int32, findings: Int64,
    ) -> None:  # fmt: skip
        for part in range(first, last):
            start, stop = size * part // parts, size * (part + 1) // parts
            for row in range(rows):
                low, high, descents = 2**63 - 1, -(2**63), 0
                for e in range(start, stop):
                    value = index[row * stride + e]
                    low, high = min(low, value), max(high, value)
                    out[row * size + e] = value
                for e in range(max(start, 1), stop):
                    descents += index[row * stride + e] < index[row * stride + e - 1]
                findings[part * FINDINGS + 3 * row] = low
                findings[part * FINDINGS + 3 * row + 1] = high
                findings[part * FINDINGS + 3 * row + 2] = descents
            loops = 0
            for e in range(start, stop if rows == 2 else start):
                loops += out[e] == out[size + e]
            findings[part * FINDINGS + 6] = loops

    return copy


def copy_index(index: Tensor) -> tuple[Tensor, list[Survey], bool]:
    """An int32 copy of an [E] or [2, E] index, a survey of each row, and whether it has self loops.

    The copy is only meaningful if the surveys show that the values fit.
    """
    rows, size = index.dim(), index.shape[-1]
    out = torch.empty_like(index, dtype=torch.int32, memory_format=torch.contiguous_format)
    if size == 0:
        return out, [Survey(0, -1, True, 0)] * rows, False
    if index.stride(-1) != 1:
        index = index.contiguous()
    parts = parts_for(rows * size)
    found = array("q", bytes(8 * FINDINGS * parts))
    arguments = (parts, rows, size, index.stride(0), index, out, found.buffer_info()[0])
    launch((build_copy, index.dtype), parts, rows * size, arguments)
    for k in range(FINDINGS if parts > 1 else 0):
        found[k] = (min if k in (0, 3) else max)(found[k::FINDINGS])
    surveys = [Survey(found[0], found[1], not found[2], size), Survey(found[3], found[4], not found[5], size)]
    return out, surveys[:rows], found[6] > 0


def build_compare(dtype: torch.dtype) -> Body:
    def compare(
        first: int, last: int, rows: int, size: int, stride: int, theirs: Data, ours: Int32, differs: Int64
    ) -> None:
        for row in range(rows):
            found = 0
            for e in range(first, last):
                found |= theirs[row * stride + e] ^ ours[row * size + e]
            if found:
                differs[0] = 1

    return compare


def same(theirs: Tensor, ours: Tensor) -> bool:
    """Whether an [E] or [2, E] integer tensor equals a contiguous int32 tensor of the same shape."""
    rows, size = ours.dim(), ours.shape[-1]
    if theirs.stride(-1) != 1:
        theirs = theirs.contiguous()
    differs = array("q", [0])
    arguments = (rows, size, theirs.stride(0), theirs, ours, differs.buffer_info()[0])
    launch((build_compare, theirs.dtype), size, rows * size, arguments)
    return not differs[0]


def build_sort(dtype: torch.dtype) -> Body:
    def sort(
        first: int, last: int, steps: int, parts: int, rows: int, entries: int, skip_loops: int,
        row: Int32, col: Int32, cursor: Int32, rowptr: Int32, out_col: Int32, perm: Int32, found: Int64,
    ) -> None:  # fmt: skip
        for part in range(first, last):
            start, stop, own = entries * part // parts, entries * (part + 1) // parts, part * rows
            if steps & COUNT:
                for i in range(rows):
                    cursor[own + i] = 0
                for e in range(start, stop):
                    if steps & SORTED:  # where the row ends: adding up would wait on the edge before
                        cursor[own + row[e]] = e + 1
                    elif not skip_loops or row[e] != col[e]:
                        cursor[own + row[e]] += 1
            if steps & OFFSETS:
                total = most = rowptr[0] = 0
                for i in range(rows):
                    before = total
                    for each in range(parts):
                        count = cursor[each * rows + i]
                        cursor[each * rows + i] = total
                        total = max(total, count) if steps & SORTED else total + count
                    if parts > 1 or not steps & FILL:  # else it is the cursor, which ends at this value
                        rowptr[i + 1] = total
                    most = max(most, total - before)
                found[0], found[1] = most, total
            if steps & FILL:
                for e in range(start, stop):
                    i, j = row[e], col[e] if given(col) else e
                    if not skip_loops or i != j:
                        place = cursor[own + i]
                        cursor[own + i] = place + 1
                        out_col[place] = j
                        if given(perm):
                            perm[place] = e

    return sort


def build_csr(
    row: Tensor, col: Tensor | None, rows: int, survey: Survey, skip_loops: bool, with_perm: bool
) -> Csr:
    """Group the edges (row[e], col[e]) by row, keeping their order. A `col` of None is the identity.

    Each part of the edge list has its own counters, so the result does not depend on the threads.
    """
    entries = row.shape[0]
    in_order = survey.ascending and not skip_loops
    work = SORT_WORK * entries
    parts = min(parts_for(work), max(1, entries // max(rows, 1)))  # the counters are no larger than the edges
    rowptr = row.new_empty(rows + 1)
    cursor = rowptr.data_ptr() + 4 if parts == 1 else empty(parts, rows, torch.int32, row)
    out_col = col if in_order else torch.empty_like(row)
    perm = torch.empty_like(row) if with_perm and col is not None and not in_order else None
    found = array("q", [0, 0])  # the longest row, and the number of entries
    arguments = (parts, rows, entries, int(skip_loops), row, col, cursor, rowptr, out_col, perm)
    fill, mode = (0, SORTED) if in_order else (FILL, 0)
    for steps in (COUNT | OFFSETS | fill,) if parts == 1 else (COUNT, OFFSETS, fill):
        items = parts if steps & (COUNT | FILL) else 1
        launch((build_sort, torch.int32), items, work, (steps | mode, *arguments, found.buffer_info()[0]))
    if skip_loops:
        entries, perm = found[1], None if perm is None else perm[: found[1]]
    return Csr(rows, entries, found[0], rowptr, out_col, out_col if col is None else perm)


def build_filter(dtype: torch.dtype) -> Body:
    def filter_edges(
        first: int, last: int, parts: int, size: int, index: Int32, label: Int32,
        starts: Int64, out: Int64, kept: Int64,
    ) -> None:  # fmt: skip
        for part in range(first, last):
            e, stop = size * part // parts, size * (part + 1) // parts
            if not given(out):
                count = 0
                for k in range(e, stop):
                    count += (label[index[k]] | label[index[size + k]]) >= 0
                starts[part + 1] = count
                continue
            # Write every edge, and step on only past those that stay: a branch would often be mispredicted.
            place, end, total = starts[part], starts[part + 1], starts[parts]
            while place < end:
                source, target = label[index[e]], label[index[size + e]]
                out[place], out[total + place] = source, target
                if given(kept):
                    kept[place] = e
                place += (source | target) >= 0
                e += 1

    return filter_edges


def filter_edges(index: Tensor, label: Tensor, with_kept: bool) -> tuple[Tensor, Tensor | None]:
    """The edges whose ends both have a label of 0 or more, relabelled, and on request which they were."""
    size = index.shape[1]
    parts = parts_for(SORT_WORK * size)
    starts = array("q", bytes(8 * (parts + 1)))
    kernel, arguments = (build_filter, torch.int32), (parts, size, index, label, starts.buffer_info()[0])
    launch(kernel, parts, SORT_WORK * size, (*arguments, None, None))
    for part in range(parts):
        starts[part + 1] += starts[part]
    out = empty(2, starts[parts], torch.int64, index)
    kept = out.new_empty(starts[parts]) if with_kept else None
    if starts[parts]:
        launch(kernel, parts, SORT_WORK * size, (*arguments, out, kept))
    return out, kept

"""Reads a caller's indices, and builds structure with torch's sort, which does not wait for the device."""

import torch
from torch import Tensor

from ..buffers import Body, Csr, Data, Int32, Int64, Survey
from . import launch

# What `copy_index` finds is a maximum, or a count, that starts from this.
FLOOR = -(2**63)
# For each of two rows: ~low, high, a descent and the most occurrences. Then a loop.
FINDINGS = 9
# Occurrences are counted in one bin for every so many entries. A collision only loosens the bound.
ENTRIES_PER_BIN = 16
# Threads queue up at a hub's bin, so counting stops here.
COUNT_LIMIT = 4096
# Enough to fill a GPU. Each ends with a few atomic operations.
COPY_THREADS = 1 << 17


def build_copy(dtype: torch.dtype) -> Body:
    items, atomic_add, atomic_max = launch.items, launch.atomic_add, launch.atomic_max

    def copy(
        first: int, last: int, rows: int, size: int, row_stride: int, stride: int, bins: int,
        index: Data, out: Int32, found: Int64,
    ) -> None:  # fmt: skip
        threads = last
        first, last = items(first, last)
        for thread in range(first, last):
            for row in range(rows):
                low, high, most, descends, loops = ~FLOOR, FLOOR, FLOOR, False, False
                for e in range(thread, size, threads):
                    place = row * row_stride + e * stride
                    value = index[place]
                    low, high = min(low, value), max(high, value)
                    out[row * size + e] = value
                    descends |= e > 0 and value < index[place - stride]
                    loops |= row > 0 and value == index[e * stride]
                    own = FINDINGS + row * bins + (value & (bins - 1))
                    if found[own] < FLOOR + COUNT_LIMIT:
                        most = max(most, atomic_add(found, own, 1) + 1)
                atomic_max(found, 4 * row, ~low)
                atomic_max(found, 4 * row + 1, high)
                atomic_max(found, 4 * row + 3, most)
                if descends:
                    found[4 * row + 2] = 1
                if loops:
                    found[8] = 1

    return copy


def copy_index(index: Tensor) -> tuple[Tensor, list[Survey], bool]:
    """See `cpu.copy_index`. Everything that the host needs to know comes back in one transfer."""
    rows, size = index.dim(), index.shape[-1]
    out = index.new_empty(index.shape, dtype=torch.int32)
    if size == 0:
        return out, [Survey(0, -1, True, 0)] * rows, False
    bins = 1 << (size // ENTRIES_PER_BIN).bit_length()
    findings = index.new_full((FINDINGS + rows * bins,), FLOOR, dtype=torch.int64)
    arguments = (rows, size, index.stride(0), index.stride(-1), bins, index, out, findings)
    launch.launch((build_copy, index.dtype), min(size, COPY_THREADS), 1, arguments)
    found = findings[:FINDINGS].tolist()
    surveys = [
        Survey(~low, high, descent != 1, most - FLOOR if most < FLOOR + COUNT_LIMIT else size)
        for low, high, descent, most in (found[:4], found[4:8])
    ]
    return out, surveys[:rows], found[8] == 1


def same(theirs: Tensor, ours: Tensor) -> bool:
    return bool((theirs == ours).all())


def build_csr(
    row: Tensor, col: Tensor | None, rows: int, survey: Survey, skip_loops: bool, with_perm: bool
) -> Csr:
    """See `cpu.build_csr`. Skipped loops are sorted past the last row."""
    perm = None
    if skip_loops and col is not None:
        row = torch.where(row == col, rows, row)
    if skip_loops or not survey.ascending:
        row, perm = row.sort(stable=True)
        perm = perm.int()
    rowptr = torch.searchsorted(
        row, torch.arange(rows + 1, dtype=row.dtype, device=row.device), out_int32=True
    )
    if perm is not None:
        col = perm if col is None else col.index_select(0, perm)
    return Csr(rows, len(row), survey.longest, rowptr, col, perm if with_perm else None)


def filter_edges(index: Tensor, label: Tensor, with_kept: bool) -> tuple[Tensor, Tensor | None]:
    """See `cpu.filter_edges`."""
    index = label[index]
    kept = (index >= 0).all(0).nonzero().view(-1)
    return index.index_select(1, kept).long(), kept if with_kept else None

"""Builds structure with torch's own sort and scan. Sorting into CSR does not wait for the device."""

import torch
from torch import Tensor

from ..buffers import Csr, Survey


def copy_index(index: Tensor) -> tuple[Tensor, list[Survey], bool]:
    """See `cpu.copy_index`. Everything that the host needs to know comes back in one transfer."""
    out = index.to(torch.int32, copy=True, memory_format=torch.contiguous_format)
    size = index.shape[-1]
    if size == 0:
        return out, [Survey(0, -1, True, 0)] * index.dim(), False
    rows = torch.atleast_2d(index).long()
    # Values that collide modulo the size only loosen the bound on the longest row.
    counts = torch.zeros_like(rows).scatter_add_(1, rows % size, rows.new_ones(1).expand_as(rows))
    descends = (rows[:, 1:] < rows[:, :-1]).any(1)
    loops = (rows[0] == rows[-1]).any().expand(len(rows))
    found = torch.stack([*rows.aminmax(dim=1), descends, counts.amax(1), loops], 1).tolist()
    surveys = [Survey(low, high, not descents, longest) for low, high, descents, longest, _ in found]
    return out, surveys, len(rows) == 2 and bool(found[0][4])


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

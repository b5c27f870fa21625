"""Reads a caller's indices, and tells the host what they hold.

Each warp covers a part of one row, and writes its findings straight into the host's memory.
"""

import threading
from typing import Any

import torch
from torch import Tensor

from ..buffers import Body, Data, Int32, Int64, Survey
from . import launch
from .launch import WARP

# The host waits for these kernels, so each warp gets few entries, until there are enough to fill a GPU.
PART, MOST_PARTS = 2 * WARP, 2048
# What `copy_index` finds, each as a maximum: ~low, high, a descent, the most occurrences, a loop.
FINDINGS = 5
# Occurrences are counted in one bin for every so many entries. A collision only loosens the bound.
ENTRIES_PER_BIN = 16
# Threads queue up at a hub's bin, so counting stops here.
COUNT_LIMIT = 4096
LEAST = -(2**63)

_thread = threading.local()


def _findings(kernel: tuple[Any, ...], index: Tensor, count: int, *others: Any) -> list[int]:
    """Run a kernel over `index`, and return the largest of each of its `count` findings in each row."""
    if not hasattr(_thread, "board"):
        board = launch.host_memory(2 * FINDINGS * MOST_PARTS)
        _thread.board = board, board.numpy()
    (board, found), rows, size = _thread.board, index.dim(), index.shape[-1]
    parts, strides = min(-(-size // PART), MOST_PARTS), index.stride()
    launch.launch(kernel, rows * parts, WARP, (parts, size, strides[0], strides[-1], board, index, *others))
    launch.wait(index)
    return found[: rows * count * parts].reshape(-1, parts).max(1).tolist()


def build_copy(dtype: torch.dtype) -> Body:
    items, lane_of, largest, increment = launch.items, launch.lane_of, launch.largest, launch.increment

    def copy(
        first: int, last: int, parts: int, size: int, row_stride: int, stride: int, found: Int64,
        index: Data, bins: int, counts: Int32, out: Int32,
    ) -> None:  # fmt: skip
        first, last = items(first, last)
        for item in range(first, last):
            row, part, lane = item // parts, item % parts, lane_of()[0]
            low, high, descends, most, loops = ~LEAST, LEAST, 0, 0, 0
            for e in range(part * WARP + lane, size, parts * WARP):
                place = row * row_stride + e * stride
                value = index[place]
                low, high = min(low, value), max(high, value)
                descends |= e > 0 and value < index[place - stride]
                loops |= row > 0 and value == index[e * stride]
                out[row * size + e] = value
                own = row * bins + (value & (bins - 1))
                if counts[own] < COUNT_LIMIT:
                    most = max(most, increment(counts, own) + 1)
            for k, finding in enumerate((~low, high, descends, most, loops)):
                finding = largest(finding)
                if lane == 0:
                    found[(row * FINDINGS + k) * parts + part] = finding

    return copy


def copy_index(index: Tensor) -> tuple[Tensor, list[Survey], bool]:
    """See `cpu.copy_index`."""
    rows, size = index.dim(), index.shape[-1]
    out = index.new_empty(index.shape, dtype=torch.int32)
    if size == 0:
        return out, [Survey(0, -1, True, 0)] * rows, False
    bins = 1 << (size // ENTRIES_PER_BIN).bit_length()
    found = _findings((build_copy, index.dtype), index, FINDINGS, bins, out.new_zeros(rows * bins), out)
    surveys = [
        Survey(~low, high, not descends, most if most < COUNT_LIMIT else size)
        for low, high, descends, most, _ in (found[:FINDINGS], found[-FINDINGS:])
    ]
    return out, surveys[:rows], found[-1] == 1


def build_compare(dtype: torch.dtype) -> Body:
    items, lane_of, largest = launch.items, launch.lane_of, launch.largest

    def compare(
        first: int, last: int, parts: int, size: int, row_stride: int, stride: int, found: Int64,
        theirs: Data, ours: Int32,
    ) -> None:  # fmt: skip
        first, last = items(first, last)
        for item in range(first, last):
            row, part, lane, differs = item // parts, item % parts, lane_of()[0], 0
            for e in range(part * WARP + lane, size, parts * WARP):
                differs |= theirs[row * row_stride + e * stride] != ours[row * size + e]
            differs = largest(differs)
            if lane == 0:
                found[item] = differs

    return compare


def same(theirs: Tensor, ours: Tensor) -> bool:
    """See `cpu.same`."""
    return ours.shape[-1] == 0 or not any(_findings((build_compare, theirs.dtype), theirs, 1, ours))

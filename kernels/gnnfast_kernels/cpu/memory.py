"""Reuses large output buffers, whose first touch would cost as much in page faults as the kernel.

A tensor holds a lease on a block, and the block comes back only when the last storage that refers to
the lease has died. That can happen in any thread, inside the garbage collector, so there is no lock:
whoever pops a block from the dictionary owns it.
"""

import weakref
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Smaller buffers come from malloc's heap, which recycles them itself.
SMALLEST = 128 << 10
# Idle blocks add to a step's peak memory. They may hold this much, or half as much again as the largest.
# Keeping them all makes a large training step 3% to 10% faster and its peak a quarter higher.
IDLE_LIMIT = 64 << 20
# No larger block is kept.
LARGEST = 1 << 30
CACHE_LINE = 64

# By size and identity, oldest first: each block with its first aligned byte.
_idle: dict[tuple[int, int], tuple[np.ndarray, int]] = {}
_leases: dict[int, tuple[weakref.ref, np.ndarray, int]] = {}


def empty(rows: int, width: int, dtype: torch.dtype, like: Tensor) -> Tensor:
    """An uninitialised [rows, width] tensor on the device of `like`."""
    size = rows * width * dtype.itemsize
    if size < SMALLEST:
        return like.new_empty((rows, width), dtype=dtype)
    block, start = _take(size + CACHE_LINE)
    lease = block[start : start + size]
    watcher = weakref.ref(lease, _give_back)
    _leases[id(watcher)] = watcher, block, start
    out = torch.frombuffer(lease, dtype=dtype).resize_(rows, width)
    storage = out.untyped_storage()
    vars(storage)["resize_"] = partial(_resize, weakref.ref(storage))
    return out


def _resize(reference: Any, size: int) -> torch.UntypedStorage:
    """Leased memory cannot change its size. PyG's reversible layers shrink their input's and restore it."""
    storage = reference()
    return storage if size <= storage.nbytes() else torch.UntypedStorage.resize_(storage, size)


def ready(x: Tensor) -> Tensor:
    """`x`, or a copy of it that a kernel can read."""
    if x.is_contiguous() and not x.is_neg() and not x._is_zerotensor():
        return x
    return (empty(x.shape[0], x.shape[1], x.dtype, x) if x.dim() == 2 else x.new_empty(x.shape)).copy_(x)


def _take(size: int) -> tuple[np.ndarray, int]:
    most = size + size // 2
    for key in reversed([*_idle]):
        if size <= key[0] <= most and (found := _idle.pop(key, None)):
            return found
    # The spare eighth is not touched until a slightly larger batch needs it. NumPy asks for huge pages.
    block = np.empty(size + size // 8, np.uint8)
    return block, -block.ctypes.data % CACHE_LINE


def _give_back(watcher: weakref.ref) -> None:
    _, block, start = _leases.pop(id(watcher))
    if block.size <= LARGEST:
        _idle[block.size, id(block)] = block, start
    sizes = [size for size, _ in [*_idle]]
    if (total := sum(sizes)) > IDLE_LIMIT:
        release(total - max(IDLE_LIMIT, max(sizes) * 3 // 2))


def release(size: float = float("inf")) -> None:
    """Free at least `size` bytes of idle blocks, oldest first, or all that there are."""
    for key in [*_idle]:
        if size <= 0:
            break
        _idle.pop(key, None)
        size -= key[0]

"""Reuses large output buffers, whose first touch would cost as much in page faults as the kernel.

A tensor holds a lease on a block, and the block comes back only when the last storage that refers to
the lease has died. That can happen in any thread, inside the garbage collector, so there is no lock:
whoever pops a block from the dictionary owns it.
"""

import weakref
from collections import deque
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Smaller buffers come from malloc's heap, which recycles them itself.
SMALLEST = 128 << 10
# The most that idle blocks may hold: the temporaries of a step on a million nodes at width 128.
# They add to a step's peak memory, but without them its time depends on how fast fresh pages come.
IDLE_LIMIT = 2 << 30
CACHE_LINE = 64

# By size and identity, oldest first: each block with its first aligned byte.
_idle: dict[tuple[int, int], tuple[np.ndarray, int]] = {}
_leases: dict[int, tuple[weakref.ref, np.ndarray, int]] = {}
_freed: deque[int] = deque(maxlen=16)  # the sizes of the latest
_held = 0  # the size of all blocks when the last was allocated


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
    global _held
    most = size + size // 2
    for key in reversed([*_idle]):
        if size <= key[0] <= most and (found := _idle.pop(key, None)):
            return found
    # Free as much as is about to be allocated, so that blocks of past sizes do not pile up. But if a block
    # of this size was freed lately, the sizes come in a cycle, and all of them are needed.
    if not any(size <= each <= most for each in _freed.copy()):
        release(size)
    # The spare eighth is not touched until a slightly larger batch needs it. NumPy asks for huge pages.
    block = np.empty(size + size // 8, np.uint8)
    _held = block.size + idle_bytes() + sum([each[1].size for each in [*_leases.values()]])
    return block, -block.ctypes.data % CACHE_LINE


def _give_back(watcher: weakref.ref) -> None:
    _, block, start = _leases.pop(id(watcher))
    _idle[block.size, id(block)] = block, start
    if _held > IDLE_LIMIT:
        release(idle_bytes() - IDLE_LIMIT)


def idle_bytes() -> int:
    return sum([size for size, _ in [*_idle]])


def release(size: float = float("inf")) -> None:
    """Free at least `size` bytes of idle blocks, oldest first, or all that there are."""
    for key, (block, _) in _idle.copy().items():
        if size <= 0:
            break
        _idle.pop(key, None)
        _freed.append(block.size)
        size -= block.size

"""Finds the structure that was built for an index tensor, so that layers and steps share it.

An entry is found by address and confirmed by content: writes through `.numpy()` or `.data` leave a
tensor's version alone. It goes when the tensor's storage dies, which can happen in any thread and
inside the garbage collector, so the dictionaries are used without a lock.
"""

import weakref
from typing import Any

from torch import Tensor

from gnnfast_kernels.cpu import memory

from .streams import current_stream
from .structure import Structure

# The oldest entries go when the total passes this. The newest always stays.
LIMIT_BYTES = 2 << 30
# What is charged for an entry: a copy, two CSRs, their permutations and weights; and Python objects.
BYTES_PER_INDEX, BYTES_PER_ENTRY = 48, 8 << 10

_entries: dict[Any, tuple[Structure, int, weakref.ref]] = {}  # least recently used first
_charged = 0  # at least the sum of the entries' charges, recounted when it passes the limit
# The structures of Graphs, by the address of their own index. Compiled code passes only that tensor.
graphs: weakref.WeakValueDictionary[int, Structure] = weakref.WeakValueDictionary()
# The non-zeros last found in mostly-zero features, by their storage. They are a fraction of its size.
features: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def lookup(index: Tensor | None, ptr: Tensor | None = None, nodes: int = 0) -> Structure:
    """The structure of these int32 or int64 tensors. `nodes` adds to the size that it is charged."""
    global _charged
    tensor = ptr if index is None else index
    assert tensor is not None
    key: Any = tensor.data_ptr(), tensor.shape, index is None, ptr is None or ptr.shape
    if tensor.is_cuda:  # torch reuses freed memory as soon as the stream that allocated it is done
        key = key, current_stream(tensor.get_device())
    entry = _entries.pop(key, None)
    if entry is None or not entry[0].matches(index, ptr):
        charge = BYTES_PER_ENTRY + BYTES_PER_INDEX * (tensor.shape[-1] + nodes)
        forget = _entries.pop
        watcher = weakref.ref(tensor.untyped_storage(), lambda _: forget(key, None))
        entry = Structure.copy_of(index, ptr), charge, watcher
        _charged += charge
        if _charged > LIMIT_BYTES:
            _charged = charge + _evict(LIMIT_BYTES * 3 // 4 - charge)
    _entries[key] = entry
    return entry[0]


def _evict(limit: int) -> int:
    entries = _entries.copy().items()
    total = sum(charge for _, (_, charge, _) in entries)
    for key, (_, charge, _) in entries:
        if total <= limit:
            break
        _entries.pop(key, None)
        total -= charge
    return total


def clear_cache() -> None:
    """Free the cached graph structures and the idle output buffers. Results do not change."""
    _entries.clear()
    features.clear()
    memory.release()

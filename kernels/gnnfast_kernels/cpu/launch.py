"""Fits kernels to this processor and runs them on torch's own thread pool.

Numba's `prange` is not used: its pool resets torch's thread count and does not survive a fork.
"""

import ctypes
import functools
import os
import platform
from array import array
from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .. import halves, rows, tiles
from ..buffers import ACCUMULATOR
from ..tiles import INT32, Shape, TileOps
from . import compiler
from .memory import CACHE_LINE
from .memory import empty as empty

_features = compiler.FEATURES.split(",")
_arm = platform.machine().lower() in ("arm64", "aarch64")
VECTOR_BYTES = 64 if "+avx512f" in _features else 32 if "+avx" in _features else 16
REGISTERS = 32 if VECTOR_BYTES == 64 or _arm else 16
FLOAT16 = halves.HARDWARE_FLOAT16 if "+f16c" in _features or _arm else halves.SOFTWARE_FLOAT16

# Long enough that the scratch rows cost nothing, short enough to share a hub between many threads.
PIECE = SHORT = 2048
# Enough in flight to cover misses to main memory, as measured on Zen 5 (AVX-512) and Zen 3 (AVX2).
PREFETCH_BYTES = 16384 if VECTOR_BYTES == 64 else 6144
# Work is counted in elements. Visiting an entry or a row costs about this many beyond its width.
VISIT = 16
# A chunk of a few microseconds pays for being claimed; less than two of them do not repay waking threads.
CHUNK_WORK = 40_000
# Enough chunks that one full of hubs does not leave the other threads idle.
CHUNKS_PER_THREAD = 16
# An output this large would not stay in the cache for its reader, so it is written past it. The atomic
# operation that claims the next chunk orders those stores on x86.
STREAM_BYTES = 8 << 20

tiles.register_model(numba.extending)
helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **compiler.OPTIONS)
_find_piece = helper(rows.find_piece)

_parallel_for = ctypes.CDLL("torch_cpu.dll" if os.name == "nt" else torch._C.__file__).torch_parallel_for
_parallel_for.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
_PADDING = [0] * 14
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


@functools.cache
def _load(kernel: tuple[Any, ...]) -> tuple[int, Any]:
    address = compiler.entry_address(kernel)
    return address, _Entry(address)


def launch(kernel: tuple[Any, ...], items: int, work: int, arguments: tuple[Any, ...]) -> None:
    """Call the kernel's body(first, last, *arguments) on ranges that together cover range(items)."""
    address, entry = _load(kernel)
    values = [0 if each is None else each if type(each) is int else each.data_ptr() for each in arguments]
    threads = 1 if work < 2 * CHUNK_WORK else min(parts_for(work), items)
    if threads <= 1:
        job = array("q", [1, items, *values, 0, items])
        return entry(0, 0, job.buffer_info()[0])
    values = [threads, items // min(work // CHUNK_WORK, threads * CHUNKS_PER_THREAD) or 1, *values]
    for thread in range(threads):
        values += items * thread // threads, items * (thread + 1) // threads, *_PADDING
    job = array("q", values)
    if _parallel_for(0, threads, 1, address, job.buffer_info()[0]):
        raise RuntimeError("torch could not start its threads")


def parts_for(work: int) -> int:
    """Into how many parts to cut a job that needs state of its own for each part."""
    return 1 if work < 2 * CHUNK_WORK else min(torch.get_num_threads(), work // CHUNK_WORK)


def launch_rows(
    kernel: tuple[Any, ...], items: int, entries: int, width: int, arguments: tuple[Any, ...]
) -> None:
    launch(kernel, items, (entries + items) * (width + VISIT), arguments)


def tile_shape(width: int, dtype: torch.dtype, live: int, rows: int) -> Shape:
    """The fewest equal tiles that cover `width` when `live` of them must be in registers at once."""
    size = width * dtype.itemsize
    return _tile_shape(width, dtype, live, rows * size >= STREAM_BYTES and size % CACHE_LINE == 0)


@functools.lru_cache(1024)
def _tile_shape(width: int, dtype: torch.dtype, live: int, streams: bool) -> Shape:
    lanes = min(VECTOR_BYTES // ACCUMULATOR[dtype].itemsize, 1 << width.bit_length() - 1)
    vectors = -(-width // lanes)
    count = -(-vectors // ((REGISTERS - 4) // live))  # four registers are left for temporaries
    return Shape(lanes, -(-vectors // count), count == 1, streams and not _arm)


@intrinsic
def _items(_: Any, first: types.Type, last: types.Type) -> Any:
    pair = types.UniTuple(types.int64, 2)
    return pair(types.int64, types.int64), lambda c, builder, s, values: c.make_tuple(builder, pair, values)


@intrinsic
def _tiles(_: Any) -> Any:
    pair = types.UniTuple(types.int64, 2)
    return pair(), lambda context, builder, s, values: context.get_constant_generic(builder, pair, (0, 1))


@intrinsic
def _share(_: Any, value: types.Type) -> Any:
    return value(value), lambda c, b, s, values: values[0]


@intrinsic
def rolled(_: Any) -> Any:
    """LLVM does not unroll around assembly. Unrolling a loop over a short row doubles its mispredictions."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)

    return types.void(), generate


def toolkit(shape: Shape) -> tuple[TileOps, rows.Walk]:
    @intrinsic
    def prefetch(_: Any, pointer: types.CPointer, offset: types.Type) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
            function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
            start = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t)
            size = shape.lanes * shape.vectors * pointer.dtype.bitwidth // 8
            for line in range(0, size, CACHE_LINE):
                builder.call(function, [builder.gep(start, [INT32(line)]), INT32(0), INT32(3), INT32(1)])

        return types.void(pointer, types.int64), generate

    walk = rows.Walk(_items, _tiles, _share, prefetch, rolled, _find_piece)
    return tiles.tile_ops(shape, FLOAT16, aligned=False), walk

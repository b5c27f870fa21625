"""Lays kernels out on a GPU's threads and starts them on torch's current stream.

A block is `lanes` threads across the features by BLOCK // lanes items. So neighbouring threads read
neighbouring memory, and narrow rows share a warp. This is the only file that imports numba-cuda.
"""

import functools
from typing import Any

import torch
from numba import cuda, types
from numba.cuda import extending
from torch import Tensor

from .. import halves, rows, tiles
from ..buffers import ACCUMULATOR, parameter_types
from ..tiles import Shape, TileOps

WARP = 32
# Small blocks, because a block holds its registers until its longest row is done.
BLOCK = 128
# Numba warns about a smaller grid. The spare blocks leave at once.
MIN_BLOCKS = 128
# The widest load that a thread can make. It has at most four elements.
VECTOR_BYTES = 16
# A thread walks a row alone, so long rows are cut short enough that none holds up its block.
PIECE = 256
# A test per row costs a GPU nothing, so one kernel serves all graphs.
SHORT = -1

helper = cuda.jit(device=True, forceinline=True)
find_piece = helper(rows.find_piece)


@helper
def items(first: int, last: int) -> tuple[int, int]:
    item = first + cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    return item, min(item + 1, last)


@helper
def _tiles() -> tuple[int, int]:
    return cuda.threadIdx.x + 0, cuda.blockDim.x + 0


@helper
def exchange(value: float, distance: int) -> float:
    """The `value` of the thread whose x differs from this one's in the bit `distance`."""
    lanes = cuda.blockDim.x
    group = ((1 << lanes) - 1) << (cuda.laneid & -lanes)
    return cuda.shfl_xor_sync(types.int32(group), value, distance)


@helper
def _share(value: float) -> float:
    distance = cuda.blockDim.x >> 1
    while distance:
        value += exchange(value, distance)
        distance >>= 1
    return value


@helper
def _nothing(pointer: Any = 0, offset: int = 0) -> None:
    """Other warps hide the latency of a load, and unrolling helps them."""


def toolkit(shape: Shape) -> tuple[TileOps, rows.Walk]:
    walk = rows.Walk(items, _tiles, _share, _nothing, _nothing, find_piece)
    return tiles.tile_ops(shape, halves.PTX_FLOAT16, aligned=True), walk


def tile_shape(width: int, dtype: torch.dtype, live: int, rows: int) -> Shape:
    """One vector per thread: the widest that keeps every row aligned."""
    return Shape(min(VECTOR_BYTES // ACCUMULATOR[dtype].itemsize, width & -width), 1, False)


def empty(rows: int, width: int, dtype: torch.dtype, like: Tensor) -> Tensor:
    return like.new_empty(rows, width, dtype=dtype)


def ready(x: Tensor) -> Tensor:
    """`x`, or a copy of it that a kernel can read."""
    if x.is_contiguous() and not x.is_neg() and not x._is_zerotensor() and x.data_ptr() % VECTOR_BYTES == 0:
        return x
    return x.new_empty(x.shape).copy_(x)


def body_and_signature(kernel: tuple[Any, ...]) -> tuple[Any, Any]:
    build, dtype, *options = kernel
    body = build(dtype, *options)
    return body, types.void(*parameter_types(body, dtype))


@functools.cache
def _compiled(kernel: tuple[Any, ...], device: int) -> Any:
    body, signature = body_and_signature(kernel)
    return cuda.jit(signature)(body)


@functools.cache
def _stream(handle: int, device: int) -> Any:
    return cuda.external_stream(handle) if handle else 0


def start(kernel: tuple[Any, ...], blocks: int, block: tuple[int, int], arguments: tuple[Any, ...]) -> None:
    device = next(each for each in arguments if isinstance(each, Tensor)).get_device()
    values = [0 if each is None else each if type(each) is int else each.data_ptr() for each in arguments]
    # Numba drops the thread's context when it first meets a device that is not the current one.
    with torch.cuda.device(device), cuda.gpus[device]:
        stream = _stream(torch.cuda.current_stream(device).cuda_stream, device)
        _compiled(kernel, device)[max(blocks, MIN_BLOCKS), block, stream](*values)


def launch(kernel: tuple[Any, ...], items: int, lanes: int, arguments: tuple[Any, ...]) -> None:
    """Run the kernel's body(0, items, *arguments) with `lanes` threads for each item."""
    per_block = BLOCK // lanes
    start(kernel, -(-items // per_block), (lanes, per_block), (0, items, *arguments))


def launch_rows(
    kernel: tuple[Any, ...], items: int, entries: int, width: int, arguments: tuple[Any, ...]
) -> None:
    vectors = width // kernel[2].lanes
    launch(kernel, items, min(WARP, 1 << (vectors - 1).bit_length()), arguments)


tiles.register_model(extending)

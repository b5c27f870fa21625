"""Lays kernels out on a GPU's threads and starts them on torch's current stream.

A block is `lanes` threads across the features by BLOCK // lanes items. So neighbouring threads read
neighbouring memory, and narrow rows share a warp. This is the only file that imports numba-cuda.
"""

import functools
import re
from typing import Any

import numba_cuda
import torch
from numba import cuda, types
from numba.cuda import extending
from torch import Tensor

from .. import halves, rows, tiles
from ..buffers import ACCUMULATOR, parameter_types
from ..disk import cached_code
from ..tiles import Shape, TileOps
from . import driver

WARP = 32
# Small blocks, because a block holds its registers until its longest row is done.
BLOCK = 128
# The widest load that a thread can make. It has at most four elements.
VECTOR_BYTES = 16
# A thread walks a row alone, so long rows are cut short enough that none holds up its block.
PIECE = 256
# A test per row costs a GPU nothing, so one kernel serves all graphs.
SHORT = -1
PREFETCH_BYTES = 0

helper = cuda.jit(device=True, forceinline=True)
find_piece = helper(rows.find_piece)


@helper
def items(first: int, last: int) -> tuple[int, int]:
    item = first + cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    return item, min(item + 1, last)


@helper
def lane_of() -> tuple[int, int]:
    return cuda.threadIdx.x + 0, cuda.blockDim.x + 0


@helper
def exchange(value: Any, distance: int) -> Any:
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
def largest(value: int) -> int:
    """The largest `value` among the threads that work on this item."""
    distance = cuda.blockDim.x >> 1
    while distance:
        value = max(value, exchange(value, distance))
        distance >>= 1
    return value


@extending.intrinsic
def increment(_: Any, counts: types.CPointer, offset: types.Type) -> Any:
    """Add 1 to an Int32 atomically, and return what was there before."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(values[0], values[1:]), tiles.INT32(1), "monotonic")

    return types.int32(counts, types.int64), generate


@helper
def _nothing(pointer: Any = 0, offset: int = 0) -> None:
    """Other warps hide the latency of a load, and unrolling helps them."""


def toolkit(shape: Shape) -> tuple[TileOps, rows.Walk]:
    walk = rows.Walk(items, lane_of, _share, _nothing, _nothing, find_piece)
    return tiles.tile_ops(shape, halves.PTX_FLOAT16, aligned=True), walk


@functools.cache
def _tile_shape(width: int, dtype: torch.dtype) -> Shape:
    most = VECTOR_BYTES // ACCUMULATOR[dtype].itemsize
    lanes = min(most, width & -width)
    return Shape(lanes, most // lanes if width > WARP else 1, False)


def tile_shape(width: int, dtype: torch.dtype, live: int, rows: int) -> Shape:
    """The widest vector that keeps every row aligned. In a wide row, narrow vectors come in groups."""
    return _tile_shape(width, dtype)


def empty(rows: int, width: int, dtype: torch.dtype, like: Tensor) -> Tensor:
    return like.new_empty(rows, width, dtype=dtype)


def host_memory(size: int) -> Tensor:
    """int64 values that kernels can write, and that the host can read after `wait`."""
    return torch.empty(size, dtype=torch.int64, device="cpu", pin_memory=True)


def wait(like: Tensor) -> None:
    """Wait for the current stream of `like`'s device."""
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "A CUDA graph cannot capture the check of an index; make a gnnfast.Graph beforehand"
        )
    device = like.get_device()
    driver.wait(device, torch._C._cuda_getCurrentRawStream(device))


def ready(x: Tensor) -> Tensor:
    """`x`, or a copy of it that a kernel can read."""
    if x.is_contiguous() and not x.is_neg() and not x._is_zerotensor() and x.data_ptr() % VECTOR_BYTES == 0:
        return x
    return x.new_empty(x.shape).copy_(x)


def body_and_signature(kernel: tuple[Any, ...]) -> tuple[Any, Any]:
    build, dtype, *options = kernel
    body = build(dtype, *options)
    return body, types.void(*parameter_types(body, dtype))


def lower(kernel: tuple[Any, ...], capability: tuple[int, int]) -> str:
    """A kernel's PTX. Its entry point has the builder's name."""
    ptx = cuda.compile_ptx(*body_and_signature(kernel), cc=capability)[0]
    return ptx.replace(re.findall(r"\.entry ([^\s(]+)", ptx)[0], kernel[0].__name__)


@functools.cache
def _load(kernel: tuple[Any, ...], device: int) -> Any:
    capability = torch.cuda.get_device_capability(device)
    identity = numba_cuda.__version__, torch.version.cuda, capability
    code = cached_code(kernel, identity, lambda: driver.assemble(lower(kernel, capability), capability)[0])
    return driver.load(device, code, kernel[0].__name__)


def start(kernel: tuple[Any, ...], blocks: int, block: tuple[int, int], arguments: tuple[Any, ...]) -> None:
    """The last argument is a tensor, on the device that is to run the kernel."""
    device = arguments[-1].get_device()
    values = [0 if each is None else each if type(each) is int else each.data_ptr() for each in arguments]
    driver.start(
        device, torch._C._cuda_getCurrentRawStream(device), _load(kernel, device), blocks, block, values
    )


def launch(kernel: tuple[Any, ...], items: int, lanes: int, arguments: tuple[Any, ...]) -> None:
    """Run the kernel's body(0, items, *arguments) with `lanes` threads for each item."""
    per_block = BLOCK // lanes
    start(kernel, -(-items // per_block), (lanes, per_block), (0, items, *arguments))


def launch_rows(
    kernel: tuple[Any, ...], items: int, entries: int, width: int, arguments: tuple[Any, ...]
) -> None:
    span = kernel[2].lanes * kernel[2].vectors
    launch(kernel, items, min(WARP, 1 << ((width - 1) // span).bit_length()), arguments)


tiles.register_model(extending)

"""Runs the CUDA back end on CPU tensors in Numba's simulator, with its real bodies and launch geometry.

The simulator has no LLVM intrinsics and no warp operations. So NumPy stands in for the tile operations,
a barrier for `exchange`, and a lock for `increment`. Every access is checked for bounds and alignment.
"""

import threading
from collections import defaultdict

import numpy as np
import torch
from numba.cuda.simulator.kernel import BlockThread, FakeCUDAKernel
from numba.cuda.simulator.kernelapi import Dim3

import gnnfast_kernels
from gnnfast_kernels import tiles
from gnnfast_kernels.buffers import ACCUMULATOR, Data, Int32, Int64, Real
from gnnfast_kernels.cuda import launch, structure, survey
from gnnfast_kernels.cuda.topk import beats


class Pointer:
    def __init__(self, tensor):
        assert tensor.is_contiguous() or not tensor.is_floating_point()  # an index comes with its strides
        span = 1 + sum(
            (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        self.dtype, self.tensor = tensor.dtype, tensor.detach().as_strided([tensor.numel() and span], [1])
        self.array = self.tensor.to(ACCUMULATOR.get(self.dtype, self.dtype)).numpy()

    def at(self, offset, lanes=1, vectors=1):
        assert 0 <= offset <= len(self.array) - lanes * vectors, "out of bounds"
        size = self.dtype.itemsize
        assert (self.tensor.data_ptr() + int(offset) * size) % min(16, lanes * size) == 0, "misaligned"
        return self.array[offset : offset + lanes * vectors]

    def __getitem__(self, offset):
        value = self.at(offset)[0]
        return value if self.dtype.is_floating_point else int(value)

    def __setitem__(self, offset, value):
        self.at(offset)[:] = np.array(value).astype(self.array.dtype)  # which wraps, as a store does

    def write_back(self):
        if self.dtype.itemsize == 2:
            self.tensor.data.copy_(torch.from_numpy(self.array))


def tile_ops(shape, float16, aligned):
    lanes, vectors = shape[:2]

    def store(pointer, offset, tail, tile):
        pointer.at(offset, lanes, vectors)[:] = tile

    return tiles.TileOps(
        full=lambda pointer, value: np.full(
            lanes * vectors, value, np.float32 if pointer is None else pointer.array.dtype
        ),
        load=lambda pointer, offset, tail: pointer.at(offset, lanes, vectors).copy(),
        store=store,
        rounded=lambda pointer, tile: (
            torch.tensor(tile).to(pointer.dtype).to(ACCUMULATOR[pointer.dtype]).numpy()
        ),
        where=np.where,
        differs=lambda left, right: (left < right) | (left > right),
        with_nans=lambda tile, source: np.where(np.isnan(source), source, tile),
        add_up=np.sum,
        given=lambda pointer: pointer is not None,
    )


def warp_exchange(lanes):
    groups = defaultdict(lambda: (threading.Barrier(lanes, timeout=60), {}))
    lock = threading.Lock()

    def exchange(value, distance):
        thread = threading.current_thread()
        with lock:
            barrier, values = groups[thread.blockIdx.x, thread.threadIdx.y]
        own = values.setdefault(thread.threadIdx.x, [])
        own.append(value)
        barrier.wait()
        return values[thread.threadIdx.x ^ distance][len(own) - 1]

    return exchange


LOCK = threading.Lock()


def increment(counts, offset):
    with LOCK:
        counts[offset] += 1
        return counts[offset] - 1


def install(monkeypatch):
    def start(kernel, blocks, block, arguments):
        body, dtype = launch.body_and_signature(kernel)[0], kernel[1]
        pointees = {Data: dtype, Real: ACCUMULATOR.get(dtype), Int32: torch.int32, Int64: torch.int64}
        values = []
        for value, kind in zip(arguments, list(body.__annotations__.values())[:-1], strict=True):
            assert type(value) is int if kind is int else value is None or value.dtype == pointees[kind]
            values.append(Pointer(value) if torch.is_tensor(value) else value)
        monkeypatch.setattr(launch, "exchange", warp_exchange(block[0]))
        simulate(body, blocks, block, values)
        for value in values:
            if isinstance(value, Pointer):
                value.write_back()

    for name in "find_piece", "items", "lane_of", "_share", "largest", "_nothing":
        monkeypatch.setattr(launch, name, getattr(launch, name).py_func)
    monkeypatch.setitem(beats.py_func.__globals__, "beats", beats.py_func)
    monkeypatch.setattr(launch, "increment", increment)
    monkeypatch.setattr(launch, "host_memory", lambda size: torch.full((size,), 2**62))
    monkeypatch.setattr(launch, "wait", lambda like: None)
    monkeypatch.setattr(survey, "_thread", threading.local())
    # Each simulated thread is a real one, so these limits are met sooner.
    monkeypatch.setattr(survey, "MOST_PARTS", 2)
    monkeypatch.setattr(structure, "FEW_COMPARISONS", 3000)
    # The simulator polls its threads, which would starve those at a barrier.
    monkeypatch.setattr(BlockThread, "is_alive", lambda thread: thread.join())
    monkeypatch.setattr(launch, "cuda", ThisThread())
    monkeypatch.setattr(launch, "start", start)
    monkeypatch.setattr(tiles, "tile_ops", tile_ops)
    monkeypatch.setattr(gnnfast_kernels, "cpu", gnnfast_kernels.cuda)


class ThisThread:
    """The `cuda` module, as the helpers see it from a simulated thread."""

    def __getattr__(self, name):
        thread = threading.current_thread()
        return Dim3(*thread._manager._block_dim) if name == "blockDim" else getattr(thread, name)


def simulate(body, blocks, block, values):
    def quietly():
        with np.errstate(all="ignore"):
            body(*values)

    FakeCUDAKernel(quietly, device=False)[blocks, block]()

"""What kernels are given: typed pointers, and the CSR arrays that own them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from numba import types
from torch import Tensor

# Indices are stored in 32 bits. Offsets into features are computed in 64.
MAX_COUNT = 2**31 - 1

# The type in which sums of each supported feature type are held.
ACCUMULATOR = {
    torch.float32: torch.float32,
    torch.float64: torch.float64,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}

# Numba has no half types on the CPU, so two integer types stand for their bits.
FLOAT16, BFLOAT16 = types.int16, types.uint16
ELEMENT = {
    torch.float32: types.float32,
    torch.float64: types.float64,
    torch.float16: FLOAT16,
    torch.bfloat16: BFLOAT16,
    torch.int32: types.int32,
    torch.int64: types.int64,
}

Body = Callable[..., None]


class Pointer:
    """A kernel parameter that is passed a contiguous tensor, or None for a null pointer."""

    __getitem__: Callable[..., Any]
    __setitem__: Callable[..., None]


class Data(Pointer):
    """Points to the type that the kernel is specialised for."""


class Real(Pointer):
    """Points to that type's accumulator."""


class Int32(Pointer):
    """Points to int32."""


class Int64(Pointer):
    """Points to int64."""


def parameter_types(body: Body, dtype: torch.dtype) -> list[types.Type]:
    """The Numba types that a kernel's annotations stand for."""
    pointees = {Data: dtype, Real: ACCUMULATOR.get(dtype, dtype), Int32: torch.int32, Int64: torch.int64}
    return [
        types.int64 if kind is int else types.CPointer(ELEMENT[pointees[kind]])
        for name, kind in body.__annotations__.items()
        if name != "return"
    ]


class Csr(NamedTuple):
    """Row i has the entries rowptr[i] to rowptr[i + 1], and entry e lies in column col[e].

    Kernels trust these int32 arrays, so they must come from `copy_index` or from another kernel.
    """

    rows: int
    entries: int  # at least rowptr[rows], and at most the length of col
    longest: int  # no row has more entries
    rowptr: Tensor | None  # None: row i has the one entry i, or none if col[i] is negative
    col: Tensor | None  # None: entry e lies in column e
    perm: Tensor | None = None  # the edge that each entry came from; None: edge e, or not asked for


class Survey(NamedTuple):
    """What `copy_index` saw in one row of an index. An empty row has low 0 and high -1."""

    low: int
    high: int
    ascending: bool
    longest: int  # no value occurs more often

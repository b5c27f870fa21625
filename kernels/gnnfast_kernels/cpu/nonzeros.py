"""Turns a dense matrix that is mostly zero into CSR arrays, reading it once."""

from array import array
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from torch import Tensor

from ..buffers import ACCUMULATOR, MAX_COUNT, Body, Data, Int32, Int64, Real
from ..tiles import Shape, given
from .launch import launch, rolled, toolkit
from .memory import empty

# Columns per word of the bit mask, and so the least width.
WORD = 64
# Rows that are read to decide whether to read the rest.
SAMPLE = 8


@intrinsic
def nonzero_bits(_: Any, pointer: types.CPointer, offset: types.Type) -> Any:
    """Bit k says whether pointer[offset + k] is other than +0 and -0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.IntType(pointer.dtype.bitwidth), WORD)
        place = builder.bitcast(builder.gep(values[0], [values[1]]), vector.as_pointer())
        bits = builder.load(place, align=1)
        return builder.bitcast(
            builder.icmp_unsigned("!=", builder.add(bits, bits), vector(None)), ir.IntType(WORD)
        )

    return types.uint64(pointer, types.int64), generate


@intrinsic
def count_ones(_: Any, word: types.Type) -> Any:
    return types.int64(types.uint64), lambda c, builder, s, values: builder.ctpop(values[0])


def build_scan(dtype: torch.dtype) -> Body:
    ops = toolkit(Shape(1, 1, True))[0]
    load, add_up = ops.load, ops.add_up

    def scan(
        first: int, last: int, step: int, width: int, x: Data, mask: Int64, rowptr: Int64,
        index: Int32, values: Real, differs: Int64,
    ) -> None:  # fmt: skip
        """Counts each row's non-zeros into `rowptr`, or, given `differs`, compares them with known ones."""
        words = (width + WORD - 1) // WORD
        for row in range(first, last):
            count = 0
            for word in range(words):
                rolled()
                column = min(word * WORD, width - WORD)
                bits = nonzero_bits(x, row * step * width + column) >> word * WORD - column
                count += count_ones(bits)
                if given(mask):
                    mask[row * words + word] = bits
            if not given(differs):
                rowptr[row + 1] = count
                continue
            for e in range(rowptr[row], rowptr[row + 1]):
                rolled()
                count -= 1 if add_up(load(x, row * width + index[e], 0)) == values[e] else width + 1
            if count:
                differs[0] = 1

    return scan


def build_extract(dtype: torch.dtype) -> Body:
    ops = toolkit(Shape(1, 1, True))[0]
    load, add_up = ops.load, ops.add_up

    def extract(
        first: int, last: int, total: int, width: int, x: Data, mask: Int64, rowptr: Int64,
        index: Int32, values: Real,
    ) -> None:  # fmt: skip
        words = (width + WORD - 1) // WORD
        for row in range(first, last):
            place = rowptr[row]
            for word in range(words):
                bits = mask[row * words + word]
                while bits:
                    index[place] = word * WORD + trailing_zeros(bits)
                    bits &= bits - 1
                    place += 1
            for e in range(rowptr[row], place):
                rolled()
                index[total + e] = row
                values[e] = add_up(load(x, row * width + index[e], 0))

    return extract


def nonzeros(x: Tensor, density: float) -> tuple[Tensor, Tensor, Tensor] | None:
    """The rowptr, (column, row) pairs and values of x's non-zeros, or None if over `density` are."""
    rows, width = x.shape
    if rows < SAMPLE or width < WORD:
        return None
    scan = (build_scan, x.dtype)
    sample = array("q", bytes(8 * (SAMPLE + 1)))
    launch(scan, SAMPLE, 0, (rows // SAMPLE, width, x, None, sample.buffer_info()[0], None, None, None))
    if sum(sample) > density * SAMPLE * width:
        return None
    mask, rowptr = (
        empty(rows, -(-width // WORD), torch.int64, x),
        torch.zeros(rows + 1, dtype=torch.int64, device="cpu"),
    )
    launch(scan, rows, rows * width, (1, width, x, mask, rowptr, None, None, None))
    total = int(rowptr.cumsum_(0)[-1])
    if total > min(density * rows * width, MAX_COUNT):
        return None
    index, values = empty(2, total, torch.int32, x), x.new_empty(total, dtype=ACCUMULATOR[x.dtype])
    launch((build_extract, x.dtype), rows, rows * width, (total, width, x, mask, rowptr, index, values))
    return rowptr, index, values


def holds(x: Tensor, rowptr: Tensor, index: Tensor, values: Tensor) -> bool:
    """Whether x has exactly the non-zeros that `nonzeros` found in a matrix of its shape."""
    (rows, width), differs = x.shape, array("q", [values.dtype != ACCUMULATOR[x.dtype]])
    arguments = (1, width, x, None, rowptr, index, values, differs.buffer_info()[0])
    if not differs[0]:
        launch((build_scan, x.dtype), rows, rows * width, arguments)
    return not differs[0]

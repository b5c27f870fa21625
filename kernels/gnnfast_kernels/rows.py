"""What the kernels that reduce CSR rows share, and what they need from a back end.

A row longer than the back end's PIECE is cut into pieces of that length, counted from the row's
start. A first launch reduces every whole piece into a scratch row. The second combines a row's
pieces in order and adds the entries left over. So hubs are spread over all threads, and the order
of additions does not depend on how many threads there are.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .buffers import Int32
from .tiles import Shape, TileOps


class Walk(NamedTuple):
    """How a thread finds its work, as functions that a kernel can call."""

    items: Any  # items(first, last): the part of that range that is this thread's
    tiles: Any  # tiles(): the first tile of a row that is this thread's, and the step to its next
    share: Any  # share(value): the sum of `value` over the threads that work on this item
    prefetch: Any  # prefetch(pointer, offset): ask for a tile ahead of its use
    rolled: Any  # rolled(): keep the enclosing loop from being unrolled, where that would slow it
    find_piece: Any


class Target(Protocol):
    """A back end's launch module.

    A `kernel` is a tuple of a function that builds a body, and that function's arguments. The first
    of those is the dtype that `Data` stands for. Each distinct tuple is compiled on its first launch.
    """

    PIECE: int
    PREFETCH_BYTES: int
    SHORT: int  # if no row is longer, a kernel is compiled without the code for pieces

    def empty(self, rows: int, width: int, dtype: torch.dtype, like: Tensor) -> Tensor: ...

    def tile_shape(self, width: int, dtype: torch.dtype, live: int, rows: int) -> Shape: ...

    def toolkit(self, shape: Shape) -> tuple[TileOps, Walk]: ...

    def launch_rows(
        self, kernel: tuple[Any, ...], items: int, entries: int, width: int, arguments: tuple[Any, ...]
    ) -> None: ...


def lookahead(target: Target, width: int, dtype: torch.dtype) -> int:
    """How many entries ahead to prefetch. A very wide row is read a tile at a time."""
    return min(48, target.PREFETCH_BYTES // min(width * dtype.itemsize, 800))


def find_piece(rowptr: Int32, rows: int, slot: int, piece: int) -> tuple[int, int]:
    """The row and first entry of the whole piece that starts in block `slot` of the entries.

    At most one does, and it covers the block's last entry. If none does, the entry is -1.
    """
    last = (slot + 1) * piece - 1
    row, above = 0, rows
    while above - row > 1:
        middle = (row + above) >> 1
        if rowptr[middle] <= last:
            row = middle
        else:
            above = middle
    start = slot * piece + rowptr[row] % piece
    return row, start if start + piece <= rowptr[row + 1] and rowptr[row + 1] - rowptr[row] > piece else -1

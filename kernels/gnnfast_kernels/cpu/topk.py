"""The best-scoring nodes of each graph. Each graph is ranked on its own."""

import torch
from torch import Tensor

from ..buffers import Body, Csr, Data, Int32, Int64
from ..tiles import given
from .launch import launch
from .memory import empty

# Up to this size, counting the nodes that beat each node is faster than a radix sort, having no
# branches. A larger graph's part of the scratch row has room for the sort's 256 counters.
SMALL = 256
# The work of ranking a node, in units of an element that is streamed.
NODE_WORK = 100


def build_topk(dtype: torch.dtype) -> Body:
    bits = 8 * dtype.itemsize
    highest = 2 ** (bits - 1) - 1
    infinity = 0xFF << 23 if bits == 32 else 0x7FF << 52

    def topk(
        first: int, last: int, nodes: int, rowptr: Int32, col: Int32, score: Data, ends: Int64,
        keys: Data, ids: Int32, perm: Int64, label: Int32,
    ) -> None:  # fmt: skip
        for graph in range(first, last):
            start, stop = rowptr[graph], rowptr[graph + 1]
            base = ends[graph - 1] if graph else 0
            k = ends[graph] - base
            for p in range(start, stop):
                node = col[p] if given(col) else p
                # An integer that rises as the score falls. NaN comes first, and -0 equals 0.
                size = score[node] & highest
                keys[p] = -highest if size > infinity else size if score[node] < 0 else -size
                ids[p] = node
            small = stop - start <= SMALL
            here, there, counts = 0, nodes, 2 * nodes + start
            for byte in range(0 if small else bits // 8):
                shift, sign = 8 * byte, 128 if byte == bits // 8 - 1 else 0
                for digit in range(256):
                    ids[counts + digit] = 0
                for p in range(here + start, here + stop):
                    ids[counts + ((keys[p] >> shift & 255) ^ sign)] += 1
                total = start
                for digit in range(256):
                    total, ids[counts + digit] = total + ids[counts + digit], total
                for p in range(here + start, here + stop):
                    counter = counts + ((keys[p] >> shift & 255) ^ sign)
                    place = there + ids[counter]
                    ids[counter] += 1
                    keys[place], ids[place] = keys[p], ids[p]
                here, there = there, here
            for p in range(start, stop):
                rank = p - start
                if small:
                    rank = 0
                    for q in range(start, stop):
                        rank += keys[q] < keys[p] + (q < p)
                label[ids[p]] = base + rank if rank < k else -1
                if rank < k:
                    perm[base + rank] = ids[p]

    return topk


def topk(graphs: Csr, score: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """The best nodes of each graph g, up to place ends[g] of a list: best first, lower index first in a tie.

    Also returns each node's place in that list, or -1. `score` is float32 or float64.
    """
    nodes = graphs.entries
    bits = torch.int32 if score.dtype == torch.float32 else torch.int64
    perm, label = ends.new_empty(int(ends[-1]) if nodes else 0), torch.empty_like(score, dtype=torch.int32)
    keys, ids = empty(2, nodes, bits, score), empty(3, nodes, torch.int32, score)
    arguments = (nodes, graphs.rowptr, graphs.col, score, ends, keys, ids, perm, label)
    launch((build_topk, bits), graphs.rows, NODE_WORK * nodes, arguments)
    return perm, label

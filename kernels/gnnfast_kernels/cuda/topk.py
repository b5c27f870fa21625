"""The best-scoring nodes of each graph, with one thread for each node.

A node finds its place in a short run by counting the nodes that beat it. In graphs longer than a run,
later launches merge pairs of runs: a node finds how many of the other run beat it by bisection.
"""

import torch
from torch import Tensor

from ..buffers import Body, Csr, Data, Int32, Int64
from ..rows import Target
from ..tiles import Shape
from . import launch

# Counting over this many nodes takes less time than the launches that it saves.
RUN = 256


@launch.helper
def beats(score: Data, a: int, b: int) -> bool:
    """Whether node a comes before node b: NaN first, then by falling score, then by index."""
    x, y = score[a], score[b]
    if x != x or y != y:
        return x != x and (y == y or a < b)
    return x > y or (x == y and a < b)


def build_rank(dtype: torch.dtype, target: Target) -> Body:
    ops, walk = target.toolkit(Shape(1, 1, True))
    given, items = ops.given, walk.items

    def rank(
        first: int, last: int, graphs: int, run: int, merges: int, rowptr: Int32, ids: Int32, score: Data,
        ends: Int64, next_ids: Int32, perm: Int64, label: Int32,
    ) -> None:  # fmt: skip
        first, last = items(first, last)
        for p in range(first, last):
            graph, above = 0, graphs
            while above - graph > 1:
                middle = (graph + above) >> 1
                graph, above = (middle, above) if rowptr[middle] <= p else (graph, middle)
            start, stop = rowptr[graph], rowptr[graph + 1]
            node = ids[p] if given(ids) else p
            own = (p - start) // run
            if merges:
                other = min(start + (own ^ 1) * run, stop)
                low, high = other, min(other + run, stop)
                while low < high:
                    middle = (low + high) >> 1
                    low, high = (middle + 1, high) if beats(score, ids[middle], node) else (low, middle)
                place = p - (own & 1) * run + low - other
            else:
                place = start + own * run
                for q in range(place, min(place + run, stop)):
                    place += beats(score, ids[q] if given(ids) else q, node)
            if given(next_ids):
                next_ids[place] = node
            else:
                place += (ends[graph - 1] if graph else 0) - start
                label[node] = place if place < ends[graph] else -1
                if place < ends[graph]:
                    perm[place] = node

    return rank


def topk(graphs: Csr, score: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """See `cpu.topk`."""
    nodes, ids = graphs.entries, graphs.col
    perm, label = ends.new_empty(int(ends[-1]) if nodes else 0), torch.empty_like(score, dtype=torch.int32)
    run, ordered, merges = RUN, 0, 0
    while ordered < graphs.longest:
        ordered = run << merges
        next_ids = torch.empty_like(label) if ordered < graphs.longest else None
        arguments = (graphs.rows, run, merges, graphs.rowptr, ids, score, ends, next_ids, perm, label)
        launch.launch((build_rank, score.dtype, launch), nodes, 1, arguments)
        ids, run, merges = next_ids, ordered, 1
    return perm, label

"""Per-graph top-k selection, and the subgraph that it leaves."""

import functools

import torch
from torch import Tensor
from torch_geometric.nn.pool.connect.filter_edges import filter_adj

from gnnfast_kernels.buffers import ACCUMULATOR

from ..edges import Edges, Matrix
from ..route import DIRECT, readable, route
from ..structure import Structure

# For graphs below this size, looking the counts up takes one operation in place of six.
TABLE_SIZE = 1024


def top_nodes(graphs: Matrix, score: Tensor, ratio: float) -> tuple[Tensor, Tensor | None]:
    """The best nodes of each graph, by graph and then by falling score; and maybe each node's new label.

    `graphs` has a row for each graph and a column for each node. NaN ranks first, and the lower index
    wins a tie. A label is a node's place among the best, or -1.
    """
    edges, score = graphs.edges, score.detach()
    if score.shape != (graphs.cols,):
        raise ValueError(
            f"Expected a score for each of {graphs.cols} nodes, got the shape {list(score.shape)}"
        )
    if readable(score):
        graphs.check()
    if isinstance(edges, Structure) and route(score) == DIRECT:
        csr = edges.csr(graphs.rows, False, False, False)
        assert csr.rowptr is not None
        sizes, dtype = csr.rowptr.diff(), score.dtype
        if csr.longest < TABLE_SIZE:
            counts = _table(ratio, dtype, score.device).index_select(0, sizes)
        else:
            counts = _counts(sizes, ratio, dtype)
        return edges.kernels.topk(csr, edges.kernels.ready(score.type(ACCUMULATOR[dtype])), counts.cumsum(0))
    batch = edges.tensor.long()
    sizes = batch.new_zeros(graphs.rows).index_add(0, batch, torch.ones_like(batch))
    order = score.argsort(descending=True, stable=True)
    batch, by_graph = batch[order].sort(stable=True)
    rank = torch.arange(batch.shape[0], device=batch.device) - (sizes.cumsum(0) - sizes)[batch]
    return order[by_graph[rank < _counts(sizes, ratio, score.dtype)[batch]]], None


@functools.lru_cache(32)
def _table(ratio: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return _counts(torch.arange(TABLE_SIZE, device="cpu"), ratio, dtype).to(device)


def _counts(sizes: Tensor, ratio: float, dtype: torch.dtype) -> Tensor:
    """How many nodes graphs of these sizes keep. As in PyG, the product is rounded to the score's dtype."""
    if ratio >= 1:
        return sizes.clamp(max=int(min(ratio, 2**31 - 1)))
    wanted = (sizes.to(dtype) * float(ratio)).ceil()
    if dtype == torch.float16:  # which ends at 65,504
        wanted = torch.where(wanted.isfinite(), wanted.float(), (sizes * float(ratio)).ceil())
    return wanted.long().clamp(min=0).minimum(sizes)


def subgraph(
    edges: Edges, edge_attr: Tensor | None, perm: Tensor, label: Tensor | None, nodes: int
) -> tuple[Tensor, Tensor | None]:
    """The edges between the nodes `perm`, in their old order, with node perm[i] renamed i."""
    if readable(perm):
        edges.check(nodes, nodes)
    if not isinstance(edges, Structure) or route(perm) != DIRECT:
        return filter_adj(edges.tensor, edge_attr, perm, num_nodes=nodes)
    if label is None:
        label = edges.tensor.new_full((nodes,), -1)
        label[perm] = torch.arange(perm.shape[0], dtype=label.dtype, device=label.device)
    edge_index, kept = edges.kernels.filter_edges(edges.tensor, label, edge_attr is not None)
    return edge_index, None if edge_attr is None else edge_attr.index_select(0, kept)

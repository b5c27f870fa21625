"""The top-k pooling of Gao and Ji, and of Cangea and others."""

from functools import partial
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.nn.pool.connect import FilterEdges
from torch_geometric.nn.pool.select import SelectTopK

from gnnfast_kernels.buffers import ACCUMULATOR

from ..adjacency import from_edge_list
from ..edges import Matrix
from ..graph import Graph
from ..inputs import as_index, check_device
from ..ops.aggregate import aggregate
from ..ops.rows import DERIVATIVES, keep_best
from ..ops.scatter import grouping
from ..ops.select import subgraph, top_nodes
from ..route import DIRECT, readable, route
from .base import DropIn, check_width, untouched

# PyG keeps every node within this of its graph's best, so that `min_score` empties no graph.
TOLERANCE = 1e-7
ACTIVATIONS = {torch.nn.Tanh: torch.tanh, torch.nn.Sigmoid: torch.sigmoid}


class TopKPooling(DropIn, torch_geometric.nn.TopKPooling):
    """PyG's `TopKPooling`: keeps each graph's best-scoring nodes, scaled by their scores.

    Takes x [N, F], `edge_index` [2, E] and optionally `edge_attr` [E, ...], `batch` [N] and `attn`.
    Returns x, edge_index, edge_attr, batch, perm and score for the nodes that stay.

    >>> x, edge_index, _, batch, perm, score = TopKPooling(3, 0.5)(torch.rand(4, 3), torch.tensor([[0], [1]]))
    >>> x.shape
    torch.Size([2, 3])
    """

    pyg_class = torch_geometric.nn.TopKPooling

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | Graph,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        attn: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor, Tensor]:
        if not isinstance(x, Tensor) or x.dim() == 0:
            raise TypeError(f"Expected 'x' to be a tensor with a row for each node, got {x!r:.60}")
        nodes, attn = x.shape[0], x if attn is None else attn
        batch = (
            x.new_zeros(nodes, dtype=torch.long) if batch is None else as_index(batch, "batch", 1, x.device)
        )
        way = route(x, attn, batch)
        matrix, edge_weight = from_edge_list(edge_index, way, x.device, nodes, nodes, False)
        edge_attr = edge_weight if edge_attr is None else edge_attr
        graphs = grouping(x, batch, 0, None, "batch")
        _check_rows(attn, "attn", nodes, x.device)
        if edge_attr is not None:
            _check_rows(edge_attr, "edge_attr", matrix.edges.tensor.shape[1], x.device)
        if self._needs_parent(x, attn):
            if readable(x):
                matrix.check()
                graphs.check()
            return super().forward(x, matrix.edges.tensor.long(), edge_attr, batch.long(), attn)

        select, label = self.select, None
        weight, act, choose = select.weight, select.act, partial(top_nodes, graphs, ratio=select.ratio)
        act = ACTIVATIONS[type(act)] if type(act) in ACTIVATIONS and untouched(act) else act
        if (
            select.min_score is None
            and attn is x
            and way == DIRECT
            and _fuses(x, weight, act, self.multiplier)
        ):
            out, score, perm, label = keep_best(x, weight, act, self.multiplier, choose)
        else:
            attn = attn.unsqueeze(1) if attn.dim() == 1 else attn
            if 1 not in (attn.shape[1], weight.shape[1]):
                check_width(attn, weight.shape[1])
            score = (attn * weight).sum(dim=-1)
            if select.min_score is None:
                score = act(score / weight.norm(p=2, dim=-1))
                perm, label = choose(score)
            else:
                score, best = _softmax(score, graphs, batch)
                perm = (score > (best - TOLERANCE).clamp(max=select.min_score)[batch]).nonzero().view(-1)
            score = score.index_select(0, perm)
            out = x.index_select(0, perm) * (self.multiplier * score).unsqueeze(1)
        edge_index, edge_attr = subgraph(matrix.edges, edge_attr, perm, label, nodes)
        return out, edge_index, edge_attr, batch.index_select(0, perm).long(), perm, score

    def _needs_parent(self, x: Any, attn: Any) -> str | None:
        select, connect = self.select, self.connect
        if type(select) is not SelectTopK or type(connect) is not FilterEdges:
            return "select or connect was replaced"
        if not (untouched(select) and untouched(connect)):
            return "select or connect has a hook"
        if x is not None and not (x.dim() == 2 and attn.dim() <= 2 and x.dtype in ACCUMULATOR):
            return "the features are not a floating-point matrix"
        return None

    def why_not(self, x: Any = None, *args: Any, **kwargs: Any) -> str | None:
        way = DIRECT if x is None else route(x)
        return self._needs_parent(x, x) or (None if way == DIRECT else way)


def _fuses(x: Tensor, weight: Tensor, act: Any, multiplier: Any) -> bool:
    alike = weight.shape == (1, x.shape[1]) and weight.dtype == x.dtype and weight.device == x.device
    return alike and act in DERIVATIVES and not isinstance(multiplier, Tensor) and route(weight) == DIRECT


def _softmax(score: Tensor, graphs: Matrix, batch: Tensor) -> tuple[Tensor, Tensor]:
    """The softmax of the scores within each graph, and each graph's largest."""
    score = (score - aggregate(graphs, score.detach(), "max")[batch]).exp()
    score = score / (aggregate(graphs, score, "sum") + 1e-16)[batch]
    return score, aggregate(graphs, score.detach(), "max")


def _check_rows(tensor: Any, name: str, rows: int, device: torch.device) -> None:
    if not isinstance(tensor, Tensor) or tensor.dim() == 0 or tensor.shape[0] != rows:
        got = f"the shape {list(tensor.shape)}" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise ValueError(f"Expected '{name}' to be a tensor with {rows} rows, got {got}")
    check_device(tensor, name, device)

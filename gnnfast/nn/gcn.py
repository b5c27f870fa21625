"""The graph convolution of Kipf and Welling."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj

from ..adjacency import is_sparse
from ..edges import Matrix
from ..graph import Graph
from ..ops.aggregate import aggregate, prepare_weight
from ..ops.dense import as_sparse, linear, transposed
from ..ops.spmm import spmm
from ..ops.sums import sum_neighbours
from .base import DropIn, check_width, parameters_of
from .conv import Conv, aggregates_first


class GCNConv(DropIn, Conv, torch_geometric.nn.GCNConv):
    """PyG's `GCNConv`: D^-1/2 (A + I) D^-1/2 x W + b, with the same arguments and parameters.

    Takes x of shape [..., N, in_channels] and returns [..., N, out_channels]. `edge_index` may also be
    a `Graph`. The normalised graph is always cached and always checked, so `cached` changes nothing.

    >>> GCNConv(3, 8)(torch.ones(4, 3), torch.tensor([[0, 1, 2], [1, 2, 3]])).shape
    torch.Size([4, 8])
    """

    pyg_class = torch_geometric.nn.GCNConv

    def forward(self, x: Tensor, edge_index: Adj | Graph, edge_weight: Tensor | None = None) -> Tensor:
        if self._needs_messages(x, edge_index) or x is None:
            out = self._pass_messages(x, edge_index, edge_weight)
        else:
            out = self._convolve(x, *self._normalised(x, edge_index, edge_weight))
        if self.cached and self.normalize and not torch.compiler.is_compiling():
            # Holding the graph keeps its entry in the cache.
            kept = isinstance(edge_index, (Tensor, Graph))
            self.__dict__["_cached_edge_index" if kept else "_cached_adj_t"] = edge_index, None
        return out

    def _normalised(self, x: Tensor, adj: Any, edge_weight: Tensor | None) -> tuple[Matrix, Tensor | None]:
        matrix, weight = self._matrix(adj, x, x.shape[-2])
        sparse = is_sparse(adj)
        weight = prepare_weight(matrix, weight if sparse or edge_weight is None else edge_weight)
        if not self.normalize:
            return matrix, weight
        # PyG's rules. An edge list keeps one loop per node, with its weight, and is `improved` only if
        # it has weights. A torch.sparse matrix adds to its loops, and a SparseTensor replaces them.
        loops = self.add_self_loops
        fill = 0.0 if not loops else 2.0 if self.improved and (sparse or weight is not None) else 1.0
        skip_loops = loops and not (sparse and isinstance(adj, Tensor))
        return Matrix(*matrix[:4], skip_loops, fill, loops and not sparse, "gcn"), weight

    def _convolve(self, x: Tensor, matrix: Matrix, edge_weight: Tensor | None) -> Tensor:
        parameters, bias = parameters_of(self.lin, x), self.bias
        if (
            parameters is not None
            and parameters[1] is None
            and (edge_weight is None or edge_weight.dtype == x.dtype)
            and (bias is None or bias.dtype == x.dtype)
        ):
            weight = parameters[0]
            check_width(x, weight.shape[1])
            if x.layout != torch.strided:
                h = self.lin(x) if x.requires_grad else spmm(x, transposed(weight))
            elif (nonzeros := as_sparse(x, weight.shape[0])) is None and aggregates_first(matrix, x, weight):
                return linear(sum_neighbours(matrix, x, edge_weight), weight, bias)
            else:
                h = linear(nonzeros or x, weight)
            return sum_neighbours(matrix, h, edge_weight, bias)
        h = self.lin(x)
        if edge_weight is not None or self.normalize:  # PyG's unit weights have x's dtype
            h = h.to(torch.promote_types(h.dtype, x.dtype if edge_weight is None else edge_weight.dtype))
        out = aggregate(matrix, h, "sum", edge_weight, -2)
        return out if bias is None else out + bias

    def _needs_messages(self, x: Any, adj: Any) -> str | None:
        reason = super()._needs_messages(x, adj)
        return reason or (
            None if self._reductions() == ["sum"] else f"the aggregation {self.aggr} is not a sum"
        )

    def _pass_messages(self, x: Any, adj: Any, edge_weight: Tensor | None) -> Tensor:
        if edge_weight is None and isinstance(adj, Graph):
            edge_weight = adj.edge_weight
        self.__dict__.update(_cached_edge_index=None, _cached_adj_t=None)
        return super().forward(x, self._for_pyg(adj, x), edge_weight)

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        return spmm(adj_t, x, self.aggr)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cached_edge_index": None, "_cached_adj_t": None}

"""The GraphSAGE convolution of Hamilton, Ying and Leskovec."""

from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, Size

from ..adjacency import declared_size, is_sparse
from ..graph import Graph
from ..inputs import check_features
from ..ops.aggregate import aggregate, averaged, prepare_weight
from ..ops.dense import as_sparse, linear
from ..ops.short import short_cut
from ..ops.spmm import spmm
from ..ops.sums import sum_neighbours
from .base import DropIn, check_width, parameters_of
from .conv import Conv, aggregates_first


class SAGEConv(DropIn, Conv, torch_geometric.nn.SAGEConv):
    """PyG's `SAGEConv`: lin_l(aggr of the neighbours) + lin_r(x), with the same arguments and parameters.

    Takes x of shape [..., N, in_channels], or a pair of source and target features, and returns one row
    of `out_channels` per target. `edge_index` may also be a `Graph`, whose weights scale the neighbours.

    >>> SAGEConv(3, 8, aggr="max")(torch.ones(4, 3), torch.tensor([[0, 1, 2], [1, 2, 3]])).shape
    torch.Size([4, 8])
    """

    pyg_class = torch_geometric.nn.SAGEConv

    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj | Graph, size: Size = None) -> Tensor:
        pair: Any = x if isinstance(x, (tuple, list)) else (x, x)
        rows = None if is_sparse(edge_index) else self._count_targets(pair, edge_index, size)
        if self._needs_messages(pair[0], edge_index) or pair[0] is None:
            if isinstance(edge_index, Graph) and edge_index._weight is not None:
                raise ValueError(f"SAGEConv cannot use a Graph's weights here: {self.why_not(x, edge_index)}")
            return super().forward(x, self._for_pyg(edge_index, pair[0], rows), size)
        neighbours, root = pair[0], pair[1] if self.root_weight else None
        check_features(neighbours)
        if self.project:
            parameters = parameters_of(self.lin, neighbours)
            if parameters:
                check_width(neighbours, parameters[0].shape[1])
            neighbours = (
                linear(neighbours, *parameters, relu=True) if parameters else self.lin(neighbours).relu()
            )
        out = self._convolve(edge_index, neighbours.shape[-2] if rows is None else rows, neighbours, root)
        return F.normalize(out, p=2.0, dim=-1) if self.normalize else out

    def _count_targets(self, pair: Any, adj: Any, size: Size) -> int | None:
        counts = list(declared_size(adj) or size or (None, None))
        for k in 0, 1:
            if isinstance(pair[k], Tensor) and -pair[k].dim() <= self.node_dim < pair[k].dim():
                found = pair[k].shape[self.node_dim]
                if counts[k] is not None and counts[k] != found:
                    raise ValueError(f"Encountered features for {found} nodes, but expected size {counts[k]}")
                counts[k] = found
        return counts[1 if self.flow == "source_to_target" else 0]

    def _convolve(self, adj: Any, rows: int, x: Tensor, root: Tensor | None) -> Tensor:
        reductions = self._reductions() or []
        if len(reductions) == 1 and type(adj) is Tensor and adj.dim() == 2:
            out = short_cut(x, adj, rows, reductions[0], self.flow != "source_to_target")
            if out is not None:
                return self._update(out, root, self._weights(out, root, rows))
        matrix, edge_weight = self._matrix(adj, x, rows)
        # PyG uses a matrix's values only in its fused torch.sparse product.
        weighted = isinstance(adj, Graph) or (self.fuse and isinstance(adj, Tensor))
        edge_weight = prepare_weight(matrix, edge_weight, torch.is_grad_enabled()) if weighted else None
        weights, root_nonzeros = self._weights(x, root, matrix.rows), None
        if weights is not None:
            weight, bias, root_weight = weights
            root_nonzeros = None if root is None else as_sparse(root, weight.shape[0])
            if reductions == ["sum"] or reductions == ["mean"]:
                check_width(x, weight.shape[1])
                nonzeros = root_nonzeros if root is x else as_sparse(x, weight.shape[0])
                if nonzeros is not None or not aggregates_first(matrix, x, weight):
                    own = None if root is None else linear(root_nonzeros or root, root_weight)
                    matrix = averaged(matrix) if reductions == ["mean"] else matrix
                    return sum_neighbours(matrix, linear(nonzeros or x, weight), edge_weight, bias, own)
        out = self._combine([aggregate(matrix, x, each, edge_weight, -2) for each in reductions])
        return self._update(out, root, weights, root_nonzeros)

    def _weights(self, x: Tensor, root: Tensor | None, rows: int) -> tuple[Tensor, Any, Any] | None:
        """lin_l's weight and bias, and lin_r's weight, if both modules can be bypassed."""
        left = parameters_of(self._modules.get("lin_l"), x)
        if left is None or root is None:
            return left and (*left, None)
        right = parameters_of(self._modules.get("lin_r"), root)
        if right is None or right[1] is not None or root.shape[0] != rows:
            return None
        check_width(root, right[0].shape[1])
        return *left, right[0]

    def _update(self, out: Tensor, root: Tensor | None, weights: Any, root_nonzeros: Any = None) -> Tensor:
        """lin_l(out) + lin_r(root)"""
        if weights is None:
            out = self.lin_l(out)
            return out if root is None else out + self.lin_r(root)
        weight, bias, root_weight = weights
        check_width(out, weight.shape[1])
        if root_nonzeros is not None:
            return linear(root_nonzeros, root_weight, bias, out, weight)
        return linear(out, weight, bias, root, root_weight)

    def propagate(self, edge_index: Any, size: Any = None, **kwargs: Any) -> Tensor:
        x = kwargs.get("x")
        if self.flow != "source_to_target" and not self.explain and isinstance(x, (tuple, list)):
            # The `propagate` that PyG generates sends the first of a pair, whatever the flow.
            size, kwargs["x"] = None, (x[0], x[0])
        return super().propagate(edge_index, size, **kwargs)

    def message_and_aggregate(self, adj_t: Adj, x: OptPairTensor) -> Tensor:
        return spmm(adj_t if isinstance(adj_t, Tensor) else adj_t.set_value(None), x[0], self.aggr)

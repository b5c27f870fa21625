"""GraphSAGE with the max-pooling aggregator."""

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import add_self_loops, remove_self_loops

from ..adjacency import is_sparse
from ..edges import Matrix
from ..graph import Graph
from ..ops.aggregate import aggregate
from ..ops.dense import linear
from .base import DropIn, check_width, parameters_of
from .conv import Conv


class PygMaxPoolSAGEConv(MessagePassing):
    """`MaxPoolSAGEConv` in PyG's message passing, as its reference and for what no kernel covers."""

    def __init__(self, in_channels: int, pool_channels: int, out_channels: int | None = None) -> None:
        super().__init__(aggr="max")
        self.in_channels, self.pool_channels = in_channels, pool_channels
        self.out_channels = in_channels if out_channels is None else out_channels
        self.lin = torch.nn.Linear(in_channels, pool_channels)
        self.update_lin = torch.nn.Linear(pool_channels + in_channels, self.out_channels, bias=False)

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        self.update_lin.reset_parameters()

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        edge_index = add_self_loops(remove_self_loops(edge_index)[0], num_nodes=x.size(self.node_dim))[0]
        # propagate_type: (x: Tensor)
        pooled = self.propagate(edge_index, x=self.lin(x).relu())
        return self.update_lin(torch.cat([pooled, x], dim=-1)).relu()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.pool_channels}, {self.out_channels})"


class MaxPoolSAGEConv(DropIn, Conv, PygMaxPoolSAGEConv):
    """relu(update_lin([m, x])), where m[i] is the maximum of relu(lin(x[j])) over i and its neighbours j.

    Takes x of shape [..., N, in_channels] and an `edge_index` or a `Graph`, whose weights it ignores.
    `lin` has `pool_channels` outputs. The result has `out_channels`, by default `in_channels`.

    >>> MaxPoolSAGEConv(3, 16)(torch.ones(4, 3), torch.tensor([[0, 1, 2], [1, 2, 3]])).shape
    torch.Size([4, 3])
    """

    pyg_class = PygMaxPoolSAGEConv

    def forward(self, x: Tensor, edge_index: Tensor | Graph) -> Tensor:
        if not isinstance(x, Tensor) or is_sparse(edge_index):
            raise TypeError("MaxPoolSAGEConv takes one tensor of features, and an edge_index or a Graph")
        check_width(x, self.in_channels)
        if self._needs_messages(x, edge_index):
            return super().forward(x, self._for_pyg(edge_index, x))
        pool, update = parameters_of(self.lin, x), parameters_of(self.update_lin, x)
        h = linear(x, *pool, relu=True) if pool else self.lin(x).relu()
        edges, rows, cols, flip = self._matrix(edge_index, h, h.shape[-2])[0][:4]
        pooled = aggregate(Matrix(edges, rows, cols, flip, skip_loops=True, fill=1.0), h, "max", dim=-2)
        if update is None:
            return self.update_lin(torch.cat([pooled, x], dim=-1)).relu()
        left, right = update[0].split_with_sizes([self.pool_channels, self.in_channels], dim=1)
        return linear(pooled, left, update[1], x, right, relu=True)

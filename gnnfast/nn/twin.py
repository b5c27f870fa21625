"""The dense reference model on the sparse kernels."""

from torch import Tensor

from ..adjacency import from_edge_list
from ..edges import Matrix
from ..graph import Graph
from ..inputs import check_features
from ..ops.aggregate import prepare_weight
from ..ops.dense import as_sparse, linear
from ..ops.sums import sum_neighbours
from ..reference import DenseGCN, DenseGCNLayer
from ..route import route
from .base import check_width, parameters_of


class SparseGCNLayer(DenseGCNLayer):
    def forward(self, h: Tensor, edge_index: Tensor | Graph) -> Tensor:
        check_features(h)
        check_width(h, self.linear.in_features)
        matrix, weight = from_edge_list(edge_index, route(h), h.device, h.shape[0], h.shape[0], True)
        # The dense layer normalises by column sums, which are the row sums of the flipped matrix.
        matrix = Matrix(*matrix[:4], fill=1.0, norm="gcn", transposed=True)
        parameters = parameters_of(self.linear, h)
        h = linear(as_sparse(h, self.linear.out_features) or h, *parameters) if parameters else self.linear(h)
        return sum_neighbours(matrix, h, prepare_weight(matrix, weight)).relu_()


class SparseGCN(DenseGCN):
    """`DenseGCN`, taking an `edge_index` or a `Graph` for the adjacency. They share their `state_dict`."""

    layer = SparseGCNLayer

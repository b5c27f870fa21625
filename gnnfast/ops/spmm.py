"""The public sparse-dense product."""

from typing import Any

import scipy.sparse
import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from ..adjacency import from_edge_list, from_sparse, is_sparse
from ..edges import Matrix
from ..graph import Graph
from ..inputs import check_features, edges_for
from ..route import route
from .aggregate import REDUCTIONS, aggregate, prepare_weight


def spmm(adj: Any, x: Tensor, reduce: str = "sum") -> Tensor:
    """Row i of the result reduces adj[i, j] * x[j] over the entries of adj's row i. An empty row gives 0.

    Args:
        adj: a `Graph`, whose edge j -> i is the entry (i, j); or an [M, N] matrix as a torch.sparse
            tensor, a SciPy sparse matrix, a `SparseTensor` or an `EdgeIndex` of (row, column) pairs.
        x: [N], [N, F] or [..., N, F] floating-point features. The result has their dtype.
        reduce: "sum", "mean", "max" or "min". The mean divides by the number of entries.

    >>> spmm(Graph(torch.tensor([[0, 1], [2, 2]])), torch.tensor([1.0, 2.0, 4.0]))
    tensor([0., 0., 3.])
    """
    check_features(x)
    if reduce not in REDUCTIONS:
        raise ValueError(f"Expected 'reduce' to be 'sum', 'mean', 'max' or 'min', got {reduce!r}")
    if x.dim() == 0:
        raise ValueError("Expected 'x' to have a row for each node, got a scalar")
    dim = max(x.dim() - 2, 0)
    way, nodes = route(x), x.shape[dim]
    if isinstance(adj, Graph):
        matrix, weight = from_edge_list(adj, way, x.device, nodes, nodes, False)
    elif isinstance(adj, EdgeIndex):
        rows, cols = adj.get_sparse_size(0), adj.sparse_size(1)
        matrix, weight = from_edge_list(adj, way, x.device, rows, nodes if cols is None else cols, True)
    elif is_sparse(adj):
        matrix, weight = from_sparse(adj, way, x.device)
    elif scipy.sparse.issparse(adj) and adj.ndim == 2:
        matrix, weight = _from_scipy(adj, way, x.device)
    else:
        raise TypeError(
            f"Expected 'adj' to be a Graph, an EdgeIndex or a sparse matrix, got {type(adj).__name__}; "
            "wrap an edge_index in gnnfast.Graph"
        )
    if matrix.cols != nodes:
        raise ValueError(
            f"Expected 'x' to have a row for each of the {matrix.cols} columns of 'adj', got {nodes}"
        )
    weight = prepare_weight(matrix, weight, x.requires_grad and torch.is_grad_enabled())
    return aggregate(matrix, x, REDUCTIONS[reduce], weight, dim)


def _from_scipy(adj: Any, way: str, device: torch.device) -> tuple[Matrix, Tensor]:
    adj = adj if adj.format == "csc" else adj.tocsr()
    ptr, index, values = (
        torch.as_tensor(each, device=device) for each in (adj.indptr, adj.indices, adj.data)
    )
    rows, cols = adj.shape
    return Matrix(edges_for(way, index, ptr, rows + cols), rows, cols, adj.format == "csc"), values

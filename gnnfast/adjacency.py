"""Turns each kind of adjacency that users pass into a matrix and its weights."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from .edges import Matrix
from .graph import Graph
from .inputs import as_index, check_device, edges_for


def is_sparse(adj: Any) -> bool:
    """Whether `adj` is a sparse matrix, as opposed to a list of edges."""
    return adj.layout != torch.strided if isinstance(adj, Tensor) else isinstance(adj, SparseTensor)


def from_sparse(adj: Any, way: str, device: torch.device) -> tuple[Matrix, Tensor | None]:
    """A torch.sparse tensor or a torch_sparse SparseTensor. Duplicates in COO form are summed."""
    ptr, flip = None, False
    if isinstance(adj, SparseTensor):
        ptr, index, values = adj.csr()
    elif adj.dim() != 2 or adj.dense_dim() != 0:
        raise ValueError(f"Expected a sparse matrix with scalar entries, got the shape {list(adj.shape)}")
    elif adj.layout == torch.sparse_csr:
        ptr, index, values = adj.crow_indices(), adj.col_indices(), adj.values()
    elif adj.layout == torch.sparse_csc:
        ptr, index, values, flip = adj.ccol_indices(), adj.row_indices(), adj.values(), True
    elif adj.layout == torch.sparse_coo:
        if not adj.is_coalesced():  # which would fold an index that is out of range into another entry
            Matrix(edges_for("", adj._indices()), adj.size(0), adj.size(1), flip=True).check()
            adj = adj.coalesce()
        index, values, flip = adj.indices(), adj.values(), True
    else:
        raise ValueError(f"Expected a sparse matrix in COO, CSR or CSC layout, got {adj.layout}")
    check_device(index, "adj", device)
    rows, cols = adj.size(0), adj.size(1)
    return Matrix(edges_for(way, index, ptr, rows + cols), rows, cols, flip), values


def from_edge_list(
    adj: Any, way: str, device: torch.device, rows: int, cols: int, flip: bool
) -> tuple[Matrix, Tensor | None]:
    """A Graph, an EdgeIndex or an `edge_index`, as a matrix of the given size."""
    if isinstance(adj, Graph):
        check_device(adj._edges.tensor, "edge_index", device)
        if adj._size is not None and adj._size != max(rows, cols):
            raise ValueError(f"Expected features for the graph's {adj._size} nodes, got {max(rows, cols)}")
        return Matrix(adj._edges, rows, cols, flip), adj._weight
    index = as_index(adj, "edge_index", 2, device)
    return Matrix(edges_for(way, index, None, rows + cols), rows, cols, flip), None


def declared_size(adj: Any) -> tuple[int | None, int | None] | None:
    """The numbers of nodes behind the two rows of an EdgeIndex, where it knows them."""
    return adj.sparse_size() if isinstance(adj, EdgeIndex) else None

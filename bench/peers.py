"""The optional peers, and each library's best form of a graph."""

import importlib
import importlib.metadata
import os

import torch


def optional(name):
    try:
        return importlib.import_module(name)
    except (ImportError, OSError):
        return None


os.environ.setdefault("DGLBACKEND", "pytorch")
dgl, torch_sparse, torch_scatter = map(optional, ("dgl", "torch_sparse", "torch_scatter"))


def versions():
    names = ["torch", "torch_geometric", "numba", "scipy"]
    names += [each.__name__ for each in (dgl, torch_sparse, torch_scatter) if each]
    return {name: importlib.import_module(name).__version__ for name in names}


def csr(edge_index, nodes, weight=None, dtype=torch.float32, index_dtype=torch.int64):
    """adj_t in CSR layout, with sorted columns. Duplicate edges stay separate entries."""
    order = (edge_index[1] * nodes + edge_index[0]).argsort(stable=True)
    source, target = edge_index[:, order]
    rowptr = torch.searchsorted(target, torch.arange(nodes + 1, device=target.device))
    values = torch.ones_like(order, dtype=dtype) if weight is None else weight[order]
    return torch.sparse_csr_tensor(rowptr.to(index_dtype), source.to(index_dtype), values, (nodes, nodes))


def sparse_tensor(edge_index, nodes, weight=None):
    adj_t = torch_sparse.SparseTensor(
        row=edge_index[1], col=edge_index[0], value=weight, sparse_sizes=(nodes, nodes)
    )
    return adj_t.fill_cache_()


def dgl_graph(edge_index, nodes):
    """A graph with 32-bit indices and all its formats built, or None if DGL cannot run here."""
    if not dgl or edge_index.is_cuda:
        return None
    graph = dgl.graph(tuple(edge_index.int()), num_nodes=nodes)
    graph.create_formats_()
    return graph

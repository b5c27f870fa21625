"""Contenders for the operations. Each function returns {name: call}, and each call returns its result."""

from functools import partial

import scipy.sparse
import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch_geometric import utils

import gnnfast

from . import inputs, peers

# Peers that build a message for each edge, or use one thread, are left out above this many elements.
SLOW_PEER_LIMIT = {"cpu": 40_000_000, "cuda": 4_000_000_000}


def with_backward(calls, x, backward):
    """Make each call return its gradient for x as well."""
    if not backward:
        return calls
    x.requires_grad_()
    out = calls["gnnfast"]()
    upstream = torch.randn_like(out) * (out != 0)  # DGL sends an empty maximum's gradient to node 0

    def both(call):
        out = call()
        return out, *torch.autograd.grad(out, x, upstream)

    return {name: partial(both, call) for name, call in calls.items()}


def spmm(
    device, graph, width, reduce="sum", backward=False, weighted=False, form="Graph", dtype=torch.float32
):
    edge_index, nodes = inputs.graph(graph)
    edge_index, x = edge_index.to(device), torch.randn(nodes, width, device=device, dtype=dtype)
    if reduce == "max":  # no two nodes tie, since the peers give a tie's gradient to the first only
        shifts = torch.randint(nodes, (width,), device=device)
        x = ((torch.randperm(nodes, device=device)[:, None] + shifts) % nodes - nodes // 2 + 0.5).to(dtype)
    weight = torch.rand(edge_index.shape[1], device=device, dtype=dtype) if weighted else None
    adj = peers.csr(edge_index, nodes, weight, dtype, torch.int32)
    rowptr, col, values = adj.crow_indices(), adj.col_indices(), adj.values()
    ours = gnnfast.Graph(edge_index, weight, nodes) if form == "Graph" else adj
    calls = {"gnnfast": lambda: gnnfast.spmm(ours, x, reduce)}
    if device.type == "cpu":
        # With 32-bit indices, this path's gradient is wrong above 46,340 nodes.
        safe = peers.csr(edge_index, nodes, weight, dtype) if backward and reduce == "sum" else adj
        calls["torch.sparse.mm(reduce)"] = lambda: torch.sparse.mm(
            safe, x, "amax" if reduce == "max" else reduce
        )
    if reduce == "sum" and (dtype == torch.float32 or device.type == "cuda"):
        calls["torch.sparse.mm"] = lambda: torch.sparse.mm(adj, x)
    if reduce == "sum" and not backward:
        scales = values if weighted else None
        calls["embedding_bag"] = lambda: F.embedding_bag(
            col, x, rowptr, mode="sum", per_sample_weights=scales, include_last_offset=True
        )
    if dtype == torch.float32 and (g := peers.dgl_graph(edge_index, nodes)):
        operation = getattr(peers.dgl.ops, f"{'u_mul_e' if weighted else 'copy_u'}_{reduce}")
        calls["DGL"] = partial(operation, g, x, *([weight[:, None]] if weighted else []))
    if peers.torch_sparse and dtype == torch.float32:
        calls["torch_sparse"] = partial(peers.sparse_tensor(edge_index, nodes, weight).matmul, x, reduce)
    if len(col) * width <= SLOW_PEER_LIMIT[device.type] and dtype == torch.float32:
        source, target = edge_index
        messages = (
            (lambda: weight[:, None] * x.index_select(0, source))
            if weighted
            else partial(x.index_select, 0, source)
        )
        calls["PyG"] = lambda: utils.scatter(messages(), target, 0, nodes, reduce)
        if device.type == "cpu" and reduce == "sum" and not backward:
            matrix = scipy.sparse.csr_array((values.numpy(), col.numpy(), rowptr.numpy()), (nodes, nodes))
            calls["SciPy"] = lambda: torch.from_numpy(matrix @ x.numpy())
    return with_backward(calls, x, backward)


def grouped(device, function, rows, groups, width, reduce, backward=True):
    """scatter (unsorted), pool (sorted) or segment. gnnfast gets an index that it has not seen before."""
    index = torch.randint(groups, (rows,), device=device)
    index = index if function == "scatter" else index.sort().values
    ptr = torch.searchsorted(index, torch.arange(groups + 1, device=device))
    x, name = torch.randn(rows, width, device=device), f"global_{'add' if reduce == 'sum' else reduce}_pool"
    if function == "pool":
        calls = {
            "gnnfast": lambda: getattr(gnnfast.nn, name)(x, index.clone(), groups),
            "PyG": lambda: getattr(torch_geometric.nn, name)(x, index.clone(), groups),
        }
    elif function == "segment":
        calls = {
            "gnnfast": lambda: gnnfast.segment(x, ptr.clone(), reduce),
            "PyG": lambda: utils.segment(x, ptr.clone(), reduce),
        }
    else:
        calls = {
            "gnnfast": lambda: gnnfast.scatter(x, index.clone(), 0, groups, reduce),
            "PyG": lambda: utils.scatter(x, index.clone(), 0, groups, reduce),
        }
    expanded, how = index[:, None].expand_as(x), "amax" if reduce == "max" else reduce
    calls["scatter_reduce"] = lambda: x.new_zeros(groups, width).scatter_reduce_(
        0, expanded, x, how, include_self=False
    )
    if function != "scatter" and bool((ptr.diff() > 0).all()):  # it has no 0 for an empty segment
        calls["segment_reduce"] = lambda: torch.segment_reduce(x, reduce, offsets=ptr, unsafe=True)
    if peers.torch_scatter:
        by_index = partial(peers.torch_scatter.scatter, x, index, 0, None, groups, reduce)
        by_ptr = partial(peers.torch_scatter.segment_csr, x, ptr, None, reduce)
        calls["torch_scatter"] = by_index if function == "scatter" else by_ptr
    return with_backward(calls, x, backward)


def scatter_max(device, rows, groups, width):
    index, x = torch.randint(groups, (rows,), device=device), torch.randn(rows, width, device=device)
    expanded, position = index[:, None].expand_as(x), torch.arange(rows, device=device)[:, None]

    def by_torch():
        out = utils.scatter(x, index, 0, groups, "max")
        hits = torch.where(x == out[index], position, rows)
        return out, torch.full_like(out, rows, dtype=torch.long).scatter_reduce_(0, expanded, hits, "amin")

    calls = {"gnnfast": lambda: gnnfast.scatter_max(x, index.clone(), 0, groups), "scatter_reduce": by_torch}
    if peers.torch_scatter:
        calls["torch_scatter"] = lambda: peers.torch_scatter.scatter_max(x, index, 0, None, groups)
    return calls

"""Bad input is refused with a message that names what is wrong."""

import pytest
import scipy.sparse
import torch
import torch_geometric.nn as pyg

import gnnfast
from gnnfast import Graph, scatter, scatter_max, segment, spmm
from gnnfast.nn import GCNConv, SAGEConv, TopKPooling, global_mean_pool

from .support import LAYERS, pair

T = torch.tensor
X, EDGES = torch.ones(3, 4), T([[0, 1], [1, 2]])


def csr(ptr, col):
    return torch.sparse_csr_tensor(T(ptr), T(col), torch.ones(len(col)), (3, 3), check_invariants=False)


def broken_scipy():
    matrix = scipy.sparse.eye_array(3, format="csr")
    matrix.indices[1] = 77
    return matrix


@pytest.mark.parametrize("bad", [-1, 3, 2**32, 2**32 + 1, -(2**63)])
@pytest.mark.parametrize("place", ["source", "target", "loop"])
@pytest.mark.parametrize("make", [*LAYERS.values(), lambda: pyg.SAGEConv(4, 3, "median")])
def test_an_index_out_of_range(device, launches, make, place, bad):
    edge_index = T(
        [[0, 1 if place == "target" else bad], [1, 2 if place == "source" else bad]], device=device
    )
    with pytest.raises(IndexError, match=rf"got {bad}\); expected \[0, 3\)"):
        pair(make(), device)[0](X.to(device), edge_index)
    assert not {"sort", "compress", "filter", "extremum"} & set(launches) or make is LAYERS["TopK"]


BAD_CALLS = [
    ("integer type, got torch.strided torch.float32", lambda: GCNConv(4, 3)(X, EDGES.float())),
    ("integer type, got torch.strided torch.bool", lambda: Graph(EDGES.bool())),
    (r"two-dimensional.*got the shape \[3, 2\]", lambda: SAGEConv(4, 3)(X, T([[0, 1]] * 3))),
    (r"two-dimensional.*got the shape \[2\]", lambda: TopKPooling(4)(X, EDGES[0])),
    ("integer tensor, got list", lambda: GCNConv(4, 3)(X, [[0], [1]])),
    ("device cpu.*got meta", lambda: GCNConv(4, 3)(X, EDGES.to("meta"))),
    ("'edge_weight' on the device cpu", lambda: GCNConv(4, 3)(X, EDGES, torch.ones(2, device="meta"))),
    (r"shape \[2\], got \[3\]", lambda: GCNConv(4, 3)(X, EDGES, torch.ones(3))),
    ("dense real tensor, got list", lambda: Graph(EDGES, [1.0, 2.0])),
    (r"width 5, got the shape \[3, 4\]", lambda: GCNConv(5, 3)(X, EDGES)),
    (r"width 5, got the shape \[3, 4\]", lambda: SAGEConv(5, 3)(X, EDGES)),
    (r"width 5, got the shape \[3, 4\]", lambda: SAGEConv(5, 3, project=True)(X, EDGES)),
    (r"width 5, got the shape \[3, 4\]", lambda: TopKPooling(5)(X, EDGES)),
    (r"width 5, got the shape \[3, 4\]", lambda: gnnfast.nn.MaxPoolSAGEConv(5, 3)(X, EDGES)),
    ("features for 3 nodes, but expected size 4", lambda: SAGEConv(4, 3)((X, X), EDGES, (4, 3))),
    ("graph's 5 nodes, got 3", lambda: spmm(Graph(EDGES, num_nodes=5), X)),
    (r"got 2\); expected \[0, 2\)", lambda: Graph(EDGES, num_nodes=2)),
    ("nodes, got -1", lambda: Graph(EDGES, num_nodes=-1)),
    ("wrap an edge_index in gnnfast.Graph", lambda: spmm(EDGES, X)),
    ("got torch.strided torch.int64", lambda: spmm(Graph(EDGES), X.long())),
    ("got 'prod'", lambda: spmm(Graph(EDGES), X, "prod")),
    ("4 columns of 'adj', got 3", lambda: spmm(torch.eye(4).to_sparse(), X)),
    (r"got 9\); expected \[0, 3\)", lambda: spmm(csr([0, 1, 1, 2], [0, 9]), X)),
    ("'ptr' to ascend", lambda: spmm(csr([0, 2, 1, 2], [0, 1]), X)),
    ("'ptr' to ascend", lambda: GCNConv(4, 3)(X, csr([0, 1, 1, 50], [0, 1]))),
    ("'ptr' to have 4 entries, got 3", lambda: spmm(csr([0, 1, 2], [0, 1]), X)),
    ("got 77", lambda: spmm(broken_scipy(), X)),
    ("got 4", lambda: spmm(torch.sparse_coo_tensor([[0], [4]], [1.0], (3, 3), check_invariants=False), X)),
    ("square adjacency matrix, got 2 x 3", lambda: GCNConv(4, 3)(X, torch.ones(2, 3).to_sparse())),
    (r"got -1\); expected \[0, 2\)", lambda: scatter(X, T([0, -1, 1]))),
    (r"got 5\); expected \[0, 2\)", lambda: scatter_max(X, T([0, 5, 1]), 0, 2)),
    (r"got 5\); expected \[0, 2\)", lambda: scatter(X, T([0, 5, 1]), 0, 2, "mul")),
    ("each of 3 rows, got 2", lambda: global_mean_pool(X, T([0, 1]))),
    ("each of 3 rows, got 2", lambda: TopKPooling(4)(X, EDGES, batch=T([0, 1]))),
    ("got -2", lambda: TopKPooling(4)(X, EDGES, batch=T([0, 1, -2]))),
    ("'edge_attr' to be a tensor with 2 rows", lambda: TopKPooling(4)(X, EDGES, torch.ones(1))),
    ("'attn' to be a tensor with 3 rows", lambda: TopKPooling(4)(X, EDGES, attn=torch.ones(2, 4))),
    ("one-dimensional", lambda: scatter(X, X.long())),
    ("'dim' to lay between 0 and 1", lambda: scatter(X, T([0, 0, 0]), 2)),
    ("invalid `reduce` argument 'most'", lambda: scatter(X, T([0, 0, 0]), reduce="most")),
    (r"within \[0, 3\], got ascending values from 0 to 4", lambda: segment(X, T([0, 4]))),
    ("got unsorted values", lambda: segment(X, T([0, 2, 1, 3]))),
    ("from -1 to 3", lambda: segment(X, T([-1, 3]))),
    ("at least one entry", lambda: segment(X, EDGES[0, :0])),
    ("2147483646 nodes, got 1000000000001", lambda: scatter(X, T([0, 1, 10**12]))),
    ("2147483646 nodes, got 1000000000001", lambda: Graph(T([[0], [10**12]]))),
    ("2147483646 nodes, got 1000000000001", lambda: TopKPooling(4)(X, EDGES, batch=T([0, 1, 10**12]))),
    ("2147483646 edges, got 4294967296", lambda: Graph(T([[0], [1]]).expand(2, 2**32))),
    ("torch.nn.Module, got str", lambda: gnnfast.accelerate("model")),
]


@pytest.mark.parametrize("message, call", BAD_CALLS, ids=[message for message, _ in BAD_CALLS])
def test_the_cause_is_named(message, call):
    with pytest.raises((IndexError, TypeError, ValueError), match=message):
        call()


def test_the_registered_operators_check_their_input_too():
    def call(x=X, weight=None, bias=None, index=EDGES, rows=3):
        return torch.ops.gnnfast.spmm(
            x, weight, bias, None, index, None, rows, 3, False, False, 0.0, False, "", False
        )

    assert call().shape == (3, 4)
    for bad in {"x": X[:2]}, {"weight": X[0, :1]}, {"bias": X[0, :2]}, {"index": EDGES + 1}, {"rows": 2}:
        with pytest.raises((IndexError, ValueError)):
            call(**bad)

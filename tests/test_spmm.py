"""`gnnfast.spmm` and `gnnfast.Graph`."""

import copy
import pickle
from functools import partial

import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch_geometric import EdgeIndex

from gnnfast import Graph, spmm
from gnnfast.reference import dense_adjacency

from .support import REDUCTIONS, assert_agree, assert_close, naive_spmm, reduce_rows, untidy

FORMS = {
    "coo": torch.Tensor.to_sparse_coo,
    "csr": torch.Tensor.to_sparse_csr,
    "csc": torch.Tensor.to_sparse_csc,
    "scipy csr": lambda dense: scipy.sparse.csr_array(dense.cpu().numpy()),
    "scipy csc": lambda dense: scipy.sparse.csc_matrix(dense.cpu().numpy()),
    "scipy lil": lambda dense: scipy.sparse.lil_array(dense.cpu().numpy()),
}


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("form", FORMS)
def test_rectangular_sparse_matrices(device, launches, form, reduce):
    dense = (torch.randn(9, 14) * (torch.rand(9, 14) < 0.2)).to(device)
    row, col = dense.nonzero().t()
    assert_agree(
        partial(spmm, FORMS[form](dense), reduce=reduce),
        lambda x: reduce_rows(dense[row, col, None] * x[col], row, 9, reduce),
        torch.randn(14, 7, device=device),
    )
    assert "spmm" in launches


def test_matches_scipy_and_the_dense_adjacency_on_all_threads(device, launches):
    edge_index, x = untidy(3000, 40_000, 5000, device), torch.randn(3000, 64, device=device)
    source, target = edge_index.cpu().numpy()
    matrix = scipy.sparse.coo_array(
        (torch.ones(len(source)).double().numpy(), (target, source)), (3000, 3000)
    )
    out = spmm(Graph(edge_index), x)
    assert_close(out, torch.from_numpy(matrix @ x.cpu().numpy()).float())
    assert_close(out, dense_adjacency(edge_index, 3000) @ x)
    assert "spmm" in launches


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_gradient_for_a_sparse_matrix(device, layout):
    dense, x = (torch.randn(5, 6) * (torch.rand(5, 6) < 0.4)).to(device), torch.randn(6, 7, device=device)
    adj = dense.to_sparse(layout=layout).requires_grad_()
    spmm(adj, x).sum().backward()
    assert_close(adj.grad.to_dense(), (dense != 0) * x.sum(1))


def test_uncoalesced_duplicates_are_one_entry(device):
    adj = torch.sparse_coo_tensor([[0, 0, 0], [1, 1, 0]], [2.0, 3.0, 4.0], (1, 2), device=device)
    assert spmm(adj, torch.ones(2, device=device), "max").tolist() == [5.0]


def test_edge_index_holds_rows_and_columns(device):
    edge_index, x = untidy(device=device), torch.randn(12, 7, device=device)
    adj = EdgeIndex(edge_index, sparse_size=(12, 12)).sort_by("row")[0]
    assert_close(spmm(adj, x), adj.matmul(x))


@pytest.mark.parametrize("shape", [(12,), (12, 0), (2, 12, 7), (2, 3, 12, 1)])
def test_features_of_any_shape(device, shape):
    edge_index, x = untidy(device=device), torch.randn(shape, device=device)
    assert_agree(partial(spmm, Graph(edge_index)), dense_adjacency(edge_index, 12).matmul, x)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_first_and_second_derivatives(device, launches, reduce):
    edge_index = untidy(6, 8, device=device).unique(dim=1)
    inputs = [
        torch.randn(shape, device=device).double().requires_grad_() for shape in ((6, 3), edge_index.shape[1])
    ]

    def function(x, weight):
        return spmm(Graph(edge_index, weight), x, reduce)

    for each, arguments in (function, inputs), (partial(function, weight=None), inputs[:1]):
        assert gradcheck(each, arguments, check_batched_grad=True, check_forward_ad=True)
        assert gradgradcheck(each, arguments)
    assert "spmm" in launches


@st.composite
def untidy_cases(draw):
    nodes = draw(st.integers(1, 9))
    node = st.integers(0, nodes - 1)
    edge_index = (
        torch.tensor(draw(st.lists(st.tuples(node, node), max_size=40)), dtype=torch.long).view(-1, 2).t()
    )
    random = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    return edge_index, torch.randint(
        -3, 4, (nodes, draw(st.sampled_from([1, 3, 7]))), generator=random
    ).double()


@settings(derandomize=True, deadline=None, database=None)
@given(untidy_cases(), st.sampled_from(REDUCTIONS))
def test_any_graph_matches_the_naive_loop_in_any_edge_order(case, reduce):
    edge_index, x = case
    for edges in edge_index, edge_index.flip(1):
        assert_agree(
            partial(spmm, Graph(edges), reduce=reduce), partial(naive_spmm, edge_index, reduce=reduce), x
        )


@settings(derandomize=True, deadline=None, database=None)
@given(untidy_cases())
def test_the_reversed_graph_is_the_adjoint(case):
    edge_index, x = case
    y = x.flip(0)
    assert (spmm(Graph(edge_index), x) * y).sum() == (x * spmm(Graph(edge_index.flip(0)), y)).sum()


def test_a_graph_owns_its_arrays(device):
    edge_index, x = untidy(device=device), torch.randn(12, 7, device=device)
    weight = torch.rand(edge_index.shape[1], device=device)
    graph, expected = Graph(edge_index, weight), naive_spmm(edge_index, x, weight)
    for each in edge_index, weight, graph.edge_index, graph.edge_weight:
        each.fill_(10**6)
    for each in graph, copy.deepcopy(graph), pickle.loads(pickle.dumps(graph)), graph.to(device):
        assert_close(spmm(each, x), expected)


def test_a_graph_follows_learnable_weights(device):
    edge_index, x = untidy(device=device), torch.randn(12, 7, device=device)
    weight = torch.nn.Parameter(torch.rand(edge_index.shape[1], device=device))
    graph, optimiser = Graph(edge_index, weight), torch.optim.SGD([weight], 0.1)
    for _ in range(3):
        out = spmm(graph, x)
        assert_close(out, naive_spmm(edge_index, x, weight))
        out.sum().backward()
        optimiser.step()


@pytest.mark.parametrize("nodes", [12, 9000])
def test_the_result_can_be_changed_in_place(device, nodes):
    edge_index, x = untidy(nodes, device=device), torch.randn(nodes, 7, device=device)
    assert_agree(lambda x: spmm(Graph(edge_index), x).relu_(), lambda x: spmm(Graph(edge_index), x).relu(), x)

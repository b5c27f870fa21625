"""Where gnnfast differs from PyG on purpose, and the quirks of PyG that it keeps."""

from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.utils import to_torch_csr_tensor

import gnnfast
from gnnfast import Graph
from gnnfast.nn import GCNConv, SAGEConv

from .support import CONVS, assert_agree, assert_close, assert_same_results, pair, results, untidy


def sage_max(x, adj):
    layer = SAGEConv(1, 1, "max", root_weight=False, bias=False).to(x.device)
    torch.nn.init.ones_(layer.lin_l.weight)
    return layer(x, adj)[:1]


def into_first(x):
    return torch.tensor([list(range(len(x))), [0] * len(x)], device=x.device)


MAX_ROUTES = {
    "scatter": lambda x: gnnfast.scatter(x, into_first(x)[1], reduce="max"),
    "scatter_max": lambda x: gnnfast.scatter_max(x, into_first(x)[1])[0],
    "segment": lambda x: gnnfast.segment(x, torch.tensor([0, len(x)], device=x.device), "max"),
    "pool": lambda x: gnnfast.nn.global_max_pool(x, into_first(x)[1]),
    "pool without a batch": lambda x: gnnfast.nn.global_max_pool(x, None),
    "spmm": lambda x: gnnfast.spmm(Graph(into_first(x)), x, "max")[:1],
    "SAGE": lambda x: sage_max(x, into_first(x)),
    "SAGE on CSR": lambda x: sage_max(x, to_torch_csr_tensor(into_first(x).flip(0), size=len(x))),
}


@pytest.mark.parametrize("values, upstream", [([0.0, 0, -1], 1), ([2.0, 2, 1], -1)])
@pytest.mark.parametrize("route", MAX_ROUTES)
def test_ties_share_the_gradient_evenly(device, route, values, upstream):
    x = torch.tensor(values, device=device)[:, None].requires_grad_()
    expected = [[upstream / 2], [upstream / 2], [0]]
    assert torch.autograd.grad(upstream * MAX_ROUTES[route](x).sum(), x)[0].tolist() == expected
    if not route.startswith("SAGE"):  # a layer cannot be built inside a transform
        assert torch.func.grad(lambda x: upstream * MAX_ROUTES[route](x).sum())(x).tolist() == expected


def test_duplicate_edges_are_separate_ties(device):
    x = torch.ones(2, device=device, requires_grad=True)
    gnnfast.spmm(Graph(torch.tensor([[0, 0, 0, 1], [0, 0, 0, 0]], device=device)), x, "max").sum().backward()
    assert x.grad.tolist() == [0.75, 0.25]


@pytest.mark.parametrize("route", MAX_ROUTES)
def test_infinity_and_nan_are_maxima(device, route):
    assert MAX_ROUTES[route](torch.tensor([[torch.inf], [1]], device=device)).item() == torch.inf
    for values in [torch.nan, 1], [1, torch.nan]:
        assert MAX_ROUTES[route](torch.tensor(values, device=device)[:, None]).isnan().all()


def test_half_types_are_summed_in_float32(device):
    halves, ones = torch.full((70_000,), 0.5).to(device).half(), torch.ones(3000).to(device).bfloat16()
    assert gnnfast.scatter(halves, torch.zeros_like(halves).long(), reduce="mean").item() == 0.5
    assert gnnfast.segment(ones, torch.tensor([0, 3000], device=device)).item() == 3008  # 3000, rounded once


def test_a_negative_degree_is_named():
    for learnt in False, True:
        weight = torch.tensor([-3.5], requires_grad=learnt)
        with pytest.raises(ValueError, match=r"Node 1 has the weighted degree -2\.5"):
            GCNConv(4, 3)(torch.ones(2, 4), torch.tensor([[0], [1]]), weight)


def test_degree_zero_gives_factor_zero_and_finite_gradients(device):
    ours, theirs = pair(pyg.GCNConv(4, 3, add_self_loops=False), device)
    x, edge_index = (
        torch.randn(3, 4, device=device),
        torch.tensor([[0, 2, 1, 0], [1, 1, 0, 2]], device=device),
    )
    weight = torch.tensor([1.0, -1, 2, 3], device=device)
    found = results(ours, x, edge_index, weight)
    assert_close(found["output 0"], theirs(x, edge_index, weight))
    assert all(each.isfinite().all() for each in found.values())


def test_only_the_last_of_duplicate_loops_counts(device):
    (ours, theirs), x = pair(pyg.GCNConv(4, 3), device), torch.randn(2, 4, device=device)
    edge_index, weight = (
        torch.tensor([[0, 1, 0], [0, 0, 0]], device=device),
        torch.tensor([5.0, 1, 2], device=device),
    )
    found, expected = results(ours, x, edge_index, weight), results(theirs, x, edge_index[:, 1:], weight[1:])
    expected["gradient of input 2"] = torch.nn.functional.pad(expected["gradient of input 2"], (1, 0))
    assert_same_results(found, expected)
    assert_close(ours(x, edge_index, weight), expected["output 0"])


def test_cached_layers_follow_the_graph(device):
    (ours, theirs), x = pair(pyg.GCNConv(4, 3), device), torch.randn(12, 4, device=device)
    ours.cached, edge_index = True, untidy(device=device)
    with torch.inference_mode():
        ours(x, edge_index)
    assert ours._cached_edge_index is not None
    weight = torch.rand(edge_index.shape[1], device=device)
    for inputs in [edge_index], [untidy(device=device)], [edge_index, weight], [edge_index, 2 * weight]:
        assert_agree(ours, theirs, x, *inputs)


def test_flow_can_be_reassigned(device):
    layers = pair(pyg.GCNConv(4, 3), device)
    for layer in layers:
        layer.flow = "target_to_source"
    assert_agree(*layers, torch.randn(12, 4, device=device), untidy(device=device))


def test_int32_indices_at_width_16(device):
    src, index = torch.randn(9, 16, device=device), torch.randint(4, (9,), device=device)
    assert torch.equal(gnnfast.scatter(src, index.int()), gnnfast.scatter(src, index))


def test_gcn_on_csr_under_autocast(device):
    layer, x = GCNConv(4, 3).to(device), torch.randn(12, 4, device=device)
    adj = to_torch_csr_tensor(untidy(device=device), size=12)
    with torch.autocast(device.type, torch.bfloat16):
        out = layer(x, adj)
    assert_close(out, layer(x, adj), tolerance=2e-2)


@pytest.mark.parametrize(
    "name, dtype",
    [
        ("GCN", torch.float32),
        ("SAGE mean", torch.bfloat16),
        ("SAGE max", torch.bfloat16),
        ("MaxPoolSAGE", torch.bfloat16),
    ],
)
def test_types_under_autocast(device, name, dtype):
    x, edge_index = torch.randn(12, 4, device=device), untidy(device=device)
    with torch.autocast(device.type, torch.bfloat16):
        ours, theirs = (results(layer, x, edge_index) for layer in pair(CONVS[name](), device))
    assert ours["output 0"].dtype == dtype
    assert_same_results(ours, theirs, 3e-2)


def test_loops_are_kept_on_edge_lists_and_added_to_on_matrices(device):
    layer, x = GCNConv(1, 1, bias=False).to(device), torch.tensor([[1.0], [0.0]], device=device)
    torch.nn.init.ones_(layer.lin.weight)
    edge_index, weight = (
        torch.tensor([[0, 1], [0, 0]], device=device),
        torch.tensor([3.0, 1.0], device=device),
    )
    assert layer(x, edge_index, weight)[0].item() == pytest.approx(3 / 4)
    adj = to_torch_csr_tensor(edge_index.flip(0), weight, 2)
    assert layer(x, adj)[0].item() == layer(x, adj, 7 * weight)[0].item() == pytest.approx(4 / 5)


def test_improved_has_no_effect_without_weights(device):
    layer, x, edge_index = GCNConv(4, 3).to(device), torch.randn(12, 4, device=device), untidy(device=device)
    plain, layer.improved = layer(x, edge_index), True
    assert torch.equal(layer(x, edge_index), plain)


@pytest.mark.parametrize(
    "change", [lambda weight: weight[:, None], torch.Tensor.double], ids=["column", "float64"]
)
def test_other_forms_of_weights(device, change):
    edge_index = untidy(device=device)
    weight = change(torch.rand(edge_index.shape[1], device=device))
    ours, theirs = pair(pyg.GCNConv(4, 3, normalize=weight.dim() == 1), device)
    assert_agree(ours, theirs, torch.randn(12, 4, device=device), edge_index, weight, tolerance=1e-5)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_sparse_features(device, layout):
    x = torch.randn(12, 4, device=device).relu().to_sparse(layout=layout)
    assert_agree(*pair(pyg.GCNConv(4, 3), device), x, untidy(device=device))


def test_a_graphs_weights_are_used(device):
    (ours, theirs), x, edge_index = (
        pair(pyg.GCNConv(4, 3), device),
        torch.randn(12, 4, device=device),
        untidy(device=device),
    )
    weight = torch.rand(edge_index.shape[1], device=device)
    assert_agree(
        partial(ours, edge_index=Graph(edge_index, weight)), lambda x: theirs(x, edge_index, weight), x
    )


def test_an_lstm_aggregator_does_not_spoil_later_layers(device):
    edge_index, x = untidy(device=device), torch.randn(12, 4, device=device)
    edge_index = edge_index[:, edge_index[1].argsort()]
    ours = SAGEConv(4, 3, "lstm").to(device)
    first, theirs = pair(pyg.SAGEConv(4, 3), device), pyg.SAGEConv(4, 3, "lstm").to(device)
    theirs.load_state_dict(ours.state_dict())
    assert_agree(ours, theirs, x, edge_index)
    assert_agree(*first, x, to_torch_csr_tensor(edge_index, size=12))

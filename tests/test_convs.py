"""The convolutions, option by option, against PyG."""

import inspect

import pytest
import torch
import torch_geometric.nn as pyg
from torch.autograd import gradcheck, gradgradcheck
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csr_tensor

import gnnfast
from gnnfast.nn.max_pool_sage import PygMaxPoolSAGEConv

from .support import (
    CONVS,
    LAYERS,
    assert_agree,
    assert_close,
    assert_same_results,
    pair,
    results,
    summed,
    untidy,
)

GCN_OPTIONS = [
    {}, {"improved": True}, {"cached": True}, {"add_self_loops": False}, {"normalize": False},
    {"bias": False}, {"flow": "target_to_source"}, {"aggr": "mean"}, {"aggr": "max"},
    {"decomposed_layers": 2},
]  # fmt: skip
SAGE_OPTIONS = [
    {}, {"aggr": "sum"}, {"aggr": "max"}, {"aggr": "min"}, {"aggr": ["mean", "max", "sum"]},
    {"aggr": pyg.aggr.MaxAggregation()}, {"aggr": ["sum", "min"], "aggr_kwargs": {"mode": "mean"}},
    {"normalize": True}, {"root_weight": False}, {"project": True}, {"bias": False},
    {"flow": "target_to_source"}, {"flow": "target_to_source", "project": True},
]  # fmt: skip


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "TopKPooling"])
def test_signatures_repr_and_initial_weights_are_pygs(name):
    ours, theirs = getattr(gnnfast.nn, name), getattr(pyg, name)
    assert issubclass(ours, theirs) and inspect.signature(ours) == inspect.signature(theirs)
    assert list(inspect.signature(ours.forward).parameters) == list(
        inspect.signature(theirs.forward).parameters
    )
    layers = []
    for cls in ours, theirs:
        torch.manual_seed(3)
        layers.append(cls(4, 3))
    assert repr(layers[0]) == repr(layers[1])
    torch.testing.assert_close(layers[0].state_dict(), layers[1].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("widths", [(7, 3), (3, 7)], ids=str)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", GCN_OPTIONS, ids=str)
def test_gcn(device, launches, options, weighted, widths):
    edge_index = untidy(device=device)
    weight = torch.rand(edge_index.shape[1], device=device) + 0.1 if weighted else None
    x = torch.randn(12, widths[0], device=device)
    assert_agree(*pair(pyg.GCNConv(*widths, **options), device), x, edge_index, weight)
    assert summed(launches)


@pytest.mark.parametrize("widths", [(7, 3), (3, 7)], ids=str)
@pytest.mark.parametrize("options", SAGE_OPTIONS, ids=str)
def test_sage(device, launches, options, widths):
    x = torch.randn(12, widths[0], device=device)
    assert_agree(*pair(pyg.SAGEConv(*widths, **options), device), x, untidy(device=device))
    assert summed(launches)


@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("root, size", [(True, None), (True, (12, 5)), (False, (12, 5)), (False, None)])
def test_sage_on_a_bipartite_graph(device, launches, root, size, aggr):
    edge_index = untidy(device=device) % torch.tensor([[12], [5]], device=device)
    features = torch.randn(12, 7, device=device), torch.randn(5, 4, device=device)
    ours, theirs = (
        lambda a, b, layer=layer: layer((a, b if root else None), edge_index, size)
        for layer in pair(pyg.SAGEConv((7, 4), 3, aggr, root_weight=root), device)
    )
    assert_agree(ours, theirs, *features[: 1 + root], *[None] * (not root))
    assert summed(launches)


@pytest.mark.parametrize(
    "make", [pyg.GCNConv, pyg.SAGEConv, lambda a, b: pyg.SAGEConv(a, b, "max"), PygMaxPoolSAGEConv]
)
@pytest.mark.parametrize("widths", [(70, 33), (33, 70)], ids=str)
def test_large_enough_for_threads_and_reused_buffers(device, launches, make, widths):
    x = torch.randn(1501, widths[0], device=device).double()
    assert_agree(*pair(make(*widths).double(), device), x, untidy(1501, 9000, 2100, device))
    assert summed(launches)


@pytest.mark.parametrize("form", [gnnfast.Graph, EdgeIndex, torch.Tensor.int])
@pytest.mark.parametrize("name", LAYERS)
def test_other_forms_of_an_edge_list(device, name, form):
    (ours, theirs), x, edge_index = (
        pair(LAYERS[name](), device),
        torch.randn(12, 4, device=device),
        untidy(device=device),
    )
    assert_same_results(results(ours, x, form(edge_index)), results(theirs, x, edge_index))


@pytest.mark.parametrize("form", [to_torch_coo_tensor, to_torch_csr_tensor])
@pytest.mark.parametrize("name", ["GCN", "SAGE mean"])
def test_sparse_adjacency(device, launches, name, form):
    edge_index = untidy(device=device)
    adj = form(edge_index, torch.rand(edge_index.shape[1], device=device), 12)
    assert_agree(*pair(CONVS[name](), device), torch.randn(12, 4, device=device), adj)
    assert summed(launches)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "make", [CONVS["GCN"], lambda: pyg.GCNConv(4, 3, improved=True), CONVS["SAGE mean"], CONVS["SAGE max"]]
)
def test_torch_sparse(device, launches, make, weighted):
    row, col = untidy(device=device).unique(dim=1)
    value = torch.rand(len(row), device=device) if weighted else None
    adj = pytest.importorskip("torch_sparse").SparseTensor(row, None, col, value, (12, 12))
    assert_agree(*pair(make(), device), torch.randn(12, 4, device=device), adj)
    assert summed(launches)


@pytest.mark.parametrize("name", CONVS)
def test_a_batch_of_feature_matrices(device, launches, name):
    (ours, theirs), edge_index = pair(CONVS[name](), device), untidy(device=device)
    x = torch.randn(2, 12, 4, device=device)
    assert_agree(
        lambda x: ours(x, edge_index), lambda x: torch.stack([theirs(each, edge_index) for each in x]), x
    )
    assert summed(launches)


@pytest.mark.parametrize("make", [pyg.GCNConv, pyg.SAGEConv, lambda a, b: pyg.SAGEConv(a, b, "max")])
def test_mostly_zero_features_are_found_anew_at_each_call(launches, make):
    (ours, theirs), edge_index, x = pair(make(700, 16)), untidy(600, 2000), torch.zeros(600, 700)
    for density, found in (0.01, True), (0.02, True), (0.5, False):
        launches.clear()
        x.numpy()[:] = torch.randn(600, 700) * (torch.rand(600, 700) < density)
        assert_same_results(*(outputs_for_constant(layer, x, edge_index) for layer in (ours, theirs)))
        assert ("extract" in launches) == found


@pytest.mark.parametrize("old, new", [(1, 2), (1, 0), (0, 1), (1, torch.nan), (1, 1)])
def test_one_changed_feature_is_seen(launches, old, new):
    (ours, theirs), edge_index, x = pair(pyg.GCNConv(700, 16)), untidy(600, 2000), torch.eye(600, 700)
    x[599, 699] = old
    with torch.inference_mode():
        ours(x, edge_index)
    x.numpy()[599, 699] = new
    assert_close(ours(x, edge_index), theirs(x, edge_index))
    assert launches.count("extract") == 1 + (old != new)


def outputs_for_constant(layer, *inputs):
    out = layer(*inputs)
    return dict(enumerate([out, *torch.autograd.grad(out.square().sum(), list(layer.parameters()))]))


def test_zero_features_still_get_their_gradient():
    x = (torch.rand(600, 700) < 0.01).float()
    assert_agree(*pair(pyg.GCNConv(700, 16)), x, untidy(600, 2000))


def test_a_nan_among_mostly_zero_features_is_kept():
    x, edge_index = (torch.rand(600, 700) < 0.01).float(), untidy(600, 2000)
    x[5, 699] = torch.nan
    assert_close(*(layer(x, edge_index) for layer in pair(pyg.GCNConv(700, 16))))


@pytest.mark.parametrize("cls", ["GCNConv", "SAGEConv"])
def test_lazy_widths(device, launches, cls):
    x, edge_index, outs = torch.randn(12, 7, device=device), untidy(device=device), []
    for module in gnnfast.nn, pyg:
        torch.manual_seed(1)
        layer = getattr(module, cls)(-1, 3).to(device)
        outs.append([layer(x, edge_index) for _ in range(2)])
    torch.testing.assert_close(*outs)
    assert launches.count("spmm") + launches.count("short") == 2


@pytest.mark.parametrize("nodes", [0, 3])
@pytest.mark.parametrize("name", LAYERS)
def test_graphs_without_edges_or_nodes(device, name, nodes):
    edge_index = torch.zeros(2, 0, dtype=torch.long, device=device)
    assert_agree(*pair(LAYERS[name](), device), torch.randn(nodes, 4, device=device), edge_index)


@pytest.mark.parametrize("name", LAYERS)
def test_first_and_second_derivatives(device, name):
    layer, edge_index = pair(LAYERS[name]().double(), device)[0], untidy(6, 8, device=device)
    inputs = [torch.randn(6, 4, device=device).double().requires_grad_(), *layer.parameters()]
    if name == "GCN":
        inputs.append((torch.rand(edge_index.shape[1], device=device) + 0.5).double().requires_grad_())

    def function(x, *rest):
        out = layer(x, edge_index, *rest[-1:] * (name == "GCN"))
        return (out[0], out[-1]) if name == "TopK" else out

    assert gradcheck(function, inputs, check_batched_grad=True) and gradgradcheck(function, inputs)


def test_max_pool_sage_with_its_own_output_width():
    layer, x = gnnfast.nn.MaxPoolSAGEConv(4, 6, 2), torch.randn(3, 4)
    h = layer.lin(x).relu()
    pooled = torch.stack([h[0], h[:2].amax(0), h[2]])
    expected = layer.update_lin(torch.cat([pooled, x], 1)).relu()
    assert_close(layer(x, torch.tensor([[0, 2, 2], [1, 2, 2]])), expected)

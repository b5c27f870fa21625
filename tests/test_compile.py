"""torch.compile, and the registered operators behind it."""

import shutil

import pytest
import torch
import torch_geometric.nn as pyg

import gnnfast

from .support import CONVS, assert_agree, assert_same_results, pair, results, untidy


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager"):
    """In one graph, for any size. A module keeps its parameters' names."""
    if not isinstance(function, torch.nn.Module):
        return torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    function.compile(fullgraph=True, dynamic=True, backend=backend)
    return function


@pytest.mark.parametrize("name", CONVS)
def test_one_graph_serves_every_size_on_the_kernels(device, launches, name):
    ours, theirs = pair(CONVS[name](), device)
    ours = compiled(ours)
    for nodes, stance in (12, "default"), (31, "fail_on_recompile"), (3000, "fail_on_recompile"):
        launches.clear()
        with torch.compiler.set_stance(stance):
            assert_agree(
                ours, theirs, torch.randn(nodes, 4, device=device), untidy(nodes, 3 * nodes, device=device)
            )
        assert launches.count("spmm") + launches.count("extremum") >= 2


@pytest.mark.parametrize("learnt", [False, True])
def test_edge_weights(device, launches, learnt):
    (ours, theirs), edge_index = pair(pyg.GCNConv(4, 3), device), untidy(device=device)
    x, weight, ours = (
        torch.randn(12, 4, device=device),
        torch.rand(edge_index.shape[1], device=device),
        compiled(ours),
    )
    if learnt:
        assert_agree(ours, theirs, x, edge_index, weight)
    else:
        assert_agree(lambda x: ours(x, edge_index, weight), lambda x: theirs(x, edge_index, weight), x)
    assert "spmm" in launches


def test_a_prebuilt_graph_is_not_built_again(device, launches):
    (ours, theirs), x, edge_index = (
        pair(pyg.GCNConv(4, 3), device),
        torch.randn(12, 4, device=device),
        untidy(device=device),
    )
    ours, graph = compiled(ours), gnnfast.Graph(edge_index)
    for _ in range(2):
        launches.clear()
        assert_same_results(results(ours, x, graph), results(theirs, x, edge_index))
    assert set(launches) == {"spmm"}


@pytest.mark.parametrize("name", ["global_add_pool", "global_mean_pool", "global_max_pool"])
def test_pooling_with_a_size(device, launches, name):
    ours = compiled(getattr(gnnfast.nn, name))
    for nodes in 12, 40:
        batch = torch.arange(nodes, device=device) // 5
        assert_agree(ours, getattr(pyg, name), torch.randn(nodes, 7, device=device), batch, nodes // 4)
    assert "spmm" in launches


def test_topk(device):
    ours, theirs = pair(pyg.TopKPooling(4), device)
    ours.compile(backend="aot_eager")
    for nodes in 12, 40:
        x, batch = torch.randn(nodes, 4, device=device), torch.arange(nodes, device=device) // 5
        assert_agree(ours, theirs, x, untidy(nodes, device=device), None, batch)


def test_a_bad_index_is_refused(device):
    with pytest.raises(IndexError, match="got 10"):
        compiled(gnnfast.nn.GCNConv(4, 3).to(device))(torch.ones(10, 4, device=device), untidy(device=device))


@pytest.mark.skipif(not shutil.which("g++"), reason="torch's Inductor needs a C++ compiler")
def test_inductor(device, launches):
    ours, theirs = pair(pyg.GraphSAGE(4, 7, 2, 3, aggr=["mean", "max"]), device)
    assert_agree(compiled(ours, "inductor"), theirs, torch.randn(12, 4, device=device), untidy(device=device))
    assert {"spmm", "extremum"} <= set(launches)


def test_eager_calls_bypass_the_operators(device):
    layer = gnnfast.nn.GCNConv(4, 3).to(device)
    with torch.profiler.profile() as profile:
        layer(torch.ones(12, 4, device=device, requires_grad=True), untidy(device=device)).sum().backward()
    names = {event.name for event in profile.events()}
    assert "SpMM" in names and not any(name.startswith("gnnfast::") for name in names)


def test_opcheck(device):
    edge_index = untidy(device=device)
    matrix = edge_index, None, 12, 12, False, False, 0.0, False, "", False
    x, y, bias, weight = (
        torch.randn(shape, device=device, requires_grad=True)
        for shape in ((12, 7), (12, 7), 7, edge_index.shape[1])
    )
    out, share = torch.ops.gnnfast.extremum(x.detach(), None, True, 1, *matrix)
    for name, inputs in {
        "spmm": (x, weight, bias, y),
        "sddmm": (x, y),
        "extremum": (x, None, True, 1),
        "extremum_backward": (y.detach(), share, x.detach(), out, None),
    }.items():
        found = torch.library.opcheck(getattr(torch.ops.gnnfast, name).default, (*inputs, *matrix))
        assert set(found.values()) == {"SUCCESS"}

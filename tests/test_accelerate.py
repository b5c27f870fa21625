"""`accelerate`, `report` and `check` on whole models."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg

import gnnfast
from gnnfast import accelerate, report
from gnnfast.demos.cli import main
from gnnfast_kernels import cpu

from .support import assert_agree, assert_close, pair, summed, untidy

MODELS = {
    "GCN": lambda: pyg.GCN(4, 7, 3, 3, norm="batch_norm", jk="cat"),
    "GraphSAGE": lambda: pyg.GraphSAGE(4, 7, 2, 3, aggr="max"),
    "GraphUNet": lambda: pyg.GraphUNet(4, 7, 3, 2, act="tanh"),
    "Sequential": lambda: pyg.Sequential(
        "x, edge_index",
        [
            (pyg.GCNConv(4, 7), "x, edge_index -> x"),
            torch.nn.ReLU(inplace=True),
            (pyg.SAGEConv(7, 3), "x, edge_index -> x"),
        ],
    ),
}
RELATIONS = [("a", "to", "a"), ("a", "to", "b"), ("b", "to", "a")]


class Net(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.first, self.second = layers.SAGEConv(4, 7), layers.SAGEConv(7, 3, "max")

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


@pytest.mark.parametrize("name", MODELS)
def test_pygs_models(device, launches, name):
    ours, theirs = pair(MODELS[name]().double().eval(), device)
    x, edge_index = torch.randn(12, 4, device=device).double(), untidy(device=device)
    assert_agree(ours, theirs, x, edge_index)
    assert summed(launches) and set(report(ours, x, edge_index).values()) == {"kernels"}
    ours.load_state_dict(theirs.state_dict(), strict=True)
    theirs.load_state_dict(ours.state_dict(), strict=True)


@pytest.mark.parametrize("how", ["HeteroConv", "to_hetero, then accelerate", "accelerate, then to_hetero"])
def test_heterogeneous_models(device, launches, how):
    if how == "HeteroConv":
        ours, theirs = pair(pyg.HeteroConv({each: pyg.SAGEConv(4, 3) for each in RELATIONS}), device)
    else:
        ours, theirs = pair(pyg.to_hetero(Net(pyg), (["a", "b"], RELATIONS)), device)
    if how == "accelerate, then to_hetero":
        ours = pyg.to_hetero(Net(gnnfast.nn), (["a", "b"], RELATIONS)).to(device)
        ours.load_state_dict(theirs.state_dict())
    sizes = {"a": 12, "b": 5}
    x = {name: torch.randn(size, 4, device=device) for name, size in sizes.items()}
    edges = {
        each: torch.stack([torch.randint(sizes[end], (20,)) for end in each[::2]]).to(device)
        for each in RELATIONS
    }
    assert_agree(ours, theirs, x, edges)
    assert summed(launches)


def test_the_model_stays_the_same_object_graph():
    class Mine(pyg.GCNConv):
        pass

    shared, seen = pyg.GCNConv(4, 4), []
    model = torch.nn.ModuleList([shared, shared, Mine(4, 4), pyg.SAGEConv(-1, 4).eval()])
    shared.register_forward_hook(lambda *_: seen.append(1))
    parameters, optimiser = list(model.parameters()), torch.optim.SGD(model.parameters(), 0.1)
    assert accelerate(accelerate(model)) is model
    assert [type(each) for each in model] == [gnnfast.nn.GCNConv] * 2 + [Mine, gnnfast.nn.SAGEConv]
    assert model[0] is model[1] and [each.training for each in model] == [True, True, True, False]
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    x, before = torch.randn(12, 4), shared.lin.weight.clone()
    for layer in model:
        x = layer(x, untidy())
    x.sum().backward()
    optimiser.step()
    assert seen == [1, 1] and not torch.equal(before, shared.lin.weight)


def test_a_layer_that_had_cached_a_graph():
    theirs, x, edge_index = pyg.GCNConv(4, 3, cached=True), torch.randn(12, 4), untidy()
    expected = theirs(x, edge_index)
    assert_close(accelerate(theirs)(x, edge_index), expected)


def test_report_says_why_a_layer_is_not_on_the_kernels():
    class Doubling(gnnfast.nn.SAGEConv):
        def message(self, x_j):
            return 2 * x_j

    hooked = gnnfast.nn.GCNConv(4, 4)
    hooked.register_message_forward_hook(lambda *_: None)
    layers = [
        gnnfast.nn.GCNConv(4, 4),
        pyg.GCNConv(4, 4),
        pyg.GATConv(4, 4),
        gnnfast.nn.SAGEConv(4, 4, "lstm"),
        Doubling(4, 4),
        hooked,
    ]
    words = ["kernels", "accelerate", "no GATConv", "lstm", "overrides message", "hook"]
    for word, verdict in zip(words, report(torch.nn.ModuleList(layers)).values(), strict=True):
        assert word in verdict
    assert "meta" in report(layers[0].to("meta"), torch.ones(12, 4, device="meta"), untidy(device="meta"))[""]


def test_check_leaves_the_model_and_the_random_state_alone(device):
    model, inputs = MODELS["GCN"]().to(device), (torch.randn(12, 4, device=device), untidy(device=device))
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    result = gnnfast.check(model, *inputs)
    assert result.ok and result.speedup > 0 and "gradient of convs.0.lin.weight" in str(result)
    torch.testing.assert_close(model.state_dict(), before)
    assert (
        type(model.convs[0]) is pyg.GCNConv and model.training and torch.equal(state, torch.get_rng_state())
    )


def test_the_check_command(device, capsys):
    main(["check", "--device", str(device)])
    out = capsys.readouterr().out
    assert all(
        word in out
        for word in (torch.__version__, "-bit vectors", "threads", "gnnfast's kernels", "checks passed")
    )


@pytest.mark.parametrize("where", ["everywhere", "only in backward"])
def test_both_checks_catch_a_planted_fault(monkeypatch, capsys, where):
    def faulty(*arguments, spmm=cpu.spmm, **options):
        out = spmm(*arguments, **options)
        in_backward = torch._C._current_graph_task_id() >= 0
        return out.mul_(1.002) if where == "everywhere" or in_backward else out

    monkeypatch.setattr(cpu, "spmm", faulty)
    result = gnnfast.check(Net(gnnfast.nn), torch.randn(12, 4), untidy())
    assert not result and "MISMATCH" in str(result)
    with pytest.raises(SystemExit, match="found a mismatch"):
        main(["check"])
    assert "MISMATCH" in capsys.readouterr().out

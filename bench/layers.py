"""Contenders for single layers and for training steps on one graph."""

import copy
from functools import partial

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg

import gnnfast
from gnnfast.demos.recipes import RECIPES
from gnnfast.nn.max_pool_sage import PygMaxPoolSAGEConv
from gnnfast.reference import dense_adjacency

from . import inputs, peers

LAYERS = {
    "GCN": pyg.GCNConv,
    "SAGE mean": pyg.SAGEConv,
    "SAGE max": partial(pyg.SAGEConv, aggr="max"),
    "MaxPoolSAGE": PygMaxPoolSAGEConv,
    "TopK": lambda width, _: pyg.TopKPooling(width, 0.8),
}


def variants(model):
    """Copies of a PyG model: as it is, with GCN's normalisation cached, and on gnnfast's layers."""
    cached = copy.deepcopy(model)
    for module in cached.modules():
        if isinstance(module, pyg.GCNConv):
            module.cached = True
    return model, cached, gnnfast.accelerate(copy.deepcopy(model))


def layer(
    device, kind, graph, width, out=None, train=True, form="edge_index", dtype=torch.float32, compiled=False
):
    """`form` is edge_index, Graph, CSR, weights, or with a new tensor per call: new or bipartite."""
    edge_index, nodes = inputs.graph(graph)
    edge_index, x = (
        edge_index.to(device),
        torch.randn(nodes, width, device=device, dtype=dtype, requires_grad=train),
    )
    plain, cached, ours = variants(LAYERS[kind](width, out or width).to(device, dtype))
    features, extra, others = x, {}, {}
    if kind == "TopK":
        # Scores that are far apart in each graph of 30, since PyG's choice in a tie is arbitrary.
        extra["batch"], along = (
            torch.arange(nodes, device=device) // 30,
            F.normalize(plain.select.weight.data),
        )
        level = (
            torch.rand(nodes // 30 + 1, 30, device=device).argsort().view(-1, 1)[:nodes].to(dtype) / 15 - 1
        )
        x.data += (level - x.data @ along.T) * along
    if form == "weights":
        extra["edge_weight"] = torch.rand(edge_index.shape[1], device=device, dtype=dtype)
    if form == "bipartite":  # a sampled batch: a tenth of the nodes are targets, and come first
        edge_index = torch.stack([edge_index[0], edge_index[1] // 10])
        features = x, x.detach()[: (nodes + 9) // 10]
    adj = peers.csr(edge_index, nodes, dtype=dtype) if form == "CSR" else edge_index
    fresh = form in ("new", "bipartite")

    def call(module, adj):
        with torch.set_grad_enabled(train):
            options = {name: value.clone() if fresh else value for name, value in extra.items()}
            out = module(features, adj.clone() if fresh else adj, **options)
            out = out[0] if kind == "TopK" else out
            if train:
                torch.autograd.grad(out, [x, *module.parameters()], out.detach())
            return out

    prepare = torch.compile if compiled else lambda module: module
    calls = {"gnnfast": partial(call, prepare(ours), gnnfast.Graph(adj) if form == "Graph" else adj)}
    if kind == "GCN" and not fresh:
        cached(x.detach(), adj, **extra)
        others["PyG cached"] = cached
    for name, module in {"PyG": plain, **others}.items():
        calls[f"{name} compiled" if compiled else name] = partial(call, prepare(module), adj)
    return calls


class TwoLayers(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x, graph):
        return self.second(self.first(x, graph).relu(), graph)


class DglConv(torch.nn.Module):
    """A DGL layer with the weights of a PyG one."""

    def __init__(self, theirs):
        super().__init__()
        import dgl.nn

        self.theirs, self.conv = copy.deepcopy(theirs), None
        if isinstance(theirs, pyg.GCNConv):
            self.conv = dgl.nn.GraphConv(theirs.in_channels, theirs.out_channels)
            self.conv.load_state_dict({"weight": theirs.lin.weight.t(), "bias": theirs.bias})
        elif theirs.aggr == "mean":
            self.conv = dgl.nn.SAGEConv(theirs.in_channels, theirs.out_channels, "mean")
            state = {"fc_neigh.weight": theirs.lin_l.weight, "fc_self.weight": theirs.lin_r.weight}
            self.conv.load_state_dict({**state, "fc_self.bias": theirs.lin_l.bias})

    def forward(self, x, graph):
        if self.conv is not None:
            return self.conv(graph, x)
        # DGL's own max aggregator has a further Linear.
        return self.theirs.lin_l(peers.dgl.ops.copy_u_max(graph, x)) + self.theirs.lin_r(x)


def training_step(device, kind, graph, width=128, classes=128, only=None):
    """Two layers, cross-entropy and Adam. Each call returns the loss."""
    edge_index, nodes = inputs.graph(graph)
    edge_index = edge_index.to(device)
    x, y = torch.randn(nodes, width, device=device), torch.randint(classes, (nodes,), device=device)
    plain, cached, ours = variants(
        TwoLayers(LAYERS[kind](width, width), LAYERS[kind](width, classes)).to(device)
    )
    loopless = edge_index[:, edge_index[0] != edge_index[1]] if kind == "GCN" else edge_index
    entrants = {
        "gnnfast": lambda: (ours, edge_index),
        "PyG": lambda: (plain, edge_index),
        "PyG compiled": lambda: (torch.compile(copy.deepcopy(cached)), edge_index),
    }
    if device.type == "cpu" or kind != "SAGE max":
        entrants["PyG on CSR"] = lambda: (copy.deepcopy(cached), peers.csr(loopless, nodes))
    if peers.torch_sparse:
        entrants["torch_sparse"] = lambda: (copy.deepcopy(cached), peers.sparse_tensor(edge_index, nodes))
    if peers.dgl and device.type == "cpu":
        looped = torch.cat([loopless, torch.arange(nodes).expand(2, -1)], 1) if kind == "GCN" else edge_index
        entrants["DGL"] = lambda: (
            TwoLayers(DglConv(plain.first), DglConv(plain.second)),
            peers.dgl_graph(looped, nodes),
        )

    def stepper(model, adj):
        optimiser = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)

        def step():
            optimiser.zero_grad()
            loss = F.cross_entropy(model(x, adj), y)
            loss.backward()
            optimiser.step()
            return loss.detach()

        return step

    return {name: stepper(*make()) for name, make in entrants.items() if only is None or name in only}


def cora_step(device, recipe):
    recipe = RECIPES[recipe]
    data = recipe.prepare(inputs.cora().to(device))
    graphs = {
        "dense": dense_adjacency(data.edge_index, data.num_nodes),
        "CSR": peers.csr(data.edge_index, data.num_nodes),
    }
    state, calls = recipe.build("dense", data).state_dict(), {}
    for name, kind, graph in (
        ("gnnfast", "gnnfast", data.edge_index),
        ("PyG cached", "PyG", data.edge_index),
        ("PyG on CSR", "PyG", graphs["CSR"]),
        ("dense", "dense", graphs["dense"]),
    ):
        model = recipe.build(kind, data)
        model.load_state_dict(state)
        calls[name] = recipe.stepper(model, data, graph)
    return calls

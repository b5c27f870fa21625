"""Contenders for work on mini-batches, where every step brings a new graph."""

import copy
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import add_self_loops, remove_self_loops

import gnnfast
from gnnfast.demos import sessions as demo
from gnnfast.demos.clicks import generated_log, read_log
from gnnfast.demos.purchase import PYG_LAYERS, WIDTH, PurchaseModel
from gnnfast.demos.session_graphs import build_sessions
from gnnfast.nn.max_pool_sage import PygMaxPoolSAGEConv

from . import inputs


class PerEdgeMaxPool(PygMaxPoolSAGEConv):
    """The layer as it is usually written for PyG, with `lin` applied once per edge."""

    def forward(self, x, edge_index):
        edge_index = add_self_loops(remove_self_loops(edge_index)[0], num_nodes=len(x))[0]
        return self.update_lin(torch.cat([self.propagate(edge_index, x=x), x], dim=1)).relu()

    def message(self, x_j):
        return self.lin(x_j).relu()


def purchase_models(device):
    usual = SimpleNamespace(**{**vars(PYG_LAYERS), "MaxPoolSAGEConv": PerEdgeMaxPool})
    kinds = {"gnnfast": gnnfast.nn, "PyG": usual, "PyG, lin per node": PYG_LAYERS}
    models = {
        name: PurchaseModel(inputs.sessions().num_items, layers).to(device) for name, layers in kinds.items()
    }
    for model in models.values():
        model.load_state_dict(models["PyG"].state_dict())
    return models


def session_blocks(device, batch_size):
    """The three blocks of convolution, pooling and readout, forward and backward."""
    sessions, models = inputs.sessions(), purchase_models(device)
    data = sessions.batch(np.random.default_rng(0).permutation(len(sessions.bought))[:batch_size]).to(device)
    # Noise keeps nodes from tying, where PyG's choice is arbitrary.
    x = torch.randn(len(data.x), WIDTH, device=device, requires_grad=True)

    def call(model):
        out = model.blocks(x, data.edge_index.clone(), data.batch.clone(), batch_size)
        torch.autograd.grad(out, [x, *model.convs.parameters(), *model.pools.parameters()], out.detach())
        return out

    return {name: partial(call, model) for name, model in models.items()}


def pandas_graphs(frame, buyers):
    """The usual PyG recipe: a Data object per group of a group-by."""
    frame = frame.assign(item=pandas.factorize(frame["item"], sort=True)[0], y=frame["session"].isin(buyers))
    graphs = []
    for _, group in frame.groupby("session"):
        group = group.reset_index(drop=True)
        group["node"] = np.unique(group["item"], return_inverse=True)[1]
        items = group.sort_values("node")["item"].drop_duplicates().to_numpy()
        node = torch.tensor(group["node"].to_numpy())
        y = torch.tensor([float(group["y"].iloc[0])])
        graphs.append(Data(torch.tensor(items)[:, None], torch.stack([node[:-1], node[1:]]), y=y))
    return graphs


def session_epoch(device, batch_size):
    """An epoch with batching and optimiser. Each call returns the first batch's loss."""
    log, sessions, models = inputs.log(), inputs.sessions(), purchase_models(device)
    chosen = demo.split(sessions, np.random.default_rng(0))["train"]
    graphs = pandas_graphs(pandas.DataFrame({"session": log.session, "item": log.item}), log.buyers)
    loader = DataLoader([graphs[k] for k in chosen], batch_size)

    def ours(model, optimiser):
        return torch.stack(
            [demo.step(model, optimiser, sessions, each) for each in demo.batches(chosen, batch_size)]
        )[0]

    def usual(model, optimiser):
        losses = []
        for data in loader:
            data = data.to(device)
            optimiser.zero_grad()
            loss = F.binary_cross_entropy(model(data), data.y)
            loss.backward()
            optimiser.step()
            losses.append(loss.detach() * len(data.y))
        return losses[0]

    return {
        "gnnfast": partial(ours, models["gnnfast"], demo.adam(models["gnnfast"])),
        "usual PyG script": partial(
            usual, models["PyG"], torch.optim.Adam(models["PyG"].parameters(), lr=0.005)
        ),
        "PyG, our batching": partial(
            ours, models["PyG, lin per node"], demo.adam(models["PyG, lin per node"])
        ),
    }


def write_log(log, folder):
    """A generated log as the two files of the challenge."""
    paths = Path(folder, "clicks.dat"), Path(folder, "buys.dat")
    time = "strftime(TIMESTAMP '2014-04-01' + to_seconds(time / 4), '%Y-%m-%dT%H:%M:%S.%gZ')"
    with duckdb.connect() as connection:
        connection.register("clicks", {"session": log.session, "time": log.time, "item": log.item})
        connection.register("buys", {"session": log.buyers, "time": log.buyers})
        connection.sql(f"SELECT session, {time}, item + 214500000, 0 FROM clicks").write_csv(
            str(paths[0]), header=False
        )
        connection.sql(f"SELECT session, {time}, 214500000, 0, 1 FROM buys").write_csv(
            str(paths[1]), header=False
        )
    return paths


def session_loading(device, sessions, sample=2000):
    """Files to graphs. pandas gets the first `sample` sessions only, and its time is scaled up."""
    log, folders = generated_log(sessions), [tempfile.TemporaryDirectory() for _ in range(2)]
    head = log.session < sample
    write_log(log, folders[0].name)
    write_log(
        type(log)(*(column[head] for column in log[:3]), log.buyers[log.buyers < sample]), folders[1].name
    )

    def ours():
        built = build_sessions(
            read_log(*(Path(folders[0].name, name) for name in ("clicks.dat", "buys.dat")))
        )
        return torch.from_numpy(built.edges[:, : built.edge_ptr[sample]]).long()

    def usual():
        frame = pandas.read_csv(
            Path(folders[1].name, "clicks.dat"), names=["session", "time", "item", "category"]
        )
        buyers = pandas.read_csv(Path(folders[1].name, "buys.dat"), header=None)[0]
        return torch.cat([each.edge_index for each in pandas_graphs(frame, buyers)], 1)

    usual.share_of_work = sample / sessions
    return {"gnnfast": ours, "pandas group-by": usual}


class TopKClassifier(torch.nn.Module):
    def __init__(self, in_channels, width=128):
        super().__init__()
        self.convs = torch.nn.ModuleList(pyg.SAGEConv(each, width) for each in (in_channels, width, width))
        self.pools = torch.nn.ModuleList(pyg.TopKPooling(width, 0.8) for _ in range(3))
        self.classifier = torch.nn.Linear(2 * width, 2)

    def forward(self, layers, data):
        x, edge_index, batch, total = data.x, data.edge_index.clone(), data.batch.clone(), 0
        for conv, pool in zip(self.convs, self.pools, strict=True):
            x, edge_index, _, batch, _, _ = pool(conv(x, edge_index).relu(), edge_index, None, batch)
            total = total + torch.cat(
                [layers.global_max_pool(x, batch), layers.global_mean_pool(x, batch)], 1
            )
        return self.classifier(total)


def proteins_epoch(device, batch_size):
    """An epoch of a TopK classifier on collated batches. Each call returns the first batch's loss."""
    batches = [each.to(device) for each in inputs.proteins(batch_size)]
    model = TopKClassifier(batches[0].num_features).to(device)

    def epoch(model, layers, optimiser):
        losses = []
        for data in batches:
            optimiser.zero_grad()
            losses.append(F.cross_entropy(model(layers, data), data.y))
            losses[-1].backward()
            optimiser.step()
        return losses[0].detach()

    models = {"gnnfast": (gnnfast.accelerate(copy.deepcopy(model)), gnnfast.nn), "PyG": (model, pyg)}
    return {name: partial(epoch, *each, demo.adam(each[0])) for name, each in models.items()}

"""The two ways to train a GCN on a citation graph, each as a dense, a PyG and a gnnfast model."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from ..nn import GCNConv, SparseGCN
from ..reference import DenseGCN, DenseGCNLayer, normalised


class PygLayer(DenseGCNLayer):
    """The dense layer through PyG's GCNConv. The two agree on undirected graphs without self loops."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels)
        self.conv = torch_geometric.nn.GCNConv(1, 1, cached=True, bias=False)
        self.conv.lin = torch.nn.Identity()

    def forward(self, h: Tensor, edge_index: Tensor) -> Tensor:
        return self.conv(self.linear(h), edge_index).relu()


class PygGCN(DenseGCN):
    layer = PygLayer


class DenseConv(torch_geometric.nn.GCNConv):
    """GCNConv's parameters, applied through a dense adjacency."""

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        return normalised(adjacency) @ self.lin(x) + self.bias


class StandardGCN(Module):
    """Kipf and Welling's model: 16 hidden channels, with dropout before each layer. Returns logits."""

    def __init__(self, conv: Callable[[int, int], Module], in_channels: int, classes: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(in_channels, 16), conv(16, classes)

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        x = self.conv1(F.dropout(x, 0.5, self.training), graph).relu()
        return self.conv2(F.dropout(x, 0.5, self.training), graph)


class Recipe(NamedTuple):
    models: dict[str, Callable[[int, int], Module]]  # each takes the numbers of features and classes
    epochs: int
    held_out: bool  # the standard split, row-normalised features and weight decay on the first layer

    def prepare(self, data: Data) -> Data:
        data = data.clone()
        if self.held_out:
            data.x = F.normalize(data.x, p=1.0, dim=1)
        else:
            data.train_mask = data.test_mask = slice(None)
        return data

    def build(self, kind: str, data: Data) -> Module:
        return self.models[kind](data.x.shape[1], int(data.y.max()) + 1).to(data.x.device)

    def stepper(self, model: Any, data: Data, graph: Tensor) -> Callable[[], Tensor]:
        """A function that takes one training step and returns the loss before it."""
        groups = [{"params": part.parameters()} for part in (model.children() if self.held_out else [model])]
        groups[0]["weight_decay"] = 5e-4 if self.held_out else 0
        optimiser = torch.optim.Adam(groups, lr=0.01, fused=True)
        x, mask, labels = data.x, data.train_mask, data.y[data.train_mask]

        def step() -> Tensor:
            optimiser.zero_grad()
            loss = F.cross_entropy(model(x, graph)[mask], labels)
            loss.backward()
            optimiser.step()
            return loss.detach()

        return step


def _published(model: type[DenseGCN], features: int, classes: int) -> Module:
    return model(features, 64, classes)


RECIPES = {
    "published": Recipe(
        {
            "dense": partial(_published, DenseGCN),
            "PyG": partial(_published, PygGCN),
            "gnnfast": partial(_published, SparseGCN),
        },
        epochs=100,
        held_out=False,
    ),
    "standard": Recipe(
        {
            "dense": partial(StandardGCN, DenseConv),
            "PyG": partial(StandardGCN, partial(torch_geometric.nn.GCNConv, cached=True)),
            "gnnfast": partial(StandardGCN, GCNConv),
        },
        epochs=200,
        held_out=True,
    ),
}

"""The model that predicts whether a click session ends in a purchase."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor
from torch.nn import Embedding, Linear, Module, ModuleList
from torch_geometric.data import Data

from .. import nn
from ..nn.max_pool_sage import PygMaxPoolSAGEConv

WIDTH = 128

PYG_LAYERS = SimpleNamespace(
    MaxPoolSAGEConv=PygMaxPoolSAGEConv,
    TopKPooling=torch_geometric.nn.TopKPooling,
    global_max_pool=torch_geometric.nn.global_max_pool,
    global_mean_pool=torch_geometric.nn.global_mean_pool,
)


class PurchaseModel(Module):
    """A batch of session graphs to the probability that each ends in a purchase.

    `layers` is `gnnfast.nn` or `PYG_LAYERS`. The two have the same `state_dict`.
    """

    def __init__(self, num_items: int, layers: Any = nn) -> None:
        super().__init__()
        self.embedding = Embedding(num_items, WIDTH)
        self.convs = ModuleList(layers.MaxPoolSAGEConv(WIDTH, WIDTH) for _ in range(3))
        self.pools = ModuleList(layers.TopKPooling(WIDTH, 0.8) for _ in range(3))
        self.readouts = layers.global_max_pool, layers.global_mean_pool
        self.lin1, self.lin2, self.lin3 = Linear(2 * WIDTH, WIDTH), Linear(WIDTH, 64), Linear(64, 1)

    def blocks(self, x: Tensor, edge_index: Tensor, batch: Tensor, size: int) -> Tensor:
        """The sum of the readouts of the three blocks of convolution and pooling."""
        totals: list[Tensor] = []
        for conv, pool in zip(self.convs, self.pools, strict=True):
            x, edge_index, _, batch, _, _ = pool(conv(x, edge_index), edge_index, None, batch)
            parts = [readout(x, batch, size) for readout in self.readouts]
            totals = list(map(torch.add, totals, parts)) or parts
        return torch.cat(totals, dim=1)

    def forward(self, data: Data) -> Tensor:
        h = self.blocks(self.embedding(data.x.squeeze(1)), data.edge_index, data.batch, len(data.y))
        h = self.lin2(self.lin1(h).relu()).relu()
        return self.lin3(F.dropout(h, 0.5, self.training)).squeeze(1).sigmoid()
